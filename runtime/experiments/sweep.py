"""Taking one cell from wherever it stands to its scores. The store is the only record of progress."""

import functools
import inspect
import json
import math
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, SupportsFloat

import anyio
from attrs import Factory, define, evolve

from lanework.hooks.host_code import describe_error
from lanework.lanes import Event, Lane, events
from lanework.providers import Message, Usage
from lanework.runtime import InputRefused, Runtime, Session, SessionInfo
from lanework.runtime.experiments import dialogues
from lanework.runtime.experiments.cases import digest
from lanework.runtime.experiments.definition import Experiment
from lanework.runtime.experiments.folders import copy_afresh
from lanework.runtime.experiments.planning import PlannedCell
from lanework.runtime.experiments.results import Cell
from lanework.runtime.experiments.scorers import Answer, Check, Judge, read_verdict
from lanework.runtime.experiments.spending import Meter
from lanework.runtime.experiments.traces import Trace, read_trace

# A name of its own keeps a host's `resume_all` from driving a cell with the host's agent.
AGENT_NAME = "experiment"


@define(kw_only=True)
class Sweep:
    """`runtimes` are by variant and whether it is disarmed. `judges` come with their fingerprints."""

    experiment: Experiment
    meter: Meter
    stored: dict[str, SessionInfo]
    warm_cache: bool
    retry_failed: bool
    cell_timeout: float | None
    # Where the cells' copies of the experiment's folder are kept.
    copies: Path | None
    runtimes: dict[tuple[str, bool], Runtime] = Factory(dict)
    judges: dict[str, tuple[Runtime, str]] = Factory(dict)
    user: Runtime | None = None
    refused_tools: set[str] = Factory(set)
    _warm: dict[object, anyio.Event] = Factory(dict)
    _warming: dict[str, anyio.Event] = Factory(dict)

    def on_event(self, event: Event) -> None:
        if isinstance(event, events.UsageRecorded):
            self.meter.add(event.usage, event.model)
            if event.usage.total and event.session in self._warming:
                self._warming.pop(event.session).set()

    async def finish(self, plan: PlannedCell) -> Cell:
        runtime = self.runtimes[plan.variant, plan.disarmed]
        case, fork = plan.case, plan.fork
        labels = {"experiment": self.experiment.name, "variant": plan.variant, "case": case.id}
        metadata = case.metadata | labels | {"repeat": plan.repeat}
        copy = self.copies and self.copies / plan.session

        async def create() -> Session:
            if fork is None:
                return await runtime.session(plan.session, metadata=metadata)
            source = await runtime.session(fork.session, create=False)
            return await source.fork(
                plan.session, at=fork.entry, lane=fork.lane, metadata=metadata, agent=AGENT_NAME
            )

        async def start(session: Session, lane: Lane) -> None:
            if self.experiment.folder is not None and copy is not None:
                await anyio.to_thread.run_sync(copy_afresh, self.experiment.folder, copy)
                await lane.configure(cwd=copy)
            if plan.disarmed or self.experiment.approve_all:
                await session.set_approval_policy(
                    read_only=plan.disarmed or None, approve_all=self.experiment.approve_all
                )
            if case.prompt.strip():
                await lane.submit(case.prompt, request_id="cell", metadata=case.metadata)
            else:
                await lane.continue_run()

        prefix = plan.variant, fork and fork.entry
        session, trace, reused = await self._advance(runtime, plan.session, prefix, create, start)
        user_usage = Usage()
        if session is not None:
            earlier = trace
            trace, user_usage = await self._converse(plan, session, trace)
            reused = reused and trace is earlier
        self.refused_tools |= trace.refused_tools
        cell = Cell(
            case=case.id,
            variant=plan.variant,
            repeat=plan.repeat,
            session=plan.session,
            status="completed",
            prompt=plan.prompt,
            expected=_shown(case.expected),
            text=trace.text,
            scores=dict.fromkeys(self.experiment.scorers, 0.0),
            usage=trace.usage,
            judge_usage=user_usage,
            latency=round(trace.seconds, 4) if trace.end else None,
            reused=reused,
            messages=tuple(trace.messages),
        )
        if trace.failure is not None:
            return evolve(cell, status="failed", failure=trace.failure[0], error=trace.failure[1])
        if session is None or trace.end is None:
            return await self._unfinished(cell, session)
        output, lane = None, await session.lane()
        # After a handoff, any of the agents may have given the answer.
        if trace.end.run is not None and any(each.output is not None for each in runtime.agents.values()):
            output = (await lane.submission(trace.end.run).result()).output
        answer = Answer(
            case=case,
            variant=plan.variant,
            text=cell.text,
            output=output,
            messages=cell.messages,
            documents=await lane.documents(),
            folder=copy,
        )
        return await self._scored(cell, answer)

    async def _converse(self, plan: PlannedCell, session: Session, trace: Trace) -> tuple[Trace, Usage]:
        """Give the user's replies that have not been given yet. Also return what playing the user cost."""
        case, spent = plan.case, Usage()
        played = self.experiment.max_user_replies if case.user_brief else 0
        for number in range(len(case.user_replies) + played):
            request_id = f"reply-{number + 1}"
            position = trace.inputs.get(request_id)
            if position is None and (trace.end is None or trace.failure is not None):
                break
            if number < len(case.user_replies):
                text = case.user_replies[number]
            else:
                reply = await self._ask_user(plan, trace.messages[:position])
                text, spent = reply.text, spent + reply.usage
                if reply.failure is not None:
                    why = "The model that plays the user failed ({}): {}".format(*reply.failure)
                    return evolve(trace, stopped=("user_failed", why)), spent
                if reply.end is None:
                    return evolve(trace, end=None), spent
                if dialogues.has_left(text):
                    break
            if position is None and self.meter.stop_reason is not None:
                return evolve(trace, end=None), spent
            if position is None:
                lane = await session.lane()
                send = functools.partial(lane.submit, text, request_id=request_id, metadata=case.metadata)
                trace = await self._drive(session, lane, send)
        return trace, spent

    async def _ask_user(self, plan: PlannedCell, messages: list[Message]) -> Trace:
        assert self.user is not None
        question = dialogues.question_for_user(plan.case.user_brief, dialogues.spoken(messages))
        session_id = f"user-{digest(plan.session, question)}"
        return await self._consult(self.user, session_id, question, {"judges": plan.session}, prefix=None)

    async def _unfinished(self, cell: Cell, session: Session | None) -> Cell:
        pending = [] if session is None else await (await session.lane()).pending()
        if pending:
            waits = ", ".join([f"{each.kind} {each.id} of {each.tool}" for each in pending])
            return evolve(cell, status="waiting", failure="waiting", error=f"It waits for: {waits}.")
        scores: dict[str, float | None] = dict.fromkeys(cell.scores)
        return evolve(cell, status="skipped", failure="skipped", error=self.meter.stop_reason, scores=scores)

    async def _advance(
        self,
        runtime: Runtime,
        session_id: str,
        prefix: object,
        create: Callable[[], Awaitable[Session]],
        start: Callable[[Session, Lane], Awaitable[None]],
    ) -> tuple[Session | None, Trace, bool]:
        """Do whatever a session still needs. The flag says that it needed nothing."""
        session, trace = None, Trace()
        if (info := self.stored.get(session_id)) is not None:
            session = await runtime.session(session_id, create=False)
            trace = await read_trace(session)
            if info.status == "idle" and trace.end and not (trace.failure and self.retry_failed):
                return session, trace, True
        await self._wait_for_cache(session_id, prefix)
        try:
            if self.meter.stop_reason is not None:
                return session, trace, False
            session = session or await create()
            lane = await session.lane(agent=AGENT_NAME)
            begin: Callable[[], Awaitable[object]] | None = None
            if not trace.started:
                begin = functools.partial(start, session, lane)
            elif trace.failure and self.retry_failed:
                begin = lane.continue_run
            return session, await self._drive(session, lane, begin), False
        finally:
            if session_id in self._warming:
                self._warming.pop(session_id).set()

    async def _drive(
        self, session: Session, lane: Lane, begin: Callable[[], Awaitable[object]] | None
    ) -> Trace:
        with self.meter.until_held(session.id):
            try:
                if begin is not None:
                    await begin()
            except InputRefused as refusal:
                return evolve(await read_trace(session), stopped=("input_refused", str(refusal)))
            with anyio.move_on_after(self.cell_timeout) as limit:
                await lane.wait()
            if limit.cancelled_caught:
                await lane.interrupt(reason="cell_timeout")
        return await read_trace(session)

    async def _wait_for_cache(self, session_id: str, prefix: object) -> None:
        """The first session with a prefix goes alone, until its first request is answered."""
        if prefix in self._warm:
            await self._warm[prefix].wait()
        elif self.warm_cache:
            self._warm[prefix] = self._warming[session_id] = anyio.Event()

    async def _scored(self, cell: Cell, answer: Answer) -> Cell:
        scores, errors, verdicts, spent = dict(cell.scores), {}, {}, cell.judge_usage
        for name, scorer in self.experiment.scorers.items():
            # The judge's session is outside the `try`, since a storage fault is no fault of the scorer's.
            trace = await self._ask(name, scorer, cell, answer) if isinstance(scorer, Judge) else Trace()
            spent += trace.usage
            try:
                if not isinstance(scorer, Judge):
                    scores[name] = await _call(scorer, answer)
                elif trace.failure is not None:
                    errors[name] = "The judge failed ({}): {}".format(*trace.failure)
                elif trace.end is None:
                    scores[name] = None
                else:
                    verdicts[name] = trace.text
                    scores[name] = float(read_verdict(trace.text))
            except Exception as error:
                errors[name] = describe_error(error)
        return evolve(cell, scores=scores, scorer_errors=errors, verdicts=verdicts, judge_usage=spent)

    async def _ask(self, name: str, judge: Judge, cell: Cell, answer: Answer) -> Trace:
        runtime, mark = self.judges[name]
        question = judge.question(cell.prompt, answer)
        session_id = f"verdict-{digest(cell.session, name, mark, question)}"
        return await self._consult(
            runtime, session_id, question, {"judges": cell.session, "scorer": name}, name
        )

    async def _consult(
        self, runtime: Runtime, session_id: str, question: str, labels: dict[str, str], prefix: object
    ) -> Trace:
        """Put one question to a model in a session of its own, so that the answer is paid for only once."""

        async def create() -> Session:
            return await runtime.session(session_id, metadata={"experiment": self.experiment.name} | labels)

        async def start(session: Session, lane: Lane) -> None:
            await lane.submit(question, request_id="verdict")

        return (await self._advance(runtime, session_id, prefix, create, start))[1]


async def _call(scorer: Callable[[Answer], Any], answer: Answer) -> float:
    if isinstance(scorer, Check) or inspect.iscoroutinefunction(scorer):
        value = scorer(answer)
    else:
        # The result comes back in a list, because a lambda may return a coroutine, and trio refuses one as a
        # thread's result.
        [value] = await anyio.to_thread.run_sync(lambda: [scorer(answer)], abandon_on_cancel=True)
    if inspect.isawaitable(value):
        value = await value
    if not isinstance(value, SupportsFloat) or not math.isfinite(value):
        raise TypeError(f"a scorer returns True, False or a finite number, not {value!r:.80}")
    return float(value)


def _shown(expected: Any) -> str | None:
    if expected is None or isinstance(expected, str):
        return expected
    try:
        return json.dumps(expected, ensure_ascii=False)
    except (TypeError, ValueError):
        return repr(expected)
