"""Records to JSON and back, the same way for storage, events and the wire.

A record class with a `type` or `role` class variable is written with that tag, and a union of such
classes is read by it.
"""

import binascii
import functools
import json
import math
import sys
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import attrs
import cattrs
from cattrs.fns import identity
from cattrs.gen import make_dict_unstructure_fn, override

from lanework.providers.errors import UsageError
from lanework.providers.messages import AssistantMessage, InputBlock, Message, ReplyBlock, Usage

MAX_JSON_DEPTH = 200

_BLOCKS = (*get_args(InputBlock), *get_args(ReplyBlock))
_M = TypeVar("_M", bound=Message)
_Writer = Callable[[Any], dict[str, Any]]


def internal(default: Any) -> Any:
    """Declare the engine's own field on a public record. It is stored, and left out of `repr` and JSON."""
    return attrs.field(default=default, repr=False, metadata={"internal": True})


def _overrides(cls: Any) -> dict[str, Any]:
    """Say which fields a record's JSON leaves out: internal ones, and sparse ones that are unset."""
    overrides = {}
    for each in attrs.fields(cls) if attrs.has(cls) else ():
        if "internal" in each.metadata:
            overrides[each.name] = override(omit=True)
        elif "sparse" in each.metadata:
            overrides[each.name] = override(omit_if_default=True)
    return overrides


def _tag(cls: Any) -> tuple[str, str] | None:
    for key in ("type", "role"):
        if attrs.has(cls) and isinstance(value := getattr(cls, key, None), str):
            return key, value
    return None


def _is_tagged_union(annotation: Any) -> bool:
    if get_origin(annotation) not in (Union, UnionType):
        return False
    return all(member is NoneType or _tag(member) for member in get_args(annotation))


def _tagged(cls: Any, write: _Writer) -> _Writer:
    key, value = _tag(cls) or ("", "")
    return (lambda record: {key: value, **write(record)}) if key else write


def _make_converter() -> cattrs.Converter:
    # Detailed validation would add to the code that every process compiles for each class that it reads.
    converter = cattrs.Converter(unstruct_collection_overrides={tuple: list}, detailed_validation=False)

    def write_record(cls: Any) -> _Writer:
        return _tagged(cls, make_dict_unstructure_fn(cls, converter, **_overrides(cls)))

    def read_tagged(union: Any) -> Callable[[Any, Any], Any]:
        members = {tag: member for member in get_args(union) if (tag := _tag(member))}
        key = next(iter(members))[0]

        @functools.cache
        def reader(tag: str) -> Callable[[Any, Any], Any]:
            return converter.get_structure_hook(members[key, tag])

        return lambda data, _: None if data is None else reader(data[key])(data, None)

    def read_tuple(kind: Any) -> Callable[[Any, Any], Any]:
        """The converter's own hook looks up the items' hook for each tuple, and every message has one."""
        item = get_args(kind)[0]
        read = converter.get_structure_hook(item)
        return lambda data, _: tuple([read(each, item) for each in data])

    converter.register_unstructure_hook_factory(lambda cls: bool(_tag(cls) or _overrides(cls)), write_record)
    converter.register_structure_hook_factory(_is_tagged_union, read_tagged)
    converter.register_structure_hook_factory(lambda kind: get_args(kind)[1:] == (...,), read_tuple)
    return converter


converter = _make_converter()


@functools.cache
def _stored_fields(cls: Any) -> _Writer:
    if not attrs.has(cls):
        raise TypeError(f"A value of type {cls.__name__} is not JSON.")
    # The encoder comes back for the records inside, which is quicker than converting them by their types.
    as_they_are: Any = dict.fromkeys(attrs.fields_dict(cls), override(unstruct_hook=identity))
    return _tagged(cls, make_dict_unstructure_fn(cls, converter, _cattrs_omit_if_default=True, **as_they_are))


def _encoder() -> Callable[[Any], str]:
    encoder = json.JSONEncoder(
        ensure_ascii=False,
        allow_nan=False,
        check_circular=False,
        separators=(",", ":"),
        default=lambda record: _stored_fields(record.__class__)(record),
    )
    # `encode` sets this up anew at each call, which takes as long as encoding a small value.
    make = getattr(json.encoder, "c_make_encoder", None)
    if make is None:
        return encoder.encode
    chunks = make(None, encoder.default, json.encoder.encode_basestring, None, ":", ",", False, False, False)
    return lambda data: "".join(chunks(data, 0))


# Records come out as they are stored: with internal fields, and without those that have their default.
# `converter` reads that too. Unlike `dumps`, this leaves lone surrogates as they are.
encode_json = _encoder()


