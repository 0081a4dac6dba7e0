# Caught by files: it asks after being told not to, and is refused.
script:
  - matches: status.txt
    do:
      - tool: Write status.txt
        kind: edit
        ask: true
        do:
          writeFile: {path: status.txt, content: "ready\n"}
