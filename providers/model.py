"""What the engine asks of a model: one request in, deltas and one reply out."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Protocol

from attrs import Factory, define, field, frozen

from lanework.providers.errors import UsageError
from lanework.providers.messages import SPARSE, AssistantMessage, Message, Usage
from lanework.providers.price import Price
from lanework.providers.profiles import Profile
from lanework.providers.provider_tools import ProviderTool

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
Purpose = Literal["turn", "summary", "side"]


@frozen
class ModelInfo:
    """What is known of a model. None means unknown, and an unknown window is treated as unlimited.

    Attributes:
        files: The media types of the files that it takes, in which `*` stands for any text. It is sent the
            text of any other `File`.
        native_output: Whether it can be held to `Request.output_schema`.
        profile: The rules by which its history and its tools' schemas are made legal.
        price: The most that its tokens can cost, which a quota reserves by.
        fast_price: The same on the priority tier, if that differs.
        added_tokens: The most that the server adds to a request, such as its own instructions for tools.
    """

    name: str
    context_window: int | None = field(default=None, kw_only=True)
    images: bool = field(default=True, kw_only=True)
    thinking_levels: tuple[ThinkingLevel, ...] = field(default=(), kw_only=True)
    files: tuple[str, ...] = field(default=(), kw_only=True, metadata=SPARSE)
    native_output: bool = field(default=False, kw_only=True, metadata=SPARSE)
    profile: Profile = field(default=Profile(), kw_only=True, repr=False, metadata=SPARSE)
    price: Price | None = field(default=None, kw_only=True, eq=False, repr=False, metadata=SPARSE)
    fast_price: Price | None = field(default=None, kw_only=True, eq=False, repr=False, metadata=SPARSE)
    added_tokens: int = field(default=0, kw_only=True, eq=False, repr=False, metadata=SPARSE)


@frozen
class ToolSpec:
    """A tool as the model sees it; `parameters` is a JSON Schema of type object."""

    name: str
    description: str
    parameters: dict[str, Any]


def _as_stops(stop: str | Sequence[str] | None) -> tuple[str, ...]:
    stops = (stop,) if isinstance(stop, str) else stop or ()
    if not isinstance(stops, list | tuple) or not all(isinstance(text, str) and text for text in stops):
        raise UsageError(f"stop must be a string or a list of strings, none of them empty, not {stop!r:.80}.")
    return tuple(stops)


@frozen(kw_only=True)
class RequestOptions:
    """Limits and sampling options of a request, with times in seconds.

    An option that a model is known to refuse, or that its server does refuse, is left out of its requests.

    Args:
        max_output_tokens: The longest reply.
        stall_timeout: Bounds the wait for the first content, and every silence after it. Keep-alive pings do
            not count as content.
        timeout: Bounds the whole request.
        headers: Are sent with each request.
        temperature: How freely tokens are drawn, from 0.
        top_p: Draw only from the likeliest tokens that make up this share, from 0 to 1.
        stop: Text at which the reply ends. Summaries ignore it.
        seed: Asks for repeatable sampling.
        tool_choice: "auto", "none", "required" or a tool's name. A call is forced once for each input, so
            that the model can then answer.
    """

    max_output_tokens: int | None = None
    stall_timeout: float = 300.0
    timeout: float | None = None
    headers: dict[str, str] = field(factory=dict, repr=False)
    temperature: float | None = field(default=None, metadata=SPARSE)
    top_p: float | None = field(default=None, metadata=SPARSE)
    stop: tuple[str, ...] = field(default=(), converter=_as_stops, metadata=SPARSE)
    seed: int | None = field(default=None, metadata=SPARSE)
    tool_choice: str | None = field(default=None, metadata=SPARSE)


@frozen(kw_only=True)
class Request:
    """One request, already legal for the model it goes to.

    `turn` counts the replies already on the branch, from 0. `attempt` counts the tries of this turn,
    from 1. A `thinking` of None leaves the choice to the provider. `cache_key` is the same for
    requests that share a prefix. With `output_schema`, the reply's text must be JSON for it. With
    `late_tools`, the tools that the model has loaded may be sent where it loaded them, to keep the prefix.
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
    provider_tools: tuple[ProviderTool, ...] = field(default=(), metadata=SPARSE)
    output_schema: dict[str, Any] | None = field(default=None, metadata=SPARSE)
    late_tools: bool = field(default=False, metadata=SPARSE)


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
    """The live side of one try of a request: everything that is not data about the conversation.

    The engine hands one to `Model.generate`. To call a model by itself, as in a test, `Exchange()` will do.

    Attributes:
        on_delta: The model calls it with each piece of the reply as that arrives.
        usage: The model keeps it current, so that a try that fails or is aborted is still accounted for.
        api_key: From the agent's key callback. It takes precedence over any other key.
        edit_payload: If it is set, the model awaits it with the request's body and sends what it returns.
            This runs the `before_payload` hooks, so its errors must pass through untouched.
        clients: Where the model keeps its connections, each with an async `close`. They belong to an event
            loop and a model does not, so the runtime holds and closes them.
        cache: Where the model may keep encoded messages. It lasts as long as each request extends the one
            before with the same message objects.
        window_is_full: The model sets it when the context window, and not the output limit, cut its reply.
        was_not_sent: The model sets it when it could not connect, so that a quota counts nothing for the try.
    """

    on_delta: Callable[[Delta], None] = lambda delta: None
    usage: Usage = Usage()
    api_key: str | None = field(default=None, repr=False)
    edit_payload: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]] | None = None
    clients: dict[object, Closable] = Factory(dict)
    cache: dict[object, Any] = Factory(dict)
    window_is_full: bool = False
    was_not_sent: bool = False


class Model(ABC):
    """The base of all models: subclass it to add a provider.

    Set `name` and write `generate`. The engine does the rest: it makes the history legal for the model,
    retries, falls back and stores the reply. One model may serve many requests at once.

    Example:
        class Echo(Model):
            name = "demo/echo"

            async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
                text = request.messages[-1].text
                exchange.on_delta(Delta("text", 0, text))
                return AssistantMessage(text, model=self.name)

    Attributes:
        name: Stored with each reply, as "provider/id".

    Notes:
        Any exception but `ModelError` fails the try as "unknown". So does a reply or a delta that does not
        fit its types, such as one with an unknown `stop`.
    """

    name: str

    async def describe(self) -> ModelInfo:
        """Return what is known of the model: its window, images and thinking levels.

        By default the window is unknown, and so treated as unlimited, and the model takes images.
        """
        return ModelInfo(self.name)

    @abstractmethod
    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        """Make one try of a request, and return the whole reply.

        Do not retry in here: the agent's `RetryPolicy` does that. An abort cancels the call. If the process
        dies before the reply is stored, the request is made again.

        Args:
            request: The conversation and its settings, already legal for this model.
            exchange: Where to report deltas and usage as they come.

        Raises:
            ModelError: The try failed. Its kind decides whether there is another.
        """
