"""The calls that one run of a tool makes with `ToolContext.call`.

Each is noted in the outer call's memos, with a digest of its arguments. When the tool runs again, a call
claims the note that has its own digest, and with it the stored result. So no call can get another's.

A call that finds no note is new, unless the tool has gone another way. The tool's own task must repeat its
calls in order, so there that shows at once. Its other tasks run in any order: a new call of theirs waits
until the notes of the same tool are claimed, since it may be one of those with other arguments.
"""

import contextlib
import hashlib
import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import anyio

from lanework.lanes._agents.setup import Setup
from lanework.lanes._engine.clearing import clear_if_unguarded
from lanework.lanes._engine.driven_lane import Awaited
from lanework.lanes._engine.jobs import Job
from lanework.lanes._records import keys
from lanework.lanes._records.journal import View
from lanework.lanes._records.state import OpenCall
from lanework.lanes._tools.tools import Tool
from lanework.lanes._tools.waits import Parked
from lanework.lanes._transitions import own_calls
from lanework.providers import ToolResultMessage, UsageError

# How long a new call lets the other tasks claim their notes, counted from the last claim.
_CLAIM_SECONDS = 5.0
# How long the other tasks get to make their calls, before the tool is parked.
_QUIET_SECONDS = 0.05
HAS_ENDED = "The tool has ended, so a task or thread that it left behind can make no calls."


def digest_of(*content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]


