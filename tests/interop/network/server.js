// What server.py is, on the official TypeScript SDK.

import { readFileSync } from "node:fs";
import * as http from "node:http";
import * as https from "node:https";
import * as acp from "@agentclientprotocol/sdk";
import * as adapter from "@agentclientprotocol/sdk/experimental/node";
import { AcpServer } from "@agentclientprotocol/sdk/experimental/server";
import { WebSocketServer } from "ws";

const said = {};
let cancel;

function say(client, sessionId, text) {
  const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text } };
  return client.notify("session/update", { sessionId, update });
}

const agent = acp
  .agent({ name: "ts" })
  .onRequest("initialize", () => ({
    protocolVersion: 1,
    agentCapabilities: { loadSession: true, sessionCapabilities: { resume: {} } },
  }))
  .onRequest("session/new", () => {
    const sessionId = `s${Object.keys(said).length}`;
    said[sessionId] = [];
    return { sessionId };
  })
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

const served = new AcpServer({ agent });
const onRequest = adapter.createNodeHttpHandler(served);
const onUpgrade = adapter.createNodeWebSocketUpgradeHandler(served, new WebSocketServer({ noServer: true }));
const [cert, key] = process.argv.slice(2).map((path) => readFileSync(path));
const server = cert ? https.createServer({ cert, key }) : http.createServer();

server.on("request", (request, response) => {
  const lostCookie = request.headers["acp-connection-id"] && request.headers.cookie !== "node=7";
  if (request.headers.authorization !== "made-up" || lostCookie) {
    return response.writeHead(401).end("who are you?");
  }
  response.setHeader("Set-Cookie", "node=7; Path=/; HttpOnly");
  onRequest(request, response);
});
server.on("upgrade", (request, socket, head) => {
  if (request.headers.authorization === "made-up") return onUpgrade(request, socket, head);
  socket.end("HTTP/1.1 401 Unauthorized\r\nContent-Length: 12\r\n\r\nwho are you?");
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
