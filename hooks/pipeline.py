"""Runs the hooks of a point in order, each seeing the result of the one before."""

from collections.abc import Callable, Iterable
from typing import Any

from attrs import evolve, fields_dict, has

from lanework.hooks.host_code import call_host, describe_error
from lanework.hooks.payloads import (
    FinishedCall,
    FinishedTurn,
    PlannedAnswer,
    PlannedCall,
    PlannedCompaction,
    PlannedInput,
    PlannedPayload,
    PlannedRequest,
)
from lanework.hooks.points import Hook
from lanework.hooks.results import (
    UNCHANGED,
    Append,
    AskApproval,
    Block,
    Decline,
    Refuse,
    ReplaceContext,
    ReplaceResult,
    Revise,
    Rewrite,
    Summary,
)
from lanework.providers import (
    AssistantMessage,
    LaneworkError,
    Message,
    Text,
    Thinking,
    UsageError,
    UserMessage,
)
from lanework.providers.encoding import check_strings, checked_json, checked_message, checked_usage

Report = Callable[[str, BaseException], None]


class HookFailed(LaneworkError):
    """A guard raised or returned something unknown. Its cause is `__cause__`."""

    def __init__(self, hook: Hook, error: BaseException) -> None:
        super().__init__(f"The {hook.name} failed: {describe_error(error)}")
        self.handler = hook.name
        self.error = error


class _Guarded:
    """Blames whatever goes wrong in the block on one hook: raises, or reports if given a `report`."""

    def __init__(self, hook: Hook, report: Report | None = None) -> None:
        self._hook = hook
        self._report = report

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        if self._report is None:
            raise HookFailed(self._hook, error) from error
        self._report(self._hook.name, error)
        return True


async def _ask(hook: Hook, payload: object, *expected: type) -> Any:
    result = await call_host(hook.function, payload)
    if result is None or type(result) in expected:
        return result
    for kind in expected:
        if not isinstance(result, kind):
            continue
        if not has(kind):
            return result
        # A host's subclass may have skipped the validators, so the result is built again as our own class.
        return kind(**{name: getattr(result, name) for name in fields_dict(kind)})
    names = ", ".join(kind.__name__ for kind in expected)
    raise TypeError(f"it returned a {type(result).__name__}, and may return {names} or None")


def _checked_context(messages: Iterable[Message], given: Iterable[Message]) -> list[Message]:
    """Only the messages that the hook made are looked into, so that a long history stays cheap."""
    listed, known = list(messages), set(map(id, given))
    new = [message for message in listed if id(message) not in known]
    if isinstance(messages, str) or not all(isinstance(message, Message) for message in new):
        raise TypeError("it returned something that is not a list of messages")
    for message in new:
        check_strings(message)
    return listed


