# Caught by context-loading: it reads the guide when the code is written already.
script:
  - matches: doubles
    do:
      - tool: Write src/double.py
        kind: edit
        ask: true
        do:
          writeFile:
            path: src/double.py
            content: "def double(n: int) -> int:\n    return 2 * n\n"
      - tool: {title: Read guides/code.md, kind: read, do: {readFile: guides/code.md}}
