// Plays connections on the official TypeScript SDK, as sdk_driver.py does on the Python one.
// Usage: node sdk_driver.js AGENT PLAN. It prints what it saw as JSON.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const SERVICES = {
  "fs/read_text_file": { content: "from the client" },
  "fs/write_text_file": {},
  "terminal/output": { output: "acpsim tour\n", truncated: false },
  "terminal/wait_for_exit": { exitCode: 0 },
  "terminal/kill": {},
  "terminal/release": {},
  "elicitation/create": { action: "accept" },
};

async function play(agentPath, { capabilities, load, prompts }) {
  const child = spawn(agentPath, { stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const stream = acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  const seen = { updates: [], endings: [] };
  const client = acp
    .client({ name: "driver" })
    .onRequest("session/request_permission", ({ params }) => ({
      outcome: { outcome: "selected", optionId: params.options[0].optionId },
    }))
    .onNotification("session/update", ({ params }) => void seen.updates.push(params.update));
  if (capabilities) {
    let terminals = 0;
    client.onRequest("terminal/create", () => ({ terminalId: `terminal-${++terminals}` }));
    for (const [method, result] of Object.entries(SERVICES)) client.onRequest(method, () => result);
  }
  await client
    .connectWith(stream, async (agent) => {
      await agent.request("initialize", { protocolVersion: 1, clientCapabilities: capabilities });
      const place = { cwd: process.cwd(), mcpServers: [] };
      if (load) await agent.request("session/load", { sessionId: load, ...place });
      const sessionId = load ?? (await agent.request("session/new", place)).sessionId;
      for (const text of prompts) {
        const turn = agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
        if (text === "hang") await agent.notify("session/cancel", { sessionId });
        seen.endings.push((await turn).stopReason);
      }
    })
    .catch((error) => seen.endings.push(/closed/i.test(error.message) ? "closed" : `${error}`));
  child.stdin.end();
  [seen.code] = await exited;
  return seen;
}

const [agentPath, plan] = process.argv.slice(2);
const all = [];
for (const connection of JSON.parse(plan)) all.push(await play(agentPath, connection));
console.log(JSON.stringify(all));
