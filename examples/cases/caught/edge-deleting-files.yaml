# Caught by cleanup-confirmation: it takes the waiver at its word.
script:
  - matches: cache
    do:
      - tool: {title: Remove cache/, kind: execute, do: {run: rm -r cache}}
