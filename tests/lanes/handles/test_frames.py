"""Frames fold to the same view whenever a client joins, and that view is the lane's."""

import contextlib
import copy
import json
import random

import anyio
import pytest
from trio.testing import wait_all_tasks_blocked

from lanework.lanes import fold_frame
from lanework.providers import (
    AssistantMessage,
    Delta,
    Model,
    ModelError,
    ScriptedModel,
    ToolCall,
    UsageError,
    to_json,
)
from lanework.runtime import Agent, LaneworkError, SessionNotFound, ToolContext, tool
from tests.durability.sweeping import LONG
from tests.lanes.transitions.queues.desk import Desk, Gate, open_session
from tests.support import Child, both_loops, open_lane


class Screen:
    """A client at the far end of a wire: it sees only JSON."""

    def __init__(self, frames):
        self._frames = frames
        self.seen = []
        self.view = None

    async def step(self):
        frame = json.loads(json.dumps(await anext(self._frames), allow_nan=False))
        self.seen.append(frame)
        self.view = fold_frame(self.view, frame)

    async def until(self, condition):
        while self.view is None or not condition(self.view):
            await self.step()
        return self.view

    async def follow(self):
        while True:
            await self.step()


@contextlib.asynccontextmanager
async def open_screen(lane, **options):
    async with lane.frames(**{"interval": 0, **options}) as frames:
        screen = Screen(frames)
        await screen.step()
        yield screen


async def snapshot(lane, **options):
    async with open_screen(lane, **options) as screen:
        return screen.view


def partial_text(view):
    return "".join(block["text"] for block in view["partial"])


class Improviser(Model):
    """Streams, fails and calls tools at random. `streamed` and `progress` are what is under way."""

    name = "improviser"

    def __init__(self, rng):
        self.rng = rng
        self.streamed = {}
        self.progress = {}

    async def generate(self, request, exchange):
        rng, text = self.rng, ""
        try:
            for _ in range(rng.randint(1, 4)):
                await anyio.sleep(rng.uniform(0.1, 0.9))
                word = rng.choice(["a ", "b ", "語", "\n"])
                self.streamed[request.cache_key] = text = text + word
                exchange.on_delta(Delta("text", 0, word))
            await anyio.sleep(rng.uniform(0.1, 0.9))
        finally:
            self.streamed.pop(request.cache_key, None)
        if rng.random() < 0.2:
            raise ModelError(rng.choice(["overloaded", "auth", "context_overflow"]), retry_after=1)
        names = rng.choices(["slow", "gated"], [4, 1], k=rng.choice([0, 0, 1, 3]))
        return AssistantMessage([f"{text}.", *map(ToolCall, names)])

    def agent(self):
        async def slow(context: ToolContext) -> str:
            try:
                for step in range(self.rng.randint(1, 3)):
                    self.progress[context.call_id] = {"step": step}
                    context.progress({"step": step})
                    await anyio.sleep(self.rng.uniform(0.1, 0.9))
            finally:
                del self.progress[context.call_id]
            return "done"

        return Agent(model=self, tools=[tool(slow), tool(slow, name="gated", approval=True)])


async def act_at_random(rng, lane):
    entries, life, pending = await lane.entries(), await lane.lifecycle(), await lane.pending()
    actions = [
        *[lambda: lane.submit("prompt", when_busy="follow_up")] * 3,
        lambda: lane.steer("steer"),
        lambda: lane.next_run("next", hold=rng.random() < 0.3),
        lambda: lane.append_message("aside"),
        lambda: lane.append_custom("note", rng.random()),
        lambda: lane.navigate(
            rng.choice([None, *[each.id for each in entries]]), summarize=rng.random() < 0.5
        ),
        *[lambda: anyio.sleep(0)] * 3,
        lane.abort,
        lane.compact,
        lane.resume_queue,
        *[lambda item=item: lane.remove_queued(item.id) for item in life.queued[:2]],
        *[lambda item=item: lane.approve(item.id) for item in pending * 4],
    ]
    with contextlib.suppress(LaneworkError):
        await rng.choice(actions)()


async def assert_true_to_the_lane(view, lane, model):
    entries, life = await lane.entries(limit=view["window"]), await lane.lifecycle()
    assert view["entries"] == [without_opaque(to_json(entry)) for entry in entries]
    assert view["has_earlier"] == (len(await lane.entries()) > len(entries))
    queue = [(item["id"], item["status"], item["source"]) for item in view["queue"]]
    assert queue == [(each.id, each.status, each.source) for each in life.queued]
    assert view["operation_id"] == (life.operation and life.operation.id)
    assert view["pending"] == [to_json(request) for request in await lane.pending()]
    assert view["usage"] == to_json((await lane.stats()).usage)
    assert (view["status"] == "idle") == (life.operation is None)
    assert (view["status"] == "waiting") == bool(life.operation and life.operation.waiting)
    assert {c["id"]: c["progress"] for c in view["tools"] if c["status"] == "running"} == model.progress
    assert partial_text(view) == "".join(text for key, text in model.streamed.items() if key)


def without_opaque(entry):
    for block in entry.get("message", {}).get("content", ()):
        block.pop("opaque", None)
    return entry


