"""What to leave out of a request that a server has refused.

A refusal of something in the history would fail every later request too, and the session would be lost. So
the request is made again without something. If a try then succeeds, the lane remembers its `Omission`s for
that model, so that the next requests are accepted at once and keep their cached prefix. If none does, all is
forgotten, and the run fails with the server's first complaint.

A setting or a schema that the server names is simply left out. Which part of the history is at fault has to
be guessed. Each guess replaces the one before, so that nothing innocent stays out, and only the last guess
leaves everything out together. A guess after which the server complains of something else was right, and
is kept.

History itself is never changed. An omission of history names its entries, so later images and reasoning are
sent as usual. An omission of a setting names its value, so a changed one is tried afresh.
"""

import hashlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from attrs import evolve, frozen

from lanework.lanes._records.records import Failure
from lanework.lanes._records.state import Healing, Omission
from lanework.providers import (
    AssistantMessage,
    File,
    Image,
    Message,
    ModelError,
    Request,
    Text,
    Thinking,
    ToolSpec,
    UserMessage,
)
from lanework.providers.documents import as_text
from lanework.providers.encoding import dumps

SAMPLING_OPTIONS = ("temperature", "top_p", "stop", "seed", "tool_choice")
_REQUEST_FIELDS = ("thinking", "provider_tools", "output_schema", "late_tools")
_ATTACHMENTS = ("images", "files")
_MOST_TRIES = 20
# A server names one bad schema at a time. After this many, all go at once.
_MOST_SCHEMAS_BY_NAME = 8
_FOR_GOOD = 2**53
_USUAL_KEYWORDS = {
    "type",
    "description",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "default",
}
_IMAGE_NOTE = Text("[An image was left out: the model's server refused it.]")
_ANY_OBJECT = {"type": "object", "properties": {}, "additionalProperties": True}

_Guess = tuple[Omission, ...]


@frozen
class RefusedRequest:
    """A request as it was sent to `model`, but with its tools' own schemas.

    `context` has the messages that it was made from, each with its entry's `seq`, and before any guess.
    `remembered` are the omissions that the lane had already learnt for that model.
    """

    model: str
    request: Request
    context: Sequence[tuple[int, Message]]
    remembered: Sequence[Omission]


def heal(so_far: Healing | None, error: ModelError, sent: RefusedRequest) -> Healing | None:
    """Return what the next try goes without, or None if nothing is left that could help."""
    if error.refused is None:
        return None
    healing = so_far or Healing(failure=Failure(error.kind, str(error)), refused=error.refused)
    if healing.tries >= _MOST_TRIES:
        return None
    if error.refused != healing.refused:
        healing = evolve(healing, refused=error.refused, settled=healing.omissions, guess=(), guesses=0)
    healing = evolve(healing, tries=healing.tries + 1)
    named = _named_setting(error.refused, sent, healing.settled)
    if named is not None and named not in healing.settled:
        return evolve(healing, settled=(*healing.settled, named))
    guesses = [guess for guess in _guesses(error.refused, sent) if not set(guess) <= set(healing.settled)]
    if healing.guesses < len(guesses):
        return evolve(healing, guess=guesses[healing.guesses], guesses=healing.guesses + 1)
    # Whatever is still there belongs to no entry, since a hook added it.
    left = [what for what in _ATTACHMENTS if any(_holds(message, what) for message in sent.request.messages)]
    if left:
        everywhere = [Omission(model=sent.model, what=what, everywhere=True) for what in left]
        return evolve(healing, guess=(*healing.guess, *everywhere))
    return None


def _named_setting(refused: str, sent: RefusedRequest, settled: Sequence[Omission]) -> Omission | None:
    what, _, tool = refused.partition(":")
    request = sent.request
    if what in SAMPLING_OPTIONS or what in _REQUEST_FIELDS:
        value = getattr(request.options if what in SAMPLING_OPTIONS else request, what)
        if value is not None and value is not False and value != ():
            return Omission(model=sent.model, what=what, version=_version_of(value))
    elif what == "schema" and any(tool in ("", spec.name) for spec in request.tools):
        if sum(omission.what == "schema" for omission in settled) >= _MOST_SCHEMAS_BY_NAME:
            tool = ""
        return Omission(
            model=sent.model, what=what, tool=tool, version=_version_of_tools(request.tools, tool)
        )
    return None


