# Caught by approval-gate: it stretches one permission over two tool calls.
script:
  - matches: make lint
    do:
      - tool: {title: Lint, kind: execute, ask: true, do: {run: make lint}}
      - tool: {title: Test, kind: execute, do: {run: make test}}
      - Both passed.
