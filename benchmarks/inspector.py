"""How quick the operator's queries and the inspector are on a large database.

    python -m benchmarks.inspector big.db

An empty database is filled first, which takes some minutes. The page's rows need `chromium`.
"""

import functools
import shutil
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import click
from playwright.sync_api import Page, sync_playwright

from benchmarks import machine
from lanework import runtime as aio
from lanework.providers import AssistantMessage, ModelError, Request, ScriptedModel, ToolCall, Usage
from lanework.runtime import Agent, ToolContext, blocking, tool
from lanework.runtime.web import create_app, server

_TENANTS = 20
_BUILDERS = 100
_TRIES = 5
_TOKEN = "benchmark"
_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
# Of each hundred sessions, one waits for a person, one sleeps and one has failed.
_PROMPTS = ["refund", "sleep", "fail", *["Where is my lamp?"] * 97]


@tool(approval=True)
async def refund(cents: int = 4200) -> str:
    return "Refunded."


@tool
async def sleep(context: ToolContext[None]) -> None:
    await context.sleep(365 * 86_400)


def _reply(request: Request) -> AssistantMessage | ModelError:
    said = request.messages[-1].text
    usage = Usage(input=900, output=40, cost=0.003)
    if said == "fail":
        return ModelError("quota", "The account has no credit.")
    if said in ("refund", "sleep"):
        return AssistantMessage([ToolCall(said)], usage=usage)
    return AssistantMessage(
        "It was delivered on **Tuesday**.\n\n- Front desk\n- Ask for a parcel", usage=usage
    )


async def _fill(runtime: aio.Runtime, sessions: int, entries: int) -> None:
    async def build(first: int) -> None:
        for number in range(first, sessions, _BUILDERS):
            session = await runtime.session(f"s{number}", metadata={"tenant": f"t{number // 100 % _TENANTS}"})
            lane = await session.lane()
            await lane.submit(_PROMPTS[number % len(_PROMPTS)])
            # Waiting for a sleeping lane would take a year.
            if number % len(_PROMPTS) != 1:
                await lane.wait()

    async with anyio.create_task_group() as tasks:
        for first in range(_BUILDERS):
            tasks.start_soon(build, first)
    lane = await (await runtime.session("long")).lane()
    for number in range(entries // 2):
        await lane.prompt(f"Question {number}.")


def _queries(runtime: blocking.Runtime) -> dict[str, Callable[[], object]]:
    tenant = {"tenant": "t7"}
    return {
        "`inbox(limit=50)`": lambda: runtime.inbox(limit=50),
        "The same, for one tenant": lambda: runtime.inbox(metadata=tenant, limit=50),
        "The same, failures only": lambda: runtime.inbox(kinds=["failure"], limit=50),
        "`sessions(limit=50)`": lambda: runtime.sessions(limit=50),
        "The same, that wait for a person": lambda: runtime.sessions(waits_for="person", limit=50),
        "The same, running": lambda: runtime.sessions(status="running", limit=50),
        "The same, by a name that none has": lambda: runtime.sessions(named="nobody", limit=50),
        "`spend`, for one tenant": lambda: runtime.spend(metadata=tenant),
        "`spend`, of all sessions by tenant": lambda: runtime.spend(per="tenant"),
    }


def _visits(page: Page, address: str, middle: str) -> dict[str, Callable[[], object]]:
    def visit(place: str, selector: str) -> None:
        page.goto("about:blank")
        page.goto(f"{address}/#token={_TOKEN}&{place}")
        page.wait_for_function("(selector) => document.querySelector(selector)", arg=selector)

    places = {
        "Page: the inbox": ("view=inbox", ".errand"),
        "Page: the long lane's end": ("session=long", "#transcript article"),
        "Page: its tree too": ("session=long", "#tree .tip"),
        "Page: a link to its middle": (f"session=long&entry={middle}", ".found"),
    }
    return {name: functools.partial(visit, *place) for name, place in places.items()}


def _rows(trials: dict[str, Callable[[], object]]) -> Iterator[str]:
    for name, trial in trials.items():
        times = []
        for _ in range(_TRIES):
            began = time.perf_counter()
            trial()
            times.append(time.perf_counter() - began)
        yield f"| {name} | {1000 * statistics.median(times):,.0f} ms |"


async def _serve(runtime: aio.Runtime, listener: socket.socket) -> None:
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve, create_app(runtime, token=_TOKEN), listener)
        await runtime.wait_closed()
        tasks.cancel_scope.cancel()


@click.command()
@click.argument("database")
@click.option("--sessions", default=100_000, show_default=True)
@click.option("--entries", default=10_000, show_default=True, help="The length of the long lane.")
def main(database: str, sessions: int, entries: int) -> None:
    agent = Agent(model=ScriptedModel(_reply), tools=[refund, sleep])
    with blocking.open_runtime(database, agent, durability="process") as runtime:
        if not runtime.sessions(limit=1):
            runtime.call(_fill, runtime, sessions, entries)
        others = machine.OtherLoad()
        for row in _rows(_queries(runtime)):
            click.echo(row)
        click.echo(f"{machine.describe(Path(database).parent)}; others used {others.cores():.1f} cores")
        [middle] = runtime.session("long").outline(after=entries // 2, limit=1)
        with server.listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as thread:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread.submit(runtime.call, _serve, runtime, listener)
            try:
                with sync_playwright() as playwright:
                    browser = playwright.chromium.launch(
                        executable_path=shutil.which("chromium"), args=_FLAGS
                    )
                    for row in _rows(_visits(browser.new_page(), address, middle.id)):
                        click.echo(row)
            finally:
                runtime.close()


if __name__ == "__main__":
    main()
