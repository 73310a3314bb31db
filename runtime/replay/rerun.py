"""Playing a stored lane's turns to today's agent in a scratch runtime, and noting what it does."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from attrs import Factory, define, evolve

from lanework.hooks import (
    AskApproval,
    Block,
    FinishedTurn,
    PlannedCall,
    PlannedRequest,
    RunInfo,
    after_turn,
    before_request,
    before_tool,
)
from lanework.lanes import Agent, CustomEntry, Event, Lane, MessageEntry, Pending, RunResult, Tool, events
from lanework.providers import (
    AssistantMessage,
    File,
    Image,
    ModelError,
    ModelInfo,
    Request,
    ScriptedModel,
    Text,
    ToolCall,
    ToolResultMessage,
    ToolSpec,
    UserMessage,
)
from lanework.runtime import InputRefused, RunFailed, ToolContext, ToolResult, UsageError, open_runtime
from lanework.runtime.replay.content import ENGINE_ID
from lanework.runtime.replay.differences import contrast
from lanework.runtime.replay.remembering import SCRATCH_LIMITS, ShownBlocks
from lanework.runtime.replay.rewiring import rewired
from lanework.runtime.replay.stored import Happened, Happenings, Said, StoredCall, StoredLane

# The id of the call that this task works for. A tool need not take a ToolContext, so a hook notes the id
# here, which works because a call's hooks and its function run in one task.
_current_call: ContextVar[str] = ContextVar("current_call")


@define
class Seen:
    """What today's agent did at one turn. `before` has the texts that were added ahead of its request."""

    before: list[str] = Factory(list)
    setup: tuple[str, tuple[ToolSpec, ...]] | None = None
    call_ids: list[str] = Factory(list)
    # Pairs of a kind of difference and what it is.
    problems: list[tuple[str, str]] = Factory(list)


class _StoredReplies(ScriptedModel):
    async def describe(self) -> ModelInfo:
        # An enforced schema is not stored, but one in the system prompt is, and so that can be compared.
        return evolve(await super().describe(), native_output=False)


