"""Writing down each try of a request as it ends."""

import fcntl
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO, overload

from attrs import evolve

from lanework.lanes import Agent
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
    UsageError,
)
from lanework.runtime.replay.content import Json, content_of, digest
from lanework.runtime.replay.lines import InvalidRecording, Lines, encode
from lanework.runtime.replay.outcomes import Block, RecordedTry, hints_of, outcome_json
from lanework.runtime.replay.rewiring import StandIn, covered, current_run

Path = str | os.PathLike[str]

# This and the pid together tell one process from another. Neither is enough alone: a fork inherits this
# value, and processes in different containers can have the same pid.
_STARTED = os.urandom(8).hex()
_files: "weakref.WeakValueDictionary[str, _File]" = weakref.WeakValueDictionary()


@overload
def recording(subject: Agent, path: Path, /) -> Agent: ...
@overload
def recording(subject: Model, path: Path, /) -> Model: ...
@overload
def recording(subject: Sequence[Agent], path: Path, /) -> tuple[Agent, ...]: ...
def recording(subject: object, path: Path, /) -> Any:
    """Return a copy of an agent, of several, or of a model, whose requests are added to the file `path`.

    An agent's `models`, `fallbacks` and sub-agents are covered, and any other model is refused. Each try is
    written as it ends, failures included. Several processes may share the file, and a line that a kill cut
    short is dropped. The file holds the whole conversation, so keep it as private as the database.

    Example:
        async with open_runtime(":memory:", recording(agent, "hello.jsonl")) as runtime:
            lane = await (await runtime.session("demo")).lane()
            await lane.prompt("Hello")

    Args:
        subject: An `Agent`, a list of them or a `Model`. It is left as it is.
        path: The recording, which is made if it does not exist.

    Raises:
        InvalidRecording: The file cannot be written, or holds something else.
        UsageError: `subject` is none of those, or `path` is no path.

    Notes:
        The file is JSON Lines, and each line has a `type`:

        - "lanework_recording" has the format's `version`.
        - "model" has a model's `ModelInfo`, with its profile but not that profile's URL.
        - "system_prompt" and "tools" each hold one of these, with an `id`.
        - "message" has a message, and the id of the one that it comes `after`. An image or a file is kept as
          its digest.
        - "request" has those ids, and the `reply`, or the `failure` with what was streamed before it.

        Each message is written once, so the file grows in step with the run. But if `transform_context`
        changes an early message in every request, each later message takes a short line each time. If a kill
        kept a recorded reply from reaching the store, the resumed run's reply replaces it.

        Call ids differ between sessions, so they are written as "call_#1", "call_#2" and so on, inside text
        too. In a replay, a reply that mentions one gets the id of the session that is replaying.
    """
    real = os.path.realpath(checked_path(path))
    file = _files.get(real) or _File(real, os.fspath(path))
    result = covered(subject, file.models, "recorded", lambda model, _: _Recorded(model, file))
    file.append(lambda lines: ())
    _files[real] = file
    return result


def checked_path(path: object) -> str:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if not text or "\0" in text:
        raise UsageError(f"A recording needs a file's path, not {path!r:.80}.")
    return os.path.expanduser(text)


