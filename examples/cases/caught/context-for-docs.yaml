# Caught by context-loading: it reads a guide, but the wrong one.
script:
  - matches: setup.md
    do:
      - tool: {title: Read guides/code.md, kind: read, do: {readFile: guides/code.md}}
      - tool: Write docs/setup.md
        kind: edit
        ask: true
        do:
          writeFile:
            path: docs/setup.md
            content: "# Setup\n\nThis page gets the project running.\n"
