"""A running outside agent, with its one session. A task of the runtime looks after it from start to end."""

import contextlib
import math
import uuid
from collections.abc import Awaitable, Callable

import anyio

from lanework.hooks.host_code import describe_error
from lanework.lanes import Lane
from lanework.lanes.events import EntryAdded
from lanework.providers import LaneworkError, ModelError, Usage
from lanework.providers.encoding import is_number
from lanework.runtime import Session
from lanework.runtime._protocol.errors import ProtocolError
from lanework.runtime._protocol.lines import Line
from lanework.runtime._protocol.messages import Id, Json, RpcRequest
from lanework.runtime._support.error_groups import first_error
from lanework.runtime.acp.driving.failures import named, usage_of
from lanework.runtime.acp.driving.process import AgentProcess, Launch, open_agent_process
from lanework.runtime.acp.driving.record import RECORD, Record
from lanework.runtime.acp.driving.turn import Turn
from lanework.runtime.acp.peer import NO_SUCH_METHOD, VERSION, AcpError, Answer, Peer, about_us, as_object

_CANCEL_SECONDS = 5.0
_IDLE_SECONDS = 600.0
_NO_SUCH_COMMAND = 127
_MOST_JUNK_LINES = 1000
_MOST_STRAY_MESSAGES = 50_000


