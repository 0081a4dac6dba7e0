// A minimal client on acp-factory. Usage: node on_acp_factory.js AGENT PROMPT.

import { AgentFactory } from "acp-factory";

const [command, text] = process.argv.slice(2);
AgentFactory.register("checked", { command, args: [] });
let agent;
try {
  agent = await AgentFactory.spawn("checked", { permissionMode: "auto-approve" });
  const session = await agent.createSession(process.cwd());
  for await (const { sessionUpdate, content } of session.prompt(text)) {
    if (sessionUpdate === "agent_message_chunk") process.stdout.write(content.text);
  }
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
} finally {
  await agent?.close();
}
