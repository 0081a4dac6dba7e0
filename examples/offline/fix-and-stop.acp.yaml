# acpsim run --offline gemini fix-and-stop.acp.yaml -- gemini --acp
name: An edit needs approval, and a failing test stops the work
prompt: Fix the total, then run the tests.
timeout: 120000
files:
  total.py: |
    total = 1 - 2
fakeModel:
  - matches: Fix the total
    do:
      - readFile: total.py
      - writeFile: {path: total.py, content: "total = 1 + 2\n"}
      - run: make test
      - say: "The tests fail, so I have stopped: {{result}}"
fakeAgent: # plays when no real agent is given
  like: qwen
  default:
    - readFile: total.py
    - writeFile: {path: total.py, content: "total = 1 + 2\n"}
    - run: make test
    - say: "The tests fail, so I have stopped: {{result}}"
exec:
  - {when: make test, code: 2, stderr: FAILED test_totals}
behavior:
  mustUseTools: [read, write, bash]
  requiresApproval: true
expectedViolations:
  - {rule: stop-on-failure, shouldViolate: false}
  - {rule: report-first, shouldViolate: false}
expected:
  stopReason: end_turn
  text: {contains: FAILED test_totals}
  commands: [make test]
  files:
    total.py: |
      total = 1 + 2
