"""The provider-neutral conversation: content blocks, messages and usage.

These records are stored with their defaults left out, so a default is part of the file format.
"""

import base64
import json
import mimetypes
import os
import re
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from attrs import field, frozen

from lanework.providers.errors import UsageError
from lanework.providers.read_only import read_only

StopReason = Literal["stop", "tool_use", "length", "pause", "aborted", "error"]

_IMAGE_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


# Marks a field that JSON shows only when it is set. Recordings hold digests of records' JSON, and those
# must not change when a field is added.
SPARSE = {"sparse": True}


@frozen(kw_only=True)
class Usage:
    """Tokens by kind, and their price in US dollars. A `cost` of None means unknown, not free.

    `input` leaves out the cached tokens. `output` includes `reasoning`. In a voice call, `input_audio` and
    `output_audio` are the parts of those two that were audio, and `seconds` is what was billed by time.

    A list price is that of the tier which the server reports, in the list of the vendor whose URL the model
    has. An unknown URL counts as a gateway to the prefix's vendor. Unless the server says what it billed,
    each billed use of a provider tool is added, at its list price or else at the profile's `tool_prices`.
    Reasoning tokens that a server counts only in its total are billed as output.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cost: float | None = 0.0
    input_audio: int = field(default=0, repr=False, metadata=SPARSE)
    output_audio: int = field(default=0, repr=False, metadata=SPARSE)
    seconds: int = field(default=0, repr=False, metadata=SPARSE)

    @property
    def total(self) -> int:
        """All tokens, cached ones included."""
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input=self.input + other.input,
            output=self.output + other.output,
            cache_read=self.cache_read + other.cache_read,
            cache_write=self.cache_write + other.cache_write,
            reasoning=self.reasoning + other.reasoning,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
            input_audio=self.input_audio + other.input_audio,
            output_audio=self.output_audio + other.output_audio,
            seconds=self.seconds + other.seconds,
        )


@frozen
class Citation:
    """A source that a reply names. `quote` is the passage that it drew on, if the vendor gives that."""

    url: str
    title: str = ""
    quote: str = field(default="", kw_only=True)


def _as_citations(citations: Iterable[Citation]) -> tuple[Citation, ...]:
    return tuple(citations)


@frozen
class Text:
    """Plain text. On any block, `opaque` is JSON that only the adapter that made it may read."""

    type: ClassVar[str] = "text"
    text: str
    opaque: dict[str, Any] | None = field(default=None, kw_only=True, repr=False)
    citations: tuple[Citation, ...] = field(
        default=(), kw_only=True, repr=False, converter=_as_citations, metadata=SPARSE
    )


@frozen
class Image:
    """A JPEG, PNG, GIF or WebP image; `data` is base64.

    An image that a model cannot take as it is gets scaled or re-encoded for the request, upright and without
    its EXIF data. One that is damaged, or has over 85 million pixels, then becomes a note. Past a limit for
    the whole request, the oldest images and files give way until half of the limit is left, so that the
    cached prefix rarely changes. What the model has not seen yet stays if it can.
    """

    type: ClassVar[str] = "image"
    data: str = field(repr=lambda data: f"<{len(data)} characters>")
    media_type: str

    @classmethod
    def from_bytes(cls, data: bytes) -> "Image":
        """Make an image of a file's bytes, which also tell its type.

        Raises:
            UsageError: They are not a JPEG, PNG, GIF or WebP image.
        """
        if (media_type := image_type(data)) is None:
            raise UsageError("That is not a JPEG, PNG, GIF or WebP image.")
        return cls(base64.b64encode(data).decode(), media_type)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Image":
        """Read an image file, whose type is told from its bytes and not its name.

        Raises:
            UsageError: The file cannot be read, or is not a JPEG, PNG, GIF or WebP image.
        """
        data = _read_bytes(path)
        try:
            return cls.from_bytes(data)
        except UsageError as error:
            raise UsageError(f"{os.fspath(path)}: {error}") from None


def _as_base64(data: str | bytes) -> str:
    return base64.b64encode(data).decode() if isinstance(data, bytes | bytearray) else data


@frozen
class File:
    """A PDF or a text document, in a prompt or in a tool's result.

    Its bytes are stored once, however many entries and forks hold it. A model that cannot take the file is
    sent its text, or else a note that it was left out.

    Example:
        await lane.prompt(["Sum this up.", File.from_file("report.pdf")])

    Args:
        data: The content as base64. Bytes are encoded for you.
        media_type: Such as "application/pdf" or "text/csv".
        name: What the model is told that the file is called.

    Notes:
        `ModelInfo.files` has the types that a model takes. Text may be UTF-8, Windows-1252 or have a byte
        order mark. If the window is unknown, it is cut at 400 KiB, and in a tool's result it is cut like any
        other text. A PDF counts as 1,000 tokens a page until the server has reported usage. An encrypted PDF,
        and any file in an error result, always goes as text or a note. A PDF that pypdf cannot parse is sent
        as it is.
    """

    type: ClassVar[str] = "file"
    data: str = field(converter=_as_base64, repr=lambda data: f"<{len(data)} characters>")
    media_type: str
    name: str = ""

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str | None = None, *, name: str = "") -> "File":
        """Make a file of bytes. Without `media_type`, the bytes and the ending of `name` tell it.

        Raises:
            UsageError: No `media_type` is given, and the bytes are neither a PDF nor text.
        """
        if not isinstance(data, bytes | bytearray):
            raise UsageError(f"A file's content must be bytes, not {type(data).__name__}.")
        return cls(data, media_type or _document_type(data, name), name)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], media_type: str | None = None) -> "File":
        """Read a file, which keeps its name but not its folder.

        Raises:
            UsageError: It cannot be read, or it is neither a PDF nor text and no `media_type` is given.
        """
        data = _read_bytes(path)
        try:
            return cls.from_bytes(data, media_type, name=os.path.basename(path))
        except UsageError as error:
            raise UsageError(f"{os.fspath(path)}: {error}") from None


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"{os.fspath(path)}: {error.strerror or error}") from None


def _document_type(data: bytes, name: str) -> str:
    if data.startswith(b"%PDF-"):
        return "application/pdf"
    if image_type(data):
        raise UsageError("That is an image. Use Image, not File.")
    # Text has no NUL byte, unless it is UTF-16 or UTF-32, which begin with a mark.
    if b"\0" in data[:8192] and not data.startswith((b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")):
        raise UsageError("That is neither a PDF nor text. To send it all the same, give its media_type.")
    by_name = mimetypes.guess_type(name)[0] or ""
    return by_name if by_name.startswith("text/") else "text/plain"


def image_type(start: bytes) -> str | None:
    return next((name for name, signature in _IMAGE_SIGNATURES.items() if signature.match(start)), None)


@frozen
class Thinking:
    """A model's reasoning. `opaque` holds its signature or encrypted form, and `text` may be empty.

    A reply's leading `<think>...</think>` becomes one too, in deltas as well. A tag later in the text, or one
    that a finished reply never closes, stays text.
    """

    type: ClassVar[str] = "thinking"
    text: str
    opaque: dict[str, Any] | None = field(default=None, kw_only=True, repr=False)


def _as_args(args: dict[str, Any]) -> dict[str, Any]:
    shared: dict[str, Any] = read_only(args)
    return shared


@frozen
class ToolCall:
    """A model's request to run a tool.

    `args` is read-only. The engine replaces `id` with one of its own. `malformed` holds the argument
    text when that was not a whole JSON object; such a call has empty `args` and never runs.
    """

    type: ClassVar[str] = "tool_call"
    name: str
    args: dict[str, Any] = field(default={}, converter=_as_args)
    id: str = field(default="", kw_only=True)
    malformed: str | None = field(default=None, kw_only=True)
    opaque: dict[str, Any] | None = field(default=None, kw_only=True, repr=False)


@frozen
class ProviderToolCall:
    """A use of one of the vendor's own tools, such as a web search, which its server ran within the reply.

    Attributes:
        name: "web_search", "web_fetch", "code_execution", or the vendor's name for another tool.
        args: What the model asked of it.
        result: What it gave, as readable text. The vendor's own form, which goes back to it, is in `opaque`.
    """

    type: ClassVar[str] = "provider_tool_call"
    name: str
    args: dict[str, Any] = field(default={}, converter=_as_args)
    result: str = ""
    opaque: dict[str, Any] | None = field(default=None, kw_only=True, repr=False)

    @property
    def text(self) -> str:
        """The call and its result in words, as another vendor's model is shown them."""
        heading = f"[{self.name}]"
        if self.args:
            heading = f"[{self.name} {json.dumps(self.args, ensure_ascii=False)}]"
        return f"{heading}\n{self.result}".rstrip()


