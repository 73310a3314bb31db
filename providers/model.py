"""What the engine asks of a model: one request in, deltas and one reply out."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Protocol

from attrs import Factory, define, field, frozen

from lanework.providers.messages import AssistantMessage, Message, Usage

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
Purpose = Literal["turn", "summary", "side"]


@frozen
class ModelInfo:
    """What is known of a model. None means unknown, and an unknown window is treated as unlimited."""

    name: str
    context_window: int | None = field(default=None, kw_only=True)
    images: bool = field(default=True, kw_only=True)
    thinking_levels: tuple[ThinkingLevel, ...] = field(default=(), kw_only=True)


@frozen
class ToolSpec:
    """A tool as the model sees it; `parameters` is a JSON Schema of type object."""

    name: str
    description: str
    parameters: dict[str, Any]


@frozen(kw_only=True)
class RequestOptions:
    """Limits of one request, with times in seconds.

    `stall_timeout` bounds the wait for the first content and every silence after it; keep-alive
    pings do not count as content. `timeout` bounds the whole request.
    """

    max_output_tokens: int | None = None
    stall_timeout: float = 300.0
    timeout: float | None = None
    headers: dict[str, str] = field(factory=dict, repr=False)


@frozen(kw_only=True)
class Request:
    """One request, already legal for the model it goes to.

    `turn` counts the replies already on the branch, from 0. `attempt` counts the tries of this turn,
    from 1. A `thinking` of None leaves the choice to the provider. `cache_key` is the same for
    requests that share a prefix.
    """

    messages: Sequence[Message]
    system_prompt: str = ""
    tools: tuple[ToolSpec, ...] = ()
    thinking: ThinkingLevel | None = None
    fast: bool = False
    options: RequestOptions = RequestOptions()
    purpose: Purpose = "turn"
    turn: int = 0
    attempt: int = 1
    cache_key: str = ""


@frozen
class Delta:
    """More of the reply's block number `index`. For a call, `text` is argument JSON and `name` the tool."""

    kind: Literal["text", "thinking", "tool_call"]
    index: int
    text: str
    name: str = ""


class Closable(Protocol):
    async def close(self) -> None: ...


@define(kw_only=True)
class Exchange:
    """The live side of one try of a request: everything that is not data about the conversation."""

    on_delta: Callable[[Delta], None] = lambda delta: None
    # The model keeps this current, so that a try that fails or is aborted is still accounted for.
    usage: Usage = Usage()
    # From the host's key callback. It takes precedence over any other key.
    api_key: str | None = field(default=None, repr=False)
    # Given the request body, returns the one to send. Its errors must pass through untouched.
    edit_payload: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]] | None = None
    # Connections belong to an event loop, so the runtime keeps and closes them, not the model.
    clients: dict[object, Closable] = Factory(dict)
    # Lives while each request extends the last with the same message objects: a place for encodings.
    cache: dict[object, Any] = Factory(dict)


class Model(ABC):
    """Subclass this to add a provider. `name` is stored with each reply, as "provider/id"."""

    name: str

    async def describe(self) -> ModelInfo:
        """What is known of the model: its window, images and thinking levels."""
        return ModelInfo(self.name)

    @abstractmethod
    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        """Make one try, reporting deltas as they come. Return a whole reply or raise `ModelError`."""