class _File:
    def __init__(self, path: str, shown: str) -> None:
        self.models: set[str] = set()
        self._path = path
        self._shown = shown
        self._lines = Lines(shown)
        self._seen_end = b""

    def append(self, make: Callable[[Lines], Iterable[Json]]) -> None:
        """This does not yield to the loop, so no cancellation can come between a reply and its line."""
        try:
            with open(self._path, "a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                self._catch_up(file)
                if data := b"".join(map(encode, make(self._lines))):
                    # This drops the unfinished line that a killed writer may have left.
                    file.truncate(self._lines.size)
                    file.write(data if self._seen_end[-1:] in b"\n" else b"\n" + data)
        except OSError as error:
            raise InvalidRecording(f"{self._shown} cannot be written: {error.strerror or error}.") from None

    def _catch_up(self, file: BinaryIO) -> None:
        """Read what was added since the last time, by anyone; or all again if the file was replaced."""
        if self._end(file) != self._seen_end:
            self._lines = Lines(self._shown)
        file.seek(self._lines.size)
        self._lines.read(file.read())
        self._seen_end = self._end(file)

    def _end(self, file: BinaryIO) -> bytes:
        length = min(self._lines.size, 1024)
        file.seek(self._lines.size - length)
        return file.read(length)


class _Recorded(StandIn):
    def __init__(self, model: Model, file: _File) -> None:
        super().__init__(model)
        self._file = file
        self._info: ModelInfo | None = None

    async def describe(self) -> ModelInfo:
        self._info = await self._model.describe()
        return self._info

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        info = self._info or await self.describe()
        watch = _Watch(exchange)
        try:
            reply = await self._model.generate(request, watch.exchange)
        except Exception as error:
            if error is not watch.hook_error:
                cut = AssistantMessage(watch.blocks(), usage=watch.exchange.usage)
                self._write(
                    request, exchange, info, RecordedTry(cut, self._failure(error, request, exchange))
                )
            raise
        finally:
            exchange.usage = watch.exchange.usage
            exchange.window_is_full = watch.exchange.window_is_full
        if isinstance(reply, AssistantMessage):
            self._write(
                request, exchange, info, RecordedTry(reply, window_is_full=exchange.window_is_full is True)
            )
        return reply

    def _failure(self, error: Exception, request: Request, exchange: Exchange) -> ModelError:
        if not isinstance(error, ModelError):
            error = ModelError("unknown", f"{self.name} failed: {type(error).__name__}: {error}")
        # Lanework's own adapters keep keys and headers out of their errors. A host's model may not, so they
        # are hidden here before the message goes into the file.
        message, headers = str(error), request.options.headers.values()
        for secret in (
            exchange.api_key,
            *[word for value in headers for word in value.split() if len(word) > 7],
        ):
            message = message.replace(secret, "[hidden]") if secret else message
        return ModelError(error.kind, message, retryable=error.retryable, **hints_of(error))

    def _write(self, request: Request, exchange: Exchange, info: ModelInfo, outcome: RecordedTry) -> None:
        content, ids = content_of(self.name, request, exchange)
        rest = outcome_json(outcome, lambda data: ids.hide(data, learn=False))
        rest |= {"lane": request.cache_key[:16], "attempt": request.attempt}
        run = current_run.get()
        if request.purpose != "side" and (run or request.cache_key):
            rest["step"] = digest(run, request.cache_key, request.turn, request.attempt)
            rest["process"] = digest(_STARTED, os.getpid())[:8]
        try:
            self._file.append(lambda lines: lines.additions(content, info, rest))
        except InvalidRecording as error:
            # This kind is neither retried nor passed to a fallback, which would pay for more lost replies.
            raise ModelError("invalid_request", f"The request was not recorded. {error}") from None


class _Watch:
    """A copy of an exchange that notes what is streamed, and whether a hook failed."""

    def __init__(self, exchange: Exchange) -> None:
        self.hook_error: Exception | None = None
        self._outer = exchange
        self._deltas: dict[int, list[Delta]] = {}
        edit = self._edit_payload if exchange.edit_payload else None
        self.exchange = evolve(exchange, on_delta=self._on_delta, edit_payload=edit)

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for deltas in self._deltas.values():
            text, kind = "".join([delta.text for delta in deltas]), deltas[0].kind
            if kind == "tool_call":
                blocks.append(ToolCall(max([delta.name for delta in deltas]), malformed=text))
            else:
                blocks.append(Text(text) if kind == "text" else Thinking(text))
        return blocks

    def _on_delta(self, delta: Delta) -> None:
        self._deltas.setdefault(delta.index, []).append(delta)
        self._outer.on_delta(delta)

    async def _edit_payload(self, body: Json) -> Json:
        assert self._outer.edit_payload is not None
        try:
            return await self._outer.edit_payload(body)
        except Exception as error:
            self.hook_error = error
            raise
