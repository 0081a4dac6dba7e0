// Run with `node --test examples/node/reconnect.test.mjs`, with acpsim on the PATH.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, afterEach, beforeEach, test } from "node:test";
import { Chat } from "./chat.mjs";

const acpsim = spawn("acpsim", ["serve", "--exit-with-parent"], { stdio: ["ignore", "pipe", "inherit"] });
const server = JSON.parse(await once(createInterface(acpsim.stdout), "line"));
let chat;

async function control(method, path, body) {
  const response = await fetch(`${server.control}/${path}`, { method, body: JSON.stringify(body) });
  const answer = await response.json();
  assert.ok(response.ok, answer.error);
  return answer;
}

beforeEach(async () => {
  await control("POST", "reset");
  chat = new Chat(server.http);
});
afterEach(() => chat.close());
after(() => acpsim.kill());

test("after a crash in mid-turn, it loads its session and asks again", async () => {
  await control("POST", "configure", { script: { deploy: ["Working", { wait: "built" }, ", done"] } });
  const reply = chat.prompt("deploy");

  await control("GET", "wait?method=session/prompt");
  await control("POST", "crash");
  const load = await control("GET", "wait?method=session/load");
  await control("POST", "release/built");

  assert.equal(await reply, "Working, done");
  assert.equal(load.sessionId, chat.sessionId);
  assert.deepEqual(await control("GET", "violations"), []);
});

test("it gives up when every prompt is refused", async () => {
  await control("POST", "configure", { faults: ["post-fails"] });

  await assert.rejects(chat.prompt("hello"), /502/);

  const received = await control("GET", "received");
  assert.equal(received.filter(({ method }) => method === "initialize").length, 2);
  assert.deepEqual(await control("GET", "fired"), ["post-fails"]);
});
