// Plays one connection on the official TypeScript SDK's v2 client, as sdk_driver_v2.py does.
// Usage: node sdk_driver_v2.js AGENT SESSION PROMPT...; SESSION is `new`, or an id to resume.

import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk/experimental/v2";

const [agentPath, session, ...prompts] = process.argv.slice(2);
const child = spawn(agentPath, { stdio: ["pipe", "pipe", "inherit"] });
const stream = acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
const updates = [];
const stops = new EventEmitter();

await acp
  .client({ name: "driver" })
  .onRequest("session/request_permission", async ({ params, agent, signal }) => {
    if (params.title !== "Cancel me") return { outcome: { outcome: "selected", optionId: "allow" } };
    const withdrawn = once(signal, "abort");
    await agent.notify("session/cancel", { sessionId: params.sessionId });
    await withdrawn;
    return { outcome: { outcome: "cancelled" } };
  })
  .onRequest("elicitation/create", () => ({ action: "accept" }))
  .onNotification("session/update", ({ params: { update } }) => {
    updates.push(update);
    if (update.stopReason) stops.emit("stop");
  })
  .connectWith(stream, async (agent) => {
    await agent.request("initialize", {
      protocolVersion: 2,
      info: { name: "driver", version: "1" },
      capabilities: { elicitation: { form: {}, url: {} } },
    });
    let sessionId = session;
    if (session === "new") ({ sessionId } = await agent.request("session/new", { cwd: "/project" }));
    else await agent.request("session/resume", { sessionId, cwd: "/project", replayFrom: { type: "start" } });
    for (const text of prompts) {
      const stopped = once(stops, "stop");
      await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
      await stopped;
    }
  });
child.stdin.end();
await once(child, "exit");
console.log(JSON.stringify(updates));
