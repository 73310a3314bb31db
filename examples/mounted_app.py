"""Lanework's HTTP door, mounted at /agents in a host's own app, where users reach only their own sessions.

uvicorn --app-dir examples mounted_app:app
curl localhost:8000/agents/rpc -H 'content-type: application/json' -b login=demo-1 -d '
  [{"jsonrpc": "2.0", "method": "session.open", "params": {"session": "s1", "metadata": {"user": "user-1"}}},
   {"jsonrpc": "2.0", "id": 1, "method": "lane.prompt", "params": {"session": "s1", "content": "Hello"}}]'
"""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Mount

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, open_runtime
from lanework.runtime.web import Access, create_app

# Stands in for the host's own sign-in.
USERS = {"demo-1": "user-1", "demo-2": "user-2"}
# Users may talk, decide and stop. Settings, policies and locks stay with the host.
VERBS = (
    "prompt",
    "submit",
    "steer",
    "navigate",
    "continue_run",
    "approve",
    "deny",
    "answer",
    "provide",
    "abort",
)
USER_WRITES = {"session.open", "ag_ui.run", "ai_sdk.run"} | {f"lane.{verb}" for verb in VERBS}

agent = Agent(model=ScriptedModel(lambda request: f"You said: {request.messages[-1].text}"))


def authorize(request: Request, access: Access) -> bool:
    user = USERS.get(request.cookies.get("login", ""))
    is_owner = user is not None and access.metadata.get("user") == user
    # Metadata may name a quota's tenant, a memory's scope or an account, so users choose none of it.
    if access.params.get("metadata") not in (None, {"user": user}) or access.params.get("settings"):
        return False
    return is_owner and (not access.writes or access.method in USER_WRITES)


@contextlib.asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Any]]:
    async with open_runtime(os.environ.get("LANEWORK_DB", "lanework.db"), agent) as runtime:
        yield {"runtime": runtime}


agents = create_app(lambda request: request.state.runtime, authorize=authorize)
app = Starlette(routes=[Mount("/agents", agents)], lifespan=lifespan)
