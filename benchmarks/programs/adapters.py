"""The CPU of a request and of a delta: through a lane, through the adapter alone, and through the SDK."""

import contextlib
import functools
import gc
import itertools
import pkgutil
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from benchmarks.programs.history import import_history
from benchmarks.programs.loopback import WORD
from benchmarks.programs.meter import emit, job
from benchmarks.programs.scripted_agent import run_on
from lanework import providers
from lanework.providers import Exchange, Message, Model, Request, UserMessage
from lanework.runtime import Agent, open_runtime

Ask = Callable[[], Awaitable[str]]

_KEY = "dummy"
_APIS = {
    "anthropic": (providers.AnthropicModel, "claude-opus-5", "anthropic.AsyncAnthropic", ""),
    "openai": (providers.OpenAIResponsesModel, "gpt-5.5", "openai.AsyncOpenAI", "/v1"),
    "openai-chat": (providers.OpenAIChatModel, "gpt-5.5", "openai.AsyncOpenAI", "/v1"),
}
_files = (Path(job()["path"]).with_name(f"{number}.db") for number in itertools.count())


async def through_lane(
    stack: contextlib.AsyncExitStack, model: Model, messages: int
) -> tuple[Ask, list[Message]]:
    path = next(_files)
    runtime = await stack.enter_async_context(open_runtime(path, Agent(model=model), durability="process"))
    await import_history(runtime, path.with_suffix(".jsonl"), "s0", messages)
    lane = await (await runtime.session("s0")).lane()

    async def ask() -> str:
        return (await lane.prompt("Go on.")).text

    return ask, await lane.context_messages()


async def through_adapter(
    stack: contextlib.AsyncExitStack, model: Model, history: list[Message]
) -> tuple[Ask, dict[str, Any]]:
    body: dict[str, Any] = {}

    async def keep(payload: dict[str, Any]) -> dict[str, Any]:
        body.update(payload)
        return payload

    async def ask() -> str:
        history.append(UserMessage("Go on."))
        history.append(await model.generate(Request(messages=history), exchange))
        return history[-1].text

    exchange = Exchange(edit_payload=keep)
    await ask()
    exchange.edit_payload = None
    for client in exchange.clients.values():
        stack.push_async_callback(client.close)
    return ask, body


async def through_sdk(api: str, client: Any, body: dict[str, Any], *, helper: bool) -> str:
    """Send what Lanework sent, with the typed call or the stream helper, and read the text."""
    if api == "openai-chat":
        resource = client.chat.completions
    else:
        resource = client.messages if api == "anthropic" else client.responses
    if helper:
        stream = resource.stream(**{name: value for name, value in body.items() if name != "stream"})
    else:
        stream = await resource.create(**body)
    async with stream as events:
        return "".join([_text_in(event) async for event in events])


def _text_in(event: Any) -> str:
    match getattr(event, "type", None):
        case "content_block_delta":
            return event.delta.text
        case "response.output_text.delta" | "content.delta":
            return event.delta
        case None if event.choices:
            return event.choices[0].delta.content or ""
    return ""


async def ways_to_ask(
    stack: contextlib.AsyncExitStack, api: str, port: int, *, messages: int, deltas: int, helper: bool
) -> dict[str, Ask]:
    model_class, model_id, client_name, suffix = _APIS[api]
    client_class = pkgutil.resolve_name(client_name)
    server = {"base_url": f"http://127.0.0.1:{port}/{deltas}{suffix}", "api_key": _KEY}
    model = model_class(model_id, context_window=10**8, **server)
    lane, history = await through_lane(stack, model, messages)
    adapter, body = await through_adapter(stack, model, history)
    client = await stack.enter_async_context(client_class(max_retries=0, **server))
    sdk = functools.partial(through_sdk, api, client, body, helper=helper)
    ways: dict[str, Ask] = {"lane": lane, "adapter": adapter, "sdk": sdk}
    for ask in ways.values():
        await cpu_seconds(ask, deltas, 1)
    return ways


async def cpu_seconds(ask: Ask, deltas: int, times: int) -> float:
    began = time.process_time()
    for _ in range(times):
        if (text := await ask()) != WORD * deltas:
            raise RuntimeError(f"The reply should be {deltas} words, but is {text!r:.80}.")
    return (time.process_time() - began) / times


async def measure(loop: str, api: str, port: int) -> None:
    deltas, requests = JOB["deltas"], JOB["requests"]
    async with contextlib.AsyncExitStack() as stack:
        ways = functools.partial(ways_to_ask, stack, api, port)
        long_history = await ways(messages=JOB["messages"], deltas=1, helper=False)
        short_reply = await ways(messages=2, deltas=1, helper=True)
        long_reply = await ways(messages=2, deltas=1 + deltas, helper=True)
        # A full collection of the SDKs' many classes would land on whichever side happened to be running.
        gc.freeze()
        for _ in range(JOB["repeats"]):
            figures = {}
            for way, ask in long_history.items():
                figures[f"{way}_request_ms"] = await cpu_seconds(ask, 1, requests) * 1000
                base = await cpu_seconds(short_reply[way], 1, 1)
                whole = await cpu_seconds(long_reply[way], 1 + deltas, 1)
                figures[f"{way}_delta_us"] = (whole - base) / deltas * 10**6
            emit(cell=f"{api} {loop}", **figures)


JOB = job()
command = [sys.executable, "-m", "benchmarks.programs.loopback"]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as loopback:
    port = int(loopback.stdout.readline())
    for loop, api in itertools.product(JOB["loops"], JOB["apis"]):
        run_on(loop, functools.partial(measure, loop, api, port))
