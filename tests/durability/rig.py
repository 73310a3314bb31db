"""A real lane that a synchronous test moves one step at a time. Its model and tools wait to be told."""

import contextlib
import queue
import shutil
import tempfile
import threading
from collections import Counter
from pathlib import Path

import trio
import trio.testing

from lanework.lanes import Limits, OperationAborted, RunFailed, RuntimeClosed
from lanework.providers import RetryPolicy, ScriptedModel
from lanework.runtime import Agent, Done, NotDone, ToolContext, open_runtime, tool


class Rig:
    def __init__(self):
        self.clock = trio.testing.MockClock()
        self.effects = Counter()
        self.request = None
        # What waits to be told: a request under its purpose, and a call under its label.
        self.gates = {}
        self._folder, self._lives = Path(tempfile.mkdtemp(prefix="lanework-")), 0
        self._steps, self._outcomes = queue.SimpleQueue(), queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self.do(self._open)

    def do(self, function):
        """Await `function()` on the loop, which stands still between steps."""
        self._steps.put(function)
        value, error = self._outcomes.get(timeout=100)
        if error is not None:
            raise error
        return value

    def close(self):
        self.do(None)
        self._thread.join()
        shutil.rmtree(self._folder)

    def tell(self, name, outcome=None):
        self.gates[name].send_nowait(outcome)

    def start(self, function):
        """Begin a call that lasts. Its outcome, or the error that refused it, goes into the list returned."""
        outcome = []

        async def call():
            try:
                with contextlib.suppress(OperationAborted, RunFailed, RuntimeClosed):
                    outcome.append(await function())
            except Exception as error:
                outcome.append(error)

        self._nursery.start_soon(call)
        return outcome

    async def restart(self, *, crash):
        """A crash goes on from a copy of the files as they are now, which is all that a kill would leave."""
        old = self._folder / f"{self._lives}.db"
        if crash:
            self._lives += 1
            for suffix in ("", "-wal"):
                shutil.copyfile(f"{old}{suffix}", self._folder / f"{self._lives}.db{suffix}")
        await self._life.aclose()
        await self._open()

    async def _open(self):
        db, limits = self._folder / f"{self._lives}.db", Limits(crash_tries=1000)
        opening = open_runtime(db, self._agent, durability="process", grace=0, limits=limits)
        self.runtime = await self._life.enter_async_context(opening)
        self.session = await self.runtime.session("s")
        self.lane = await self.session.lane()

    async def _gate(self, name):
        assert name not in self.gates, f"{name} is under way twice"
        self.gates[name], told = trio.open_memory_channel(1)
        try:
            return await told.receive()
        finally:
            del self.gates[name]

    def _run(self):
        try:
            trio.run(self._serve, clock=self.clock)
        except BaseException as error:
            self._outcomes.put((None, error))
        else:
            self._outcomes.put((None, None))

    async def _serve(self):
        async def reply(request):
            self.request = request
            return await self._gate(request.purpose)

        async def work(label: str) -> str:
            """Have an effect."""
            self.effects[label] += 1
            await self._gate(label)
            return "Done"

        async def take_back(label: str) -> None:
            self.effects[f"undo {label}"] += 1
            await self._gate(f"undo {label}")

        async def find(label: str):
            """The world is such that a call with an even number took effect before it was cut off."""
            return Done("Found") if int(label[4:]) % 2 == 0 else NotDone()

        async def flow(context: ToolContext, label: str) -> str:
            """Leave the effect to an inner call."""
            return (await context.call("unsafe", {"label": label})).text

        tools = [tool(work, name="unsafe", undo=take_back), tool(work, name="safe", replay="safe")]
        tools += [tool(work, name="gated", approval=True), tool(work, name="found", recover=find)]
        tools += [tool(work, name="asking", recover="ask"), tool(flow, replay="safe")]
        self._agent = Agent(model=ScriptedModel(reply), tools=tools, retry=RetryPolicy(attempts=1000))
        async with trio.open_nursery() as self._nursery, contextlib.AsyncExitStack() as self._life:
            while (function := self._steps.get()) is not None:
                try:
                    self._outcomes.put((await function(), None))
                except BaseException as error:
                    self._outcomes.put((None, error))
