"""A model that replies from a script, for tests, examples and benchmarks."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeAlias, get_args

import anyio
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled
from attrs import evolve

from lanework.providers.encoding import checked_json, dumps, to_json
from lanework.providers.errors import FailureKind, ModelError, UsageError
from lanework.providers.history import estimate_request
from lanework.providers.messages import (
    AssistantMessage,
    ProviderToolCall,
    ReplyBlock,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from lanework.providers.model import Delta, Exchange, Model, ModelInfo, Request, ThinkingLevel
from lanework.providers.price import Price, cost_at
from lanework.providers.scripted_reply import ScriptedReply
from lanework.providers.token_estimates import estimate_tokens

_Content: TypeAlias = "str | ReplyBlock | Sequence[_Content]"
_Reply: TypeAlias = "_Content | AssistantMessage | ScriptedReply | ModelError"
_Replier: TypeAlias = "Callable[[Request], _Reply | Awaitable[_Reply | None] | None]"


class _Staged:
    def __init__(self, message: AssistantMessage, how: ScriptedReply) -> None:
        self.message = message
        self.how = how


_Outcome = AssistantMessage | ModelError | _Staged

_DEFAULT_REPLIES = {
    "summary": AssistantMessage("A scripted summary of the conversation so far."),
    "side": AssistantMessage("A scripted reply."),
}
_NO_USAGE = Usage()
_WORD = re.compile(r"\S+\s*|\s+")
_MAX_DELTAS = 1000  # for one block
_DELTAS_PER_CHECKPOINT = 16


class ScriptedModel(Model):
    """A model that replies from a list or a function, with no key and no network.

    A reply is a string, a `ToolCall`, `Text`, `Thinking` or `ProviderToolCall`, a list of those, a whole
    `AssistantMessage`, a `ScriptedReply` with timing or a cut, or a `ModelError` to fail with. The model
    remembers nothing:
    `request.turn` picks the reply, so a script carries on in a new process. Failures belong to the reply
    after them and take one try each, so `[failure, "ok"]` fails once; one at the very end keeps failing.
    A request past the end of the list fails as "invalid_request".

    Summary and side requests never use up a list: they get `summary`, or a default reply. A function
    gets requests of every purpose, except summaries when `summary` is given. If it has no text for a
    summary, the default is used.

    Example:
        model = ScriptedModel([ToolCall("weather", {"city": "Oslo"}), "It is raining."])
        echo = ScriptedModel(lambda request: request.messages[-1].text)

    Args:
        script: A reply for each turn, or a function (sync or async) of the `Request` that returns one.
        name: The model's name, which is stored with each reply.
        context_window: A request whose estimated tokens exceed this fails as "context_overflow".
        summary: The reply to a request for a summary, or a function that returns it.
        price: What its tokens cost, where a reply names no cost of its own. A quota on cost needs one.

    Raises:
        UsageError: An option is wrong, or an item of the list is no reply.
    """

    def __init__(
        self,
        script: "Sequence[_Reply] | _Replier",
        *,
        name: str = "scripted",
        context_window: int | None = None,
        summary: "_Reply | _Replier | None" = None,
        price: Price | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise UsageError(f"A scripted model's name must be a non-empty string, not {name!r}.")
        if context_window is not None and (type(context_window) is not int or context_window < 1):
            raise UsageError(f"context_window must be a positive number of tokens, not {context_window!r}.")
        if not isinstance(price, Price | None):
            raise UsageError(f"price must be a Price, such as Price(input=1, output=5), not {price!r:.80}.")
        self.name = name
        self._price = price
        self._context_window = context_window
        self._function = script if callable(script) else None
        self._turns = [] if callable(script) else _group(script)
        self._summary = summary if summary is None or callable(summary) else _outcome(summary, "summary=")

    async def describe(self) -> ModelInfo:
        levels = get_args(ThinkingLevel)
        return ModelInfo(
            self.name,
            context_window=self._context_window,
            thinking_levels=levels,
            files=("*/*",),
            price=self._price,
        )

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        await checkpoint_if_cancelled()
        if exchange.edit_payload is not None:
            await exchange.edit_payload(self._payload(request))
        tokens, window = estimate_request(request), self._context_window
        if window is not None and tokens > window:
            problem = f"The request has about {tokens} tokens, but the context window holds {window}."
            raise ModelError("context_overflow", problem, context_window=window)
        reply = await self._choose(request)
        if isinstance(reply, ModelError):
            raise _fresh(reply)
        if isinstance(reply, _Staged):
            return self._finished(reply.message, await _perform(reply, tokens, request, exchange))
        usage = reply.usage
        if usage == _NO_USAGE:
            usage = Usage(input=tokens, output=estimate_tokens(reply))
        exchange.usage = Usage(input=usage.input, cache_read=usage.cache_read, cache_write=usage.cache_write)
        await _stream(reply, exchange)
        reply = self._finished(reply, usage)
        exchange.usage = reply.usage
        return reply

    def _finished(self, reply: AssistantMessage, usage: Usage) -> AssistantMessage:
        if self._price is not None and usage.cost == 0:
            usage = evolve(usage, cost=cost_at(self._price, usage))
        return AssistantMessage(
            reply.content,
            model=reply.model or self.name,
            stop="tool_use" if reply.stop == "stop" and reply.tool_calls else reply.stop,
            usage=usage,
            error=reply.error,
            prefix=reply.prefix,
        )

    async def _choose(self, request: Request) -> _Outcome:
        purpose, function = request.purpose, self._function
        if function is not None and (purpose != "summary" or self._summary is None):
            reply = await _ask(function, request)
            if purpose != "summary":
                return _outcome(reply, "The script's reply")
            outcome = _outcome("" if reply is None else reply, "The script's summary")
            if isinstance(outcome, AssistantMessage) and not outcome.text.strip():
                return _default(request)
            return outcome
        if purpose != "turn":
            summary = await _ask(self._summary, request) if callable(self._summary) else self._summary
            return _default(request) if summary is None else _outcome(summary, "The reply from summary=")
        if request.turn >= len(self._turns):
            problem = (
                f"The script ran out: reply {request.turn + 1} was asked for, but it has {len(self._turns)}."
            )
            return ModelError("invalid_request", problem)
        tries = self._turns[request.turn]
        return tries[min(request.attempt, len(tries)) - 1]

    def _payload(self, request: Request) -> dict[str, Any]:
        return {
            "model": self.name,
            "system": request.system_prompt,
            "messages": [to_json(message) for message in request.messages],
            "tools": [to_json(spec) for spec in request.tools],
        }


def _default(request: Request) -> AssistantMessage:
    return _DEFAULT_REPLIES[request.purpose]


async def _ask(function: _Replier, request: Request) -> object:
    reply = function(request)
    return await reply if inspect.isawaitable(reply) else reply


def _group(script: object) -> list[list[_Outcome]]:
    """Return, for each turn, what its tries meet."""
    if not isinstance(script, Sequence) or isinstance(script, str | bytes):
        raise UsageError(f"A script is a list of replies or a function, not {type(script).__name__}.")
    turns: list[list[_Outcome]] = []
    for index, item in enumerate(script):
        if not turns or not _fails(turns[-1][-1]):
            turns.append([])
        turns[-1].append(_outcome(item, f"Item {index} of the script"))
    return turns


def _fails(outcome: _Outcome) -> bool:
    return outcome.how.fail is not None if isinstance(outcome, _Staged) else isinstance(outcome, ModelError)


def _outcome(reply: object, what: str) -> _Outcome:
    if isinstance(reply, ModelError):
        if reply.kind not in get_args(FailureKind):
            kinds = ", ".join(get_args(FailureKind))
            raise UsageError(f"{what} fails with the kind {reply.kind!r:.80}. The kinds are: {kinds}.")
        return reply
    if isinstance(reply, _Staged):
        return reply
    if isinstance(reply, ScriptedReply):
        if reply.fail is not None:
            _outcome(reply.fail, what)
        return _Staged(AssistantMessage(_blocks(reply.content, what), stop=reply.stop), reply)
    if isinstance(reply, AssistantMessage):
        _blocks(reply.content, what)
        return reply
    return AssistantMessage(_blocks(reply, what))


def _blocks(content: object, what: str) -> list[ReplyBlock]:
    if isinstance(content, list | tuple):
        return [block for item in content for block in _blocks(item, what)]
    if isinstance(content, str):
        return [Text(content)]
    if isinstance(content, Text | Thinking) and isinstance(content.text, str):
        return [content]
    if (
        isinstance(content, ToolCall | ProviderToolCall)
        and isinstance(content.name, str)
        and isinstance(content.args, dict)
    ):
        checked_json(content.args, f"{what} calls {content.name!r} with an argument that")
        return [content]
    raise UsageError(
        f"{what} cannot be used: {content!r:.80}. A reply is a string, a ToolCall(name, dict), a Text or "
        "a Thinking, or a list of those; or else one AssistantMessage, ScriptedReply or ModelError(kind)."
    )


def _fresh(failure: ModelError) -> ModelError:
    """Raising the script's own instance would pile every try's frames, and requests, on its traceback."""
    copy = type(failure).__new__(type(failure), *failure.args)
    vars(copy).update(vars(failure))
    return copy


async def _stream(reply: AssistantMessage, exchange: Exchange) -> None:
    for index, block in enumerate(reply.content):
        if isinstance(block, ToolCall):
            exchange.on_delta(_call_delta(index, block))
            continue
        if isinstance(block, ProviderToolCall):
            continue
        for count, piece in enumerate(_pieces(block.text)):
            if count % _DELTAS_PER_CHECKPOINT == 1:
                await checkpoint()
            exchange.on_delta(Delta("text" if isinstance(block, Text) else "thinking", index, piece))


async def _perform(staged: _Staged, tokens: int, request: Request, exchange: Exchange) -> Usage:
    """Play a reply in time, under the request's deadlines as a real model would be."""
    how, options = staged.how, request.options
    usage = how.usage or Usage(input=tokens, output=estimate_tokens(staged.message))

    async def wait(seconds: float) -> None:
        await anyio.sleep(min(seconds, options.stall_timeout))
        if seconds > options.stall_timeout:
            raise ModelError("timeout", f"The scripted model sent nothing for {options.stall_timeout:g} s.")

    with anyio.move_on_after(options.timeout):
        await wait(how.delay)
        for count, delta in enumerate(_deltas(staged.message)):
            if count:
                await wait(how.pace)
            exchange.usage = Usage(
                input=usage.input, cache_read=usage.cache_read, cache_write=usage.cache_write
            )
            exchange.on_delta(delta)
        if how.fail is None or how.usage or staged.message.content:
            exchange.usage = usage
        if how.fail is not None:
            raise _fresh(how.fail)
        return usage
    raise ModelError("timeout", f"The scripted model did not finish in {options.timeout:g} s.")


def _deltas(reply: AssistantMessage) -> Iterator[Delta]:
    for index, block in enumerate(reply.content):
        if isinstance(block, ToolCall):
            yield _call_delta(index, block)
        elif not isinstance(block, ProviderToolCall):
            for piece in _pieces(block.text):
                yield Delta("text" if isinstance(block, Text) else "thinking", index, piece)


def _call_delta(index: int, call: ToolCall) -> Delta:
    return Delta(
        "tool_call", index, dumps(call.args) if call.malformed is None else call.malformed, call.name
    )


def _pieces(text: str) -> list[str]:
    if len(text) <= 16 * _MAX_DELTAS and len(words := _WORD.findall(text)) <= _MAX_DELTAS:
        return words
    step = -(-len(text) // _MAX_DELTAS)
    return [text[start : start + step] for start in range(0, len(text), step)]
