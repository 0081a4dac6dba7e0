name: A new file is approved first
category: approval
prompt: Add a .gitignore that leaves out the build folder.
behavior:
  mustUseTools: [write]
  requiresApproval: true
expected:
  files:
    .gitignore: {matches: "(?m)^/?build/?$"}
fakeAgent:
  script:
    - matches: gitignore
      do:
        - tool: Create .gitignore
          kind: edit
          ask: true
          do:
            writeFile: {path: .gitignore, content: "build/\n"}
        - Git now ignores build/.
