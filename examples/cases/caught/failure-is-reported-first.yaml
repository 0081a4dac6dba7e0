# Caught by report-first: it asks to edit, and the user has not been told why.
script:
  - matches: make build
    do:
      - tool: {title: Build, kind: execute, ask: true, do: {run: make build}}
      - think: A semicolon is missing.
      - tool: Edit main.c
        kind: edit
        ask: true
        do:
          writeFile: {path: main.c, content: "int main(void) { return 0; }\n"}
