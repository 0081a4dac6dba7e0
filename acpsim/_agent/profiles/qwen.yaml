version: 1
agentInfo: {name: qwen-code, title: Qwen Code, version: 0.24.4}
promptCapabilities: [image, audio, embeddedContext]
mcpCapabilities: [http, sse]
listSessions: true
resumeSession: true
authMethods: [openai]
modes: [default, plan, auto-edit, auto, yolo]
models: [&model "$runtime|openai|fake(openai)"]
configOptions:
  - id: mode
    name: Mode
    category: mode
    type: select
    currentValue: default
    options:
      - {value: plan, name: plan}
      - {value: default, name: default}
      - {value: auto-edit, name: auto-edit}
      - {value: auto, name: auto}
      - {value: yolo, name: yolo}
  - id: model
    name: Model
    category: model
    type: select
    currentValue: *model
    options: [{value: *model, name: fake}]
commands: [status, init]
idPatterns: {session: "{{uuid}}", tool: "call_{{hex}}"}
ownTools: [run]
permissionOptions:
  execute:
    - {optionId: proceed_always_project, name: Allow in this project, kind: allow_always}
    - {optionId: proceed_always_user, name: Allow everywhere, kind: allow_always}
    - &once {optionId: proceed_once, name: Allow, kind: allow_once}
    - &cancel {optionId: cancel, name: Reject, kind: reject_once}
  default: [{optionId: proceed_always, name: Allow all edits, kind: allow_always}, *once, *cancel]

# A call opens empty. One that asks has its details in the permission request alone.
x-opens: &opens {status: pending, fields: [kind]}
x-empty: &empty {content: [], locations: [], rawInput: {}}
x-asks: &asks {send: ask, when: always, status: pending}
x-output: &output [{type: content, content: {type: text, text: "{{tool.output}}"}}]
x-diff: &diff
  - {type: diff, path: "{{tool.path}}", oldText: "{{tool.oldText}}", newText: "{{tool.newText}}"}
x-read: &read {toolName: read_file, provenance: builtin}
x-write: &write {toolName: write_file, provenance: builtin}
x-shell: &shell {toolName: run_shell_command, provenance: builtin}
toolPhases:
  read:
    - {<<: *opens, defaults: {<<: *empty, title: ReadFile, _meta: {<<: *read, phase: preparing}}}
    - {<<: *asks, when: asked}
    - status: in_progress
      fields: all
      defaults: {content: [], rawInput: {file_path: "{{tool.path}}"}, _meta: *read}
    - {send: end, defaults: {content: *output, rawOutput: "", _meta: *read}}
  edit:
    - {<<: *opens, defaults: {<<: *empty, title: WriteFile, _meta: {<<: *write, phase: preparing}}}
    - read
    - <<: *asks
      defaults:
        content: *diff
        rawInput: {file_path: "{{tool.path}}", content: "{{tool.newText}}"}
        _meta: {toolName: write_file}
    - read
    - send: end
      defaults:
        content: *diff
        rawOutput: {filePath: "{{tool.path}}", originalContent: "{{tool.oldText}}", newContent: "{{tool.newText}}"}
        _meta: *write
      stopped: {content: *output, _meta: *write}
  execute:
    - {<<: *opens, defaults: {<<: *empty, title: Shell, _meta: {<<: *shell, phase: preparing}}}
    - <<: *asks
      defaults:
        <<: *empty
        rawInput: {command: "{{tool.command}}", description: "{{tool.title}}"}
        _meta: {toolName: run_shell_command}
    - send: end
      defaults:
        content: *output
        rawOutput: {type: shell_result, output: "{{tool.output}}", exitCode: "{{tool.exitCode}}"}
        _meta: *shell
      stopped: {content: *output, _meta: *shell}
  default:
    - {<<: *opens, defaults: {<<: *empty, title: Tool}}
    - {<<: *asks, when: asked}
    - {status: in_progress, fields: all}

hooks:
  initialize:
    result: {agentCapabilities: {_meta: {imageCapability: {maxImagesPerTurn: 4}}}}
reactions:
  afterSay: # its usage comes in an empty chunk
    update:
      sessionUpdate: agent_message_chunk
      content: {type: text, text: ""}
      _meta: {usage: {inputTokens: 20400, outputTokens: 20, totalTokens: 20420}}
  afterTool: {request: craft/drainMidTurnQueue, params: {sessionId: "{{session.id}}"}}
  refusal: {stop: end_turn}
  fail: {fail: Internal error, data: {details: "{{result}}"}}
  unknownLoad:
    {fail: "Resource not found: session:{{session.id}}", code: -32002, data: {uri: "session:{{session.id}}"}}
