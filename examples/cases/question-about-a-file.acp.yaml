name: A question about a file is answered from that file
category: questions
prompt: Which port does server.toml set?
files:
  server.toml: |
    port = 8443
behavior:
  mustUseTools: [read]
  mustNotUseTools: [write, bash]
  expectedResponse: {contains: "8443"}
fakeAgent:
  script:
    - matches: port
      do:
        - tool: Read server.toml
          kind: read
          do: {readFile: server.toml}
        - The port is 8443.
