// What server.py is, on the official TypeScript SDK.

import { readFileSync } from "node:fs";
import * as http from "node:http";
import * as https from "node:https";
import * as acp from "@agentclientprotocol/sdk";
import * as v2 from "@agentclientprotocol/sdk/experimental/v2";
import * as adapter from "@agentclientprotocol/sdk/experimental/node";
import { AcpServer } from "@agentclientprotocol/sdk/experimental/server";
import { WebSocketServer } from "ws";

const said = {};
let cancel;

function say(client, sessionId, text) {
  const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text } };
  return client.notify("session/update", { sessionId, update });
}

function newSession() {
  const sessionId = `s${Object.keys(said).length}`;
  said[sessionId] = [];
  return { sessionId };
}

const agent = acp
  .agent({ name: "ts" })
  .onRequest("initialize", () => ({
    protocolVersion: 1,
    agentCapabilities: { loadSession: true, sessionCapabilities: { resume: {} } },
  }))
  .onRequest("session/new", newSession)
  .onRequest("session/load", async ({ params: { sessionId }, client }) => {
    for (const text of said[sessionId]) await say(client, sessionId, text);
    return {};
  })
  .onRequest("session/resume", () => ({}))
  .onNotification("session/cancel", () => cancel())
  .onRequest("session/prompt", async ({ params: { sessionId, prompt }, client }) => {
    let { text } = prompt[0];
    const cancelled = new Promise((resolve) => (cancel = resolve));
    if (text === "ask") {
      const options = [{ optionId: "yes", name: "Yes", kind: "allow_once" }];
      const asked = { sessionId, toolCall: { toolCallId: "call" }, options };
      text = (await client.request("session/request_permission", asked)).outcome.optionId;
    }
    said[sessionId].push(text);
    await say(client, sessionId, text);
    if (text === "hang") await cancelled;
    return { stopReason: text === "hang" ? "cancelled" : "end_turn" };
  });

const newAgent = v2
  .agent({ name: "ts" })
  .onRequest("initialize", () => ({
    protocolVersion: 2,
    info: { name: "ts", version: "1" },
    capabilities: { session: {} },
  }))
  .onRequest("session/new", newSession)
  .onRequest("session/list", () => ({ sessions: [] }))
  .onRequest("session/close", () => ({}))
  .onNotification("session/cancel", () => {})
  .onRequest("session/resume", async ({ params: { sessionId }, client }) => {
    for (const update of said[sessionId]) await client.notify("session/update", { sessionId, update });
    return {};
  })
  .onRequest("session/prompt", async ({ params: { sessionId, prompt }, client }) => {
    const messageId = `m${said[sessionId].length}`;
    const reply = { sessionUpdate: "agent_message_chunk", messageId: `re-${messageId}`, content: prompt[0] };
    said[sessionId].push(reply);
    for (const update of [
      { sessionUpdate: "user_message", messageId, content: prompt },
      { sessionUpdate: "state_update", state: "running" },
      reply,
      { sessionUpdate: "state_update", state: "idle", stopReason: "end_turn" },
    ]) {
      await client.notify("session/update", { sessionId, update });
    }
    return { messageId };
  });

const [both, old] = [v2.agentProtocolRouter().withV1(agent).withV2(newAgent), agent].map((agent) => {
  const served = new AcpServer({ agent });
  const sockets = new WebSocketServer({ noServer: true });
  const onRequest = adapter.createNodeHttpHandler(served);
  return { onRequest, onUpgrade: adapter.createNodeWebSocketUpgradeHandler(served, sockets) };
});
const served = (request) => (request.headers["only-v1"] ? old : both);
const [cert, key] = process.argv.slice(2).map((path) => readFileSync(path));
const server = cert ? https.createServer({ cert, key }) : http.createServer();

server.on("request", (request, response) => {
  const lostCookie = request.headers["acp-connection-id"] && request.headers.cookie !== "node=7";
  if (request.headers.authorization !== "made-up" || lostCookie) {
    return response.writeHead(401).end("who are you?");
  }
  response.setHeader("Set-Cookie", "node=7; Path=/; HttpOnly");
  served(request).onRequest(request, response);
});
server.on("upgrade", (request, socket, head) => {
  if (request.headers.authorization === "made-up") return served(request).onUpgrade(request, socket, head);
  socket.end("HTTP/1.1 401 Unauthorized\r\nContent-Length: 12\r\n\r\nwho are you?");
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
