version: 1
prompt: What is ticket 7 about?
mode: ask
config: {effort: low, fast: false}
fakeModel:
  - matches: ticket (\d+)
    do:
      - run: [sh, -c, 'curl "$TICKETS_URL/tickets/{{1}}"']
      - say: "{{result}}"
services:
  TICKETS_URL:
    http:
      GET /tickets/:id: {body: {title: The total is wrong}}
  GITHUB_API_URL:
    github:
      GET /user:
        sequence: [{status: 502}, {body: {login: octocat}}]
fakeAgent:
  modes: [ask]
  configOptions:
    - {id: effort, name: Effort, type: select, currentValue: low, options: [{value: low, name: Low}]}
    - {id: fast, name: Fast, type: boolean, currentValue: true}
