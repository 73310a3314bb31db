"""A FastAPI app that serves `useChat` and AG-UI clients from its own routes, with its own sign-in.

uvicorn --app-dir examples chat_app:app
curl localhost:8000/api/chat -H 'content-type: application/json' -b login=demo-1 -d '
  {"id": "c1", "messages": [{"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Hello"}]}]}'
"""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Cookie, Depends, FastAPI, HTTPException, Request, Response

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, open_runtime
from lanework.runtime.web import ag_ui_response, ai_sdk_response

# Stands in for the host's own sign-in.
USERS = {"demo-1": "user-1", "demo-2": "user-2"}

agent = Agent(model=ScriptedModel(lambda request: f"You said: {request.messages[-1].text}"))


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with open_runtime(os.environ.get("LANEWORK_DB", "lanework.db"), agent) as runtime:
        yield {"runtime": runtime}


async def current_user(login: Annotated[str, Cookie()] = "") -> str:
    if login not in USERS:
        raise HTTPException(401, "Sign in first.")
    return USERS[login]


User = Annotated[str, Depends(current_user)]
app = FastAPI(lifespan=lifespan)


@app.api_route("/api/chat{rest:path}", methods=["GET", "POST", "DELETE"], include_in_schema=False)
async def chat(request: Request, user: User) -> Response:
    metadata = {"language": request.headers.get("accept-language", "en")}
    return ai_sdk_response(request, request.state.runtime, owner={"user": user}, metadata=metadata, by=user)


@app.post("/api/agent")
async def run_agent(request: Request, user: User) -> Response:
    return ag_ui_response(request, request.state.runtime, owner={"user": user}, by=user, client_tools=True)
