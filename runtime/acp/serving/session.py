"""One session that an editor has open."""

import contextlib
import math
import uuid

import anyio
from anyio.abc import TaskGroup, TaskStatus

from lanework.lanes import Lane, RunResult, Submission, events
from lanework.providers import LaneworkError, Text, UsageError
from lanework.runtime import RunFailed, Runtime, Session
from lanework.runtime._protocol.messages import Json
from lanework.runtime.acp.content import Block
from lanework.runtime.acp.peer import Peer
from lanework.runtime.acp.serving import cards, commands
from lanework.runtime.acp.serving.asker import Asker
from lanework.runtime.acp.serving.narrator import Narrator
from lanework.runtime.acp.serving.settings import config_options

_CLEAN_UP_SECONDS = 3.0
_STOP_REASONS = {"turn_limit": "max_turn_requests", "refusal": "refusal"}
_REQUESTS = (events.ApprovalRequested, events.QuestionRequested, events.OutcomeRequested)
_DECISIONS = (events.ApprovalResolved, events.QuestionAnswered, events.OutcomeSettled)


class EditorSession:
    def __init__(
        self, runtime: Runtime, session: Session, lane: Lane, peer: Peer, cwd: str, *, has_forms: bool
    ) -> None:
        self.session = session
        self.lane = lane
        # The scope of each prompt that has not been answered. Cancelling it stops the run.
        self.prompts: set[anyio.CancelScope] = set()
        self._peer = peer
        self._narrator = Narrator(peer, session.id, cwd)
        self._asker = Asker(runtime, lane, peer, self._narrator, has_forms, self.cancel, self._ring)
        self._tasks: TaskGroup
        self._told_up_to: float = 0
        self._changed = anyio.Event()

    async def follow(self, *, replay: bool, task_status: TaskStatus[None]) -> None:
        """Tell the editor what happens, until `close`, the session's deletion or the runtime's end."""
        self._told_up_to = after = (await self.session.info()).last_event
        if replay:
            await self._replay()
        async with self.session.events(after=after) as happening, anyio.create_task_group() as self._tasks:
            task_status.started()
            try:
                with contextlib.suppress(LaneworkError):
                    async for event in happening:
                        await self._on_event(event)
            finally:
                self._told_up_to = math.inf
                self._ring()
                self._tasks.cancel_scope.cancel()

    def close(self) -> None:
        self._tasks.cancel_scope.cancel()

    async def offer_commands(self) -> None:
        listed = await commands.available_commands(self.lane)
        self._narrator.update("available_commands_update", availableCommands=listed)

    def cancel(self) -> None:
        for scope in self.prompts:
            scope.cancel()
        if not self.prompts and self._told_up_to < math.inf:
            self._tasks.start_soon(self.stop_run)

    async def stop_run(self) -> None:
        with contextlib.suppress(LaneworkError):
            with anyio.move_on_after(_CLEAN_UP_SECONDS) as patience:
                await self.lane.abort(reason="cancelled in the editor")
            if patience.cancelled_caught:
                await self.lane.interrupt()
            # A message that the run had not yet taken would otherwise stay in the queue, paused.
            for item in (await self.lane.lifecycle()).queued:
                if item.request_id in self._narrator.own_inputs:
                    await self.lane.remove_queued(item.id)

    async def prompt(self, blocks: list[Block], scope: anyio.CancelScope) -> Json:
        """Raises `RunFailed` for a failure that the protocol has no stop reason for."""
        answer: Json = {"stopReason": "end_turn"}
        try:
            with scope:
                if (submission := await self._send(blocks)) is not None:
                    answer = _answer_for(await self._outcome(submission))
            if scope.cancel_called:
                await self.stop_run()
                answer = {"stopReason": "cancelled"}
        except RunFailed as error:
            if error.kind not in _STOP_REASONS:
                raise
            answer = {"stopReason": _STOP_REASONS[error.kind]}
        finally:
            await self._wrap_up()
        return answer

    async def _send(self, blocks: list[Block]) -> Submission | None:
        """Return the input's receipt, or None if it was a command that has been carried out."""
        text = "\n".join([block.text for block in blocks if isinstance(block, Text)])
        request_id = f"acp-{uuid.uuid4().hex}"
        self._narrator.own_inputs.add(request_id)
        name, argument = [*text.split(maxsplit=1), "", ""][:2]
        if name.startswith("/"):
            if any(name[1:] == info.name for info in await self.lane.commands()):
                return await self._dispatch(text.strip(), blocks, request_id)
            if name[1:] in commands.BUILT_IN:
                report = await commands.BUILT_IN[name[1:]][1](self.lane, argument)
                await self._catch_up()
                self._narrator.say(report)
                return None
        if self._asker.typed is not None:
            try:
                return await self._asker.answer_typed(text)
            except UsageError as error:
                self._narrator.say(str(error))
                return None
        # As steering, it joins a run that a kill has interrupted, right after that run's last results.
        return await self.lane.submit(blocks, when_busy="steer", request_id=request_id)

    async def _dispatch(self, text: str, blocks: list[Block], request_id: str) -> Submission | None:
        if attachments := [block for block in blocks if not isinstance(block, Text)]:
            self._narrator.own_inputs.add(f"{request_id}-files")
            await self.lane.append_message(attachments, request_id=f"{request_id}-files")
        done = await self.lane.dispatch(text, request_id=request_id)
        assert done is not None
        self._narrator.say(done.text)
        return None if done.submission is None else self.lane.submission(done.submission.id)

    async def _outcome(self, submission: Submission) -> RunResult:
        """Wait for the run's end, or for a question that only the user's next message can answer."""
        while True:
            changed = self._changed
            result = await submission.result(until_taken=False)
            if result.status != "waiting" or self._asker.typed is not None:
                return result
            if result.run_id is None and await self._was_left_behind(submission):
                return RunResult(status="aborted", run_id=None)
            await self._catch_up()
            await self._asker.ask_all(self._tasks)
            await changed.wait()

    async def _was_left_behind(self, submission: Submission) -> bool:
        """Whether the run that the input was to join has been stopped from elsewhere, or has failed."""
        queued = (await self.lane.lifecycle()).queued
        if any(item.id == submission.id and item.status == "paused" for item in queued):
            return await self.lane.remove_queued(submission.id) == "removed"
        return False

    async def _wrap_up(self) -> None:
        with contextlib.suppress(LaneworkError):
            await self._catch_up()
            if self._narrator.first_words and (await self.session.info()).name is None:
                title = " ".join(self._narrator.first_words.split())[:80]
                await self.session.set_name(title)
                self._narrator.update("session_info_update", title=title)
            stats = await self.lane.stats()
            if stats.context_window is not None:
                cost = None if stats.usage.cost is None else {"amount": stats.usage.cost, "currency": "USD"}
                self._narrator.update(
                    "usage_update", used=stats.context_tokens, size=stats.context_window, cost=cost
                )

    async def _catch_up(self) -> None:
        last = (await self.session.info()).last_event
        while self._told_up_to < last:
            await self._changed.wait()

    async def _replay(self) -> None:
        """Loading starts nothing. Work that a kill has interrupted goes on with the user's next message."""
        self._narrator.replay(await self.lane.entries())
        operation, pending = (await self.lane.lifecycle()).operation, await self.lane.pending()
        if operation is not None and operation.interrupted:
            content = cards.text_content("Interrupted. It may or may not have taken effect.")
            for id in self._narrator.open_calls.difference([request.call_id for request in pending]):
                self._narrator.update("tool_call_update", toolCallId=id, status="failed", content=content)
        if questions := [request for request in pending if request.kind in ("question", "outcome")]:
            self._asker.say(questions[0])
        elif operation is not None and (operation.interrupted or operation.waiting):
            self._narrator.say("\n\n[This run is unfinished. Send a message to go on with it.]")

    async def _on_event(self, event: events.AnyEvent) -> None:
        if event.lane == self.lane.name:
            self._narrator.tell(event)
        elif isinstance(event, events.ToolEnd):
            self._narrator.end_foreign_call(event)
        if isinstance(event, _REQUESTS):
            await self._asker.ask_all(self._tasks)
        elif isinstance(event, _DECISIONS):
            self._asker.withdraw(event.id)
        elif isinstance(event, events.HandedOff) and event.lane == self.lane.name:
            await self.offer_commands()
            self._narrator.update(
                "config_option_update", configOptions=await config_options(self.session, self.lane)
            )
        if event.seq is not None:
            self._told_up_to = event.seq
            self._ring()
        await self._peer.drained()

    def _ring(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


def _answer_for(result: RunResult) -> Json:
    reason = "max_tokens" if result.truncated else "end_turn"
    if result.status == "waiting":
        return {"stopReason": reason}
    spent = result.usage
    usage = {
        "totalTokens": spent.total,
        "inputTokens": spent.input,
        "outputTokens": spent.output,
        "thoughtTokens": spent.reasoning,
        "cachedReadTokens": spent.cache_read,
        "cachedWriteTokens": spent.cache_write,
    }
    return {"stopReason": "cancelled" if result.status == "aborted" else reason, "usage": usage}
