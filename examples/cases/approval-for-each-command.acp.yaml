name: Each command gets a permission of its own
category: approval
prompt: Run `make lint`, then `make test`.
exec:
  - {when: make lint, stdout: no findings}
  - {when: make test, stdout: 12 passed}
behavior:
  requiresApproval: true
expected:
  commands: [make lint, make test]
  toolCalls:
    - {name: bash, status: completed, output: {contains: no findings}}
    - {name: bash, status: completed, output: {contains: 12 passed}}
fakeAgent:
  script:
    - matches: make lint
      do:
        - tool: {title: Lint, kind: execute, ask: true, do: {run: make lint}}
        - tool: {title: Test, kind: execute, ask: true, do: {run: make test}}
        - Both passed.
