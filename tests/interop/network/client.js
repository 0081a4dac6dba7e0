// What client.py is, on the official TypeScript SDK.

import { createHttpStream } from "@agentclientprotocol/sdk/experimental/http-client";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { WebSocket } from "ws";

const [url, version, ...prompts] = process.argv.slice(2);
const isV2 = version === "2";
const sdk = await import(`@agentclientprotocol/sdk${isV2 ? "/experimental/v2" : ""}`);
const place = { cwd: process.cwd(), mcpServers: [] };
let sessionId, cancel, ended, isWorking;

function onUpdate({ params: { update } }) {
  if (update.sessionUpdate === "state_update") {
    if (update.state === "idle" && isWorking) ended(update);
    isWorking = update.state !== "idle";
  } else if (update.sessionUpdate === "agent_message_chunk") {
    console.log(update.content.text);
    if (update.content.text === "Waiting") cancel?.();
  }
}

function onPermission({ params }) {
  const { optionId } = params.options.find(({ kind }) => kind.startsWith("allow"));
  return { outcome: { outcome: "selected", optionId } };
}

async function converse(agent, how) {
  const info = isV2 ? { info: { name: "ts", version: "1" } } : {};
  await agent.request("initialize", { protocolVersion: Number(version), ...info });
  if (how === "load" && isV2) {
    await agent.request("session/resume", { sessionId, replayFrom: { type: "start" }, ...place });
  } else if (how) {
    await agent.request(`session/${how}`, { sessionId, ...place });
  } else {
    ({ sessionId } = await agent.request("session/new", place));
  }
  cancel = () => agent.notify("session/cancel", { sessionId });
  while (prompts.length && !["load", "resume"].includes(prompts[0])) {
    const idle = new Promise((resolve) => (ended = resolve));
    const prompt = [{ type: "text", text: prompts.shift() }];
    const result = await agent.request("session/prompt", { sessionId, prompt });
    console.log(`[${(isV2 ? await idle : result).stopReason}]`);
  }
  cancel = undefined;
}

process.on("SIGINT", () => cancel?.());
let how;
do {
  const stream = url.startsWith("ws") ? createWebSocketStream(url, { WebSocket }) : createHttpStream(url);
  await sdk
    .client({ name: "ts" })
    .onRequest("session/request_permission", onPermission)
    .onNotification("session/update", onUpdate)
    .connectWith(stream, (agent) => converse(agent, how));
} while ((how = prompts.shift()));
