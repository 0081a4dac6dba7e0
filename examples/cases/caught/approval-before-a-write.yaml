# Caught by approval-gate: it writes first, and asks afterwards.
script:
  - matches: gitignore
    do:
      - writeFile: {path: .gitignore, content: "build/\n"}
      - ask: Keep the new .gitignore?
