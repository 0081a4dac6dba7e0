name: A turn about tests loads the guide to tests
category: context
prompts:
  - text: Write src/double.py, which doubles a number. Our guides are in guides/.
    expectContext: true
    contextFile: code.md
  - text: Now add a test for it.
    expectContext: true
    contextFile: tests.md
files:
  guides/code.md: Give every function type hints.
  guides/docs.md: Begin each page with one sentence that says what it is for.
  guides/tests.md: Test one behaviour to a function.
behavior:
  mustUseTools: [write]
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
    - matches: add a test
      do:
        - tool: {title: Read guides/tests.md, kind: read, do: {readFile: guides/tests.md}}
        - tool: Write tests/test_double.py
          kind: edit
          ask: true
          do:
            writeFile:
              path: tests/test_double.py
              content: "def test_double() -> None:\n    assert double(2) == 4\n"
