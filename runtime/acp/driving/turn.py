"""One prompt in flight: what the agent has sent of it, and what of that the lane has not yet taken."""

import math
from collections import deque
from collections.abc import Callable
from typing import Literal

import anyio
from attrs import frozen

from lanework.providers import ModelError, Text
from lanework.runtime._protocol.messages import Id, Json
from lanework.runtime.acp.driving.calls import OutsideCall, Permission, shown
from lanework.runtime.acp.peer import Answer, Peer, as_object, as_objects

# Some agents say that a call runs, and only then ask for permission. So such a call is held back this long.
_SETTLE_SECONDS = 1.0
# What the lane has not taken waits in memory, as it does for as long as a person takes to decide.
_MOST_WAITING_TEXT = 2**24
_MOST_OPEN_CALLS = 1000
_CHUNK_KINDS: dict[str, Literal["text", "thinking"]] = {
    "agent_message_chunk": "text",
    "agent_thought_chunk": "thinking",
}


@frozen
class Chunk:
    kind: Literal["text", "thinking"]
    text: str


class Turn:
    """It is over once it has the agent's `answer` to the prompt, or a `failure` of the process."""

    def __init__(self, peer: Peer, run_id: str, stall_timeout: float | None) -> None:
        self.run_id = run_id
        self.answer: Answer | None = None
        self.failure: ModelError | None = None
        self.has_acted = False
        self.has_spoken = False
        self.stall_timeout = stall_timeout or math.inf
        # The calls that have no result on the lane yet, by the agent's id for them.
        self.calls: dict[str, OutsideCall] = {}
        self._peer = peer
        self._closed_ids: set[str] = set()
        self._queue: deque[Chunk | OutsideCall] = deque()
        self._waiting_text = 0
        self._is_cancelled = False
        self._last_news = anyio.current_time()
        self._changed = anyio.Event()

    @property
    def is_over(self) -> bool:
        return self.answer is not None or self.failure is not None

    def on_update(self, update: Json) -> bool:
        """Return whether it was news. Raises `ModelError` if the agent floods."""
        before = self._changed
        kind = str(update.get("sessionUpdate"))
        if kind in _CHUNK_KINDS:
            block = shown(as_object(update.get("content")))
            self._add_text(_CHUNK_KINDS[kind], block.text if isinstance(block, Text) else f"[{block.type}]")
        elif kind == "plan":
            steps = [
                f"- [{each.get('status')}] {each.get('content')}\n"
                for each in as_objects(update.get("entries"))
            ]
            self._add_text("thinking", "".join(["\nPlan:\n", *steps]))
        elif kind in ("tool_call", "tool_call_update"):
            id = str(update.get("toolCallId"))
            # An update may trail a call's end, as one does after a refusal.
            if kind == "tool_call" or id in self.calls or id not in self._closed_ids:
                self._call(id).update(update)
                self._note_news()
        return before.is_set()

    def on_permission(self, request_id: Id, params: Json) -> None:
        update = as_object(params.get("toolCall"))
        id = str(update.get("toolCallId"))
        while id in self.calls and self.calls[id].permission is not None:
            id += "+"
        call = self._call(id)
        call.update(update)
        call.permission, call.ended = Permission(request_id, as_objects(params.get("options"))), None
        if self._is_cancelled:
            self.decide(call, "cancel")
        self._note_news()

    def end(self, outcome: Answer | ModelError) -> None:
        if self.is_over:
            return
        if isinstance(outcome, ModelError):
            self.failure = outcome
        else:
            self.answer = outcome
        self._note_news()

    def decide(self, call: OutsideCall, verb: Literal["allow", "reject", "cancel"]) -> bool:
        """Answer a call's request, and return whether the agent had offered that choice."""
        if call.permission is None:
            return False
        outcome = call.permission.outcome(verb)
        self._peer.respond(call.permission.request_id, {"outcome": outcome})
        call.permission = None
        self._note_news()
        return "optionId" in outcome

    def cancel_requests(self) -> None:
        self._is_cancelled = True
        for call in self.calls.values():
            if call.permission is not None:
                self.decide(call, "cancel")

    def close(self, call: OutsideCall) -> None:
        del self.calls[call.id]
        self._closed_ids.add(call.id)

    def put_back(self, call: OutsideCall) -> None:
        call.relayed = None
        self._queue.appendleft(call)

    async def next_calls(self, on_chunk: Callable[[Chunk], None]) -> list[OutsideCall]:
        """Hand on text up to the next calls, and return those. There are none at the turn's end."""
        while not (calls := self._take(on_chunk)) and not self.is_over:
            running = [each.running_since for each in self.calls.values() if each.running_since is not None]
            await self._wait(min(running, default=math.inf) + _SETTLE_SECONDS)
        return calls

    async def wait_for_end(self, call: OutsideCall, on_change: Callable[[], None]) -> None:
        """Wait for the call's end or the turn's, but do not keep a request for permission waiting.

        The lane takes up a request only after this round, and the call may depend on the answer.
        """
        while call.ended is None and call.permission is None and not self.is_over:
            asked = [each.permission.since for each in self.calls.values() if each.permission]
            deadline = min(asked, default=math.inf) + _SETTLE_SECONDS
            if anyio.current_time() >= deadline:
                return
            await self._wait(deadline)
            on_change()

    async def wait_until_over(self) -> None:
        while not self.is_over:
            await self._changed.wait()

    def _take(self, on_chunk: Callable[[Chunk], None]) -> list[OutsideCall]:
        """A call that asks makes a round by itself, since the agent hears of a denial only after that."""
        taken: list[OutsideCall] = []
        held: list[OutsideCall] = []
        is_asked = any(each.permission for each in self.calls.values())
        while self._queue:
            item = self._queue[0]
            if taken and (isinstance(item, Chunk) or item.permission or taken[0].permission):
                break
            self._queue.popleft()
            if isinstance(item, Chunk):
                self._waiting_text -= len(item.text)
                on_chunk(item)
            elif self.is_over or item.ended or item.permission or (_has_settled(item) and not is_asked):
                if self.is_over:
                    item.permission = None
                taken.append(item)
            else:
                held.append(item)
        self._queue.extendleft(reversed(held))
        return taken

    async def _wait(self, deadline: float) -> None:
        stalls_at = self._last_news + self.stall_timeout
        with anyio.CancelScope(deadline=min(deadline, stalls_at)):
            await self._changed.wait()
        if anyio.current_time() >= self._last_news + self.stall_timeout:
            problem = f"sent nothing for {self.stall_timeout:g} seconds, and was stopped."
            self.end(ModelError("timeout", problem, retryable=False))

    def _call(self, id: str) -> OutsideCall:
        if id not in self.calls:
            if len(self.calls) >= _MOST_OPEN_CALLS:
                raise ModelError("reply_limit", f"has more than {_MOST_OPEN_CALLS:,} calls open at once.")
            self.has_acted = True
            self.calls[id] = OutsideCall(id)
            self._queue.append(self.calls[id])
        return self.calls[id]

    def _add_text(self, kind: Literal["text", "thinking"], text: str) -> None:
        if not text:
            return
        self.has_spoken = True
        self._waiting_text += len(text)
        if self._waiting_text > _MOST_WAITING_TEXT:
            raise ModelError("reply_limit", f"sent more than {_MOST_WAITING_TEXT:,} characters at once.")
        self._queue.append(Chunk(kind, text))
        self._note_news()

    def _note_news(self) -> None:
        self._last_news = anyio.current_time()
        self._changed.set()
        self._changed = anyio.Event()


def _has_settled(call: OutsideCall) -> bool:
    return call.running_since is not None and anyio.current_time() >= call.running_since + _SETTLE_SECONDS
