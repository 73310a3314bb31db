"""The model of an outside agent's lane. Each reply is the next piece of the agent's turn."""

import os

from attrs import evolve

from lanework.providers import (
    AssistantMessage,
    Delta,
    Exchange,
    Model,
    ModelError,
    ModelInfo,
    Request,
    Text,
    Thinking,
    ToolCall,
)
from lanework.runtime.acp.driving.briefing import without_own
from lanework.runtime.acp.driving.child import Child
from lanework.runtime.acp.driving.children import Children
from lanework.runtime.acp.driving.failures import failure_of, named
from lanework.runtime.acp.driving.process import Launch
from lanework.runtime.acp.driving.prompting import send_prompt
from lanework.runtime.acp.driving.site import Site, at_work
from lanework.runtime.acp.driving.turn import Chunk, Turn
from lanework.runtime.acp.peer import AcpError

_CUT_OFF = "An earlier request was cut off, and may have been carried out. Check before repeating any of it."


class Relay(Model):
    def __init__(self, launch: Launch) -> None:
        self.name = launch.name
        self._launch = launch

    async def describe(self) -> ModelInfo:
        return ModelInfo(self.name, price=self._launch.price)

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        if request.purpose != "turn":
            raise ModelError("invalid_request", f"{self.name} is an outside agent, which takes only prompts.")
        async with at_work() as site:
            return await self._next_piece(site, request, exchange)

    async def _next_piece(self, site: Site, request: Request, exchange: Exchange) -> AssistantMessage:
        child = site.child
        if child is None or child.name != self.name or not _goes_on(child.turn, site.job.run_id):
            launch = evolve(self._launch, cwd=os.path.abspath(site.job.cwd or "."))
            child = await send_prompt(site, launch, request)
        turn, piece = child.turn, _Piece(exchange)
        assert turn is not None
        try:
            await _pass_on_refusals(site, turn)
            calls = await turn.next_calls(piece.add)
        except Exception:
            child.stop()
            child.turn = None
            raise
        if not calls:
            return await _finish(site, child, turn, piece)
        made = [call.relay(child.granted) for call in calls]
        if any(call.args.get("asks") is False for call in made):
            child.granted = None
        return AssistantMessage([*piece.blocks(), *made], stop="tool_use")


class HandOver(Model):
    """The fallback that gives the lane to an ordinary agent, which brings its own prompt, tools and hooks."""

    def __init__(self, agent: str) -> None:
        self.name = f"handoff/{agent}"

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        async with at_work() as site:
            await site.last_request()
            warning = [Text(_CUT_OFF)] if await site.was_cut_off() else []
        # The fallback is the agent's last handoff, and those come last among its tools.
        transfers = [each.name for each in request.tools if each.name.startswith("transfer_to_")]
        return AssistantMessage([*warning, ToolCall(transfers[-1])], stop="tool_use")


class _Piece:
    """The text and the thoughts of one reply."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._parts: list[tuple[str, list[str]]] = []

    def add(self, chunk: Chunk) -> None:
        if not self._parts or self._parts[-1][0] != chunk.kind:
            self._parts.append((chunk.kind, []))
        self._parts[-1][1].append(chunk.text)
        self.exchange.on_delta(Delta(chunk.kind, len(self._parts) - 1, chunk.text))

    def blocks(self) -> list[Text | Thinking]:
        kinds: dict[str, type[Text | Thinking]] = {"text": Text, "thinking": Thinking}
        return [kinds[kind]("".join(texts)) for kind, texts in self._parts]


def _goes_on(turn: Turn | None, run_id: str) -> bool:
    """A process that died while a person was deciding had stood still, so another can take its place."""
    if turn is None or turn.run_id != run_id:
        return False
    return not (turn.failure and any(call.awaits_consent for call in turn.calls.values()))


async def _pass_on_refusals(site: Site, turn: Turn) -> None:
    """A call whose stand-in was never entered was denied, blocked or changed."""
    for call in [each for each in turn.calls.values() if each.relayed is not None]:
        if call.permission is None:
            title = call.fields.get("title", call.kind)
            problem = f"The outside agent made a blocked call without asking, and was stopped: {title!s:.200}"
            raise ModelError("refusal", problem)
        # A reply that a hook has sent back is stored without its call.
        if (stored := await site.last_call()) is not None:
            await site.note_answer(stored.id)
        turn.decide(call, "reject")
        turn.close(call)


async def _finish(site: Site, child: Child, turn: Turn, piece: _Piece) -> AssistantMessage:
    name, answer, prompt = child.name, turn.answer, site.record.prompt
    assert prompt is not None
    usage = piece.exchange.usage = child.spent(answer)
    Children.of(site.job).rest(child)
    if turn.failure is not None:
        await child.close()
        raise named(turn.failure, child.launch)
    conversation = evolve(site.record.conversations[name], cost=child.billed)
    if (
        isinstance(answer, dict)
        and answer.get("stopReason") == "end_turn"
        and not (turn.has_acted or turn.has_spoken)
    ):
        answer = AcpError(None, "It ended its turn without a word, as some agents do when their model fails.")
    if isinstance(answer, AcpError):
        # The agent has said how the prompt ended, so a fallback or a retry may follow. A new process also
        # picks up a new login.
        await child.close()
        if turn.has_acted:
            await site.store(prompt=evolve(prompt, run=None), conversations={name: conversation})
        else:
            await site.store(
                prompt=child.before.prompt, conversations={name: child.before.conversations.get(name)}
            )
        raise named(failure_of(answer), child.launch)
    if conversation != site.record.conversations[name]:
        await site.store(prompt=prompt, conversations={name: conversation})
    assert answer is not None
    if answer.get("stopReason") == "refusal":
        raise ModelError("refusal", f"{name} refused to go on.")
    if without_own(await site.since_prompt(), name):
        # Steering has reached the branch meanwhile. The protocol has no way to steer, so it is sent next.
        return AssistantMessage(piece.blocks(), stop="pause", usage=usage)
    if answer.get("stopReason") in ("max_tokens", "max_turn_requests"):
        return AssistantMessage(piece.blocks(), stop="length", usage=usage)
    return AssistantMessage(piece.blocks(), usage=usage)
