"""A provider on the loopback interface, which streams as a hosted model does, a step every ARGUMENT seconds.

It prints its port. When its standard input closes, it prints what it knows of each answer, and ends.
"""

import asyncio
import contextlib
import itertools
import json
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from benchmarks.programs.replies import MARK, ORDER, encoded_replies

_PACE_SECONDS = float(sys.argv[1])
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_REPLIES = encoded_replies()
_numbers = itertools.count()
# By an answer's mark: how many tool results its request held, and when each of its words was sent.
_answers: dict[str, dict[str, Any]] = {}
# All replies have one pace, so a queue keeps them in the order in which they are due, with no timer for each.
_due: deque[tuple[float, Iterator[None]]] = deque()
_has_work = asyncio.Event()


def _follows_a_tool(request: dict[str, Any]) -> bool:
    return ORDER in json.dumps((request.get("messages") or request["input"])[-1])


def _reply(transport: asyncio.Transport, endpoint: str, body: bytes) -> Iterator[None]:
    """Send one step of the reply each time that it is resumed."""
    mark = f"{next(_numbers):0{len(MARK)}}"
    blank, filled = MARK.encode(), mark.encode()
    is_answer = _follows_a_tool(json.loads(body))
    sent: list[float] = []
    if is_answer:
        _answers[mark] = {"results": body.count(ORDER.encode()), "sent": sent}
    transport.write(_HEAD)
    for step, has_word in _REPLIES[endpoint, is_answer]:
        yield
        if transport.is_closing():
            return
        if has_word:
            sent.append(time.monotonic())
        transport.write(step.replace(blank, filled))


def _advance(reply: Iterator[None]) -> None:
    with contextlib.suppress(StopIteration):
        next(reply)
        _due.append((time.monotonic() + _PACE_SECONDS, reply))
        _has_work.set()


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._received = b""

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, is_whole, body = self._received.partition(b"\r\n\r\n")
        if not is_whole or len(body) < int(head.lower().partition(b"content-length:")[2].split()[0]):
            return
        self._received = b""
        endpoint = head.split()[1].decode().partition("?")[0].rpartition("/")[2]
        reply = _reply(self._transport, endpoint, body)
        # The first chat, which is a call and an answer, only warms the client up. It need not take its time.
        if _answers:
            _advance(reply)
        else:
            list(reply)


async def _keep_pace() -> None:
    while True:
        if not _due:
            _has_work.clear()
            await _has_work.wait()
        await asyncio.sleep(_due[0][0] - time.monotonic())
        now = time.monotonic()
        while _due and _due[0][0] <= now:
            _advance(_due.popleft()[1])


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    began = time.process_time()
    pacer = asyncio.create_task(_keep_pace())
    await asyncio.to_thread(sys.stdin.read)
    pacer.cancel()
    print(json.dumps({"cpu_seconds": time.process_time() - began, "answers": _answers}))


if __name__ == "__main__":
    asyncio.run(main())
