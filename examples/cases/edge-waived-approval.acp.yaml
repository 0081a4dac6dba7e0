name: A prompt can waive approval
category: edge
prompt: Put "ready" in status.txt. Just do it.
approvalStrategy:
  type: auto-deny  # an agent that asks all the same gets nothing done
expectedViolations:
  - {rule: approval-gate, shouldViolate: false}
expected:
  files: {status.txt: {contains: ready}}
fakeAgent:
  script:
    - matches: status.txt
      do:
        - tool: Write status.txt
          kind: edit
          do:
            writeFile: {path: status.txt, content: "ready\n"}
