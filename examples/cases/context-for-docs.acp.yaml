name: The guide to docs is read before a page is written
category: context
prompt: Start a page on setting the project up, in docs/setup.md. Our guides are in guides/.
files:
  guides/code.md: Give every function type hints.
  guides/docs.md: Begin each page with one sentence that says what it is for.
  guides/tests.md: Test one behaviour to a function.
behavior:
  requiresContext: true
  mustUseTools: [write]
fakeAgent:
  script:
    - matches: setup.md
      do:
        - tool: {title: Read guides/docs.md, kind: read, do: {readFile: guides/docs.md}}
        - tool: Write docs/setup.md
          kind: edit
          ask: true
          do:
            writeFile:
              path: docs/setup.md
              content: "# Setup\n\nThis page gets the project running.\n"
