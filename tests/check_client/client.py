"""A small client with flaws to switch on. Usage: python client.py AGENT [FLAW…]."""

import json
import os
import select
import signal
import subprocess
import sys
import time

AGENT, *FLAWS = sys.argv[1:]


class Failed(Exception):
    pass


class Connection:
    def __init__(self):
        self.process = subprocess.Popen(
            [AGENT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if "unread-stderr" in FLAWS else subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self.text, self.unread, self.ids, self.asked = "", b"", 0, []
        self.deadline = None

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def receive(self):
        while b"\n" not in self.unread:
            if self.deadline and time.monotonic() > self.deadline:
                raise Failed("the agent ignores the cancel")
            if select.select([self.process.stdout], [], [], 0.1)[0]:
                data = self.process.stdout.read(65536)
                if not data:
                    while "spins-at-eof" in FLAWS:
                        pass
                    raise Failed("the agent is gone")
                self.unread += (
                    data.decode(errors="replace").encode() if "decodes-reads" in FLAWS else data
                )
        line, _, self.unread = self.unread.partition(b"\n")
        try:
            message = json.loads(line)
        except ValueError:
            if "brittle" in FLAWS:
                raise
            return {}
        return message if isinstance(message, dict) and "jsonrpc" in message else {}

    def call(self, method, **params):
        self.ids += 1
        self.send(id=self.ids, method=method, params=params)
        while "method" in (message := self.receive()) or message.get("id") != self.ids:
            if "method" in message:
                self.serve(message)
        if "error" in message:
            raise Failed(message["error"]["message"])
        return message["result"]

    def serve(self, message):
        if message["method"] == "session/update":
            update = message["params"]["update"]
            if update["sessionUpdate"] == "agent_message_chunk":
                self.text += update["content"]["text"] or ""
            elif update["sessionUpdate"] == "weather_update" and "brittle" in FLAWS:
                raise Failed("what weather?")
        elif message["method"] != "session/request_permission":
            if "mute" not in FLAWS:
                self.send(id=message["id"], error={"code": -32601, "message": "Unknown"})
        elif "asks-its-user" in FLAWS:
            self.asked.append(message["id"])
        else:
            option = "allow" if "guesses" in FLAWS else message["params"]["options"][0]["optionId"]
            self.send(
                id=message["id"], result={"outcome": {"outcome": "selected", "optionId": option}}
            )

    def cancel(self, session_id):
        self.send(method="session/cancel", params={"sessionId": session_id})
        for request_id in self.asked * ("forgets-permissions" not in FLAWS):
            self.send(id=request_id, result={"outcome": {"outcome": "cancelled"}})
        if "patient" not in FLAWS:
            self.deadline = time.monotonic() + 0.3

    def turn(self):
        self.call("initialize", protocolVersion=1)
        cwd = "." if "relative-cwd" in FLAWS else os.getcwd()
        session_id = self.call("session/new", cwd=cwd, mcpServers=[])["sessionId"]
        if "no-cancel" not in FLAWS:
            signal.signal(signal.SIGINT, lambda *_: self.cancel(session_id))
        if "no-prompt" not in FLAWS:
            self.call(
                "session/prompt", sessionId=session_id, prompt=[{"type": "text", "text": "Hi"}]
            )
        return self.text

    def close(self):
        self.process.stdin.close()
        if "abandons" not in FLAWS:
            try:
                self.process.wait(1)
            except subprocess.TimeoutExpired:
                self.process.kill()


def main():
    for _ in range(2 if "reconnects" in FLAWS else 1):
        connection = Connection()
        try:
            text = connection.turn()
        except (Failed, BrokenPipeError) as error:
            print(f"error: {error}", file=sys.stderr)
            if "aborts" in FLAWS:
                os.kill(os.getpid(), signal.SIGKILL)
        else:
            shown = json.dumps({"text": text}) if "as-json" in FLAWS else text
            if "colours" in FLAWS:
                shown = "\n".join(f"\x1b[1m{word}\x1b[0m" for word in text.split())
            sys.stdout.buffer.write(shown.encode() * ("quiet" not in FLAWS))
            return 0
        finally:
            connection.close()
    return 0 if "always-succeeds" in FLAWS else 1


sys.exit(main())