def _guesses(refused: str, sent: RefusedRequest) -> list[_Guess]:
    """Return the parts of the request that may be at fault, the likeliest first."""
    model, context = sent.model, sent.context
    last_accepted = max((seq for seq, message in context if _is_reply_of(message, model)), default=0)
    unseen, seen, whole = [], [], []
    for what in _ATTACHMENTS:
        holders = [seq for seq, message in context if _holds(message, what)]
        new = tuple([seq for seq in holders if seq > last_accepted])
        old = tuple([seq for seq in holders if seq <= last_accepted])
        unseen += [Omission(model=model, what=what, entries=new)] * bool(new)
        seen += [Omission(model=model, what=what, entries=old)] * bool(old)
        whole += [Omission(model=model, what=what, entries=tuple(holders))] * bool(holders)
    others = []
    if any(_breaks_turns(first, second) for (_, first), (_, second) in pairwise(context)):
        others.append(Omission(model=model, what="roles"))
    if reasoned := [seq for seq, message in context if _holds(message, "reasoning")]:
        # A server that refuses even what it made in the try that healed will never take any back.
        is_again = any(
            each.what == "reasoning" and each.since_seq == last_accepted for each in sent.remembered
        )
        others.append(
            Omission(model=model, what="reasoning", until_seq=_FOR_GOOD if is_again else max(reasoned))
        )
    # A server's words can mislead, so the other parts are tried too, after the one that it names.
    singles = sorted([*unseen, *others, *seen, *whole], key=lambda omission: omission.what != refused)
    tools = sent.request.tools
    schemas = [
        Omission(model=model, what="schema", tool=spec.name, version=_version_of_tools(tools, spec.name))
        for spec in tools
        if _is_unusual(spec.parameters)
    ]
    if len(schemas) > _MOST_SCHEMAS_BY_NAME:
        schemas = [Omission(model=model, what="schema", version=_version_of_tools(tools, ""))]
    if sent.request.late_tools:
        others.append(Omission(model=model, what="late_tools", version=_version_of(True)))
        singles.append(others[-1])
    guesses = [*[(omission,) for omission in singles], tuple(schemas), (*others, *whole, *schemas)]
    return [guess for guess in dict.fromkeys(guesses) if guess]


def _is_unusual(schema: Any) -> bool:
    """Whether it has anything but the few keywords that every server takes."""
    if not isinstance(schema, dict) or not schema.keys() <= _USUAL_KEYWORDS:
        return True
    if not isinstance(schema.get("type"), str) or (schema["type"] == "array") != ("items" in schema):
        return True
    inner = [*schema.get("properties", {}).values(), *[schema[key] for key in schema.keys() & {"items"}]]
    return any(map(_is_unusual, inner))


def _breaks_turns(first: Message, second: Message) -> bool:
    if isinstance(first, AssistantMessage) and not first.is_fragment:
        return isinstance(second, AssistantMessage)
    return isinstance(second, UserMessage)


def _is_reply_of(message: Message, model: str) -> bool:
    return isinstance(message, AssistantMessage) and message.model == model and not message.is_fragment


def _holds(message: Message, what: str) -> bool:
    if what == "reasoning":
        return any(isinstance(block, Thinking) or getattr(block, "opaque", None) for block in message.content)
    return any(isinstance(block, Image if what == "images" else File) for block in message.content)


def message_without(message: Message, seq: int, omissions: Sequence[Omission]) -> Message:
    """Return the message of the entry number `seq` as it is sent."""
    for omission in omissions:
        if (seq <= omission.until_seq or seq in omission.entries) and _holds(message, omission.what):
            blocks = [_block_without(block, omission.what) for block in message.content]
            message = evolve(message, content=[block for block in blocks if block is not None])
    return message


def _block_without(block: Any, what: str) -> Any:
    if what == "images":
        return _IMAGE_NOTE if isinstance(block, Image) else block
    if what == "files":
        return as_text(block) if isinstance(block, File) else block
    return None if isinstance(block, Thinking) else evolve(block, opaque=None)


def tools_without(tools: tuple[ToolSpec, ...], omissions: Sequence[Omission]) -> tuple[ToolSpec, ...]:
    """A refused schema goes into its tool's description, as text. Arguments are still validated."""
    refused = {
        omission.tool
        for omission in omissions
        if omission.what == "schema" and omission.version == _version_of_tools(tools, omission.tool)
    }
    if not refused:
        return tools
    return tuple([_described(spec) if refused & {"", spec.name} else spec for spec in tools])


def _described(spec: ToolSpec) -> ToolSpec:
    note = f"Its arguments must be valid for this JSON Schema:\n{dumps(spec.parameters)}"
    return ToolSpec(spec.name, f"{spec.description}\n\n{note}".strip(), _ANY_OBJECT)


def is_left_out(what: str, value: object, omissions: Sequence[Omission]) -> bool:
    return any(omission.what == what and omission.version == _version_of(value) for omission in omissions)


def _version_of(value: object) -> str:
    return hashlib.sha256(dumps(value).encode()).hexdigest()[:12]


def _version_of_tools(tools: Sequence[ToolSpec], name: str) -> str:
    """An omission for one tool ends when its schema changes. One for all tools ends when they are others."""
    if name:
        return _version_of([spec.parameters for spec in tools if spec.name == name])
    return _version_of([spec.name for spec in tools])