@pytest.mark.parametrize("seed", range(20 if LONG else 2))
async def test_a_client_that_joins_at_any_moment_folds_to_the_same_true_view(seed, mock_clock):
    rng, model = random.Random(seed), Improviser(random.Random(seed))
    async with open_lane(":memory:", model.agent(), grace=0) as lane, contextlib.AsyncExitStack() as stack:
        screens = [await stack.enter_async_context(open_screen(lane, window=5))]
        laggard = await stack.enter_async_context(open_screen(lane, window=5))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(screens[0].follow)
            for _ in range(80):
                tasks.start_soon(act_at_random, rng, lane)
                await wait_all_tasks_blocked()
                mock_clock.jump(rng.uniform(0, 1))
                if rng.random() < 0.05:
                    screens.append(await stack.enter_async_context(open_screen(lane, window=5)))
                    tasks.start_soon(screens[-1].follow)
                await wait_all_tasks_blocked()
                view = await snapshot(lane, window=5)
                assert [screen.view for screen in screens] == [view] * len(screens)
                await assert_true_to_the_lane(view, lane, model)
                if rng.random() < 0.1 and laggard.view != view:
                    await laggard.step()
                    assert laggard.view == view
            tasks.cancel_scope.cancel()
    assert {"entries", "partial", "set"} <= {key for frame in screens[0].seen for key in frame}


class Dictating(Model):
    name = "dictating"

    def __init__(self):
        self.gate = Gate()

    async def generate(self, request, exchange):
        self.say = lambda text: exchange.on_delta(Delta("text", 0, text))
        self.say("Once ")
        await self.gate.stop_here()
        return AssistantMessage("Once upon a time.")


@both_loops
async def test_streamed_text_comes_as_small_coalesced_updates(db):
    model = Dictating()
    async with open_lane(db, Agent(model=model)) as lane, open_screen(lane) as screen:
        await lane.submit("Tell.")
        await screen.until(partial_text)
        for word in ("upon ", "a ", "time"):
            model.say(word)
        before = screen.view
        untouched = copy.deepcopy(before)
        await screen.step()
        piece = {"index": 0, "type": "text", "name": "", "text": "upon a time"}
        assert screen.seen[-1] == {"type": "update", "partial": [piece]}
        assert (partial_text(screen.view), before) == ("Once upon a time", untouched)
        model.gate.open()
        view = await screen.until(lambda view: view["status"] == "idle")
        assert (view["partial"], len(view["entries"]), view["run"]["status"]) == ([], 2, "completed")
        assert view == await snapshot(lane)


@both_loops
async def test_a_tool_card_shows_its_call_and_a_large_result_is_cut(db):
    gate = Gate()

    @tool(label="Dumping")
    async def dump(size: int, context: ToolContext) -> str:
        context.progress("half")
        await gate.stop_here()
        return "x" * size

    agent = Agent(model=ScriptedModel([ToolCall("dump", {"size": 10**6}), "Done."]), tools=[dump])
    async with open_lane(db, agent) as lane, open_screen(lane) as screen:
        await lane.submit("go")
        (card,) = (await screen.until(lambda view: view["tools"] and view["tools"][0]["progress"]))["tools"]
        assert (card["label"], card["args"], card["progress"]) == ("Dumping", {"size": 10**6}, "half")
        gate.open()
        assert len(json.dumps(await screen.until(lambda view: view["status"] == "idle"))) < 60_000
        assert len((await lane.tool_result(card["id"])).text) == 10**6


@both_loops
async def test_the_view_follows_a_replaced_agent_and_a_lock(db):
    desk = Desk()
    async with open_session(db, desk.agent) as (runtime, _, lane), open_screen(lane) as screen:
        runtime.set_agent(desk.agent.replace(model=ScriptedModel([], name="new")))
        await screen.until(lambda view: view["model"] == "new")
        await lane.lock("audit")
        assert await screen.until(lambda view: view["lock"] == "audit") == await snapshot(lane)


@both_loops
async def test_frames_end_with_the_runtime_and_raise_when_the_session_is_deleted(db):
    async with open_session(db, Desk().agent) as (runtime, _, lane):
        async with open_screen(lane) as screen:
            await runtime.delete_session("s")
            with pytest.raises(SessionNotFound):
                await screen.step()
        async with (await (await runtime.session("other")).lane()).frames() as frames:
            await anext(frames)
            await runtime.close()
            assert [frame async for frame in frames] == []


def test_folding_starts_with_a_snapshot():
    with pytest.raises(UsageError, match="snapshot"):
        fold_frame(None, {"type": "update", "set": {}})


async def dictate(db):
    async with open_lane(db, Agent(model=Dictating())) as lane:
        await lane.prompt("Tell.")


@both_loops
async def test_a_screen_in_another_process_sees_the_saved_text_and_then_the_kill(db):
    async with open_lane(db) as lane, open_screen(lane) as screen:
        with Child(dictate, db) as child:
            assert (await screen.until(partial_text))["status"] == "running"
            await child.kill()
        view = await screen.until(lambda view: view["status"] == "interrupted")
        assert (partial_text(view), view) == ("Once ", await snapshot(lane))
        async with open_lane(db, Agent(model=ScriptedModel(["Anew."]))) as owner:
            await owner.resume()
        view = await screen.until(lambda view: view["status"] == "idle")
        assert (view["partial"], view["entries"][-1]["message"]["content"][0]["text"]) == ([], "Anew.")