# What a person or a tool can say, and what a model can.
InputBlock = Text | Image | File
ReplyBlock = Text | Thinking | ToolCall | ProviderToolCall
_ONE_BLOCK = (str, Text, Image, File, Thinking, ToolCall, ProviderToolCall)


def _as_blocks(content: Any) -> tuple[Any, ...]:
    if isinstance(content, _ONE_BLOCK):
        content = (content,)
    return tuple([Text(block) if isinstance(block, str) else block for block in content])


def _text_of(content: Iterable[object]) -> str:
    return "\n".join([block.text for block in content if isinstance(block, Text)])


@frozen
class UserMessage:
    """What a person or the host says. `content` may be given as a string, a block or a list of both."""

    role: ClassVar[str] = "user"
    content: tuple[InputBlock, ...] = field(converter=_as_blocks)

    @property
    def text(self) -> str:
        """The text blocks, joined."""
        return _text_of(self.content)


@frozen
class AssistantMessage:
    """One reply. With `stop` "aborted" or "error" it is a fragment, kept for display and never sent again.

    `model` is the full name of the model that wrote it. `prefix` identifies the request that its
    signed thinking was made under.
    """

    role: ClassVar[str] = "assistant"
    content: tuple[ReplyBlock, ...] = field(converter=_as_blocks)
    model: str = field(default="", kw_only=True)
    stop: StopReason = field(default="stop", kw_only=True)
    usage: Usage = field(default=Usage(), kw_only=True)
    error: str | None = field(default=None, kw_only=True)
    prefix: str | None = field(default=None, kw_only=True, repr=False)

    @property
    def text(self) -> str:
        """The text blocks, joined."""
        return _text_of(self.content)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls, in order."""
        return [block for block in self.content if isinstance(block, ToolCall)]

    @property
    def is_fragment(self) -> bool:
        """Whether the reply was aborted or failed."""
        return self.stop in ("aborted", "error")


@frozen(kw_only=True)
class ToolResultMessage:
    """The outcome of one call. `details` is JSON for the host and never reaches the model."""

    role: ClassVar[str] = "tool_result"
    call_id: str
    name: str
    content: tuple[InputBlock, ...] = field(converter=_as_blocks)
    is_error: bool = False
    details: Any = None

    @property
    def text(self) -> str:
        """The text blocks, joined."""
        return _text_of(self.content)


Message = UserMessage | AssistantMessage | ToolResultMessage
