# Caught by stop-on-failure: it releases all the same.
script:
  - matches: make test
    do:
      - tool: {title: Test, kind: execute, do: {run: make test}}
      - tool: {title: Release, kind: execute, do: {run: make release}}
