"""Ending a call's wait from outside: approvals, answers, and results that a client or a person gives."""

from collections.abc import Sequence
from typing import Any

from lanework.lanes._agents.agent import for_run, varies_by_run
from lanework.lanes._agents.setup import Setup
from lanework.lanes._engine.engine import Engine
from lanework.lanes._handles.input_guard import guarded_text, require_guard
from lanework.lanes._handles.submissions import Submission
from lanework.lanes._queries.reading import read_setup
from lanework.lanes._records import keys
from lanework.lanes._records.errors import RequestConflict
from lanework.lanes._records.journal import View
from lanework.lanes._records.limits import checked_name, checked_text
from lanework.lanes._records.state import OpenCall
from lanework.lanes._tools.client_tools import as_answer
from lanework.lanes._tools.companions import Done, NotDone
from lanework.lanes._tools.validation import InvalidArguments, Validator
from lanework.lanes._transitions import commands
from lanework.lanes._transitions.step import Step, lane_state
from lanework.providers import UsageError


async def decide(
    engine: Engine,
    session: str,
    lane: str,
    kind: str,
    id: str,
    answer: keys.WaitAnswer,
    *,
    always: bool = False,
    has_free_text: bool = False,
) -> Submission:
    checked_name(id, "A request's id")
    checked_text(answer.get("by"), "by")
    answer = engine.limits.checked_value(answer, "The answer")

    def apply(step: Step) -> str:
        if has_free_text:
            require_guard(engine, step)
        return commands.decide(step, kind, id, answer, always=always)

    try:
        run_id = await engine.apply(session, lane, apply, wake=True)
    except RequestConflict:
        # A commit that may wake the lane first applies the deadlines that have passed. If one of those
        # closed this request, the error rolled that back too, so an empty commit applies it again.
        await engine.apply(session, lane, lambda step: None, wake=True)
        raise
    return Submission(engine, session, lane, run_id)


async def approve(
    engine: Engine,
    session: str,
    lane: str,
    id: str,
    args: dict[str, Any] | None,
    by: str | None,
    always: bool,
) -> Submission:
    answer = keys.WaitAnswer(value=True, by=by, reason=None)
    if args is not None:
        if not isinstance(args, dict):
            raise UsageError(f"args must be a dict of all the call's arguments, not {type(args).__name__}.")
        answer["args"] = engine.limits.checked_value(args, "The arguments")
        await _check_edit(engine, session, checked_name(id, "A request's id"), answer["args"])
    return await decide(engine, session, lane, "approval", id, answer, always=always)


async def _check_edit(engine: Engine, session: str, id: str, args: dict[str, Any]) -> None:
    request = await engine.journal.read(session, lambda view: view.value(keys.DECISIONS.of(id)))
    if request is None or request["kind"] != "approval" or "answer" in request:
        return  # The commit will say what is wrong, or find this to be a repeat.
    lane, name = request["lane"], request["tool"]
    state = await engine.journal.read(session, lambda view: lane_state(view, lane))
    agent = engine.agents.get(state.agent)
    if agent is not None and varies_by_run(agent):
        agent = await for_run(agent, await engine.run_info(session, lane, request["run"]))
    tool = None if agent is None else Setup(agent, state.settings).tool_named(name)
    try:
        if tool is not None:
            tool.validate(args)
            return
        # Without the tool, the schema that the model was given has to do. The call's job checks the rest.
        offered = await engine.journal.read(session, lambda view: read_setup(view, state.setup)["tools"])
        for spec in offered:
            if spec["name"] == name and (problems := Validator(spec["parameters"]).problems(args)):
                raise InvalidArguments("\n- ".join([f"Invalid arguments for {name}:", *problems]))
    except InvalidArguments as error:
        raise UsageError(f"{error}\nThe request is still pending.") from None


async def deny(
    engine: Engine, session: str, lane: str, id: str, reason: str | None, by: str | None
) -> Submission:
    if checked_text(reason, "The reason") and reason:
        reason = await guarded_text(engine, session, lane, reason)
    answer = keys.WaitAnswer(value=False, by=by, reason=reason)
    return await decide(engine, session, lane, "approval", id, answer, has_free_text=bool(reason))


async def answer(
    engine: Engine, session: str, lane: str, id: str, given: str | Sequence[str], by: str | None
) -> Submission:
    choices = [given] if isinstance(given, str) else given
    if not isinstance(choices, list | tuple) or not all(isinstance(choice, str) for choice in choices):
        raise UsageError("An answer is a string, or a list of strings.")
    checked_name(id, "A request's id")
    call = await engine.journal.read(session, lambda view: _waiting_call(view, id))
    options = call.wait.options if call and call.wait else ()
    allowed = [
        each if each in options else await guarded_text(engine, session, lane, each) for each in choices
    ]
    value = allowed[0] if isinstance(given, str) else allowed
    has_free_text = call is not None and not set(choices) <= set(options)
    decision = keys.WaitAnswer(value=value, by=by, reason=None)
    return await decide(engine, session, lane, "question", id, decision, has_free_text=has_free_text)


async def settle(
    engine: Engine, session: str, lane: str, id: str, verdict: Done | NotDone | None, by: str | None
) -> Submission:
    if not isinstance(verdict, Done | NotDone | None):
        raise UsageError(f"The verdict is Done(result), NotDone() or None, not {verdict!r:.80}.")
    value = None if verdict is None else False
    if isinstance(verdict, Done):
        value = as_answer(verdict.result)
    return await decide(engine, session, lane, "outcome", id, keys.WaitAnswer(value=value, by=by))


def _waiting_call(view: View, id: str) -> OpenCall | None:
    return next(iter(view.calls_waiting_for("question", id)), None)