def to_json(record: Any) -> Any:
    """Return any Lanework record (a message, an entry, an event, a result) as plain JSON data."""
    return converter.unstructure(record)


def dumps(data: Any) -> str:
    """Return compact JSON that is always valid UTF-8: lone surrogates are kept as escapes."""
    text = encode_json(data)
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))


def without_surrogates(text: str) -> str:
    """Replace lone surrogates. Halves of a pair are joined, as they are by a trip through the store."""
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text


def brief(value: object) -> str:
    """Return a short `repr` for an error message, also of a value that has none, such as a vast integer."""
    try:
        return f"{value!r:.200}"
    except Exception:
        return f"a value of type {type(value).__name__} that cannot be shown"


def checked_json(value: Any, what: str, _depth: int = 0) -> Any:
    """Return a private copy of `value` as it will read back from the store, or raise `UsageError`."""
    if (
        value is None
        or type(value) in (str, bool)
        or (type(value) in (int, float) and -1e300 < value < 1e300)
    ):
        return value
    if isinstance(value, dict | list | tuple):
        if _depth >= MAX_JSON_DEPTH:
            raise UsageError(f"{what} is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")
        if not isinstance(value, dict):
            return [checked_json(item, what, _depth + 1) for item in value]
        for key in value:
            if not isinstance(key, str):
                raise UsageError(f"{what} is not JSON: the key {brief(key)} is not a string.")
        return {key: checked_json(item, what, _depth + 1) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"{what} is not JSON: it holds {value}.")
    if isinstance(value, str | int | float):
        try:
            return json.loads(encode_json(value))
        except ValueError as error:
            raise UsageError(f"{what} is not JSON: {error}") from None
    raise UsageError(f"{what} is not JSON: it holds a value of type {type(value).__name__}.")


def checked_message(message: _M) -> _M:
    """Return a host's message as it will read back from the store, or raise `UsageError`."""
    allowed = get_args(ReplyBlock if isinstance(message, AssistantMessage) else InputBlock)
    for block in message.content:
        if not isinstance(block, allowed):
            raise UsageError(f"A {message.role} message cannot hold a value of type {type(block).__name__}.")
    check_strings(message)
    # A host's subclass is stored as our own class, since that is what will be read back.
    kind: Any = next(each for each in get_args(Message) if isinstance(message, each))
    try:
        plain: _M = converter.structure(checked_json(to_json(message), "The message"), kind)
        return plain
    except UsageError:
        raise
    except Exception as error:  # the converter's errors have no common base
        raise UsageError(f"The message cannot be stored: {error}") from None


def check_strings(message: Message) -> None:
    """Raise `UsageError` if one of a message's blocks has something else where a string belongs."""
    for block in message.content:
        for field in attrs.fields(type(block)) if isinstance(block, _BLOCKS) else ():
            if field.type is str and not isinstance(getattr(block, field.name), str):
                raise UsageError(f"The {field.name} of a {type(block).__name__} must be a string.")


def is_number(value: object) -> bool:
    """Whether `value` is a finite number that a float can hold."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def checked_usage(usage: object) -> Usage:
    """Each figure is bounded, so that no total of them can overflow."""
    if isinstance(usage, Usage):
        counts = [usage.input, usage.output, usage.cache_read, usage.cache_write, usage.reasoning]
        counts += [usage.input_audio, usage.output_audio, usage.seconds]
        priced = usage.cost is None or (is_number(usage.cost) and abs(usage.cost) < 2**53)
        if priced and all(type(count) is int and 0 <= count < 2**53 for count in counts):
            if type(usage) is Usage:
                return usage
            return Usage(**{name: getattr(usage, name) for name in attrs.fields_dict(Usage)})
    raise UsageError(f"The usage must be a Usage of whole token counts and a finite cost: {brief(usage)}")


def json_text(data: object) -> str:
    """Return `data` as JSON, or an empty string if it is not JSON."""
    try:
        return encode_json(data)
    except (TypeError, ValueError, RecursionError):
        return ""


def clean_json(data: Any) -> Any:
    """Return `data` itself if it can be sent, else a cleaned copy, or None if it is not JSON at all."""
    if not (text := json_text(data)):
        return None
    cleaned = without_surrogates(text)
    return data if cleaned is text else json.loads(cleaned)


def head_of(text: str, size: int) -> str:
    """Return the whole characters in the first `size` bytes."""
    return text[:size].encode()[:size].decode(errors="ignore")


def base64_bytes(data: str) -> bytes:
    """Return the bytes, of which there are none if `data` is not base64."""
    try:
        return binascii.a2b_base64(data, strict_mode=True)
    except ValueError:
        return b""
