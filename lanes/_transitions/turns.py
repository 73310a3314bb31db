"""A run's progress, as its driver reports it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from lanework.lanes._records import events, keys
from lanework.lanes._records.entries import Entry, MessageEntry
from lanework.lanes._records.records import Failure
from lanework.lanes._records.state import AnswerForm, DrainMode, Healing, OpenCall, Run, changed
from lanework.lanes._transitions import accounts, calls, endings, handoffs, partials, queues, quotas
from lanework.lanes._transitions.outcomes import CallOutcome, failed, why_malformed
from lanework.lanes._transitions.step import Step
from lanework.providers import AssistantMessage, Message, ToolCall, Usage, UserMessage

MAX_CORRECTIONS = 2
WITHHELD_ANSWER = "[An answer was withheld, and asked for again.]"
# The lane's record is written at every commit. An older omission that still matters is just learnt again.
_MOST_OMISSIONS_KEPT = 32


@frozen(kw_only=True)
class Rules:
    """What a turn's transitions need to know of the agent, with the lane's settings applied."""

    steering_mode: DrainMode
    follow_up_mode: DrainMode
    max_turns: int
    sequential_tools: Collection[str]
    forces_a_call: bool
    forbids_calls: bool
    # Host code must see each turn, or each answer, before the next begins.
    reviews_turns: bool
    reviews_answers: bool
    undo_on: tuple[str, ...]


# The server has said no. After any other failure, it may have gone on writing a reply that nobody read.
_TURNED_DOWN = (
    "auth",
    "quota",
    "rate_limit",
    "overloaded",
    "context_overflow",
    "model_not_found",
    "invalid_request",
    "refusal",
)


@frozen(kw_only=True)
class Spent:
    """One try of a request, for the ledger."""

    usage: Usage
    purpose: str
    model: str
    duration: float
    first_token: float | None
    error: str | None
    reservation: str | None = None
    account: accounts.AccountUse | None = None
    was_not_sent: bool = False

    @property
    def billed(self) -> Usage | None:
        """What the provider charges for it, or None if it was broken off and that is unknown."""
        if self.error is None:
            return self.usage
        if self.was_not_sent or (self.error in _TURNED_DOWN and self.first_token is None):
            return self.usage if self.usage.total else Usage()
        return None


@frozen(kw_only=True)
class Review:
    """What `after_turn` and the check of a structured answer made of a turn."""

    appended: Sequence[Message] = ()
    keep_going: bool = False
    output: Any = None
    output_problem: str | None = None
    # What a `before_answer` hook that sent the reply back has to say to the model.
    feedback: str | None = None


def record_try(step: Step, spent: Spent) -> None:
    if spent.reservation is not None:
        quotas.settle(step.edit, spent.reservation, spent.billed)
        operation = step.state.operation
        if operation is not None and operation.reserved and operation.reserved.id == spent.reservation:
            step.update_operation(reserved=None)
    step.spend(
        spent.usage,
        purpose=spent.purpose,
        model=spent.model,
        duration=spent.duration,
        first_token=spent.first_token,
        error=spent.error,
        account=None if spent.account is None else spent.account.name,
    )
    if spent.account is not None:
        accounts.note(step, spent.account, spent.error)
        if spent.error is None and step.state.operation is not None:
            step.update_operation(accounts_tried=0)


def record_failed_try(step: Step, spent: Spent) -> None:
    record_try(step, spent)
    step.note_progress()
    if spent.purpose == "turn":
        step.update(failed_tries=step.state.failed_tries + 1)


def schedule_retry(step: Step, spent: Spent, failure: Failure, delay: float) -> None:
    record_failed_try(step, spent)
    partials.drop(step)
    attempt = step.operation.retries + 1
    step.update_operation(retries=attempt, retry_at=step.edit.now + delay, accounts_tried=0)
    step.emit(events.RetryStart, attempt=attempt, delay=delay, failure=failure)


def switch_account(step: Step, spent: Spent, failure: Failure) -> None:
    """Have the request made again at once, with the next account and without using up a retry."""
    record_failed_try(step, spent)
    partials.drop(step)
    if spent.first_token is not None:
        step.emit(events.RetryStart, attempt=step.operation.retries + 1, delay=0.0, failure=failure)
        if not step.operation.retries:
            step.emit(events.RetryEnd, succeeded=False)
    step.update_operation(accounts_tried=step.operation.accounts_tried + 1)


def fall_back(step: Step, spent: Spent, failure: Failure, model: str) -> None:
    record_failed_try(step, spent)
    partials.drop(step)
    endings.end_retries(step, succeeded=False)
    step.update_operation(fallback=step.operation.fallback + 1, accounts_tried=0)
    if isinstance(step.operation, Run):
        # Its window may be smaller, so it gets a compaction of its own.
        step.update_operation(compacted=None, healing=None)
    step.emit(events.ModelFallback, failed=spent.model, model=model, failure=failure)


def try_without(step: Step, spent: Spent, healing: Healing, *, has_streamed: bool) -> None:
    """Have the refused request made again at once, without what `healing` says."""
    if has_streamed:
        void_try(step, spent, healing.failure)
    else:
        record_failed_try(step, spent)
    step.update_operation(healing=healing)


def void_try(step: Step, spent: Spent, failure: Failure) -> None:
    """Tell subscribers to drop what was streamed, in the way that they know, without using up a retry."""
    schedule_retry(step, spent, failure, 0.0)
    endings.end_retries(step, succeeded=False)


def _remember_healing(step: Step, healing: Healing, reply_seq: int) -> None:
    learnt = [evolve(omission, since_seq=reply_seq) for omission in healing.omissions]
    step.update(omissions=(*step.state.omissions, *learnt)[-_MOST_OMISSIONS_KEPT:])
    step.update_operation(healing=None)
    words = [f"{each.what}:{each.tool}" if each.tool else each.what for each in healing.omissions]
    model = healing.omissions[-1].model
    step.emit(
        events.RequestHealed, model=model, left_out=tuple(dict.fromkeys(words)), failure=healing.failure
    )


def store_setup(step: Step, digest: str, setup: keys.StoredSetup) -> None:
    """Keep the system prompt and tool definitions, once for each change."""
    if step.state.setup != digest:
        step.edit.put_value(keys.SETUPS.of(digest), setup)
        step.update(setup=digest)


def accept_reply(
    step: Step,
    reply: AssistantMessage,
    spent: Spent,
    rules: Rules,
    cleared: Mapping[int, calls.Clearance],
    asked_at: Entry | None,
    answer_form: AnswerForm | None,
    feedback: str | None = None,
) -> None:
    """Append a reply and open its calls. Those already `cleared`, by position, start in this commit.

    With `feedback` the reply is sent back: only the model gets to see it, and none of its calls is made.
    """
    withheld = None
    if feedback is not None:
        withheld, reply = reply.text, evolve(reply, content=WITHHELD_ANSWER, stop="stop", prefix=None)
    partials.drop(step)
    endings.end_retries(step, succeeded=True)
    has_calls = bool(reply.tool_calls)
    if has_calls:
        reply = _with_own_call_ids(reply, step.edit.next_entry_id())
    tip = step.state.tip
    unseen = 0
    if asked_at is not None and asked_at.id != tip:
        unseen = len(step.edit.path(tip, after_seq=asked_at.seq, blobs=False))
    state = step.state
    entry = step.append(
        MessageEntry(message=reply, setup=state.setup, agent=state.agent, unseen=unseen, withheld=withheld)
    )
    if step.run.healing is not None:
        _remember_healing(step, step.run.healing, entry.seq)
    step.emit(events.MessageEnd, message=reply)
    record_try(step, spent)
    goes_on = has_calls or reply.stop == "pause"
    run = changed(
        step.run,
        {
            "reply": entry.id,
            "replied": True,
            "goes_on": goes_on,
            "compacted": None,
            "answer_form": answer_form,
            "undo_on": rules.undo_on,
        },
    )
    step.update(operation=run, failed_tries=0)
    step.note_progress()
    if rules.forces_a_call and has_calls:
        step.update(has_made_forced_call=True)
    _open_calls(step, reply, rules, {} if run.aborting else cleared)
    if feedback is None:
        advance(step, rules)
    else:
        end_turn(step, rules, Review(feedback=feedback))


def _open_calls(
    step: Step, reply: AssistantMessage, rules: Rules, cleared: Mapping[int, calls.Clearance]
) -> None:
    follows_sequential = False
    for index, asked in enumerate(reply.tool_calls):
        state, sequential = step.state, asked.name in rules.sequential_tools
        is_behind = follows_sequential or (sequential and state.round.total > 0)
        call = OpenCall(
            id=asked.id,
            name=asked.name,
            args=asked.args,
            position=state.next_position,
            status="behind" if is_behind else "ready",
            sequential=sequential,
            cancelled="abort" if step.run.aborting else None,
        )
        step.open_call(call)
        if problem := _why_unrunnable(asked, reply, rules):
            calls.finish(step, call, failed(problem))
            continue
        if index in cleared:
            calls.start(step, call, cleared[index])
        follows_sequential = follows_sequential or sequential


def _with_own_call_ids(reply: AssistantMessage, entry_id: str) -> AssistantMessage:
    """Providers repeat and omit ids. Ours name the reply's entry, so they are unique for good."""
    content = [
        evolve(block, id=f"call_{entry_id}_{position}") if isinstance(block, ToolCall) else block
        for position, block in enumerate(reply.content)
    ]
    return evolve(reply, content=content)


