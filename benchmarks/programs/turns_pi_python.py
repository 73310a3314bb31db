"""Tool turns on pi-durable-python, with compaction off."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import pi_durable as pi
from pi_durable.context import BACKGROUND_CONTEXT as CONTEXT
from pi_durable.providers.base import ProviderModels
from pi_durable.providers.usage import zero_usage
from pi_durable.storage.sqlite.posix import open_posix_sqlite_database
from pi_durable.storage.sqlite.storage import SqliteStorage

from benchmarks.programs.meter import Meter


class WholeReply:
    """A stream with no event but the last."""

    def __init__(self, block: dict[str, Any], stop: str) -> None:
        origin = {"api": "scripted", "provider": "scripted", "model": "script", "timestamp": 0}
        self._message = origin | {
            "role": "assistant",
            "content": [block],
            "stopReason": stop,
            "usage": zero_usage(),
        }

    async def __aiter__(self) -> AsyncIterator[dict[str, Any]]:
        yield {"type": "done", "message": self._message}

    async def result(self) -> dict[str, Any]:
        return self._message


class Script(ProviderModels):
    def stream_simple(self, model: Any, context: Any, options: Any = None) -> WholeReply:
        messages = context["messages"]
        content = next(each["content"] for each in reversed(messages) if each["role"] != "system")
        key = meter.reply(content if isinstance(content, str) else content[0]["text"], len(messages))
        if key is None:
            return WholeReply({"type": "text", "text": "done"}, "stop")
        call = {"type": "toolCall", "id": f"call{key}", "name": "work", "arguments": {"key": key}}
        return WholeReply(call, "toolUse")


async def work(args: dict[str, Any], *_: Any) -> dict[str, Any]:
    return {"output": [{"type": "text", "text": meter.work(args["key"])}]}


async def main() -> None:
    parameters = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
    tool = pi.define_tool(name="work", parameters=parameters, execute=work)
    registry = pi.create_registry()
    registry.install(pi.define_extension(name="bench", tools=[tool]))
    database = await open_posix_sqlite_database(meter.path)
    options = {
        "models": Script([pi.Model("scripted", "script", 10**8, 1000)]),
        "registry": registry,
        "settings": {"compaction": {"enabled": False}},
    }
    harness = await pi.Harness.open(await SqliteStorage.open(database), options, CONTEXT)
    synchronous = (await database.get("PRAGMA synchronous"))["synchronous"]
    setup = {"agent": {"model": {"provider": "scripted", "modelId": "script"}}}

    async def converse() -> None:
        if len(meter.sessions) == 1:
            conversation = await harness.root(CONTEXT, setup)
        else:
            ownership = {"ownership": {"kind": "ownerless"}}
            conversation = await harness.create_conversation(setup | ownership, CONTEXT)
        submission = await conversation.submit({"type": "input", "content": meter.prompt}, CONTEXT)
        if (outcome := await submission.wait(CONTEXT))["status"] != "done":
            raise RuntimeError(f"The run did not finish: {outcome}")

    meter.start(lambda: synchronous)
    await asyncio.gather(*[converse() for _ in meter.sessions])
    meter.stop()
    await harness.close(CONTEXT)


meter = Meter()
asyncio.run(main())