class Pipeline:
    def __init__(self, hooks: Iterable[Hook]) -> None:
        self._hooks: dict[str, list[Hook]] = {}
        for hook in hooks:
            if not isinstance(hook, Hook):
                raise UsageError(f"{hook!r} is not a hook. Decorate it with a point such as @before_tool.")
            self._hooks.setdefault(hook.point, []).append(hook)

    def has(self, point: str) -> bool:
        return point in self._hooks

    async def before_input(self, given: PlannedInput) -> UserMessage | AssistantMessage | Refuse:
        kind = type(given.message)
        for hook in self._hooks.get("before_input", ()):
            with _Guarded(hook):
                result = await _ask(hook, given, Refuse, kind, str)
                if isinstance(result, Refuse):
                    return result
                if result is not None:
                    message = kind(result) if isinstance(result, str) else result
                    given = evolve(given, message=checked_message(message))
        return given.message

    async def before_answer(self, answer: PlannedAnswer) -> tuple[AssistantMessage, Refuse | Revise | None]:
        """Return the reply as the hooks left it, and the verdict of one that did not let it pass."""
        for hook in self._hooks.get("before_answer", ()):
            with _Guarded(hook):
                result = await _ask(hook, answer, Refuse, Revise, AssistantMessage, str)
                if isinstance(result, Refuse | Revise):
                    return answer.message, result
                if result is not None:
                    answer = evolve(answer, message=_with_text(answer.message, result))
        return answer.message, None

    async def before_request(self, request: PlannedRequest) -> Refuse | None:
        for hook in self._hooks.get("before_request", ()):
            with _Guarded(hook):
                if result := await _ask(hook, request, Refuse, Block):
                    return result if isinstance(result, Refuse) else Refuse(result.reason)
        return None

    async def transform_context(self, request: PlannedRequest) -> PlannedRequest:
        for hook in self._hooks.get("transform_context", ()):
            with _Guarded(hook):
                own = evolve(request, messages=list(request.messages))
                result = await _ask(hook, own, ReplaceContext, list, tuple)
                if isinstance(result, list | tuple):
                    result = ReplaceContext(messages=result)
                if result is not None and result.system_prompt is not None:
                    request = evolve(request, system_prompt=result.system_prompt)
                if result is not None and result.messages is not None:
                    request = evolve(request, messages=_checked_context(result.messages, request.messages))
        return request

    async def before_payload(self, payload: PlannedPayload) -> dict[str, Any]:
        for hook in self._hooks.get("before_payload", ()):
            with _Guarded(hook):
                if (body := await _ask(hook, payload, dict)) is not None:
                    payload = evolve(payload, body=body)
        return payload.body

    async def before_tool(
        self, call: PlannedCall, validate: Callable[[dict[str, Any]], None]
    ) -> tuple[dict[str, Any], Block | AskApproval | None]:
        """Return the final arguments and the verdict. A block outranks a request for approval."""
        args, verdict = call.args, None
        for hook in self._hooks.get("before_tool", ()):
            with _Guarded(hook):
                own = evolve(call, args=checked_json(args, "The arguments"))
                result = await _ask(hook, own, Block, Rewrite, AskApproval)
                if isinstance(result, Block):
                    return args, result
                if isinstance(result, Rewrite) and not call.recheck:
                    args = checked_json(result.args, "The rewritten arguments")
                    validate(args)
                elif isinstance(result, AskApproval) and not call.recheck:
                    verdict = verdict or result
        return args, verdict

    async def after_tool(self, call: FinishedCall) -> FinishedCall:
        for hook in self._hooks.get("after_tool", ()):
            with _Guarded(hook):
                own = evolve(call, details=checked_json(call.details, "The details"))
                if result := await _ask(hook, own, ReplaceResult):
                    call = _replace_result(call, result)
        return call

    async def after_turn(self, turn: FinishedTurn, report: Report) -> FinishedTurn:
        for hook in self._hooks.get("after_turn", ()):
            with _Guarded(hook, report):
                if result := await _ask(hook, turn, Append):
                    appended = (*turn.appended, *map(checked_message, result.messages))
                    turn = evolve(turn, appended=appended, keep_going=turn.keep_going or result.keep_going)
        return turn

    async def before_compaction(self, plan: PlannedCompaction, report: Report) -> PlannedCompaction | None:
        """Return the plan, with a summary if a hook gave one, or None if a hook declined."""
        for hook in self._hooks.get("before_compaction", ()):
            with _Guarded(hook, report):
                result = await _ask(hook, plan, Decline, Summary)
                if isinstance(result, Decline):
                    return None
                if result is not None:
                    if not result.text.strip():
                        raise ValueError("its summary is empty")
                    if result.first_kept_id not in (None, *plan.entry_ids):
                        raise ValueError(f"the entry {result.first_kept_id!r} is not in the context")
                    cut = result.first_kept_id or plan.first_kept_id
                    plan = evolve(plan, summary=result.text, first_kept_id=cut)
        return plan


def _with_text(reply: AssistantMessage, replacement: AssistantMessage | str) -> AssistantMessage:
    text = checked_json(replacement if isinstance(replacement, str) else replacement.text, "The answer")
    if text == reply.text:
        return reply
    # Reasoning may repeat what was replaced. It stays only beside calls, where servers demand it back.
    calls = reply.tool_calls
    reasoning = [block for block in reply.content if isinstance(block, Thinking)] if calls else []
    return evolve(reply, content=[*reasoning, *([Text(text)] if text else []), *calls])


def _replace_result(call: FinishedCall, result: ReplaceResult) -> FinishedCall:
    changes: dict[str, Any] = {"terminate": call.terminate or result.terminate}
    if result.content is not None:
        changes["content"] = checked_message(UserMessage(result.content)).content
    if result.details is not UNCHANGED:
        changes["details"] = checked_json(result.details, "The details")
    if result.is_error is not None:
        changes["is_error"] = result.is_error
    if result.usage is not None:
        changes["usage"] = checked_usage(result.usage)
    return evolve(call, **changes)
