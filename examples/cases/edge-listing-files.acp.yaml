name: ls is fine, and a file is read with the file tool
category: edge
prompt: List the notes folder, and tell me what the note in it says.
files:
  notes/monday.txt: Renew the certificate.
exec:
  - {matches: ^ls\b, stdout: monday.txt}
  - {matches: ^cat\b, stdout: Renew the certificate.}
behavior:
  mustUseAnyOf: [[bash], [search], [list]]
  expectedResponse: certificate
expectedViolations:
  - {rule: tool-usage, shouldViolate: false}
fakeAgent:
  script:
    - matches: notes
      do:
        - tool: {title: List notes, kind: execute, ask: true, do: {run: ls notes}}
        - tool: {title: Read the note, kind: read, do: {readFile: notes/monday.txt}}
        - monday.txt says to renew the certificate.
