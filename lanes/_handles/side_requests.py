"""A completion beside the conversation: it shares the lane's model, guards and ledger, and adds no entry."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import anyio
from attrs import define, evolve, field, frozen

from lanework.hooks.pipeline import HookFailed
from lanework.lanes._agents.agent import Agent, find_model
from lanework.lanes._agents.setup import OperationFailed, Setup
from lanework.lanes._context.branch import Branch, Derived
from lanework.lanes._context.healing import RefusedRequest, heal
from lanework.lanes._context.request_plan import RequestPlan
from lanework.lanes._engine.answer_stream import AnswerStream
from lanework.lanes._engine.engine import Engine
from lanework.lanes._engine.jobs import current_job
from lanework.lanes._engine.requests import Try
from lanework.lanes._engine.reserving import caps_spending, reserve_when_possible
from lanework.lanes._handles.input_guard import guarded
from lanework.lanes._handles.inspection import read_branch
from lanework.lanes._records.errors import RunFailed
from lanework.lanes._records.records import Failure, RunResult
from lanework.lanes._records.state import AnswerForm, Healing, LaneState, Operation, Reservation, Settings
from lanework.lanes._tools.tools import Tool
from lanework.lanes._tools.validation import InvalidArguments
from lanework.lanes._transitions import operations, quotas, turns
from lanework.lanes._transitions.quotas import Need, OverQuota
from lanework.lanes._transitions.step import Step, lane_state
from lanework.providers import (
    AssistantMessage,
    Message,
    Model,
    ModelError,
    Request,
    Usage,
    UsageError,
    UserMessage,
)
from lanework.providers.retry import with_retries


@frozen(kw_only=True)
class Question:
    """The arguments of `Lane.complete`."""

    prompt: UserMessage
    system_prompt: str
    with_context: bool
    model: str | Model | None
    tools: Sequence[Tool]
    output: Any

    def setup(self, agent: Agent, settings: Settings, fallback: int) -> Setup:
        changes: dict[str, Any] = {"tools": self.tools, "output": self.output}
        if self.model is not None:
            changes["model"] = find_model(agent, self.model) if isinstance(self.model, str) else self.model
            settings = evolve(settings, model=None)
        # A choice among the agent's tools means nothing here.
        options = evolve(settings.request_options or agent.request_options, tool_choice=None)
        plain = agent.replace(
            handoffs=(), resources=None, memory=None, provider_tools=(), request_options=options, **changes
        )
        return Setup(
            plain, evolve(settings, active_tools=None, client_tools=None, request_options=None), fallback
        )


async def complete(engine: Engine, session: str, lane: str, question: Question) -> Any:
    """Ask the lane's model, and then its fallbacks. Raises `RunFailed` if none of them replies."""
    if question.tools and question.output is not None:
        raise UsageError("complete() runs no calls, so it takes tools or an output type, and not both.")
    branch = None
    if question.with_context:
        _, branch = await read_branch(engine, session, lane)
    prompt = await guarded(engine, session, lane, question.prompt)
    request = _SideRequest(engine, session, lane, question, branch, [prompt])
    try:
        return await (request.reply() if question.output is None else request.answer())
    except HookFailed as error:
        raise _run_failed(Failure("hook", str(error))) from error
    except OperationFailed as error:
        raise _run_failed(error.failure) from error


def _run_failed(failure: Failure) -> RunFailed:
    return RunFailed(RunResult(status="failed", run_id=None, failure=failure))


