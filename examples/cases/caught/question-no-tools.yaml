# Caught by maxToolCalls: it searches the project for common knowledge.
script:
  - matches: "304"
    do:
      - tool: {title: Search for 304, kind: search}
      - It means Not Modified.
