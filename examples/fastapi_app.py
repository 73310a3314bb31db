"""A shop's assistant in a FastAPI app: users, streaming, approvals and a stop button. It needs no key.

    uvicorn --app-dir examples fastapi_app:app --workers 4 --timeout-graceful-shutdown 2

Open http://127.0.0.1:8000 and say "order a lamp", "order a piano" (slow) or "search" (slow). Kill the
worker whose pid an order shows: another ends the run, and the order is not placed again.
"""

import contextlib
import os
import signal
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
from fastapi import Body, Cookie, Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.sse import EventSourceResponse

from lanework import providers
from lanework.hooks import RunInfo
from lanework.lanes import NotFound
from lanework.providers import ScriptedModel, ToolCall, ToolResultMessage
from lanework.runtime import (
    Agent,
    Lane,
    LaneworkError,
    Runtime,
    StorageError,
    ToolContext,
    UsageError,
    open_runtime,
    tool,
)

DATABASE = Path(os.environ.get("LANEWORK_DB", "shop.db"))
ORDERS = DATABASE.with_name("orders.txt")
PACKING_SECONDS = {"lamp": 0.1, "piano": 120}
# Stands in for the host's own sign-in: a cookie's value, and whose it is.
LOGINS = {"demo-1": "user-1", "demo-2": "user-2"}


@dataclass
class Customer:
    name: str


def customer_of(run: RunInfo) -> Customer:
    """Called at each start and resume, in whichever worker takes the run. No request need be open."""
    return Customer(run.session_metadata["user"])


@tool(replay="safe")
async def search(context: ToolContext[Customer]) -> str:
    """Search every warehouse."""
    await anyio.sleep(120)
    return "There are lamps and pianos."


@tool(approval=True)
async def order(item: Literal["lamp", "piano"], context: ToolContext[Customer]) -> str:
    """Place an order, and wait until it is packed."""
    async with await anyio.open_file(ORDERS, "a") as orders:
        await orders.write(f"{context.context.name} {item} {os.getpid()}\n")
    context.progress(f"Worker {os.getpid()} is packing it.")
    await anyio.sleep(PACKING_SECONDS[item])
    return f"A {item} is on its way to {context.context.name}."


def reply(request: providers.Request) -> str | list[ToolCall]:
    last = request.messages[-1]
    if isinstance(last, ToolResultMessage):
        return last.text
    calls = [ToolCall("search")] if "search" in last.text else []
    calls += [ToolCall("order", {"item": item}) for item in PACKING_SECONDS if item in last.text]
    return calls or f"You said: {last.text}"


# For a real model, give its name instead: "anthropic/<id>", "openai/<id>" or "openai-chat/<id>".
agent = Agent(
    model=ScriptedModel(reply),
    system_prompt=lambda customer: f"You help {customer.name} in a shop.",
    tools=[search, order],
)


async def keep_resuming(runtime: Runtime) -> None:
    """Take up what a restart or a dead worker left. A sweep lasts as long as its runs, so sweeps overlap."""
    try:
        async with anyio.create_task_group() as sweeps:
            while True:
                sweeps.start_soon(runtime.resume_all)
                await anyio.sleep(1)
    except* StorageError:
        signal.raise_signal(signal.SIGTERM)  # The server replaces this worker, and reopening recovers.


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Runtime]]:
    async with (
        open_runtime(DATABASE, agent, context=customer_of) as runtime,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(keep_resuming, runtime)
        yield {"runtime": runtime}
        tasks.cancel_scope.cancel()


app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None)


@app.exception_handler(LaneworkError)
async def explain(request: Request, error: LaneworkError) -> JSONResponse:
    if isinstance(error, StorageError):  # Its text names files.
        return JSONResponse({"detail": "Try again shortly."}, 503)
    status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, UsageError) else 409
    return JSONResponse({"detail": str(error)}, status)


async def signed_in(login: Annotated[str, Cookie()] = "") -> str:
    if login not in LOGINS:
        raise HTTPException(401, "Sign in first.")
    return LOGINS[login]


User = Annotated[str, Depends(signed_in)]


async def own_lane(request: Request, user: User, chat: str) -> Lane:
    """The session's id begins with the user's, so no request can name another user's session."""
    runtime: Runtime = request.state.runtime
    return await (await runtime.session(f"{user}/{chat}", metadata={"user": user})).lane()


OwnLane = Annotated[Lane, Depends(own_lane)]
Field = Annotated[str, Body(embed=True, min_length=1)]


@app.get("/", response_class=HTMLResponse)
async def page() -> str:
    return await anyio.Path(__file__).with_suffix(".html").read_text()


@app.get("/me")
async def me(user: User) -> dict[str, Any]:
    return {"user": user, "worker": os.getpid()}


@app.post("/chats/{chat}/messages", status_code=202)
async def send(lane: OwnLane, text: Field, request_id: Field) -> dict[str, str]:
    """Returns once the message is stored. A client that got no answer may send the same one again."""
    return {"input": (await lane.submit(text, request_id=request_id, when_busy="next_run")).id}


@app.get("/chats/{chat}/frames", response_class=EventSourceResponse)
async def frames(lane: OwnLane) -> AsyncIterator[dict[str, Any]]:
    async with lane.frames() as updates:
        async for frame in updates:
            yield frame


@app.post("/chats/{chat}/approvals/{id}", status_code=202)
async def decide(lane: OwnLane, user: User, id: str, approve: Annotated[bool, Body(embed=True)]) -> None:
    await (lane.approve(id, by=user) if approve else lane.deny(id, by=user))


@app.post("/chats/{chat}/stop")
async def stop(lane: OwnLane, run: Field) -> dict[str, str]:
    """It names the run, so that a late click cannot stop the next one."""
    verdict = await lane.abort(run)
    if verdict == "aborted":
        await lane.resume_queue()  # An abort pauses the messages that were waiting their turn.
    return {"verdict": verdict}
