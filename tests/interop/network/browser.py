"""A page in Chromium against our server. test_network.py runs this file."""

import os
import signal
import subprocess
from pathlib import Path
from queue import Queue
from urllib.parse import urlencode

from acpsim import fake_agent
from acpsim.services import http_service

PAGE = {
    "headers": {"Content-Type": "text/html"},
    "body": Path(__file__).with_name("page.html").read_bytes(),
}
# Chromium's own sandbox does not start as root, which it is in the namespace.
CHROMIUM = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run"]


def test_a_page_completes_a_turn_only_where_its_origin_is_allowed(tmp_path):
    seen, agent, guarded = Queue(), fake_agent(faults=["ws-fragments"]), fake_agent()
    routes = {"GET /": PAGE, "POST /seen": lambda call: seen.put(call.json) or {"status": 204}}
    with (
        http_service(routes) as site,
        agent.serve(allow_origins=[site.url]) as allowing,
        guarded.serve() as refusing,
    ):
        servers = {"allowing": allowing, "refusing": refusing}
        query = urlencode({name: [s.ws, s.http, s.control] for name, s in servers.items()}, True)
        command = [*CHROMIUM, f"--user-data-dir={tmp_path}", f"{site.url}/?{query}"]
        with subprocess.Popen(command, start_new_session=True) as browser:
            try:
                assert seen.get(timeout=120) == {
                    "allowing": [["héllo 🌍", "end_turn"], True, ["ws-fragments"]],
                    "refusing": ["refused"] * 3,
                }
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
    assert (agent.client_violations, guarded.specs) == ([], [])
