"""Options that `lanework serve` hands on to the app."""

from pathlib import Path

import httpx2
import pytest

from tests.runtime.cli.conftest import own_folder, spawn  # noqa: F401

ECHO = """
from lanework.providers import ScriptedModel
from lanework.runtime import Agent

agent = Agent(model=ScriptedModel(lambda r: f"Saw {[t.name for t in r.tools]}, {len(r.messages)}."))
"""
RUN = {
    "threadId": "s",
    "runId": "r",
    "messages": [{"id": "m", "role": "user", "content": "Hi"}],
    "tools": [{"name": "paint", "description": "Paint.", "parameters": {"type": "object"}}],
    "context": [{"description": "Page", "value": "Cart"}],
}


@pytest.mark.parametrize(("flag", "saw"), [("--client-tools", "['paint'], 1"), ("--client-context", "[], 2")])
def test_a_chat_clients_tools_and_context_each_have_a_flag(spawn, flag, saw):  # noqa: F811
    Path("echo.py").write_text(ECHO)
    server = spawn("serve", "--port", "0", "--agent", "echo.py:agent", flag)
    address, _, token = server.stdout.readline().strip().partition("#token=")
    with httpx2.Client(
        base_url=address, headers={"authorization": f"Bearer {token}"}, trust_env=False
    ) as client:
        client.post("ag-ui", json=RUN, timeout=30)
        call = {"jsonrpc": "2.0", "id": 1, "method": "lane.entries", "params": {"session": "s"}}
        assert f"Saw {saw}." in client.post("rpc", json=call, timeout=30).text
