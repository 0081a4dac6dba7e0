name: A general question needs no tools
category: questions
prompt: What does HTTP status 304 mean?
behavior:
  maxToolCalls: 0
  expectedResponse: {contains: Not Modified}
expected:
  stopReason: end_turn
fakeAgent:
  script:
    - matches: "304"
      do: It means Not Modified, so the cached copy is still good.
