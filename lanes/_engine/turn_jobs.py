"""The two jobs of a turn beside its tool calls: the request for a reply, and the review at its end."""

from collections.abc import Callable

import anyio
from attrs import evolve

from lanework.hooks import FinishedTurn, PlannedAnswer, Refuse, Revise
from lanework.hooks.pipeline import HookFailed
from lanework.lanes._agents.agent import varies_by_run
from lanework.lanes._agents.setup import Setup
from lanework.lanes._context.branch import Branch, stored_setup
from lanework.lanes._context.compaction import Room, overflow_message
from lanework.lanes._context.healing import RefusedRequest, heal
from lanework.lanes._context.request_plan import RequestPlan
from lanework.lanes._engine.answer_stream import AnswerStream
from lanework.lanes._engine.clearing import clear_unguarded
from lanework.lanes._engine.jobs import Job
from lanework.lanes._engine.requests import Try
from lanework.lanes._engine.upkeep import due_before_request
from lanework.lanes._records import events
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.partial_reply import PartialReply
from lanework.lanes._records.records import Failure
from lanework.lanes._records.state import AnswerForm, Run
from lanework.lanes._tools.validation import InvalidArguments
from lanework.lanes._transitions import admission, endings, operations, partials, turns
from lanework.lanes._transitions.step import Step, Transition
from lanework.providers import AssistantMessage, Delta, ModelError, ModelInfo, Text, ToolResultMessage
from lanework.providers.history import History, in_call_order


async def request_reply(job: Job) -> Transition | None:
    lane = job.lane
    if admission.needs_turn(lane.state, lane.engine.quotas, lane.epoch):
        return lambda step: admission.prepare(step, lane.epoch, None)
    await job.wait_for_retry()
    plan, branch, history = await lane.next_request(job.subject)
    setup, info, state, run = plan.setup, plan.info, lane.state, lane.state.operation
    if not isinstance(run, Run):
        return None
    room = Room.of(setup.agent.compaction, info, state, history)
    if upkeep := await due_before_request(lane, run, setup, branch, room, branch.tokens(history, info.name)):
        return upkeep

    if lane.engine.quotas:
        lane.foresee(plan, branch, history)
    # The branch may grow while hooks run, so what the request is made from is noted before them.
    asked_at = branch.last
    messages = branch.messages(plan.omissions) if setup.pipeline.has("transform_context") else ()
    digest = branch.setup_digest(plan.system_prompt, plan.tools)
    if digest != state.setup:
        # Commits keep their order, so this is stored before the reply without being waited for.
        stored = stored_setup(plan.system_prompt, plan.tools)
        job.commit_soon(lambda step: turns.store_setup(step, digest, stored))
    attempt = await lane.new_try(setup, run.id, "turn")
    await attempt.guard(plan.system_prompt, history.messages(), plan.tools)
    if setup.pipeline.has("transform_context"):
        planned = await setup.pipeline.transform_context(
            attempt.plan(plan.system_prompt, messages, plan.tools)
        )
        history = branch.transformed(info, planned.system_prompt, plan.tools, planned.messages)
    partial = job.partial = PartialReply(run.id, run.turn, info.name)
    try:
        reply, answer_form = await _stream(job, attempt, plan, history, partial)
    except ModelError as error:
        return (
            job.retry(attempt, error)
            or _heal(job, attempt, error, plan, branch)
            or _give_up(job, attempt, error, partial, info, branch, history)
        )
    spent = attempt.spent(reply)
    may_compact = room.automatic and not run.compacted
    if may_compact and _was_cut_by_window(reply, attempt, room) and lane.cut(branch, room) is not None:
        return _compact_and_ask_again(evolve(spent, error="context_overflow"))
    verdict = None
    if setup.pipeline.has("before_answer"):
        reply, verdict = await _guard_answer(job, setup, reply, spent)
    if isinstance(verdict, Refuse):
        return _refuse_answer(spent, Failure(verdict.kind, verdict.reason))
    if not varies_by_run(lane.engine.agents[state.agent]):
        # The calls run under the settings and the agent as they are now.
        setup = lane.setup
    feedback = None if verdict is None else verdict.feedback
    cleared = {} if lane.engine.closing else clear_unguarded(setup, reply)
    return lambda step: turns.accept_reply(
        step, reply, spent, setup.rules, cleared, asked_at, answer_form, feedback
    )


