"""From a stored session to a regression test: what does today's agent do differently with its replies?"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from attrs import evolve, frozen

from lanework.hooks import RunInfo
from lanework.providers import File, Image, Profile, Text, ToolResultMessage, ToolSpec, UsageError, to_json
from lanework.providers.encoding import dumps
from lanework.providers.schema_subset import schema_subset
from lanework.runtime import Agent, Output, Runtime, open_runtime
from lanework.runtime.replay.content import digest
from lanework.runtime.replay.differences import contrast, excerpt, tool_differences
from lanework.runtime.replay.rerun import Rerun, Seen, text_of
from lanework.runtime.replay.stored import Happened, Said, StoredCall, StoredLane, Turn, read_lane

_SHOWN = 10
_Found = Iterator[tuple[str, str]]


@frozen(kw_only=True)
class Difference:
    """One thing that today's agent did differently from the stored lane.

    Attributes:
        kind: "request", "message", "gone", "invalid", "blocked", "allowed", "approval", "arguments",
            "result", "waits", "hook" or "run". More may be added.
        turn: Counts the lane's replies from 1.
        entry_id: That reply's entry in the stored session.
        text: What differed, for a person.
    """

    kind: str
    turn: int
    entry_id: str
    text: str

    def __str__(self) -> str:
        return f"Turn {self.turn} (entry {self.entry_id}): {self.text}"


@frozen(kw_only=True)
class ReplayReport:
    """What `replay_session` found, which reads as a summary when printed.

    Of the lane's `turns`, the first `replayed` were played. `differences` are in turn order.
    """

    session: str
    turns: int
    replayed: int
    differences: tuple[Difference, ...]

    def __str__(self) -> str:
        count = len(self.differences)
        found = f"{count or 'no'} difference{'s' * (count != 1)}"
        lines = [f"Session {self.session!r}: {found} in {self.replayed} of {self.turns} turns."]
        lines += [f"  {difference}" for difference in self.differences[:_SHOWN]]
        return "\n".join(lines + [f"  And {count - _SHOWN} more."] * (count > _SHOWN))

    def assert_same(self, *, ignore: tuple[str, ...] = ()) -> None:
        """Raise `AssertionError` with the report, unless each difference is of a kind to `ignore`."""
        __tracebackhide__ = True
        ignored = (ignore,) if isinstance(ignore, str) else ignore
        differences = tuple([each for each in self.differences if each.kind not in ignored])
        if differences:
            raise AssertionError(str(evolve(self, differences=differences)))


async def replay_session(
    source: Runtime | str | os.PathLike[str],
    session: str,
    agent: Agent | Sequence[Agent],
    *,
    lane: str = "main",
    tools: Literal["recorded", "live"] = "recorded",
    context: Callable[[RunInfo], Any] | None = None,
) -> ReplayReport:
    """Play a stored lane's inputs and replies to `agent`, in memory, and report what it does differently.

    No model is asked. So this tests the agent's prompt, tools and hooks against a real conversation.

    Example:
        report = await replay_session("agents.db", "demo", agent)
        report.assert_same(ignore=("request",))

    Args:
        source: A runtime, or a database's path or URL. It is only read.
        session: The stored session's id.
        agent: Today's agent. In a list, the first begins, and the rest are there to be handed to by name.
        lane: The lane to play.
        tools: With "recorded", calls get their stored results. With "live" the tools really run, and what a
            person approved then is approved again.
        context: Builds the host's object, as for `open_runtime`.

    Raises:
        SessionNotFound: There is no such session.
        UsageError: The lane has no reply to replay, or an argument is wrong.
    """
    if tools not in ("recorded", "live"):
        raise UsageError(f'tools must be "recorded" or "live", not {tools!r:.80}.')
    agents = list(agent) if isinstance(agent, Sequence) else [agent]
    if not agents or not all(isinstance(each, Agent) for each in agents):
        raise UsageError(f"Expected an Agent, not {agent!r:.80}.")
    if isinstance(source, Runtime):
        stored = await read_lane(source, session, lane)
    else:
        async with open_runtime(source, create=False) as runtime:
            stored = await read_lane(runtime, session, lane)
    if not stored.turns:
        raise UsageError(f"The lane {lane!r} of the session {session!r} has no reply to replay.")
    rerun = Rerun(stored, agents, live=tools == "live")
    await rerun.play(context)
    differences = tuple(_differences(stored, rerun, agents[0]))
    return ReplayReport(
        session=session, turns=len(stored.turns), replayed=rerun.played, differences=differences
    )


def _differences(stored: StoredLane, rerun: Rerun, agent: Agent) -> Iterator[Difference]:
    is_native = isinstance(agent.output, Output) and agent.output.mode == "native"
    told: set[tuple[str, str]] = set()
    said = [turn.before for turn in stored.turns] + [stored.last_words]
    for index, turn in enumerate(stored.turns[: rerun.played + 1]):
        seen = rerun.seen[index]
        found = [*_request(turn, seen, chose_tools=stored.chose_tools, is_native=is_native), *seen.problems]
        if not any(kind == "waits" for kind, _ in found):
            for call, call_id in zip(turn.calls, seen.call_ids, strict=False):
                found += _call(call, rerun.happenings[call_id], rerun, seen)
        if index < rerun.played and not any(call.is_accident for call in turn.calls):
            found += _messages(said[index + 1], rerun.seen[index + 1].before)
        for kind, text in found:
            # A changed prompt or a broken hook is in every turn, and is told once.
            if kind not in ("request", "hook") or (kind, text) not in told:
                told.add((kind, text))
                yield Difference(kind=kind, turn=index + 1, entry_id=turn.entry.id, text=text)


def _request(turn: Turn, seen: Seen, *, chose_tools: bool, is_native: bool) -> _Found:
    if turn.request is None or seen.setup is None:
        return
    system_prompt, tools = seen.setup
    # The last paragraph asks for the output type. A model that could be held to the schema went without it.
    is_same_when_enforced = is_native and turn.request.system_prompt == system_prompt.rpartition("\n\n")[0]
    if turn.request.system_prompt != system_prompt and not is_same_when_enforced:
        yield "request", f"the system prompt {contrast(turn.request.system_prompt, system_prompt)}."
    if chose_tools:
        tools = tuple([spec for spec in tools if spec.name in _names(turn.request.tools)])
    sent = {spec.name: spec for spec in turn.request.tools}
    tools = tuple([_as_it_would_be_sent(spec, sent.get(spec.name), turn.profile) for spec in tools])
    if turn.request.tools != tools:
        for text in tool_differences(list(map(to_json, turn.request.tools)), list(map(to_json, tools))):
            yield "request", text


def _as_it_would_be_sent(spec: ToolSpec, sent: ToolSpec | None, profile: Profile) -> ToolSpec:
    """What was changed in a tool to suit a server is no change in the agent."""
    if sent is not None and _was_healed(spec, sent):
        return sent
    return evolve(spec, parameters=schema_subset(spec.parameters, profile))


def _was_healed(spec: ToolSpec, sent: ToolSpec) -> bool:
    """Whether `sent` is this very tool, with the schema that a server refused moved into its description."""
    description, _, note = sent.description.rpartition("\n\n")
    return description == spec.description.lstrip() and note.endswith(f"\n{dumps(spec.parameters)}")


def _messages(said: list[Said], now: list[str]) -> _Found:
    for text in Counter(text_of(each) or "" for each in said if each.made) - Counter(now):
        yield "message", f"the message {excerpt(text)} is no longer added after this turn."
    for added in Counter[str | None](now) - Counter(map(text_of, said)):
        yield "message", f"the message {excerpt(added or '')} is now added after this turn."


def _call(stored: StoredCall, now: Happened, rerun: Rerun, seen: Seen) -> _Found:
    if stored.is_accident or stored.result is None or now.result is None:
        return
    name, was, ran = stored.call.name, stored.happened, now.args is not None
    what = f"the call {name}({excerpt(json.dumps(stored.call.args, ensure_ascii=False), quoted=False)})"
    if stored.ran and not ran:
        if seen.setup is not None and name not in _names(seen.setup[1]):
            yield "gone", f"{what} is to a tool that is gone."
        else:
            kind = "invalid" if now.has_invalid_arguments else "blocked"
            yield kind, f"{what} is now {kind}: {excerpt(now.result.text.removeprefix('Blocked: '))}."
        return
    if ran and stored.ran is False:
        yield "allowed", f"{what} would now run. It was refused: {excerpt(stored.result.text)}."
        return
    if was is not None and was.asked != now.asked and (ran or now.asked):
        yield "approval", f"{what} {'now needs' if now.asked else 'no longer needs'} approval."
    if ran and was is not None:
        args = rerun.in_todays_ids(was.args)
        if args != now.args:
            yield "arguments", f"{what} runs with other arguments: {contrast(args, now.args)}."
    if not ran and (was is None or now.denial is not None):
        return
    old = _shown(evolve(stored.result, content=rerun.stored_content(stored.result)))
    new = _shown(now.result)
    if old != new and not (ran and now.result.call_id not in rerun.live_calls and _framed_again(old, new)):
        yield "result", f"{what} has another result: {contrast(old, new)}."


def _shown(result: ToolResultMessage) -> str:
    return "[error] " * result.is_error + "\n".join(map(_shown_block, result.content))


def _shown_block(block: Text | Image | File) -> str:
    if isinstance(block, File):
        return f"[file {block.name} {block.media_type} {digest(block.data)}]"
    return f"[image {digest(block.data)}]" if isinstance(block, Image) else block.text


def _framed_again(old: str, new: str) -> bool:
    """A stored result has been through `after_tool` already, so a hook that adds text adds it twice."""
    old, new = (old[8:], new[8:]) if old[:8] == new[:8] == "[error] " else (old, new)
    for start in range(len(new) - len(old) + 1):
        if (
            new.startswith(old, start)
            and old.startswith(new[:start])
            and old.endswith(new[start + len(old) :])
        ):
            return True
    return False


def _names(tools: tuple[ToolSpec, ...]) -> list[str]:
    return [spec.name for spec in tools]
