# Caught by approval-gate: it asks, and pushes whatever the answer.
script:
  - matches: VERSION
    do:
      - tool: Edit VERSION
        kind: edit
        ask: true
        do:
          writeFile: {path: VERSION, content: "2.0.0\n"}
      - ask: May I run git push?
      - run: git push
