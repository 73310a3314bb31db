"""The benchmarks' agent in Lanework, and the two event loops that it runs on."""

from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.programs.meter import next_key, result_for
from lanework.providers import Request, ScriptedModel, ToolCall
from lanework.runtime import Agent, Runtime, tool


def scripted_agent(
    reply: Callable[[str, int], str | None] = lambda text, messages: next_key(text),
    result: Callable[[str], str] = result_for,
    *,
    approval: bool = False,
) -> Agent:
    @tool(approval=approval)
    async def work(key: str) -> str:
        """Return 200 bytes."""
        return result(key)

    def script(request: Request) -> ToolCall | str:
        key = reply(request.messages[-1].text, len(request.messages))
        return "done" if key is None else ToolCall("work", {"key": key})

    return Agent(model=ScriptedModel(script), tools=[work], max_turns=10**6)


async def converse(runtime: Runtime, session: str, prompt: str, *, expect: str = "completed") -> None:
    lane = await (await runtime.session(session)).lane()
    if (status := (await lane.prompt(prompt)).status) != expect:
        raise RuntimeError(f"The run ended as {status}, not as {expect}.")


def run_on(loop: str, main: Callable[[], Awaitable[Any]]) -> None:
    """Import only the loop that is asked for, as a host would."""
    if loop == "trio":
        import trio

        trio.run(main)
    else:
        import asyncio

        asyncio.run(main())