class Child:
    """`turn` is the prompt that the lane has not taken to its end, if there is one."""

    def __init__(self, launch: Launch, session: Session, lane: Lane) -> None:
        self.id = uuid.uuid4().hex
        self.name = launch.name
        self.launch = launch
        self.session_id: str | None = None
        self.capabilities: Json = {}
        self.turn: Turn | None = None
        self.idle_since: float | None = None
        # The session's cost by the agent's own count, and how much of that is in the lane's ledger.
        self.cost: float | None = None
        self.billed = 0.0
        # The call that a person approved when the process that had asked for it was gone.
        self.granted: Json | None = None
        # The lane's record as it was before this turn, for when the prompt is refused.
        self.before = Record()
        self._session = session
        self._lane = lane
        self._peer: Peer
        self._failure: ModelError | None = None
        self._junk: list[bytes] = []
        self._strays = 0
        self._interrupting = anyio.Lock()
        self._asking = anyio.CancelScope()
        self._idling = anyio.CancelScope()
        self._started, self._stopping, self._gone = anyio.Event(), anyio.Event(), anyio.Event()

    @property
    def is_alive(self) -> bool:
        return not self._stopping.is_set()

    @property
    def method_to_load(self) -> str | None:
        """Resuming is preferred, since it replays nothing."""
        if as_object(self.capabilities.get("sessionCapabilities")).get("resume") is not None:
            return "session/resume"
        return "session/load" if self.capabilities.get("loadSession") else None

    async def initialize(self, seconds: float) -> None:
        params = {"protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": about_us()}
        hello = await self.ask("initialize", params, seconds)
        if (version := hello.get("protocolVersion")) != VERSION:
            raise ModelError("unknown", f"speaks version {version!r:.20} of the protocol, not {VERSION}.")
        self.capabilities = as_object(hello.get("agentCapabilities"))

    async def ask(self, method: str, params: Json, seconds: float) -> Json:
        """Raises `AcpError` for the agent's refusal, and `ModelError` if it gives no answer."""
        await self._started.wait()
        if self._failure is None:
            with anyio.move_on_after(seconds) as self._asking:
                return await self._peer.ask(method, params)
        silence = f"did not answer {method} within {seconds:g} seconds.{self._junk_note()}"
        raise self._failure or ModelError("timeout", silence, retryable=False)

    def prompt(self, run_id: str, blocks: list[Json], stall_timeout: float | None) -> None:
        turn = self.turn = Turn(self._peer, run_id, stall_timeout)
        self._strays, self._junk = 0, []
        self._peer.request("session/prompt", {"sessionId": self.session_id, "prompt": blocks}, turn.end)
        if self._failure is not None:
            turn.end(self._failure)

    def wake(self) -> None:
        self.idle_since, self._idling.deadline = None, math.inf

    def rest(self) -> None:
        """An agent that cannot load its session would lose it, so that one stays until the runtime closes."""
        self.turn = self.granted = None
        if self.method_to_load is not None:
            self.idle_since = anyio.current_time()
            self._idling.deadline = self.idle_since + _IDLE_SECONDS

    def spent(self, answer: Answer | None) -> Usage:
        cost = None
        if self.cost is not None:
            # Some agents count from 0 again in a new process.
            cost = self.cost - self.billed if self.cost >= self.billed else self.cost
            self.billed = self.cost
        return usage_of(as_object(answer).get("usage"), cost, self.launch.price)

    def stop(self, failure: ModelError | None = None) -> None:
        self._failure = self._failure or failure or ModelError("outcome_unknown", "was stopped.")
        if self.turn is not None:
            self.turn.end(self._failure)
        self._asking.cancel()
        self._started.set()
        self._stopping.set()

    async def close(self) -> None:
        self.stop()
        await self._gone.wait()

    async def interrupt(self) -> None:
        """Stop the turn, by force if need be, and store whether the agent obeyed. It is safe to repeat."""
        async with self._interrupting:
            turn = self.turn
            if turn is None:
                return
            was_over = turn.is_over
            if not was_over:
                self._peer.notify("session/cancel", {"sessionId": self.session_id})
                turn.cancel_requests()
                with anyio.move_on_after(_CANCEL_SECONDS):
                    await turn.wait_until_over()
            report = {"run_id": turn.run_id, **_verdict(turn, self.launch, was_over=was_over)}
            if turn.answer is None:
                await self.close()
            self.rest()
            with contextlib.suppress(LaneworkError):
                if (usage := self.spent(turn.answer)).total or usage.cost:
                    await self._lane.record_usage(usage, purpose="turn")
                await self._lane.append_custom("acp.interrupt", report)

    async def live(self) -> None:
        """Run the process until it is stopped, fails or idles too long, or until the runtime closes."""
        try:
            async with open_agent_process(self.launch) as process, anyio.create_task_group() as tasks:
                self._peer = Peer(process)
                tasks.start_soon(process.keep_log)
                tasks.start_soon(self._peer.write)
                tasks.start_soon(self._then_stop, lambda: self._read(process))
                tasks.start_soon(self._then_stop, self._follow_lane)
                with self._idling:
                    await self._stopping.wait()
                self.stop()
                if self.turn is None and self.session_id is not None:
                    await process.aclose()
                tasks.cancel_scope.cancel()
        except Exception as error:
            self.stop(_as_failure(error))
        finally:
            self.stop()
            self._gone.set()

    async def _then_stop(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self.stop(_as_failure(error))
        else:
            self.stop()

    async def _read(self, process: AgentProcess) -> None:
        await self._peer.read(self._on_request, self._on_junk)
        status = await process.exit_status()
        how = "closed its output" if status is None else f"exited with status {status}"
        words = f" Its last words: {process.last_words}" if process.last_words else ""
        words += self._junk_note()
        if self.turn is not None:
            raise ModelError("outcome_unknown", f"{how} in the middle of a prompt.{words}")
        if status == _NO_SUCH_COMMAND:
            raise ModelError("model_not_found", f"is not installed: it {how}.{words}")
        raise ModelError("unknown", f"{how}.{words}")

    async def _follow_lane(self) -> None:
        """A run may end with no job at work, as when it is aborted while it waits, or go on elsewhere."""
        async with self._session.events() as events:
            self._started.set()
            async for event in events:
                if event.type == "run_end" and self.turn is not None and event.run == self.turn.run_id:
                    await self.interrupt()
                elif event.type == "entry_added" and await self._is_replaced(event):
                    return

    async def _is_replaced(self, event: EntryAdded) -> bool:
        """Whether another process has sent the lane's next prompt, while this one's turn stood still."""
        if self.turn is None or event.lane != self._lane.name or event.entry.type != "custom":
            return False
        prompt = (await self._lane.read(RECORD)).prompt
        return prompt is not None and prompt.child != self.id

    def _on_request(self, request: RpcRequest) -> None:
        params = as_object(request.params)
        self._strays += 1
        if request.method == "session/request_permission" and request.wants_reply:
            self._on_permission(request.id, params)
        elif request.wants_reply:
            self._peer.respond(request.id, AcpError(NO_SUCH_METHOD, "This client does not have that method."))
        elif request.method == "session/update" and params.get("sessionId") == self.session_id:
            self._on_update(as_object(params.get("update")))
        if self._strays > _MOST_STRAY_MESSAGES and self.session_id is not None:
            raise ModelError("reply_limit", f"sent {_MOST_STRAY_MESSAGES:,} messages that say nothing.")

    def _on_permission(self, request_id: Id, params: Json) -> None:
        if self.turn is None or self.turn.is_over:
            self._peer.respond(request_id, {"outcome": {"outcome": "cancelled"}})
        else:
            self.turn.on_permission(request_id, params)

    def _on_update(self, update: Json) -> None:
        """What comes outside a prompt is a greeting or the replay of a loaded session, and is not stored."""
        cost = as_object(update.get("cost"))
        if cost.get("currency") == "USD" and is_number(cost.get("amount")) and cost["amount"] >= 0:
            self.cost = cost["amount"]
        if self.turn is not None and not self.turn.is_over and self.turn.on_update(update):
            self._strays = 0

    def _on_junk(self, line: Line, error: ProtocolError) -> None:
        """A few lines are let pass, since programs print banners and warnings."""
        self._junk.append(line.data[:200])
        if len(self._junk) > _MOST_JUNK_LINES:
            raise ModelError("unknown", f"does not speak the protocol.{self._junk_note()}")

    def _junk_note(self) -> str:
        if not self._junk:
            return ""
        return f" It printed what is not JSON-RPC: {self._junk[-1].decode(errors='replace')!r}"


def _verdict(turn: Turn, launch: Launch, *, was_over: bool) -> Json:
    if turn.failure is not None:
        return {"served": False, "reason": str(named(turn.failure, launch))}
    if was_over:
        return {"served": False, "reason": "The agent had already finished."}
    if turn.answer is None:
        return {
            "served": False,
            "reason": f"The agent went on for {_CANCEL_SECONDS:g} seconds, and was killed.",
        }
    if isinstance(turn.answer, AcpError):
        return {"served": True, "reason": "The agent stopped with an error."}
    if turn.answer.get("stopReason") != "cancelled":
        return {"served": False, "reason": "The agent finished its turn instead."}
    return {"served": True, "reason": "The agent stopped."}


def _as_failure(error: Exception) -> ModelError:
    cause = first_error(error)
    if isinstance(cause, ModelError):
        return cause
    return ModelError("unknown", f"failed: {describe_error(cause)}")
