version: 1
script:
  - when: hello
    do: Hi there
  - matches: fix (\S+)
    do:
      - think: Reading {{1}}
      - readFile: "{{1}}"
      - writeFile: {path: "{{1}}", content: "fixed\n"}
      - run: make test
      - say: "The tests said: {{result}}"
  - when: deploy
    sequence:
      - fail: {message: Slow down, code: 429}
      - Deployed
