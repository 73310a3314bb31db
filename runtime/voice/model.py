"""What a call asks of a voice model."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from attrs import field, frozen

from lanework.providers import AssistantMessage, Message, Price, ToolResultMessage, ToolSpec, UserMessage
from lanework.runtime.voice.reports import Report


@frozen(kw_only=True)
class Abilities:
    """What a voice model can do. A call refuses what it cannot, or does without.

    Attributes:
        listens_while_speaking: If false, audio that is sent during a reply is dropped.
        manages_floor: It decides alone when to speak and when to stop, so it is never asked for a reply.
        calls_tools: It is given the agent's tools.
        delegates: It hands work to the client, where a run of the lane's agent does it.
        takes_context: It can be given text in mid-call: typed input, steering and the news of tasks.
        takes_images: That may include images.
        uses_playout: It can be made to forget the part of a reply that was not played.
        answers_in_text: It can reply without audio.
        sample_rates: Those that it takes and gives, the usual one first.
        history_tokens: The most history that a connection can begin with, as is `history_messages`.
    """

    listens_while_speaking: bool = True
    manages_floor: bool = False
    calls_tools: bool = True
    delegates: bool = False
    takes_context: bool = True
    takes_images: bool = False
    uses_playout: bool = True
    answers_in_text: bool = True
    sample_rates: tuple[int, ...] = (24_000,)
    history_tokens: int = 24_000
    history_messages: int = 1000


@frozen(kw_only=True)
class VoiceSetup:
    """All that one connection begins with.

    Attributes:
        messages: The conversation so far. It fits the model's `Abilities`, and each call has its result.
        text_only: Replies have no audio.
        auto_reply: Whether the provider may answer speech without being asked.
        api_key: From the agent's key callback or accounts. It takes precedence over any other key.
        edit_payload: If it is set, the model awaits it with its session's settings and sends what it returns.
    """

    system_prompt: str = ""
    tools: tuple[ToolSpec, ...] = ()
    messages: Sequence[Message] = ()
    sample_rate: int = 24_000
    text_only: bool = False
    auto_reply: bool = True
    api_key: str | None = field(default=None, repr=False)
    edit_payload: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]] | None = None


class VoiceConnection(ABC):
    """One open connection to a voice model.

    One task awaits `listen`, and another calls the other methods, one at a time. Any of them raises
    `ModelError` when the connection is lost, and the call connects again if that error is retryable.
    A method that the model's `Abilities` rule out is never called.
    """

    @abstractmethod
    async def listen(self, report: Callable[[Report], None]) -> None:
        """Hand each of the provider's reports to `report`. Return only once `finish` has had its effect."""

    @abstractmethod
    async def send_audio(self, pcm: bytes) -> None:
        """Send more of the caller's audio."""

    @abstractmethod
    async def finish(self) -> None:
        """Have `listen` return, after any last reports of transcripts and usage."""

    async def add(self, message: UserMessage | AssistantMessage, *, aloud: bool) -> None:
        """Add to the conversation without starting a reply. `aloud` says that it is meant to get one."""
        raise NotImplementedError

    async def answer(self, result: ToolResultMessage) -> None:
        """Give the result of a call or a delegation. Its `call_id` is the provider's."""
        raise NotImplementedError

    async def ask(self, max_output_tokens: int | None) -> None:
        """Ask for a reply."""
        raise NotImplementedError

    async def cancel(self) -> None:
        """Stop the reply that is being made, which must still be reported as ended."""
        raise NotImplementedError

    async def truncate(self, reply_id: str, samples: int) -> None:
        """Make the model forget what a reply said after so many samples."""
        raise NotImplementedError

    async def remove(self, speech_id: str) -> None:
        """Make the model forget speech that a `before_input` hook has refused or changed."""
        raise NotImplementedError


class VoiceModel(ABC):
    """The base of all voice models: subclass it, and `VoiceConnection`, to add a provider.

    Attributes:
        name: Stored with each reply, as "provider/id".
        abilities: What it can do.
    """

    name: str
    abilities: Abilities = Abilities()

    @abstractmethod
    def connect(self, setup: VoiceSetup) -> AbstractAsyncContextManager[VoiceConnection]:
        """Open a connection that has taken `setup`, or raise `ModelError`. Do not retry in here."""

    async def highest_price(self) -> Price | float | None:
        """Return what a cost quota reserves by, or None if that is unknown.

        That is the most that its tokens can cost, or for a model that `manages_floor`, dollars a second.
        """
        return None