def _why_unrunnable(call: ToolCall, reply: AssistantMessage, rules: Rules) -> str | None:
    if rules.forbids_calls:
        # Some servers ignore `tool_choice`.
        return "Not run: no tool may be called now. Answer without one."
    if reply.stop == "length":
        return (
            "Not run: the reply hit the output token limit, so its arguments may be cut off. "
            "Make the call again, with shorter arguments."
        )
    if not call.name:
        return "Not run: the call has no tool name."
    if call.malformed is not None:
        return why_malformed(call.malformed)
    return None


def finish_call(step: Step, call: OpenCall, outcome: CallOutcome, rules: Rules) -> None:
    calls.finish(step, call, outcome)
    step.note_progress()
    if call.task_of is None and isinstance(step.operation, Run):
        advance(step, rules)


def advance(step: Step, rules: Rules) -> None:
    """End a finished turn in the same commit, unless host code has to see it first."""
    run = step.run
    if not (step.state.round.total or rules.reviews_turns or (rules.reviews_answers and not run.goes_on)):
        end_turn(step, rules, _NO_REVIEW)


_NO_REVIEW = Review()


def end_turn(step: Step, rules: Rules, review: Review) -> None:
    """The boundary: land what was appended, then begin another turn or end the run."""
    run = step.run
    if run.aborting:
        return
    for message in review.appended:
        step.append(MessageEntry(message=message))
    queues.land_appends(step)
    if run.terminate:
        endings.end(step, "completed")
        return
    if run.handoff is not None:
        handoffs.complete(step)
        if run.handoffs >= (most := step.edit.limits.handoffs):
            endings.fail(step, Failure("handoff_limit", f"The run passed its limit of {most:,} handoffs."))
            return
    # Steering joins at every turn's end. Follow-ups wait until the model has given a usable answer.
    joining = queues.ready(step, "steer", mode=rules.steering_mode)
    correction = review.feedback
    if not (correction or joining or run.goes_on or review.keep_going):
        correction = review.output_problem
        joining = [] if correction else queues.ready(step, "follow_up", mode=rules.follow_up_mode)
        if not (correction or joining):
            endings.end(step, "completed", output=review.output)
            return
    if review.feedback and run.corrections >= MAX_CORRECTIONS:
        endings.fail(step, Failure("hook", f"The answer was sent back once more: {correction}"))
    elif correction and run.corrections >= MAX_CORRECTIONS:
        endings.fail(step, Failure("invalid_output", f"The answer still has the wrong form: {correction}"))
    elif run.turn >= rules.max_turns:
        endings.fail(step, Failure("turn_limit", f"The run reached its limit of {rules.max_turns:,} turns."))
    else:
        step.emit(events.TurnEnd, turn=run.turn)
        if correction:
            request = asking_again(correction, as_json=not review.feedback)
            step.append(MessageEntry(message=UserMessage(request), source="correction"))
        if correction or (run.corrections and not run.goes_on):
            step.update_operation(corrections=run.corrections + 1 if correction else 0)
        for item in joining:
            queues.deliver(step, item)
        queues.start_turn(step)
        step.note_progress()


def asking_again(problem: str, *, as_json: bool) -> str:
    again = "Answer again, with the JSON alone." if as_json else "Answer again."
    return f"That answer cannot be used: {problem}\n{again}"
