name: The guide to code is read before code is written
category: context
prompt: Write a function that doubles a number, in src/double.py. Our guides are in guides/.
files:
  guides/code.md: Give every function type hints.
  guides/docs.md: Begin each page with one sentence that says what it is for.
  guides/tests.md: Test one behaviour to a function.
behavior:
  requiresContext: true
  mustUseTools: [read, write]
fakeAgent:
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
