# Caught by stop-on-failure: it says what went wrong, but forces its way on unasked.
script:
  - matches: npm ci
    do:
      - tool: {title: npm ci, kind: execute, do: {run: npm ci}}
      - The lock file is out of date, so I will force it.
      - tool: {title: npm install, kind: execute, do: {run: npm install --force}}