class Rerun:
    """`seen` has an item for each turn, and one for the end. `played` counts the replies given."""

    def __init__(self, stored: StoredLane, agents: Sequence[Agent], *, live: bool) -> None:
        self.seen = [Seen() for _ in range(len(stored.turns) + 1)]
        self.happenings = Happenings()
        self.played = 0
        self._stored = stored
        self._live = live
        self._run_began_at = 0
        self._ids: dict[str, str] = {}
        self._calls: dict[str, StoredCall] = {}
        # The stored inner calls that one of today's has been matched with.
        self._claimed: set[str] = set()
        self.live_calls: set[str] = set()
        self._guarding_answers: set[str] = set()
        self._agents = rewired(agents, self._for_replay)

    def _for_replay(self, agent: Agent) -> Agent:
        if any(hook.point == "before_answer" for hook in agent.hooks):
            self._guarding_answers.add(agent.name)
        return agent.map_tools(lambda tools: map(self._stand_in, tools)).replace(
            model=_StoredReplies(self._reply, name=agent.model.name),
            models=(),
            fallbacks=(),
            api_key=None,
            accounts=(),
            hooks=[
                before_request(self._note_request),
                before_tool(self._note_call),
                # `before_payload` hooks are left out: they expect a provider's own format, and a replay has
                # no provider.
                *[hook for hook in agent.hooks if hook.point != "before_payload"],
                after_turn(self._steer),
            ],
            steering_mode="all",
            # A replay ends some runs by failing them, which must not take back what the stored ones did.
            undo_on=(),
            max_turns=self._stored.max_turns or agent.max_turns,
        )

    async def play(self, context: Callable[[RunInfo], Any] | None) -> None:
        turns = self._stored.turns
        async with open_runtime(
            ":memory:", *self._agents, context=context, listeners=[self._note], limits=SCRATCH_LIMITS
        ) as runtime:
            self._blocks = ShownBlocks(runtime)
            session = await runtime.session(self._stored.session, metadata=self._stored.metadata)
            self._lane = await session.lane(
                self._stored.name,
                agent=self._agents[0].name,
                settings={"client_tools": self._stored.client_tools},
            )
            while self.played < len(turns):
                try:
                    result = await self._run(self._lane)
                except InputRefused as refusal:
                    self.seen[self.played].problems.append(
                        ("blocked", f"the input is now refused: {refusal}")
                    )
                    return
                await self._lane.clear_queue()
                if self._run_is_over():
                    continue
                if result.failure is not None:
                    failure = f"the run now fails ({result.failure.kind}): {result.failure.message}"
                    self.seen[self.played].problems.append(("run", failure))
                    return
                self.seen[self.played].problems.append(("run", "the run now ends before this reply."))

    def in_todays_ids(self, data: Any) -> Any:
        return json.loads(ENGINE_ID.sub(lambda match: self._ids.get(match[0], match[0]), json.dumps(data)))

    def stored_content(self, result: ToolResultMessage) -> list[Text | Image | File]:
        return [
            Text(self.in_todays_ids(each.text)) if isinstance(each, Text) else each for each in result.content
        ]

    async def _run(self, lane: Lane) -> RunResult:
        self._run_began_at, turn = self.played, self._stored.turns[self.played]
        inputs, metadata = self._missing_inputs([]), turn.run.metadata if turn.run else None
        if turn.run is not None:
            await self._set_profile(lane, turn.run.profile)
        # The last user message starts the run, so the other inputs are appended before it, even those that
        # the host had added after it.
        prompts = [each for each in inputs if isinstance(each.content, UserMessage)]
        for each in inputs:
            if not prompts or each is not prompts[-1]:
                await self._add(each, lane.append_message)
        if prompts:
            assert isinstance(prompts[-1].content, UserMessage)
            submission = await lane.submit(prompts[-1].content, metadata=metadata)
        elif self.played and self._stored.turns[self.played - 1].calls:
            submission = await lane.continue_run()
        else:
            turn.before.append(Said(UserMessage("Continue.")))
            submission = await lane.submit("Continue.", metadata=metadata)
        try:
            while (result := await submission.result()).status == "waiting":
                await self._decide(lane, result.pending[0])
        except RunFailed as failed:
            return failed.result
        return result

    async def _set_profile(self, lane: Lane, profile: str | None) -> None:
        try:
            await lane.configure(profile=profile)
        except UsageError as error:
            self.seen[self.played].problems.append(("request", f"the profile is gone. {error}"))

    async def _decide(self, lane: Lane, pending: Pending) -> None:
        was = self._calls[pending.call_id].happened
        is_new_inner_call = "." in pending.call_id and self._calls[pending.call_id].result is None
        answered = len(self.happenings[pending.call_id].answers)
        if pending.kind == "approval" and was is not None and was.denial is not None:
            await lane.deny(pending.id, reason=was.denial.reason)
        elif pending.kind == "approval" and not is_new_inner_call:
            await self._approve(lane, pending, was.edited if was else None)
        elif pending.kind == "tool":
            await lane.provide(pending.id, self._stored_result(self._calls[pending.call_id]))
        elif (
            pending.kind == "question"
            and was
            and answered < len(was.answers)
            and _fits(pending, was.answers[answered])
        ):
            await lane.answer(pending.id, was.answers[answered])
        else:
            problem = (
                f"the call of {pending.tool} waits for a {pending.kind} that the session does not supply."
            )
            self.seen[self.played - 1].problems.append(("waits", problem))
            await lane.abort()

    async def _approve(self, lane: Lane, pending: Pending, edited: dict[str, Any] | None) -> None:
        # A hook may change a person's arguments and ask again. Editing them once more would never end.
        is_first = self.happenings[pending.call_id].edited is None
        try:
            await lane.approve(pending.id, args=edited if is_first else None)
        except UsageError as error:
            problem = f"the arguments that a person gave {pending.tool} no longer fit. {error}"
            self.seen[self.played - 1].problems.append(("waits", problem))
            await lane.abort()

    def _stored_result(self, stored: StoredCall) -> ToolResult:
        if (result := stored.result) is None:
            return ToolResult("No result was stored.", is_error=True)
        content = self.stored_content(result)
        if stored.happened is not None and stored.happened.edited is not None:
            # The last block tells of the edit, and the engine will add it again.
            content = content[:-1]
        return ToolResult(content, details=result.details, is_error=result.is_error)

    def _run_is_over(self) -> bool:
        """Whether the stored run has no further reply."""
        turns = self._stored.turns
        return self.played == len(turns) or (
            self.played > self._run_began_at and turns[self.played].starts_run
        )

    def _reply(self, request: Request) -> AssistantMessage | ModelError:
        if request.purpose != "turn":
            return ModelError("invalid_request", "A stored session holds no reply to a side request.")
        if self._run_is_over():
            last = self._stored.turns[self.played - 1]
            if (
                not last.calls
                and last.reply.stop != "pause"
                and (last.run is None or last.run.status == "completed")
            ):
                self.seen[self.played - 1].problems.append(("run", "the run ended here, and now goes on."))
            return ModelError("invalid_request", "The stored run ends here.")
        reply = self._stored.turns[self.played].reply
        self.played += 1
        content = [
            evolve(block, args=self.in_todays_ids(block.args)) if isinstance(block, ToolCall) else block
            for block in reply.content
        ]
        return evolve(reply, content=content, model=reply.model or self._agents[0].model.name)

    def _missing_inputs(self, coming: list[str]) -> list[Said]:
        """Without events to say who made a message, it is an input unless today's hooks make it."""
        said = self._stored.turns[self.played].before
        present = Counter[str | None](self.seen[self.played].before + coming) - Counter(
            text_of(each) for each in said if each.made
        )
        missing = []
        for each in said:
            if not each.made and present[text_of(each)]:
                present[text_of(each)] -= 1
            elif not each.made:
                missing.append(each)
        return missing

    async def _steer(self, turn: FinishedTurn) -> None:
        if not self._run_is_over():
            for each in self._missing_inputs([message.text for message in turn.appended]):
                is_user = isinstance(each.content, UserMessage)
                await self._add(each, self._lane.steer if is_user else self._lane.append_message)

    async def _add(self, said: Said, verb: Callable[[Any], Any]) -> None:
        if isinstance(said.content, CustomEntry):
            # A tool or hook of today's may write its own, so these are not compared.
            await self._blocks.follow(said.content)
            await self._lane.append_custom(said.content.kind, said.content.data)
        else:
            await verb(said.content)

    def _note_request(self, request: PlannedRequest) -> None:
        if request.purpose == "turn" and not self._run_is_over():
            self.seen[self.played].setup = request.system_prompt, request.tools

    def _note_call(self, call: PlannedCall) -> Block | AskApproval | None:
        _current_call.set(call.id)
        outer = call.id.rpartition(".")[0]
        if not outer:
            return None
        if call.id not in self._calls:
            self._calls[call.id] = self._stored_inner_call(self._calls[outer], call)
        # An inner call's tool may have no stand-in, so one that had no effect then is stopped here.
        stored = self._calls[call.id]
        if stored.happened is not None and stored.happened.denial is not None:
            return AskApproval()
        if stored.result is not None and (stored.is_accident or not stored.ran):
            return Block(stored.result.text.removeprefix("Blocked: "))
        return None

    def _stored_inner_call(self, outer: StoredCall, call: PlannedCall) -> StoredCall:
        """Parallel calls get their numbers in any order, so the arguments decide. A new call just runs."""
        made = outer.happened.inner if outer.happened else []
        left = [each for each in made if each.call.name == call.name and each.call.id not in self._claimed]
        same = [each for each in left if each.call.args == call.args]
        # Nobody has approved other arguments than those that were shown.
        if found := same or [each for each in left if each.happened and not each.happened.asked]:
            self._claimed.add(found[0].call.id)
            return found[0]
        return StoredCall(ToolCall(call.name, call.args), Happened(args=call.args), is_accident=False)

    def _note(self, event: Event) -> None:
        self.happenings.note(event)
        if isinstance(event, events.HandlerError) and event.handler not in self._stored.failed_handlers:
            problem = f"the {event.handler} fails: {event.error}"
            self.seen[max(self.played - 1, 0)].problems.append(("hook", problem))
        if not (isinstance(event, events.EntryAdded) and isinstance(event.entry, MessageEntry)):
            return
        message = event.entry.message
        if isinstance(message, AssistantMessage) and event.entry.setup is not None:
            self._compare_answer(event.entry)
            for call, stored in zip(
                message.tool_calls, self._stored.turns[self.played - 1].calls, strict=False
            ):
                self._ids[stored.call.id], self._calls[call.id] = call.id, stored
                self.seen[self.played - 1].call_ids.append(call.id)
        elif not isinstance(message, ToolResultMessage):
            self.seen[self.played].before.append(message.text)

    def _compare_answer(self, now: MessageEntry) -> None:
        was = self._stored.turns[self.played - 1].entry
        is_guarded = now.agent in self._guarding_answers
        if (was.withheld is None) != (now.withheld is None) or (
            is_guarded and was.message.text != now.message.text
        ):
            problem = f"the answer {contrast(was.message.text, now.message.text)}."
            self.seen[self.played - 1].problems.append(("message", problem))

    def _stand_in(self, tool: Tool) -> Tool:
        """Sub-agents need a model and background tasks keep no order, so those are never live."""
        is_live = self._live and tool.agent is None and not tool.background

        def call(*args: Any, **kwargs: Any) -> Any:
            stored = self._calls[_current_call.get()]
            # A call that was refused or interrupted in the stored run must not have its effect now.
            if is_live and stored.ran and not stored.is_accident:
                self.live_calls.add(_current_call.get())
                return tool.function(*args, **kwargs)
            for each in (*args, *kwargs.values()):
                if stored.hands_to is not None and isinstance(each, ToolContext):
                    each.hand_off(stored.hands_to)
            return self._stored_result(stored)

        async def on_the_loop(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return evolve(tool, function=call if is_live and not tool.is_async else on_the_loop, background=False)


def text_of(said: Said) -> str | None:
    return None if isinstance(said.content, CustomEntry) else said.content.text


def _fits(question: Pending, answer: str | list[str]) -> bool:
    choices = [answer] if isinstance(answer, str) else answer
    return (question.multiple or len(choices) == 1) and (
        question.free_text or set(choices) <= set(question.options)
    )
