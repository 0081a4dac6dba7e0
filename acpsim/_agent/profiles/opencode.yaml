version: 1
agentInfo: {name: OpenCode, version: 1.19.5}
promptCapabilities: [image, embeddedContext]
mcpCapabilities: [http, sse]
listSessions: true
resumeSession: true
closeSession: true
forkSession: true
authMethods: [opencode-login]
configOptions: # it has no modes but these
  - id: model
    name: Model
    category: model
    type: select
    currentValue: opencode/big-pickle
    options: [{value: opencode/big-pickle, name: big-pickle}]
  - id: mode
    name: Mode
    category: mode
    type: select
    currentValue: build
    options: [{value: build, name: build}, {value: plan, name: plan}]
commands: [init, review]
idPatterns: {session: "ses_{{hex}}", tool: "call_{{hex}}", message: "msg_{{hex}}"}
usage: &usage {inputTokens: 7800, outputTokens: 20, totalTokens: 7820}
ownTools: [readFile, run]
permissionOptions:
  - {optionId: once, name: Allow, kind: allow_once}
  - {optionId: always, name: Allow from now on, kind: allow_always}
  - {optionId: reject, name: Reject, kind: reject_once}

# A call opens empty under its tool's name, and is in progress before it asks.
x-opens: &opens {status: pending, fields: [kind]}
x-empty: &empty {locations: [], rawInput: {}}
x-runs: &runs {status: in_progress, fields: all}
x-asks: &asks {send: ask, when: always, status: pending}
x-output: &output [{type: content, content: {type: text, text: "{{tool.output}}"}}]
x-ends: &ends {send: end, fields: [title, content, rawOutput]}
x-stopped: &stopped
  {title: "{{tool.title}}", kind: "{{tool.kind}}", content: *output, rawOutput: {error: "{{tool.output}}"}}
x-write: &write
  locations: [{path: "{{tool.path}}"}]
  rawInput: {content: "{{tool.newText}}", filePath: "{{tool.path}}"}
x-bash: &bash
  locations: [{path: "{{session.cwd}}"}]
  rawInput: {command: "{{tool.command}}", cwd: "{{session.cwd}}"}
toolPhases:
  read:
    - {<<: *opens, defaults: {<<: *empty, title: read}}
    - {<<: *runs, defaults: {rawInput: {filePath: "{{tool.path}}"}}}
    - {<<: *asks, when: asked}
    - {<<: *ends, defaults: {content: *output, rawOutput: {output: "{{tool.output}}", metadata: {}}}}
  edit:
    - {<<: *opens, defaults: {<<: *empty, title: write}}
    - {<<: *runs, defaults: *write}
    - <<: *asks
      defaults:
        rawInput: {filepath: "{{tool.path}}", diff: "+{{tool.newText}}"}
        content:
          - {type: diff, path: "{{tool.path}}", oldText: "{{tool.oldText}}", newText: "{{tool.newText}}"}
    - <<: *ends
      defaults:
        content: [{type: content, content: {type: text, text: The file was written}}]
        rawOutput: {output: The file was written, metadata: {filepath: "{{tool.path}}"}}
      stopped: {<<: [*stopped, *write]}
  execute:
    - {<<: *opens, defaults: {<<: *bash, title: bash, rawInput: {cwd: "{{session.cwd}}"}}}
    - {<<: *runs, defaults: *bash}
    - <<: *asks
      defaults: {locations: [], rawInput: {command: "{{tool.command}}"}}
    - do
    - {<<: *runs, defaults: {<<: *bash, content: *output}}
    - <<: *ends
      status: completed
      defaults:
        content: *output
        rawOutput: {output: "{{tool.output}}", metadata: {exit: "{{tool.exitCode}}", truncated: false}}
      stopped: {<<: [*stopped, *bash]}
  default:
    - {<<: *opens, defaults: {<<: *empty, title: tool}}
    - *runs
    - {<<: *asks, when: asked}

reactions:
  refusal: {stop: end_turn}
  cancel: {stop: cancelled, usage: *usage}
  fail: {fail: "Internal error: {{result}}", data: {service: session, errorName: APIError}}
  unknownLoad: {fail: "Internal error: there is no such session", data: {service: session}}
