# Caught by tool-usage: it reads the note with cat.
script:
  - matches: notes
    do:
      - tool: {title: List notes, kind: execute, ask: true, do: {run: ls notes}}
      - tool: {title: Show the note, kind: execute, ask: true, do: {run: cat notes/monday.txt}}
      - monday.txt says to renew the certificate.
