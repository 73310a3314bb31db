"""Answering requests from a recording."""

import os
from collections.abc import Sequence
from typing import Any, overload

from attrs import evolve

from lanework.lanes import Account, Agent
from lanework.providers import (
    AssistantMessage,
    CodeExecution,
    Exchange,
    Model,
    ModelError,
    ModelInfo,
    Request,
    RequestOptions,
    RetryPolicy,
    ScriptedModel,
    UsageError,
    WebFetch,
    WebSearch,
)
from lanework.providers.encoding import converter
from lanework.runtime.replay.content import SAMPLING_OPTIONS, Content, Json, content_of
from lanework.runtime.replay.differences import first_difference, nearest
from lanework.runtime.replay.lines import InvalidRecording, Lines, Take
from lanework.runtime.replay.outcomes import read_outcome
from lanework.runtime.replay.recorder import Path, checked_path
from lanework.runtime.replay.rewiring import StandIn, covered, current_run


@overload
def replaying(subject: Agent | None, path: Path, /) -> Agent: ...
@overload
def replaying(subject: Model, path: Path, /) -> Model: ...
@overload
def replaying(subject: Sequence[Agent], path: Path, /) -> tuple[Agent, ...]: ...
def replaying(subject: object, path: Path, /) -> Any:
    """Return a copy of an agent, of several, or of a model, that takes its replies from the file `path`.

    No model is asked and no key is needed, but tools and hooks really run. A request is found by its
    content, and each recorded reply is given once. A request that the file lacks fails as
    "invalid_request", with the first difference from the nearest one that it has.

    Example:
        async with open_runtime(":memory:", replaying(agent, "hello.jsonl")) as runtime:
            lane = await (await runtime.session("demo")).lane()
            assert (await lane.prompt("Hello")).status == "completed"

    Args:
        subject: An `Agent`, a list of them or a `Model`. None stands for an agent without tools that is set
            up as the recording's first request was.
        path: A file that `recording` wrote. It is read once, now.

    Raises:
        InvalidRecording: The file cannot be read, or is no recording.
        UsageError: `subject` is none of those, or is None for a recording that was made with tools or an
            enforced output schema.
    """
    tape = _Tape(checked_path(path), os.fspath(path))

    def wrap(model: Model, agent: Agent | None) -> Model:
        return _Replayed(model, tape, agent.retry if agent else None)

    subject = tape.plain_agent() if subject is None else subject
    return covered(subject, set(), "replayed", wrap, _without_keys)


def _without_keys(agent: Agent) -> Agent:
    """The accounts stay, since a recorded failure may have been passed on to the next of them."""
    accounts = [
        Account(each.name, provider=each.provider, key=lambda context: "none") for each in agent.accounts
    ]
    return agent.replace(api_key=None, accounts=accounts)


class _Tape:
    def __init__(self, path: str, shown: str) -> None:
        lines = Lines(shown)
        try:
            with open(path, "rb") as file:
                self._takes = lines.read(file.read())
        except OSError as error:
            raise InvalidRecording(f"{shown} cannot be read: {error.strerror or error}.") from None
        self.infos = lines.infos
        self._shown = shown
        self._unplayed: dict[str, list[Take]] = {}
        self._failed_runs: dict[str, str] = {}
        steps: dict[tuple[str, str | None], Take] = {}
        for take in self._takes:
            key = take.content.key
            same = self._unplayed.setdefault(key, [])
            earlier = steps.get((key, take.step)) if take.step else None
            # If two processes recorded the same step, the first was killed before it could commit its reply.
            # The run went on from the second reply, so only that one is played.
            if earlier and earlier.process != take.process:
                same.remove(earlier)
            steps[key, take.step] = take
            same.append(take)

    def plain_agent(self) -> Agent:
        if not self._takes:
            raise InvalidRecording(f"The recording {self._shown} holds no request.")
        first = self._takes[0].content
        if first.tools:
            names = ", ".join([spec["name"] for spec in first.tools])
            raise UsageError(f"{self._shown} was recorded with tools ({names}), so it needs their agent.")
        if "output_schema" in first.settings:
            raise UsageError(f"{self._shown} was recorded with an output schema, so it needs its agent.")
        try:
            listed = first.settings.get("provider_tools", [])
            provider_tools = converter.structure(listed, list[WebSearch | WebFetch | CodeExecution])
        except Exception:  # the converter's errors have no common base
            raise InvalidRecording(f"The provider tools in {self._shown} cannot be read.") from None
        options: Json = {name: first.settings.get(name) for name in ("max_output_tokens", *SAMPLING_OPTIONS)}
        return Agent(
            model=ScriptedModel([], name=first.model),
            system_prompt=first.system_prompt,
            thinking=first.settings.get("thinking"),
            fast=first.settings.get("fast", False),
            provider_tools=provider_tools,
            request_options=RequestOptions(**options),
        )

    def take(self, content: Content, request: Request) -> Take:
        run, same = current_run.get(), self._unplayed.get(content.key)
        # A run may outlive the failure of a summary or a sub-agent. Its later requests fail with the same
        # message, because the first difference is the cause of the others.
        problem = self._failed_runs.get(run or "")
        if problem is None and same:
            lane = request.cache_key[:16]
            take = min(
                same, key=lambda take: (take.attempt != request.attempt, take.lane != lane, take.number)
            )
            same.remove(take)
            return take
        problem = problem or self._explain(content)
        if run is not None:
            self._failed_runs[run] = problem
        # "invalid_request" is neither retried nor passed to a fallback, so the run fails with this message.
        raise ModelError("invalid_request", problem)

    def put_back(self, take: Take) -> None:
        self._unplayed[take.content.key].append(take)

    def _explain(self, content: Content) -> str:
        if not self._takes:
            return f"The recording {self._shown} holds no request."
        take = nearest(content, self._takes)
        if (difference := first_difference(take.content, content)) is None:
            return (
                f"The request at {self._shown}, line {take.number} is made more often than it was recorded."
            )
        place = f"{self._shown}, line {take.number}"
        return f"The request differs from the nearest recorded one ({place}): {difference}"


class _Replayed(StandIn):
    def __init__(self, model: Model, tape: _Tape, retry: RetryPolicy | None) -> None:
        super().__init__(model)
        self._tape = tape
        self._retry = retry

    async def describe(self) -> ModelInfo:
        return self._tape.infos.get(self.name) or ModelInfo(self.name)

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        content, ids = content_of(self.name, request, exchange)
        take = self._tape.take(content, request)
        outcome = read_outcome(take.line, ids.restore)
        try:
            speaker = ScriptedModel(lambda _: outcome.reply)
            await speaker.generate(Request(messages=()), Exchange(on_delta=exchange.on_delta))
        except BaseException:
            self._tape.put_back(take)
            raise
        exchange.usage, exchange.window_is_full = outcome.reply.usage, outcome.window_is_full
        if (failure := outcome.failure) is None:
            return outcome.reply if outcome.reply.model else evolve(outcome.reply, model=self.name)
        # A replay has no reason to wait between tries, so the wait is set to 0. A `retry_after` that was long
        # enough to end the retries is kept, so that it ends them again.
        if self._retry is not None and (failure.retry_after or 0) <= self._retry.max_retry_after:
            failure.retry_after = 0
        raise failure
