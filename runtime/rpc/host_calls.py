"""The calls that the server makes to its host, and the wait for their answers."""

import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import anyio
from attrs import Factory, define, frozen

from lanework.providers import (
    AssistantMessage,
    File,
    Image,
    LaneworkError,
    Text,
    ToolResultMessage,
    Usage,
    UsageError,
    UserMessage,
    to_json,
)
from lanework.runtime._protocol.messages import Id, Json, notification
from lanework.runtime._protocol.shapes import Reader


@frozen(kw_only=True)
class Whose:
    """Whose run a call is for. `metadata` is the session's, overlaid with the input's."""

    session: str
    lane: str
    run_id: str | None
    metadata: dict[str, Any]


@frozen(kw_only=True)
class ToolRequest:
    """Run a tool. `call_id` is the same after a restart, so it can serve as an idempotency key."""

    run: Whose
    call_id: str
    name: str
    args: dict[str, Any]


@frozen(kw_only=True)
class ToolAnswer:
    """`details` is JSON for the host, which the model never sees.

    `hand_off` names the agent that gets the lane. `documents` has, by a document's name, the fields to set in
    it. Both take effect in the commit of this result, unless it is an error.
    """

    content: str | list[str | Text | Image | File]
    details: Any = None
    is_error: bool = False
    usage: Usage | None = None
    terminate: bool = False
    hand_off: str | None = None
    documents: dict[str, dict[str, Any]] = Factory(dict)


@frozen(kw_only=True)
class RecoverRequest(ToolRequest):
    """Say whether a call that was cut off took effect, or with `of_undo` whether its undo did.

    Null means that nobody can tell. This may be asked more than once, so it must only read.
    """

    of_undo: bool


@frozen
class DoneVerdict:
    type: ClassVar[str] = "done"
    result: str | ToolAnswer = "Done."


@frozen
class NotDoneVerdict:
    type: ClassVar[str] = "not_done"


@frozen(kw_only=True)
class UndoRequest(ToolRequest):
    """Take back the call that has this `call_id` and `result`. An error refuses."""

    result: ToolResultMessage


@frozen(kw_only=True)
class CheckRequest(ToolRequest):
    """Say whether a call may run. On a `recheck` it was approved or begun earlier, so only a block counts."""

    recheck: bool


@frozen
class AllowVerdict:
    type: ClassVar[str] = "allow"


@frozen
class BlockVerdict:
    type: ClassVar[str] = "block"
    reason: str
    terminate: bool = False


@frozen
class AskVerdict:
    type: ClassVar[str] = "ask"
    reason: str = ""
    timeout: float | None = None


@frozen
class RewriteVerdict:
    type: ClassVar[str] = "rewrite"
    args: dict[str, Any]


@frozen(kw_only=True)
class MessageRequest:
    """Say whether a message may be stored and shown. `text` is all its text."""

    run: Whose
    message: UserMessage | AssistantMessage
    text: str


@frozen
class RefuseVerdict:
    type: ClassVar[str] = "refuse"
    reason: str


@frozen
class ReplaceVerdict:
    type: ClassVar[str] = "replace"
    text: str


@frozen
class ReviseVerdict:
    type: ClassVar[str] = "revise"
    feedback: str


@frozen(kw_only=True)
class KeyRequest:
    """Give the key for one request to `model`, or null to use the environment's. An `account` needs one."""

    run: Whose
    model: str
    account: str | None = None


@frozen(kw_only=True)
class ScopeRequest:
    """Say whose memory a run has: a scope, several by the folder that the model sees, or null for none."""

    run: Whose


CALLS: dict[str, tuple[type, Any]] = {
    "tool.call": (ToolRequest, str | ToolAnswer),
    "tool.recover": (RecoverRequest, DoneVerdict | NotDoneVerdict | None),
    "tool.undo": (UndoRequest, str | ToolAnswer),
    "tool.check": (CheckRequest, AllowVerdict | BlockVerdict | AskVerdict | RewriteVerdict),
    "input.check": (MessageRequest, AllowVerdict | RefuseVerdict | ReplaceVerdict),
    "answer.check": (MessageRequest, AllowVerdict | RefuseVerdict | ReplaceVerdict | ReviseVerdict),
    "key.get": (KeyRequest, str | None),
    "scope.get": (ScopeRequest, str | dict[str, str] | None),
}
_READERS = {name: Reader(answer, "result") for name, (_, answer) in CALLS.items()}


class HostError(LaneworkError):
    """The host answered with an error."""


class UnreadableAnswer(LaneworkError):
    """The host answered, so it did get the call, but the answer cannot be used."""


@define
class _Open:
    answered: anyio.Event = Factory(anyio.Event)
    answer: Json | LaneworkError = Factory(dict)


class HostCalls:
    """A call that the host can no longer answer never returns, and `on_stranded` is called.

    The runtime is then closed around it, which leaves the call just as a crash would: a tool is
    "outcome unknown" or replayed if safe, and a policy or a key is asked for again by the next host.
    """

    def __init__(self, send: Callable[[Json], None], on_stranded: Callable[[], None]) -> None:
        self._send = send
        self._on_stranded = on_stranded
        self._ids = (f"call-{number}" for number in itertools.count(1))
        self._open: dict[Id, _Open] = {}
        # The calls that were cancelled and are still unanswered, by their own id and by that of their effect.
        self._given_up: dict[Id, str] = {}
        self._stopped: dict[str, anyio.Event] = {}
        self._host_gone = False

    async def ask(self, method: str, request: object, *, effect: str | None = None) -> Any:
        """`effect` names a call for `until_stopped`."""
        if self._host_gone:
            self._on_stranded()
            await anyio.sleep_forever()
        id = next(self._ids)
        call = self._open[id] = _Open()
        self._send({"id": id} | notification(method, to_json(request)))
        try:
            await call.answered.wait()
        finally:
            if self._open.pop(id, None):
                self._send(notification("call.cancel", {"id": id}))
                if effect is not None:
                    self._given_up[id], self._stopped[effect] = effect, anyio.Event()
        if isinstance(call.answer, LaneworkError):
            raise call.answer
        if (error := call.answer.get("error")) is not None:
            raise HostError(str(error.get("message", error) if isinstance(error, dict) else error))
        try:
            return _READERS[method].read(call.answer.get("result"))
        except UsageError as problem:
            raise UnreadableAnswer(str(problem)) from None

    async def until_stopped(self, effect: str) -> None:
        """The host may go on with a cancelled call. Only some answer to it shows that it has stopped."""
        if effect in self._stopped:
            await self._stopped[effect].wait()

    def settle(self, id: Id, answer: Json | UnreadableAnswer) -> bool:
        """Hand over an answer, and return whether a call was waiting for it."""
        if (call := self._open.pop(id, None)) is not None:
            call.answer = answer
            call.answered.set()
        elif stopped := self._stopped.pop(self._given_up.pop(id, ""), None):
            stopped.set()
        return call is not None

    def hang_up(self) -> None:
        self._host_gone = True
        if self._open:
            self._on_stranded()