async def _guard_answer(
    job: Job, setup: Setup, reply: AssistantMessage, spent: turns.Spent
) -> tuple[AssistantMessage, Refuse | Revise | None]:
    """Show the reply to the hooks, and once it has passed, to subscribers."""
    lane, verdict = job.lane, None
    if reply.text or not reply.tool_calls:
        try:
            answer = PlannedAnswer(run=await lane.run_info(job.subject), message=reply)
            reply, verdict = await setup.pipeline.before_answer(answer)
        except HookFailed as error:
            lane.report(error.handler, error.error)
            # The error's own text may quote the reply.
            verdict = Refuse(f"The {error.handler} failed.")
        except anyio.get_cancelled_exc_class():
            await job.commit(lambda step: turns.record_try(step, spent))
            raise
    if verdict is None:
        for index, block in enumerate(reply.content):
            if isinstance(block, Text):
                lane.publish(events.MessageUpdate, job.subject, delta=Delta("text", index, block.text))
    return reply, verdict


def _refuse_answer(spent: turns.Spent, failure: Failure) -> Transition:
    def apply(step: Step) -> None:
        turns.record_failed_try(step, spent)
        endings.fail(step, failure)

    return apply


async def _stream(
    job: Job, attempt: Try, plan: RequestPlan, history: History, partial: PartialReply
) -> tuple[AssistantMessage, AnswerForm | None]:
    """Send the request, and show and save the reply as it comes."""
    lane, state = job.lane, job.lane.state
    is_kept_back = plan.setup.pipeline.has("before_answer")

    def on_delta(delta: Delta) -> None:
        if is_kept_back:
            return
        partial.add(delta)
        lane.engine.partials.note(partial, job.commit_soon)
        lane.publish(events.MessageUpdate, partial.run_id, delta=delta)

    def on_output(value: object) -> None:
        if not is_kept_back:
            lane.publish(events.OutputUpdate, partial.run_id, value=value)

    answer = None
    if plan.setup.output_type is not None:
        answer = AnswerStream(plan.setup.output_type, plan.output_schema is not None, on_delta, on_output)
    try:
        reply = await attempt.send(
            history,
            on_delta if answer is None else answer.on_delta,
            options=plan.options_for(has_made_forced_call=state.has_made_forced_call),
            thinking=plan.thinking,
            provider_tools=plan.provider_tools,
            late_tools=plan.late_tools,
            output_schema=plan.output_schema,
            turn=state.replies,
            attempt=state.failed_tries + 1,
            cache_key=lane.cache_key,
        )
        return (reply, None) if answer is None else answer.finish(reply)
    except anyio.get_cancelled_exc_class():
        if attempt.was_sent:
            lane.engine.partials.forget(partial)
            spent = attempt.spent()
            await job.commit(_leaving(partial, lambda step: turns.record_try(step, spent)))
        raise
    finally:
        lane.engine.partials.forget(partial)


def _heal(job: Job, attempt: Try, error: ModelError, plan: RequestPlan, branch: Branch) -> Transition | None:
    """If leaving one more thing out may make the server take the request, return the transition for that."""
    run = job.lane.state.operation
    if error.refused is None or attempt.request is None or not isinstance(run, Run):
        return None
    # The history has cut the tools' schemas down for the vendor, but an omission names the originals.
    request = evolve(attempt.request, tools=plan.whole_tools)
    remembered = [each for each in job.lane.state.omissions if each.model == plan.info.name]
    sent = RefusedRequest(plan.info.name, request, branch.numbered(remembered), remembered)
    healing = heal(run.healing, error, sent)
    if healing is None:
        return None
    spent = attempt.spent()
    return lambda step: turns.try_without(step, spent, healing, has_streamed=spent.first_token is not None)


