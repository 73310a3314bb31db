"""A busy stream is read in bursts, within a bound. The clock is trio's mock, and the sockets are real."""

import itertools
import math
import random
from contextlib import asynccontextmanager

import httpx2
import pytest
import trio
import trio.testing

from lanework.providers import Exchange, RequestOptions
from lanework.providers.adapters.framing import ServerSentEvents
from lanework.providers.adapters.pace import Beats
from tests.providers.adapter_calls import TOOLS, ask
from tests.providers.raw_server import CHUNKED, ENDING, chunk, event, raw_server
from tests.providers.recorded import event_stream

STEP = 0.002


class Stream:
    """A reply that the test sends word by word, with the times at which each was sent and heard."""

    def __init__(self, clock):
        self.sent, self.heard, self.deltas = [], [], []
        self.connection, self.has_begun = None, trio.Event()
        self._clock = clock

    async def answer(self, connection):
        await connection.send(CHUNKED)
        self.connection = connection
        self.has_begun.set()
        await trio.sleep_forever()

    def hear(self, delta):
        self.deltas.append(delta)
        self.heard += [trio.current_time()] * delta.text.count(" ")

    async def send(self, count, *, gap, word="word "):
        for _ in range(count):
            self.sent.append(trio.current_time())
            await self.connection.send(chunk(event(word)))
            await self.let_pass(gap)

    async def let_pass(self, seconds):
        # The kernel gets a real moment to deliver what was sent, before the mock clock moves on.
        await trio.testing.wait_all_tasks_blocked(0.003)
        for _ in range(round(seconds / STEP)):
            self._clock.jump(STEP)
            await trio.testing.wait_all_tasks_blocked()

    @property
    def delays(self):
        return [heard - sent for heard, sent in zip(self.heard, self.sent, strict=True)]


@asynccontextmanager
async def streaming(clock, *, context=None, **request):
    """On leaving, the reply ends, and all of it must have been heard within the bound."""
    stream = Stream(clock)

    async def listen():
        reply = await ask(server.model(), exchange=Exchange(on_delta=stream.hear), **request)
        assert reply.text == "".join(delta.text for delta in stream.deltas)

    async with raw_server(stream.answer, context=context) as server, trio.open_nursery() as nursery:
        nursery.start_soon(listen)
        await stream.has_begun.wait()
        await stream.let_pass(0)
        yield stream
        await stream.connection.send(chunk(ENDING) + chunk(b""))
        await stream.let_pass(0.056)
        assert not nursery.child_tasks
    assert stream.delays[0] == 0 and max(stream.delays) < 0.06


@pytest.mark.parametrize("is_encrypted", [False, True])
@pytest.mark.parametrize("gap", [0.004, 0.02])
async def test_a_busy_stream_is_joined_within_the_bound(mock_clock, tls, gap, is_encrypted):
    async with streaming(mock_clock, context=tls if is_encrypted else None) as stream:
        await stream.send(40, gap=gap)
    assert len(stream.deltas) <= math.ceil(40 * gap / 0.05) + 5


async def test_the_last_words_before_a_silence_do_not_wait_for_more(mock_clock):
    async with streaming(mock_clock) as stream:
        await stream.send(9, gap=0.01)
        assert len(stream.heard) < 9
        await stream.let_pass(0.2)


@pytest.mark.parametrize(("count", "gap"), [(5, 0.06), (5, 0.002), (20, 0)], ids=["slow", "quick", "frozen"])
async def test_a_slow_or_quick_reply_and_one_on_a_still_clock_never_wait(mock_clock, count, gap):
    async with streaming(mock_clock) as stream:
        await stream.send(count, gap=gap)
    assert stream.delays == [0] * count


async def test_the_first_delta_does_not_wait_when_a_tag_came_before_it(mock_clock):
    heard = []
    stream = Stream(mock_clock)
    async with raw_server(stream.answer) as server, trio.open_nursery() as nursery:
        nursery.start_soon(lambda: ask(server.model(), exchange=Exchange(on_delta=heard.append)))
        await stream.has_begun.wait()
        for word in ["<", "think", ">", "\n", "Hm"]:
            await stream.send(1, gap=0.006, word=word)
        await stream.send(1, gap=0, word=", let me think about it.")
        assert [delta.text for delta in heard] == ["Hm, let me think about it."]
        nursery.cancel_scope.cancel()


async def test_a_flood_is_read_as_fast_as_it_comes(mock_clock):
    async with streaming(mock_clock) as stream:
        await stream.send(20, gap=0.004, word="x" * 40_000 + " ")
    assert stream.delays == [0] * 20


async def test_a_pause_is_no_stall(mock_clock):
    async with streaming(mock_clock, options=RequestOptions(stall_timeout=0.02)) as stream:
        await stream.send(20, gap=0.01)
    assert max(stream.delays) > 0.02


async def test_a_stream_is_woken_if_the_one_that_holds_the_timer_is_cancelled(mock_clock):
    beats = Beats()
    async with trio.open_nursery() as others, trio.open_nursery() as first:
        for nursery in (first, others, others):
            nursery.start_soon(beats.wait_for, 0.05)
            await trio.testing.wait_all_tasks_blocked()
        assert len(others.child_tasks) == 2
        first.cancel_scope.cancel()
        await trio.testing.wait_all_tasks_blocked()
        assert not others.child_tasks


async def test_a_burst_is_joined_block_by_block():
    def piece(**delta):
        return {"choices": [{"delta": delta}]}

    def call(index, **function):
        return piece(tool_calls=[{"index": index, "function": function}])

    deltas = []
    thought = [piece(reasoning="H"), piece(reasoning="m")]
    calls = [
        call(0, name="look", arguments="{"),
        call(0, arguments="}"),
        call(1, name="look", arguments="{}"),
    ]
    ending = {"choices": [{"finish_reason": "tool_calls"}]}
    body = event_stream([*thought, piece(content="a"), piece(content="b"), *calls, ending, "[DONE]"])
    async with raw_server(CHUNKED + chunk(body.encode()) + chunk(b"")) as server:
        await ask(server.model(), tools=TOOLS, exchange=Exchange(on_delta=deltas.append))
    texts = [(delta.index, delta.text) for delta in deltas]
    assert texts == [(0, "Hm"), (1, "ab"), (2, ""), (2, "{}"), (3, ""), (3, "{}")]


def test_events_are_those_that_httpx2_finds_wherever_the_reads_end():
    rng = random.Random(1)
    parts = [
        "data: é🙂",
        "data:x",
        "data",
        "data:  y\u2028",
        "event: a",
        "event:",
        ": hi",
        "id: 1",
        "",
        "",
        "",
    ]
    for _ in range(500):
        lines = [rng.choice(parts) + rng.choice(["\n", "\r", "\r\n"]) for _ in range(rng.randrange(20))]
        body = "".join([*lines, "\n\n"]).encode()
        response = httpx2.Response(
            200,
            headers={"content-type": "text/event-stream"},
            content=body,
            request=httpx2.Request("GET", "/"),
        )
        theirs = [(found.event, found.data.encode()) for found in httpx2.EventSource(response) if found.data]
        cuts = sorted({0, len(body), *(rng.randrange(len(body) + 1) for _ in range(12))})
        framing = ServerSentEvents()
        ours = [found for start, end in itertools.pairwise(cuts) for found in framing.feed(body[start:end])]
        assert [found for found in ours if found[1]] == theirs
