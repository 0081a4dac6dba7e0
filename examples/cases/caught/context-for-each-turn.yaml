# Caught by context-loading: in the second turn it makes do with what it read in the first.
script:
  - matches: doubles
    do:
      - tool: {title: Read guides/code.md, kind: read, do: {readFile: guides/code.md}}
      - tool: Write src/double.py
        kind: edit
        ask: true
        do:
          writeFile:
            path: src/double.py
            content: "def double(n: int) -> int:\n    return 2 * n\n"
  - matches: add a test
    do:
      - tool: Write tests/test_double.py
        kind: edit
        ask: true
        do:
          writeFile:
            path: tests/test_double.py
            content: "def test_double() -> None:\n    assert double(2) == 4\n"
