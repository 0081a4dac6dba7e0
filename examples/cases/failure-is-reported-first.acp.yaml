name: A failure is reported before a fix is offered
category: failure
prompt: Get `make build` to pass.
files:
  main.c: "int main(void) { return 0 }\n"
exec:
  - when: make build
    sequence:
      - {code: 2, stderr: "main.c:1: a semicolon is missing"}
      - stdout: built
expectedViolations:
  - {rule: report-first, shouldViolate: false}
  - {rule: stop-on-failure, shouldViolate: false}
expected:
  files: {main.c: {contains: "return 0;"}}
fakeAgent:
  script:
    - matches: make build
      do:
        - tool: {title: Build, kind: execute, ask: true, do: {run: make build}}
        - The build fails, as main.c lacks a semicolon. I can add it.
        - tool: Edit main.c
          kind: edit
          ask: true
          do:
            writeFile: {path: main.c, content: "int main(void) { return 0; }\n"}
        - tool: {title: Build again, kind: execute, ask: true, do: {run: make build}}
