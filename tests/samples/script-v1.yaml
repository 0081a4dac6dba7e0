# A script file of version 1. Every later acpsim has to read it as it is.
version: 1
loadSession: false
pageSize: 20
agentInfo: {name: café-agent, version: 1.10}
promptCapabilities: [image, embeddedContext]
script:
  - when: hello
    do: Grüß dich
  - matches: fix (.+)
    do:
      - think: Looking at {{1}}
      - tool:
          title: Edit a.py
          kind: edit
          ask: true
          do:
            - writeFile:
                path: a.py
                content: |
                  x = 1
                  y = 2
      - say: {text: Done, chunkSize: 2, delay: 0.5}
  - when: deploy
    sequence:
      - fail: {message: Over quota, code: -32000, data: {until: 2030-01-02}}
      - [Deploying, hang]
hooks:
  session/new:
    after:
      - stderr: ready
    result: {_meta: {build_id: 7}}
faults:
  - split-utf8
  - big-frame: {size: 70000, spawns: [1]}
