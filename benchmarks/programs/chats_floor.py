"""The floor under a streamed chat: an HTTP client sends its two requests, and each event is parsed as JSON.

There is no agent, no history and no store.
"""

import contextlib
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio

from benchmarks.programs.chat_meter import PROMPT, SYSTEM_PROMPT, ChatMeter, Hear
from benchmarks.programs.replies import ORDER, text_in

Lines = Callable[[str, dict[str, Any]], AsyncIterator[str]]

_PATHS = {"openai-chat": "/chat/completions", "openai": "/responses", "anthropic": "/v1/messages"}


@contextlib.asynccontextmanager
async def httpx2_lines() -> AsyncIterator[Lines]:
    import httpx2

    async def lines(url: str, body: dict[str, Any]) -> AsyncIterator[str]:
        async with client.stream("POST", url, json=body) as response:
            async for line in response.aiter_lines():
                yield line

    async with httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=None) as client:
        yield lines


@contextlib.asynccontextmanager
async def aiohttp_lines() -> AsyncIterator[Lines]:
    import aiohttp

    async def lines(url: str, body: dict[str, Any]) -> AsyncIterator[str]:
        async with client.post(url, json=body) as response:
            async for line in response.content:
                yield line.decode()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        yield lines


async def main() -> None:
    async with {"httpx2": httpx2_lines, "aiohttp": aiohttp_lines}[meter.job["client"]]() as lines:

        async def chat(name: str, hear: Hear) -> None:
            for text in (PROMPT, ORDER):
                body = {"system": SYSTEM_PROMPT, "messages": [{"role": "user", "content": text}]}
                async for line in lines(meter.url + _PATHS[meter.protocol], body):
                    if line.startswith("data: {"):
                        hear(text_in(json.loads(line.removeprefix("data: "))))

        await meter.measure(chat)


meter = ChatMeter(keeps_history=False)
anyio.run(main, backend=meter.job["loop"])
