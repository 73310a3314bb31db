"""The decorators that attach a function to a hook point."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from attrs import frozen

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
from lanework.hooks.results import (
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
from lanework.providers import AssistantMessage, Message, UserMessage

_Payload = TypeVar("_Payload")
_Result = TypeVar("_Result")
_Handler = Callable[[_Payload], _Result | Awaitable[_Result | None] | None]


@frozen
class Hook:
    """A function and its point, as a decorator such as `before_tool` returns them.

    Give it to `Agent(hooks=[...])`. Calling it calls the function, so it can be tested with a payload alone.
    The function may be async. A plain one runs on the event loop, so it must be quick.
    """

    point: str
    function: Callable[[Any], Any]

    @property
    def name(self) -> str:
        """The name under which its failures are reported."""
        return f"{self.point} hook {getattr(self.function, '__name__', type(self.function).__name__)}"

    def __call__(self, payload: Any) -> Any:
        return self.function(payload)


def before_input(function: _Handler[PlannedInput, Refuse | UserMessage | AssistantMessage | str]) -> Hook:
    """Make a hook that sees each input before anything is stored, and may refuse or replace it.

    It guards every verb that takes a message, the prompt of a schedule, and free-text answers to questions.
    It runs in the process that is given the input, so one that lacks the agent refuses all input for it. If
    the hook refuses or raises, the verb raises `InputRefused`.

    Example:
        @before_input
        def hide_cards(given: PlannedInput) -> str | None:
            if "4111" in given.message.text:
                return "[A message with a card number was removed.]"

    Args:
        function: Given a `PlannedInput`, returns `Refuse`, None, or the text or message that replaces the
            whole input, files included. It may be async.

    Notes:
        The verbs include `Lane.complete` and `Lane.interrupt(then=)`. A process that lacks the agent can
        still approve, abort and choose among a question's options.
    """
    return Hook("before_input", function)


def before_answer(function: _Handler[PlannedAnswer, Refuse | Revise | AssistantMessage | str]) -> Hook:
    """Make a hook that sees each answer before it is stored or shown.

    It also sees a reply that has text beside its calls. While an agent has such a hook, nothing of a reply
    is streamed until the whole has passed. If the hook refuses or raises, the reply is dropped and the run
    fails as "hook". After a crash the model is asked again.

    Example:
        @before_answer
        def no_promises(answer: PlannedAnswer) -> Revise | None:
            if "guarantee" in answer.message.text:
                return Revise("Do not guarantee anything.")

    Args:
        function: Given a `PlannedAnswer`, returns `Refuse`, `Revise`, None, or the text or message whose text
            replaces the reply's. The reply's calls stay. It may be async.

    Notes:
        A reply that is broken off leaves no fragment. If the hook replaces a reply's text, the reply's
        thinking is kept only if it has calls.
    """
    return Hook("before_answer", function)


def before_request(function: _Handler[PlannedRequest, Refuse]) -> Hook:
    """Make a hook that may refuse each try of a request, ahead of credentials and network.

    It sees summaries and side requests too, which `purpose` tells apart. If it raises, the run fails as
    "hook" and nothing is sent. After a crash it runs again.

    Example:
        @before_request
        def paying_users_only(request: PlannedRequest) -> Refuse | None:
            if request.run.metadata.get("plan") == "expired":
                return Refuse("The subscription has ended.")

    Args:
        function: Given a `PlannedRequest`, returns `Refuse` or None. It may be async.
    """
    return Hook("before_request", function)


def transform_context(function: _Handler[PlannedRequest, ReplaceContext | Sequence[Message]]) -> Hook:
    """Make a hook that changes what one request holds, and never the history.

    What it returns is made legal for the model, so dropping half of a round does no harm. Changing earlier
    messages from one request to the next defeats the provider's prompt cache. If it raises, the run fails
    as "hook" and nothing is sent. It runs for each try, and again after a crash.

    Example:
        @transform_context
        def remind(request: PlannedRequest) -> list[Message]:
            return [*request.messages, UserMessage("Answer in one sentence.")]

    Args:
        function: Given a `PlannedRequest`, returns a list of messages, `ReplaceContext` or None. It may be
            async.
    """
    return Hook("transform_context", function)


def before_payload(function: _Handler[PlannedPayload, dict[str, Any]]) -> Hook:
    """Make a hook that may replace a request's body, in the provider's own format.

    Nothing checks that the provider will accept the new body. If the hook raises, the run fails as "hook"
    and nothing is sent. It runs for each try, and again after a crash.

    Example:
        @before_payload
        def tag(payload: PlannedPayload) -> dict:
            return {**payload.body, "metadata": {"user_id": payload.run.session}}

    Args:
        function: Given a `PlannedPayload`, returns the body to send, or None to keep it. It may be async.
    """
    return Hook("before_payload", function)


def before_tool(function: _Handler[PlannedCall, Block | Rewrite | AskApproval]) -> Hook:
    """Make a hook that guards each tool call whose arguments are valid.

    The first `Block` ends the pipeline, and outranks a request for approval. If the hook raises, or returns
    anything else, the call is blocked. When a call goes on after an approval or a crash, the hook is asked
    again with `recheck` set, and then only a `Block` counts.

    Example:
        @before_tool
        def large_refunds(call: PlannedCall) -> AskApproval | None:
            if call.name == "refund" and call.args["amount"] > 100:
                return AskApproval("The amount is above 100.")

    Args:
        function: Given a `PlannedCall`, returns `Block`, `Rewrite`, `AskApproval` or None. It may be async.
    """
    return Hook("before_tool", function)


def after_tool(function: _Handler[FinishedCall, ReplaceResult]) -> Hook:
    """Make a hook that may change a tool's result before it is stored.

    It sees what the tool returned, raised or timed out with, but no call that was blocked, invalid or
    interrupted. If it raises, the result is withheld from the model and the store. A crash inside it loses
    the result, so the call counts as interrupted.

    Example:
        @after_tool
        def hide_host(call: FinishedCall) -> ReplaceResult:
            return ReplaceResult(content=call.text.replace("db.internal", "[host]"))

    Args:
        function: Given a `FinishedCall`, returns `ReplaceResult` or None. It may be async.
    """
    return Hook("after_tool", function)


def after_turn(function: _Handler[FinishedTurn, Append]) -> Hook:
    """Make a hook that runs after a reply and all its results, and may add messages.

    If it raises, that is reported as a `handler_error` event and the run goes on. A crash before the turn's
    end is committed makes it run again.

    Example:
        @after_turn
        def insist(turn: FinishedTurn) -> Append | None:
            if "TODO" in turn.message.text:
                return Append("Finish what is marked TODO.", keep_going=True)

    Args:
        function: Given a `FinishedTurn`, returns `Append` or None. It may be async.
    """
    return Hook("after_turn", function)


def before_compaction(function: _Handler[PlannedCompaction, Decline | Summary]) -> Hook:
    """Make a hook that may decline a compaction, or write its summary in the model's place.

    If it raises, that is reported as a `handler_error` event and the compaction goes on.

    Example:
        @before_compaction
        def only_when_asked(plan: PlannedCompaction) -> Decline | None:
            if plan.reason == "threshold":
                return Decline()

    Args:
        function: Given a `PlannedCompaction`, returns `Decline`, `Summary` or None. It may be async.
    """
    return Hook("before_compaction", function)