class InnerCalls:
    def __init__(
        self, job: Job, outer: OpenCall, setup: Setup, memos: dict[str, list[Any]], in_thread: bool
    ) -> None:
        # Once it is decided that the tool must wait, every one of its tasks raises this.
        self.parked: Parked | None = None
        self._is_closed = False
        self._job = job
        self._is_safe = outer.safe
        self._setup = setup
        self._in_thread = in_thread
        self._last_number = 0
        # The notes that this run has not claimed: the own task's, and the others' by their digest.
        self._in_order: deque[tuple[int, keys.InnerCall]] = deque()
        self._of_tasks: defaultdict[str, deque[tuple[int, keys.InnerCall]]] = defaultdict(deque)
        self._left_by_name: Counter[str] = Counter()
        self._claimed = anyio.Event()
        self._astray: str | None = None
        # The calls that are waited for, and those of them that will end or change without anybody's help.
        self._awaited: dict[str, Awaited] = {}
        self._busy: set[str] = set()
        self._has_tasks = False
        # One of the calls that are held up watches for the moment to park, on behalf of all.
        self._has_watcher = False
        self._alone = anyio.Lock(fast_acquire=True)
        for key, [note] in memos.items():
            if key.startswith(keys.INNER_CALL_PREFIX):
                number = int(key.removeprefix(keys.INNER_CALL_PREFIX))
                self._last_number = max(self._last_number, number)
                if note["in_order"]:
                    self._in_order.append((number, note))
                else:
                    self._of_tasks[note["digest"]].append((number, note))
                    self._left_by_name[note["name"]] += 1

    @property
    def problem(self) -> str | None:
        """Once the tool has ended: how its path differed from the last time, if it did."""
        if self._astray is None and self._in_order:
            return _another_path(f"it ended without calling {self._in_order[0][1]['name']} again")
        return self._astray

    def close(self) -> None:
        """asyncio's tasks may outlive the tool. They must be out of the way before it runs again."""
        self._is_closed = True
        for call_id, awaited in self._awaited.items():
            del self._job.lane.awaited[call_id]
            awaited.ring()
        self._awaited.clear()
        self._claimed.set()

    def _require_going(self) -> None:
        if self.parked is not None:
            raise Parked(self.parked.transition)
        if self._is_closed:
            raise UsageError(HAS_ENDED)

    async def call(self, tool: Tool, args: dict[str, Any], *, in_order: bool) -> ToolResultMessage:
        self._has_tasks = self._has_tasks or not in_order
        made = keys.InnerCall(name=tool.name, digest=digest_of(args), in_order=in_order)
        number = await self._claim(tool, made)
        async with self._alone if tool.sequential else contextlib.nullcontext():
            await anyio.lowlevel.checkpoint_if_cancelled()
            self._require_going()
            is_new = number is None
            if number is None:
                number = self._last_number = self._last_number + 1
            call_id = f"{self._job.subject}.{number}"
            awaited = Awaited(tool, blocks_a_thread=self._in_thread)
            self._awaited[call_id] = self._job.lane.awaited[call_id] = awaited
            self._busy.add(call_id)
            try:
                if is_new:
                    await self._open(number, made, tool, args)
                return await self._result(call_id, awaited)
            finally:
                if self._awaited.pop(call_id, None) is not None:
                    del self._job.lane.awaited[call_id]
                self._busy.discard(call_id)
                if self._awaited and not self._busy:
                    # The rest are all held up, and one of them has to notice that.
                    next(reversed(self._awaited.values())).ring()

    async def _claim(self, tool: Tool, made: keys.InnerCall) -> int | None:
        """Return the number that this call had when the tool last ran, or None if it is new."""
        names = (tool.name, *tool.aliases)
        if self._astray is not None:
            raise UsageError(self._astray)
        if made["in_order"] and self._in_order:
            number, note = self._in_order.popleft()
            if note["name"] not in names:
                raise self._go_astray(f"it called {tool.name} where it had called {note['name']}")
            if note["digest"] != made["digest"]:
                raise self._go_astray(f"it called {tool.name} with other arguments")
            return number
        for claim in () if made["in_order"] else self._of_tasks.get(made["digest"], ()):
            if claim[1]["name"] in names:
                self._of_tasks[made["digest"]].remove(claim)
                self._left_by_name[claim[1]["name"]] -= 1
                self._claimed.set()
                self._claimed = anyio.Event()
                return claim[0]
        while any(self._left_by_name[name] for name in names):
            self._require_going()
            with anyio.move_on_after(_CLAIM_SECONDS) as patience:
                await self._claimed.wait()
            if patience.cancelled_caught:
                raise self._go_astray(f"it called {tool.name} with other arguments")
        return None

    def _go_astray(self, how: str) -> UsageError:
        self._astray = self._astray or _another_path(how)
        return UsageError(self._astray)

    @property
    def _parks_for_close(self) -> bool:
        """A parked tool runs again from its first line. A mere close must not do that to an unsafe one."""
        return self._job.lane.engine.closing and self._is_safe

    async def _open(self, number: int, made: keys.InnerCall, tool: Tool, args: dict[str, Any]) -> None:
        clearance = None if self._parks_for_close else clear_if_unguarded(self._setup, tool, args)
        await self._job.commit_call(
            lambda step, outer: own_calls.open_inner(step, outer, number, made, args, clearance)
        )

    async def _result(self, call_id: str, awaited: Awaited) -> ToolResultMessage:
        lane = self._job.lane

        def read(view: View) -> OpenCall | ToolResultMessage | None:
            return view.call(lane.name, call_id) or view.value(keys.TASK_RESULTS.of(call_id))

        while True:
            self._require_going()
            found: OpenCall | ToolResultMessage | None = lane.calls.get(call_id)
            if found is None:
                found = await lane.engine.journal.read(lane.session, read)
            assert found is not None
            if isinstance(found, ToolResultMessage):
                return found
            if own_calls.is_dozing(found):
                await self._job.commit(lambda step: own_calls.rouse(step, call_id))
                continue
            if own_calls.is_held_up(found) or (self._parks_for_close and found.status != "started"):
                self._busy.discard(call_id)
                await self._park_if_all_are_held_up()
            else:
                self._busy.add(call_id)
            await awaited.wait()

    async def _park_if_all_are_held_up(self) -> None:
        if self._has_watcher:
            return
        self._has_watcher = True
        try:
            while not (self._busy or self._is_closed):
                before = list(self._awaited)
                await self._let_other_tasks_call()
                if not self._busy and list(self._awaited) == before:
                    self.parked = Parked(partial(own_calls.await_inner, call_ids=before))
                    for awaited in self._awaited.values():
                        awaited.ring()
                    return
        finally:
            self._has_watcher = False

    async def _let_other_tasks_call(self) -> None:
        """A call that has been approved meanwhile can run only once its task has got to it again."""
        if any(not own_calls.is_held_up(call) for call in self._unreached()):
            with anyio.move_on_after(_CLAIM_SECONDS):
                await self._claimed.wait()
        if self._has_tasks:
            await anyio.sleep(_QUIET_SECONDS)

    def _unreached(self) -> Iterator[OpenCall]:
        """The open calls that the tool's tasks have not made again in this run."""
        numbers = [number for notes in self._of_tasks.values() for number, _ in notes]
        calls = self._job.lane.calls
        return filter(None, (calls.get(f"{self._job.subject}.{number}") for number in numbers))


def _another_path(how: str) -> str:
    return (
        f"The tool took another path when it ran again: {how}. Its earlier calls are still in effect. "
        "Whatever decides its calls must be the same each time, so keep that in a memo."
    )