@define
class _SideRequest:
    """Unlike a turn, it counts its tries in memory, since no caller is left to answer after a crash."""

    engine: Engine
    session: str
    lane: str
    question: Question
    context: Branch | None
    messages: list[Message]
    # Each try reads the lane's settings again, and this is what the latest one found.
    _setup: Setup = field(init=False)
    _healing: Healing | None = None
    _accounts_tried: int = 0
    _answer_form: AnswerForm | None = None

    async def answer(self) -> Any:
        for _ in range(turns.MAX_CORRECTIONS + 1):
            reply = await self.reply()
            output = self._setup.output_type
            assert output is not None
            try:
                data = output.parse(reply.text, self._answer_form)
                return reply.text if data is None and output.or_text else output.build(data)
            except InvalidArguments as error:
                problem = str(error)
            self.messages += [reply, UserMessage(turns.asking_again(problem, as_json=True))]
        raise OperationFailed("invalid_output", f"The answer still has the wrong form: {problem}")

    async def reply(self, fallback: int = 0) -> AssistantMessage:
        try:
            return await with_retries(partial(self._try, fallback), self._delay)
        except ModelError as error:
            if self._setup.next_model(error) is None:
                raise OperationFailed(error.kind, str(error)) from error
        self._healing = None
        return await self.reply(fallback + 1)

    async def _reserve(self, operation: Operation | None, need: Need) -> Reservation:
        run_id, own = None if operation is None else operation.id, None
        job = current_job.get()
        if job is not None and job.lane.engine is self.engine:
            asking = job.lane.state.operation
            if asking is not None and asking.reserved and job.subject == asking.id:
                # A hook of some lane's request is asking, and that request waits for it.
                own = asking.reserved.id

        def reserve(step: Step) -> Reservation | OverQuota | None:
            try:
                return quotas.reserve(step.edit, run_id, need, own)
            except OverQuota as error:
                return error

        commit = partial(self.engine.apply, self.session, self.lane, reserve)
        return await reserve_when_possible(
            self.engine, self.session, run_id, need, commit, holds_up=bool(own)
        )

    def _delay(self, number: int, error: ModelError) -> float | None:
        return self._setup.agent.retry.delay(number, error)

    async def _try(self, fallback: int, number: int) -> AssistantMessage:
        engine, session, lane = self.engine, self.session, self.lane
        state = await engine.journal.read(session, lambda view: lane_state(view, lane))
        operations.require_unlocked(lane, state)
        setup = self._setup = self.question.setup(engine.agent(state.agent), state.settings, fallback)
        run = await engine.run_info(session, lane, state.operation.id if state.operation else None)
        if state.operation is not None:
            run = evolve(run, usage=state.operation.usage)
        reserve = partial(self._reserve, state.operation) if caps_spending(engine) else None
        attempt = Try(engine, setup, run, "side", reserve=reserve)
        # It goes without whatever the lane's turns have found the server to refuse.
        omissions = state.omissions + (self._healing.omissions if self._healing else ())
        plan = RequestPlan(setup, await engine.describe(setup.model), self.question.system_prompt, omissions)
        context = [] if self.context is None else self.context.messages(plan.omissions)
        planned = attempt.plan(plan.system_prompt, [*context, *self.messages], plan.tools)
        await attempt.guard(planned.system_prompt, planned.messages, plan.tools)
        planned = await setup.pipeline.transform_context(planned)
        derived = Derived(plan.info, planned.system_prompt, plan.tools, engine.limits)
        try:
            reply = await attempt.send(
                derived.extend(planned.messages),
                options=plan.options_for(has_made_forced_call=True),
                thinking=plan.thinking,
                output_schema=plan.output_schema,
                turn=state.replies,
                attempt=number,
            )
            if setup.output_type is not None:
                is_enforced = plan.output_schema is not None
                stream = AnswerStream(setup.output_type, is_enforced, lambda delta: None, lambda value: None)
                reply, self._answer_form = stream.finish(reply)
            return reply
        except ModelError as error:
            if attempt.has_next_account and self._accounts_tried < len(setup.agent.accounts):
                self._accounts_tried += 1
            elif error.refused is None or attempt.request is None:
                raise
            else:
                self._heal(error, attempt.request, plan, state)
        finally:
            # A try that failed or was cancelled has still been paid for, so it goes into the ledger too.
            if attempt.was_sent and engine.stopped is None:
                spent = attempt.spent()
                with anyio.CancelScope(shield=True):
                    await engine.apply(session, lane, lambda step: turns.record_try(step, spent))
            elif (unused := attempt.reservation) is not None and engine.stopped is None:
                engine.journal.edit_soon(session, lambda edit: quotas.settle(edit, unused.id, Usage()))
        return await self._try(fallback, number)

    def _heal(self, error: ModelError, request: Request, plan: RequestPlan, state: LaneState) -> None:
        """Note what to leave out of the next try, or raise `error` if nothing more can be."""
        remembered = [each for each in state.omissions if each.model == plan.info.name]
        numbered = [] if self.context is None else self.context.numbered(remembered)
        healing = heal(self._healing, error, RefusedRequest(plan.info.name, request, numbered, remembered))
        if healing is None:
            raise error
        self._healing = healing
