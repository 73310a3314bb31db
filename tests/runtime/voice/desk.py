"""What the voice tests share."""

import contextlib

import anyio

from lanework.providers import AssistantMessage, RetryPolicy, ScriptedModel, ToolResultMessage
from lanework.runtime import Agent, open_runtime
from lanework.runtime.voice import OpenAILiveModel, OpenAIRealtimeModel

KEY = "sk-dummy-voice-key"


def realtime(server, **options):
    return OpenAIRealtimeModel("gpt-realtime-2.1", **{"base_url": server.url, "api_key": KEY, **options})


def live(server, **options):
    return OpenAILiveModel("gpt-live-1", base_url=server.url, api_key=KEY, **options)


def agent_with(*tools, script=("In writing.",), **options):
    model = options.pop("model", None) or ScriptedModel(lambda request: script[0])
    return Agent(model=model, tools=tools, retry=RetryPolicy(initial_delay=0.01, attempts=3), **options)


@contextlib.asynccontextmanager
async def desk(db, *agents, **options):
    """Yield a lane, and check the whole database at the end."""
    async with open_runtime(db, *(agents or [agent_with()]), durability="process", **options) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        lane.runtime, lane.session = runtime, session
        yield lane
        assert await runtime.check() == []


async def next_event(call, kind, **fields):
    with anyio.fail_after(30):
        async for event in call:
            if event.type == kind and all(getattr(event, name) == value for name, value in fields.items()):
                return event
            assert event.type not in ("ended", "error"), event
    raise AssertionError("The call is over.")


async def said(call):
    """Wait for the end of the next reply that has words."""
    return (await next_event(call, "transcript", role="assistant", final=True)).text


async def history(lane):
    """Return the branch as lines, with a call as its tool's name and brackets."""
    lines = []
    for entry in await lane.entries():
        if isinstance(message := getattr(entry, "message", None), ToolResultMessage):
            lines.append(f"result: {message.text}")
        elif message is not None:
            calls = (
                [f"{call.name}()" for call in message.tool_calls]
                if isinstance(message, AssistantMessage)
                else []
            )
            lines.append(f"{message.role}: {' '.join(filter(None, [message.text, *calls]))}")
    return lines


async def stored(lane, kind, **fields):
    """Wait for the session's first event of this type and with these fields."""
    with anyio.fail_after(30):
        async with lane.session.events(after=0) as events:
            async for event in events:
                if event.type == kind and all(
                    getattr(event, name) == value for name, value in fields.items()
                ):
                    return event


async def all_stored(lane, kind):
    last, found = (await lane.session.info()).last_event, []
    if not last:
        return []
    async with lane.session.events(after=0) as events:
        async for event in events:
            found += [event] if event.type == kind else []
            if event.seq == last:
                return found
