"""Putting to the editor's user what a lane waits for: approvals, questions and unknown outcomes."""

import contextlib
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled
from attrs import Factory, define, evolve

from lanework.lanes import Done, Lane, NotDone, Pending, Submission
from lanework.providers import LaneworkError, UsageError
from lanework.runtime import Runtime
from lanework.runtime._protocol.messages import Json
from lanework.runtime.acp.peer import AcpError, Peer, as_object
from lanework.runtime.acp.serving import cards
from lanework.runtime.acp.serving.narrator import Narrator
from lanework.runtime.toolkit import pending_diff

BY = "editor"
_VERDICTS: dict[str, Done | NotDone | None] = {
    "yes": Done("The user says that it took effect."),
    "no": NotDone(),
    "unknown": None,
}


@define
class Asker:
    """A question goes into a form if the editor has those. Otherwise the user's next message answers it."""

    runtime: Runtime
    lane: Lane
    peer: Peer
    narrator: Narrator
    has_forms: bool
    on_cancel: Callable[[], None]
    on_typed: Callable[[], None]
    # The question that has been said, and that the next message answers.
    typed: Pending | None = None
    # Each request that has been taken up, whose scope is cancelled once it is decided.
    _open: dict[str, anyio.CancelScope] = Factory(dict)

    async def ask_all(self, tasks: TaskGroup) -> None:
        for request in await self.lane.pending():
            if request.id not in self._open and request.kind in ("approval", "question", "outcome"):
                self._open[request.id] = anyio.CancelScope()
                tasks.start_soon(self._ask, request, self._open[request.id])

    def withdraw(self, request_id: str) -> None:
        """It has been decided, here or elsewhere."""
        self._open.setdefault(request_id, anyio.CancelScope()).cancel()
        if self.typed is not None and self.typed.id == request_id:
            self.typed = None

    def say(self, request: Pending) -> None:
        self.typed, question = request, _as_question(request)
        self.narrator.say("".join([f"\n\n{question.text}\n", *[f"\n- {each}" for each in question.options]]))
        self.on_typed()

    async def answer_typed(self, text: str) -> Submission:
        """Raises `UsageError` if the text is no answer, and the question then stays."""
        assert self.typed is not None
        request, question = self.typed, _as_question(self.typed)
        options = {each.casefold(): each for each in question.options}
        words = [text]
        if question.multiple and text.strip().casefold() not in options:
            words = text.split(",")
        choices = [options.get(each.strip().casefold(), each.strip()) for each in words]
        submission = await self._answer(request, choices)
        self.withdraw(request.id)
        return submission

    async def _ask(self, request: Pending, scope: anyio.CancelScope) -> None:
        # Another process may have decided first, or the runtime may be closing.
        with scope, contextlib.suppress(LaneworkError):
            await checkpoint_if_cancelled()
            self.narrator.announce(request.call_id, request.tool, request.args)
            if request.kind == "approval":
                await self._ask_permission(request)
            elif self.has_forms and await self._ask_in_form(request):
                return
            elif self.typed is None:
                self.say(request)
            else:
                # One question is said at a time, and this one is taken up again after that answer.
                del self._open[request.id]

    async def _ask_permission(self, request: Pending) -> None:
        call = cards.card(request.call_id, request.tool, request.args, self.narrator.cwd)
        if (diff := await pending_diff(self.runtime, self.lane.session_id, request)) is not None:
            call |= cards.diff_fields(diff)
        if request.text:
            call["content"] = cards.text_content(request.text) + call.get("content", [])
        names = {"allow_once": "Allow", "allow_always": f"Always allow {request.tool}", "reject_once": "Deny"}
        options = [{"optionId": kind, "kind": kind, "name": name} for kind, name in names.items()]
        params = {"sessionId": self.lane.session_id, "toolCall": call, "options": options}
        try:
            outcome = as_object((await self.peer.ask("session/request_permission", params)).get("outcome"))
        except AcpError as error:
            await self.lane.deny(request.id, reason=f"The editor could not ask: {error!s:.200}", by=BY)
            return
        if outcome.get("outcome") == "cancelled":
            self.on_cancel()
        elif (choice := outcome.get("optionId")) in ("allow_once", "allow_always"):
            await self.lane.approve(request.id, by=BY, always=choice == "allow_always")
        else:
            await self.lane.deny(request.id, by=BY)

    async def _ask_in_form(self, request: Pending) -> bool:
        question = _as_question(request)
        params = {"sessionId": self.lane.session_id, "toolCallId": request.call_id, "mode": "form"}
        schema = {"type": "object", "properties": {"answer": _field_for(question)}, "required": ["answer"]}
        try:
            reply = await self.peer.ask(
                "elicitation/create", params | {"message": question.text, "requestedSchema": schema}
            )
            given = as_object(reply.get("content")).get("answer")
            if reply.get("action") != "accept" or not given:
                return False
            await self._answer(request, list(map(str, given)) if isinstance(given, list) else [str(given)])
        except (AcpError, UsageError):
            return False
        return True

    async def _answer(self, request: Pending, choices: list[str]) -> Submission:
        if request.kind == "question":
            return await self.lane.answer(request.id, choices if request.multiple else choices[0], by=BY)
        if choices[0] not in _VERDICTS:
            raise UsageError(f"Answer with one of: {', '.join(_VERDICTS)}.")
        return await self.lane.settle(request.id, _VERDICTS[choices[0]], by=BY)


def _as_question(request: Pending) -> Pending:
    """An outcome is not asked as a permission, since an editor that allows all would repeat the effect."""
    if request.kind == "question":
        return request
    text = f"The call of {request.tool} was cut off. Did it take effect? If not, it is run again."
    return evolve(request, text=text, options=tuple(_VERDICTS))


def _field_for(question: Pending) -> Json:
    if question.free_text:
        return {"type": "string", "description": ", ".join(question.options)}
    choice = {"type": "string", "enum": list(question.options)}
    return {"type": "array", "items": choice, "minItems": 1} if question.multiple else choice