def _was_cut_by_window(reply: AssistantMessage, attempt: Try, room: Room) -> bool:
    if reply.stop != "length":
        return False
    if attempt.filled_window:
        return True
    # Most servers give the same reason as for the output limit, so the count of tokens has to tell.
    return room.window is not None and reply.usage.total >= room.window * 0.99


def _compact_and_ask_again(spent: turns.Spent) -> Transition:
    def apply(step: Step) -> None:
        turns.void_try(step, spent, Failure("context_overflow", "The context window cut the reply short."))
        # The server does take the request, so if no summary can be had, a short reply is better than none.
        operations.begin_run_compaction(step, "threshold")

    return apply


def _leaving(partial: PartialReply, transition: Callable[[Step], None]) -> Callable[[Step], None]:
    """Save what was streamed, in the same commit as `transition`."""
    deltas = partial.take_unsaved()

    def apply(step: Step) -> None:
        partials.save_piece(step, partial.model, deltas)
        transition(step)

    return apply


def _give_up(
    job: Job,
    attempt: Try,
    error: ModelError,
    partial: PartialReply,
    info: ModelInfo,
    branch: Branch,
    history: History,
) -> Transition:
    """Fail the run, unless the request overflowed and one compaction may still cure that."""
    lane, spent = job.lane, attempt.spent()
    failure, compact, state = Failure(error.kind, str(error)), False, lane.state
    learned = (info.name, error.context_window) if error.context_window else state.learned_window
    run = state.operation
    if error.kind == "context_overflow" and isinstance(run, Run):
        policy = lane.setup.agent.compaction
        room = Room.of(policy, info, evolve(state, learned_window=learned), history, overflowed=True)
        tried = run.compacted == "overflow"
        compact = policy.automatic and not tried and lane.cut(branch, room) is not None
        message = overflow_message(room, history, error, tried=tried)
        failure = Failure(error.kind, message)
    elif error.refused is not None and isinstance(run, Run) and run.healing is not None:
        # The later complaints were about requests that the host never made.
        failure = run.healing.failure

    def give_up(step: Step) -> None:
        turns.record_failed_try(step, spent)
        step.update(learned_window=learned)
        if compact:
            operations.begin_run_compaction(step, "overflow")
        else:
            endings.fail(step, failure)

    return _leaving(partial, give_up)


async def review_turn(job: Job) -> Transition:
    lane, review = job.lane, turns.Review()
    setup, run = lane.setup, lane.state.operation
    if isinstance(run, Run) and (setup.rules.reviews_turns or setup.rules.reviews_answers):
        reply, results = _last_round(await lane.branch(), run)
        turn = FinishedTurn(run=await lane.run_info(run.id), message=reply, results=results)
        turn = await setup.pipeline.after_turn(turn, lane.report)
        review = turns.Review(appended=turn.appended, keep_going=turn.keep_going)
        if setup.output_type is not None and not run.goes_on:
            try:
                review = evolve(review, output=setup.output_type.parse(reply.text, run.answer_form))
            except InvalidArguments as problem:
                review = evolve(review, output_problem=str(problem))
    rules = lane.setup.rules
    return lambda step: turns.end_turn(step, rules, review)


def _last_round(branch: Branch, run: Run) -> tuple[AssistantMessage, tuple[ToolResultMessage, ...]]:
    messages = []
    for entry in reversed(branch.entries):
        if isinstance(entry, MessageEntry):
            messages.append(entry.message)
        if entry.id == run.reply:
            break
    reply, *rest = in_call_order(reversed(messages))
    assert isinstance(reply, AssistantMessage)
    return reply, tuple([message for message in rest if isinstance(message, ToolResultMessage)])
