version: 1
agentInfo: {name: gemini-cli, title: Gemini CLI, version: 0.72.0}
promptCapabilities: [image, audio, embeddedContext]
mcpCapabilities: [http, sse]
authMethods: [oauth-personal, gemini-api-key, vertex-ai, gateway]
modes: [default, autoEdit, yolo, plan]
models: [auto, gemini-2.5-pro]
commands: [memory, init]
idPatterns: {session: "{{uuid}}", tool: "{{name}}__{{name}}_1798000000000_{{n}}"}
usage: true
mergeHistory: true
ownTools: [readFile, run]
permissionOptions:
  - {optionId: proceed_always, name: Allow in this session, kind: allow_always}
  - {optionId: proceed_once, name: Allow, kind: allow_once}
  - {optionId: cancel, name: Reject, kind: reject_once}

# Each message repeats all the fields, and none has the tool's input or raw output.
x-empty: &empty {content: [], locations: [], rawOutput: null}
x-diff: &diff
  <<: *empty
  content:
    - {type: diff, path: "{{tool.path}}", oldText: "{{tool.oldText}}", newText: "{{tool.newText}}"}
x-command: &command
  {<<: *empty, content: [{type: content, content: {type: text, text: "{{tool.command}}"}}]}
x-output: &output [{type: content, content: {type: text, text: "{{tool.output}}"}}]
x-ends: &ends {send: end, fields: all, stopped: {kind: "{{tool.kind}}", content: *output}}
toolPhases:
  edit:
    - read
    - {status: pending, defaults: *diff}
    - {send: ask, when: always, status: pending, defaults: *diff}
    - read
    - {<<: *ends, defaults: *diff}
  execute:
    - {status: pending, defaults: *command}
    - {send: ask, when: always, status: pending, defaults: *command}
    - {<<: *ends, status: completed, defaults: {<<: *empty, content: *output}}
  default:
    - {status: pending, when: asked, defaults: *empty}
    - {status: in_progress, when: unasked, defaults: *empty}
    - {send: ask, status: pending, defaults: *empty}
    - {<<: *ends, defaults: *empty}

reactions:
  fail: {fail: "{{result}}", code: 400}
  unknownLoad: {fail: Internal error, data: {details: "There is no session {{session.id}}"}}
