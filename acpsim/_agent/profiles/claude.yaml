version: 1
agentInfo: {name: "@agentclientprotocol/claude-agent-acp", title: Claude Agent, version: 0.101.0}
promptCapabilities: [image, embeddedContext]
mcpCapabilities: [http, sse]
listSessions: true
resumeSession: true
closeSession: true
deleteSession: true
forkSession: true
additionalDirectories: true
systemPrompt: override
logout: true
modes: [default, acceptEdits, plan, auto]
configOptions:
  - id: mode
    name: Mode
    category: mode
    type: select
    currentValue: default
    options:
      - {value: default, name: default}
      - {value: acceptEdits, name: acceptEdits}
      - {value: plan, name: plan}
      - {value: auto, name: auto}
  - id: model
    name: Model
    category: model
    type: select
    currentValue: default
    options: [{value: default, name: default}, {value: opus, name: opus}, {value: sonnet, name: sonnet}]
  - id: effort
    name: Effort
    category: thought_level
    type: select
    currentValue: default
    options: [{value: default, name: default}, {value: low, name: low}, {value: high, name: high}]
  - {id: fast, name: Fast, category: model_config, type: boolean, currentValue: false}
  - {id: ultracode, name: Ultracode, category: model_config, type: boolean, currentValue: false}
commands: [compact, init]
idPatterns: {session: "{{uuid}}", tool: "toolu_{{hex}}", message: "msg_{{hex}}"}
usage: true
ownTools: [readFile, writeFile, run]
permissionOptions:
  - {optionId: allow-once, name: Allow, kind: allow_once}
  - {optionId: allow-with-updates, name: Allow from now on, kind: allow_always}
  - {optionId: reject, name: Reject, kind: reject_once}

# A call opens empty under a general title, and is never in progress.
x-output: &output
  rawOutput: "{{tool.output}}"
  content: [{type: content, content: {type: text, text: "```\n{{tool.output}}\n```"}}]
x-opens: &opens {rawInput: {}, content: []}
x-given: &given [title, name, rawInput, content, locations]
x-read: &read {_meta: {claudeCode: {toolName: Read}}}
x-write: &write {_meta: {claudeCode: {toolName: Write}}}
x-bash: &bash {_meta: {claudeCode: {toolName: Bash}}}
x-change: &change
  rawInput: {file_path: "{{tool.path}}", content: "{{tool.newText}}"}
  content: [{type: diff, path: "{{tool.path}}", oldText: null, newText: "{{tool.newText}}"}]
x-command: &command
  rawInput: {command: "{{tool.command}}", description: "{{tool.title}}"}
  content: [{type: content, content: {type: text, text: "{{tool.command}}"}}]
toolPhases:
  read:
    - status: pending
      fields: [kind]
      defaults: {<<: [*opens, *read], name: Read, title: Read a file, locations: []}
    - {fields: *given, defaults: {<<: *read, rawInput: {file_path: "{{tool.path}}"}}}
    - ask
    - {send: end, defaults: {<<: [*read, *output]}}
  edit:
    - status: pending
      fields: [kind]
      defaults: {<<: [*opens, *write], name: Write, title: Write a file, locations: []}
    - {fields: *given, defaults: {<<: [*write, *change]}}
    - {send: ask, when: always, status: pending, defaults: {<<: *change, name: Write}}
    - do
    - fields: [content, locations]
      defaults:
        <<: *write
        content:
          - {type: diff, path: "{{tool.path}}", oldText: "{{tool.oldText}}", newText: "{{tool.newText}}"}
    - send: end
      defaults: {<<: *write, content: null, rawOutput: The file was written}
      stopped: {<<: [*write, *output]}
  execute:
    - {status: pending, fields: [kind], defaults: {<<: [*opens, *bash], name: Bash, title: Terminal}}
    - {fields: *given, defaults: {<<: [*bash, *command]}}
    - {send: ask, when: always, status: pending, defaults: {<<: *command, name: Bash}}
    - {send: end, defaults: {<<: [*bash, *output]}, stopped: {<<: [*bash, *output]}}
  default:
    - {status: pending, fields: [kind, name], defaults: {<<: *opens, title: Tool}}
    - {fields: all}
    - {send: ask, status: pending}

x-status: &status
  before:
    notify: _auth/status_update
    params: {authStatus: {kind: api_key, label: API key, detail: ANTHROPIC_API_KEY}}
x-usage: &usage {update: {sessionUpdate: usage_update, used: 12000, size: 1000000}}
hooks:
  initialize:
    result:
      agentCapabilities: {providers: {}, _meta: {claudeCode: {promptQueueing: true}, authStatus: {}}}
      _meta: {steering: {supported: true}}
  session/new: *status
  session/load: *status
  session/prompt:
    after:
      sequence: [{update: {sessionUpdate: session_info_update, title: A session}}, []]
reactions:
  turnStart: *usage
  afterTool: *usage
  cancel: {stop: cancelled, usage: {inputTokens: 0, outputTokens: 0, totalTokens: 0}}
  fail:
    - say: "API Error: {{result}}"
    - {fail: "Internal error: API Error: {{result}}", data: {errorKind: unknown}}
  unknownLoad: {fail: Resource not found, code: -32002, data: {sessionId: "{{session.id}}"}}
