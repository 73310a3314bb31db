"""Makes `format_1.db.xz`: the file of a process that was killed with one session in each phase.

    python -m tests.durability.freeze_format_1

Once format 1 is released, that file stands for users' files and is never made again.
"""

import contextlib
import functools
import lzma
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import anyio
import apsw
import trio

from lanework.hooks import after_turn
from lanework.providers import Image, ModelError, ScriptedModel, Thinking, ToolCall, UserMessage
from lanework.runtime import Agent, ToolContext, open_runtime, tool
from tests.support import die, run_until_killed, stored_event

FROZEN = Path(__file__).with_name("format_1.db.xz")
# The file is written as of this day in 2020, so each of its deadlines is for good either past or far off.
THEN, FAR_OFF = 1_600_000_000, 32_000_000_000


class Cast:
    """The agents on both sides of the kill. Before it, they stop for good at the place that they are told."""

    def __init__(self, *, stopping):
        self.stopping = stopping
        self.stops = defaultdict(anyio.Event)
        self.effects = []

    async def stop_at(self, place):
        if self.stopping:
            self.stops[place].set()
            with anyio.CancelScope(shield=True):
                await anyio.sleep_forever()

    def agent(self):
        async def reply(request):
            last = request.messages[-1]
            if not isinstance(last, UserMessage) or not last.text.startswith("!"):
                return f"Heard: {last.text}"
            if last.text == "!request":
                await self.stop_at("request")
                return "Answered."
            if last.text == "!retry":
                return ModelError("overloaded", retry_after=300) if request.attempt == 1 else "Second try."
            calls = [word.split(":") for word in last.text[1:].split()]
            return [Thinking("Let me see."), *(ToolCall(name, {"what": what}) for name, what in calls)]

        async def summary(request):
            await self.stop_at("compacting" if "compact me" in request.messages[0].text else "navigating")
            return "A summary."

        async def work(what: str, context: ToolContext) -> str:
            """Have an effect."""
            await context.memo("before", lambda: self.effects.append(f"memo of {what}"))
            self.effects.append(what)
            if what != "quick":
                await self.stop_at(what)
            return f"did {what}"

        async def wait(what: str, context: ToolContext) -> str:
            """Wait for something."""
            if what == "question":
                return await context.ask("Which?", options=["this", "that"])
            if what == "signal":
                return await context.wait_for_signal("paid")
            await context.sleep_until(THEN + 3600 if what == "timer" else FAR_OFF)
            return "woke"

        async def delegate(what: str, context: ToolContext) -> str:
            """Hand work over."""
            return (await context.delegate("default", f"!safe:{what}")).text

        @after_turn
        async def review(turn):
            if turn.run.session == "review":
                self.effects.append("reviewed")
                await self.stop_at("review")

        tools = [
            tool(work, name="safe", replay="safe"),
            tool(work, name="unsafe"),
            tool(work, name="alone", sequential=True),
            tool(work, name="gated", approval=True),
            tool(work, name="background", background=True, replay="safe"),
            tool(wait, replay="safe"),
            tool(delegate, replay="safe"),
        ]
        return Agent(model=ScriptedModel(reply, summary=summary), tools=tools, hooks=[review])


async def reach_every_phase(db):
    now, offset = time.time, time.time() - THEN
    time.time = lambda: now() - offset
    cast = Cast(stopping=True)
    async with open_runtime(db, cast.agent()) as runtime, anyio.create_task_group() as tasks:

        async def lane_of(name):
            return await (await runtime.session(name)).lane()

        async def stop_in(name, prompt):
            lane = await lane_of(name)
            await lane.submit(prompt, request_id="first")
            await cast.stops[name].wait()
            return lane

        await stop_in("request", "!request")
        await stop_in("safe", "!safe:safe")
        await stop_in("unsafe", "!unsafe:unsafe")
        await stop_in("between", "!alone:quick alone:between alone:last")
        await stop_in("review", "Review this.")
        await stop_in("delegated", "!delegate:delegated")
        await stop_in("task", "!background:task")
        await stored_event(await runtime.session("task"), "run_end")

        lane = await stop_in("aborting", "!unsafe:aborting")
        tasks.start_soon(lane.abort)
        await stored_event(await runtime.session("aborting"), "run_abort")

        await (await lane_of("retry")).submit("!retry", request_id="first")
        await stored_event(await runtime.session("retry"), "retry_start")

        await (await lane_of("approval")).prompt("!gated:approved", request_id="first")
        for name in ("question", "signal", "timer", "far-timer"):
            await (await lane_of(name)).prompt(f"!wait:{name}", request_id="first")

        for name, text in (("compacting", "Please compact me."), ("navigating", "Please leave me.")):
            lane = await lane_of(name)
            await lane.prompt(text)
            await lane.prompt("And more.")
            target = (await lane.entries())[0].id
            navigate = functools.partial(lane.navigate, target, summarize=True)
            tasks.start_soon(lane.compact if name == "compacting" else navigate)
            await cast.stops[name].wait()

        lane = await stop_in("queued", "!safe:queued")
        await lane.next_run("Next.")
        await lane.follow_up("Follow.")
        await lane.steer("Steer.")
        await lane.append_message("Append.")

        lane = await lane_of("paused")
        await lane.prompt("!gated:never")
        await lane.follow_up("Paused.")
        await lane.abort()
        await (await lane_of("held")).next_run("Held.", hold=True)

        session = await runtime.session("finished", metadata={"customer": 7})
        lane = await session.lane()
        await lane.configure(thinking="high", max_turns=9)
        picture = Image(data="aGVsbG8=", media_type="image/png")
        await lane.prompt("Grüße, 世界.", images=[picture], request_id="first")
        await session.set_label((await lane.append_custom("note", {"kept": [1, None]})).id, "bookmark")
        await session.set_name("Finished")
        await (await (await session.fork("fork")).lane()).prompt("In the fork.")
        await runtime.search("fork")
        die()


def main():
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "format_1.db")
        trio.run(run_until_killed, reach_every_phase, db)
        with contextlib.closing(apsw.Connection(str(db))) as connection:
            assert connection.pragma("user_version") == 1, "This version no longer writes format 1."
            connection.execute("VACUUM")
        FROZEN.write_bytes(lzma.compress(db.read_bytes()))
    print(f"Wrote {FROZEN} ({FROZEN.stat().st_size:,} bytes).")


if __name__ == "__main__":
    main()
