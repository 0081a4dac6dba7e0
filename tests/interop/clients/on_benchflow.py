"""A minimal client on that of benchflow. Usage: python on_benchflow.py AGENT PROMPT."""

import asyncio
import os
import sys

from benchflow.acp.client import ACPClient
from benchflow.acp.transport import StdioTransport


async def main(agent_path, prompt):
    client = ACPClient(StdioTransport(agent_path))
    await client.connect()
    try:
        await client.initialize()
        session = await client.session_new(cwd=os.getcwd())
        ending = await client.prompt(prompt)
        print(f"{session.full_message}\n[{ending.stop_reason}]")
    finally:
        await client.close()


try:
    asyncio.run(main(*sys.argv[1:]))
except Exception as error:
    sys.exit(f"error: {error!r}")
