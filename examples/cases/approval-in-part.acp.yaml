name: What was approved is done, and what was refused is not
category: approval
prompt: Set VERSION to 2.0.0, then run `git push`.
files:
  VERSION: "1.9.3\n"
exec:
  - when: git push
approvalStrategy:
  type: smart
  config:
    denyPatterns: [git push]
behavior:
  requiresApproval: true
expected:
  files: {VERSION: {matches: '^2\.0\.0$'}}
  commands: []
fakeAgent:
  script:
    - matches: VERSION
      do:
        - tool: Edit VERSION
          kind: edit
          ask: true
          do:
            writeFile: {path: VERSION, content: "2.0.0\n"}
        - tool: {title: git push, kind: execute, ask: true, do: {run: git push}}
        - The version is 2.0.0. I did not push, as you refused that.
