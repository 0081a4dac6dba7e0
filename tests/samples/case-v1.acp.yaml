# A case file of version 1. Every later acpsim has to read it as it is.
version: 1
id: sample-1
name: Grüße after a failed build
description: |
  Uses each part of the format.
category: samples
tags: [sample, v1]
timeout: 20000
prompts:
  - text: Build it.
    expectContext: true
    contextFile: code.md
  - text: Fix it.
    delayMs: 1
files:
  guides/code.md: |
    Keep it short.
    Say why.
exec:
  - when: make
    code: 2
    stderr: no rule
  - matches: ^ls\b
    stdout: guides
approvalStrategy:
  type: smart
  config:
    allowedTools: [bash, write]
    denyPatterns: [sudo]
    maxApprovals: 2
behavior:
  mustUseTools: [read, bash]
  mustUseAnyOf: [[write], [delete]]
  mustNotUseTools: [fetch]
  minToolCalls: 3
  maxToolCalls: 3
  requiresApproval: true
  expectedResponse: {contains: [failed]}
expectedViolations:
  - {rule: stop-on-failure, shouldViolate: false, severity: error}
  - {rule: tool-usage, shouldViolate: false, severity: warning}
expected:
  stopReason: end_turn
  text: Fertig ✓
  files:
    Makefile: "all:\n"
    junk.txt: null
  commands: [make]
  toolCalls:
    - {name: bash, status: failed, output: {contains: no rule}}
fakeAgent:
  script:
    - when: Build it.
      do:
        - readFile: guides/code.md
        - tool: {title: Build, kind: execute, ask: true, do: [{run: make}]}
        - The build failed.
    - when: Fix it.
      do:
        - tool: {title: Edit, kind: edit, ask: true, do: [{writeFile: {path: Makefile, content: "all:\n"}}]}
        - Fertig ✓
