"""Tool definitions: what the model is told, how its arguments reach a function, and what comes back."""

import dataclasses
import datetime
import inspect
import math
import re
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Set, ValuesView
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FrameType, NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    TypedDict,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)
from uuid import UUID

import attrs
from attrs import field, frozen

from lanework.lanes.schema import InvalidArguments as InvalidArguments
from lanework.lanes.schema import Member, Shape, Shapes, Validator, build, read_docstring
from lanework.lanes.tool_context import ToolContext
from lanework.providers.encoding import MAX_JSON_DEPTH, checked_json, dumps
from lanework.providers.errors import UsageError
from lanework.providers.messages import Image, Text, Usage
from lanework.providers.model import ToolSpec

_Approval = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]]
_Repair = Callable[[dict[str, Any]], dict[str, Any]]

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# For annotations that name what was imported only under TYPE_CHECKING.
_CONTEXT_TEXT = re.compile(r"""['"]?(Optional\[)?(\w+\.)*ToolContext(\[.*\])?(\]| *\| *None)?['"]?""")


@frozen
class _Signature:
    """How arguments reach a function. `accepted` is None if it takes any keyword that is not `hidden`."""

    shape: Shape
    contexts: tuple[str, ...]
    positional: tuple[inspect.Parameter, ...]
    required: tuple[str, ...]
    accepted: frozenset[str] | None
    hidden: tuple[str, ...]


@frozen(eq=False)
class Tool:
    """A function that a model may call. Make one with `tool`, which describes the options."""

    name: str
    description: str
    parameters: dict[str, Any] = field(repr=False)
    function: Callable[..., Any] = field(repr=False)
    replay: Literal["safe", "unsafe"] = field(default="unsafe", kw_only=True)
    approval: _Approval = field(default=False, kw_only=True)
    approval_timeout: float | None = field(default=None, kw_only=True)
    timeout: float | None = field(default=None, kw_only=True)
    read_only: bool = field(default=False, kw_only=True)
    sequential: bool = field(default=False, kw_only=True)
    background: bool = field(default=False, kw_only=True)
    label: str | None = field(default=None, kw_only=True)
    repair: _Repair | None = field(default=None, kw_only=True, repr=False)
    _signature: _Signature = field(default=None, kw_only=True, repr=False)
    spec: ToolSpec = field(init=False, repr=False)
    is_async: bool = field(init=False, repr=False)
    _validator: Validator = field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        derive = partial(object.__setattr__, self)
        try:
            self._check_options()
            if self._signature is None:
                derive("parameters", _checked_schema(self.parameters))
                derive("_signature", _read_signature(self.function, self.parameters))
        except UsageError as error:
            raise UsageError(f"Tool {self.name!r}: {error}") from None
        derive("spec", ToolSpec(self.name, self.description, self.parameters))
        derive("is_async", inspect.iscoroutinefunction(_routine(self.function)))
        derive("_validator", Validator(self.parameters))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the plain function, with no validation, hooks or approval."""
        return self.function(*args, **kwargs)

    def validate(self, args: dict[str, Any]) -> None:
        """Raise `InvalidArguments`, with text meant for the model, unless the arguments fit."""
        if problems := self._validator.problems(args) or self._misfits(args):
            raise self._invalid(problems)

    def bind(self, args: dict[str, Any], context: ToolContext[Any]) -> Callable[[], Any]:
        """Return the call, ready to make, with a private copy of valid arguments as the annotated types."""
        signature = self._signature
        try:
            values = build(signature.shape, args)
        except InvalidArguments as error:
            raise self._invalid([str(error)]) from error
        values.update(dict.fromkeys(signature.contexts, context))
        positional = [values.pop(each.name, each.default) for each in signature.positional]
        return partial(self.function, *positional, **values)

    def _misfits(self, args: dict[str, Any]) -> list[str]:
        """A schema that was given by hand may allow what the function cannot take."""
        signature = self._signature
        accepted = args if signature.accepted is None else signature.accepted
        unknown = [name for name in args if name not in accepted or name in signature.hidden]
        missing = [f"{name}: is required" for name in signature.required if name not in args]
        return missing + [f"{name:.100}: is unknown" for name in unknown[:10]]

    def _invalid(self, problems: list[str]) -> InvalidArguments:
        return InvalidArguments("\n- ".join([f"Invalid arguments for {self.name}:", *problems]))

    def _check_options(self) -> None:
        checks = {
            "name": (
                isinstance(self.name, str) and _LEGAL_NAME.fullmatch(self.name),
                "1 to 64 of A-Za-z0-9_-",
            ),
            "description": (isinstance(self.description, str), "a string"),
            "function": (callable(self.function), "callable"),
            "replay": (self.replay in ("safe", "unsafe"), '"safe" or "unsafe"'),
            "approval": (isinstance(self.approval, bool) or callable(self.approval), "a bool or a function"),
            "approval_timeout": (_is_timeout(self.approval_timeout), "seconds above 0, or None"),
            "timeout": (_is_timeout(self.timeout), "seconds above 0, or None"),
            "read_only": (isinstance(self.read_only, bool), "a bool"),
            "sequential": (isinstance(self.sequential, bool), "a bool"),
            "background": (isinstance(self.background, bool), "a bool"),
            "label": (isinstance(self.label, str | None), "a string"),
            "repair": (
                self.repair is None or _is_plain_function(self.repair),
                "a plain (not async) function",
            ),
        }
        for option, (holds, expected) in checks.items():
            if not holds:
                raise UsageError(f"{option}= must be {expected}, not {getattr(self, option)!r:.80}.")


class _Options(TypedDict, total=False):
    name: str | None
    description: str | None
    parameters: dict[str, Any] | None
    replay: Literal["safe", "unsafe"]
    approval: _Approval
    approval_timeout: float | None
    timeout: float | None
    read_only: bool
    sequential: bool
    background: bool
    label: str | None
    repair: _Repair | None


@overload
def tool(function: Callable[..., Any], **options: Unpack[_Options]) -> Tool: ...
@overload
def tool(function: None = None, **options: Unpack[_Options]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: dict[str, Any] | None = None,
    replay: Literal["safe", "unsafe"] = "unsafe",
    approval: _Approval = False,
    approval_timeout: float | None = None,
    timeout: float | None = None,
    read_only: bool = False,
    sequential: bool = False,
    background: bool = False,
    label: str | None = None,
    repair: _Repair | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function, as `@tool`, `@tool(...)` or `tool(function, ...)`.

    Args:
        name: What the model calls it. By default, the function's name.
        description: What the model is told. By default, the docstring.
        parameters: A JSON Schema to use instead of the annotations. Arguments then arrive as plain JSON.
        replay: "safe" if a call that a crash interrupted may run again.
        approval: Whether a call waits for a person, or a function of the arguments that says so.
        approval_timeout: Seconds after which a call that nobody has approved is denied.
        timeout: Seconds after which a call is given up.
        read_only: It changes nothing, so it may run in a read-only session.
        sequential: Do not run beside the other calls of a round.
        background: Run as a task that the turn does not wait for.
        label: A name to show to people.
        repair: Mends the model's arguments before they are validated.
    """

    def define(function: Callable[..., Any]) -> Tool:
        if isinstance(function, Tool):
            raise UsageError(f"{function.name!r} is already a tool. To redefine it, pass its .function.")
        if not callable(function):
            raise UsageError(f"tool() takes a function, not {function!r:.80}. Give options by keyword.")
        named = function
        while isinstance(named, partial) and not hasattr(named, "__name__"):
            named = named.func
        tool_name = getattr(named, "__name__", type(named).__name__) if name is None else name
        prose, notes = read_docstring(inspect.getdoc(named) or _routine(named).__doc__)
        try:
            schema = None if parameters is None else _checked_schema(parameters)
            signature = _read_signature(function, schema, notes)
        except UsageError as error:
            raise UsageError(f"Tool {tool_name!r}: {error}") from None
        return Tool(
            tool_name,
            prose if description is None else description,
            signature.shape.schema,
            function,
            replay=replay,
            approval=approval,
            approval_timeout=approval_timeout,
            timeout=timeout,
            read_only=read_only,
            sequential=sequential,
            background=background,
            label=label,
            repair=repair,
            signature=signature,
        )

    return define if function is None else define(function)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_timeout(value: Any) -> bool:
    return value is None or (_is_number(value) and value > 0)


def _is_plain_function(value: Any) -> bool:
    return callable(value) and not inspect.iscoroutinefunction(_routine(value))


def _routine(function: Any) -> Any:
    """Return the function that runs when a partial or a callable object is called."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isroutine(function) or inspect.isclass(function) or inspect.iscoroutinefunction(function):
        return function
    return type(function).__call__


def _checked_schema(parameters: Any) -> dict[str, Any]:
    if not isinstance(parameters, dict) or parameters.get("type") != "object":
        raise UsageError('parameters= must be a JSON Schema with "type": "object".')
    schema: dict[str, Any] = checked_json(parameters, "parameters=")
    try:
        Validator(schema).check_schema()
    except UsageError as error:
        raise UsageError(f"parameters= is not a valid JSON Schema: {error}.") from None
    return schema


def _read_signature(
    function: Any, schema: dict[str, Any] | None, notes: Mapping[str, str] = {}
) -> _Signature:
    routine = _routine(function)
    if inspect.isgeneratorfunction(routine) or inspect.isasyncgenfunction(routine):
        raise UsageError(
            "a generator cannot be a tool. Return one result, and report progress on a ToolContext."
        )
    try:
        declared = inspect.signature(function).parameters
    except (TypeError, ValueError, NameError) as error:
        raise UsageError(f"its signature cannot be read: {error}.") from None
    # What a partial has filled in is the host's business: the model can neither see nor replace it.
    hidden = tuple(function.keywords) if isinstance(function, partial) else ()
    parameters = [each for each in declared.values() if each.name not in hidden]
    names = _visible_names(function.func if isinstance(function, partial) else function)
    members, contexts, takes_any = [], [], False
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            if schema is None or each.kind is each.VAR_POSITIONAL:
                raise UsageError(
                    f"parameter {each.name!r}: *args has no schema, and **kwargs needs parameters=."
                )
            takes_any = True
        elif _is_context(annotation := _resolve(each, names, needed=schema is None)):
            contexts.append(each.name)
        else:
            members.append(Member(each.name, annotation, each.default is each.empty, each.default))
    hidden += tuple(contexts)
    accepted = frozenset(member.name for member in members)
    if schema is None:
        shapes = Shapes(names)
        shape = shapes.members(members, notes, "parameter")
        shape = Shape(checked_json(shapes.document(shape), "its schema"), shape.build)
    else:
        shape = Shape(schema)
        for name in schema.get("properties", {}):
            if name in hidden or not (takes_any or name in accepted):
                raise UsageError(
                    f"parameters= has {name!r}, which the function does not take from the model."
                )
        for member in members:
            if member.required and "properties" in schema and member.name not in schema["properties"]:
                raise UsageError(f"parameter {member.name!r} has no default and is not in parameters=.")
    positional = tuple(each for each in parameters if each.kind is each.POSITIONAL_ONLY)
    required = tuple(member.name for member in members if member.required)
    return _Signature(shape, tuple(contexts), positional, required, None if takes_any else accepted, hidden)


def _visible_names(function: Any) -> dict[str, Any]:
    """Return the names that string annotations may use, with those of any function that encloses this one."""
    routine = inspect.unwrap(_routine(inspect.unwrap(function)))
    module = sys.modules.get(getattr(routine, "__module__", ""))
    names: dict[str, Any] = getattr(routine, "__globals__", None) or getattr(module, "__dict__", {})
    enclosing: dict[str, Any] = {}
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        scope = f"{frame.f_code.co_qualname}.<locals>."
        if frame.f_globals is names and getattr(routine, "__qualname__", "").startswith(scope):
            enclosing = {**frame.f_locals, **enclosing}
        frame = frame.f_back
    return {**names, **enclosing}


def _resolve(parameter: inspect.Parameter, names: dict[str, Any], *, needed: bool) -> Any:
    annotation, where = parameter.annotation, f"parameter {parameter.name!r}"
    if needed and annotation is parameter.empty:
        hint = (
            " Make the tool from a bound method: tool(instance.method)." if parameter.name == "self" else ""
        )
        raise UsageError(f"{where} has no annotation.{hint}")
    if type(parameter.default).__name__ == "FieldInfo":
        raise UsageError(f"{where} would get a Field as its value. Write Annotated[type, Field(...)].")
    try:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, names, {}, include_extras=True)["it"]
    except Exception as error:
        if isinstance(annotation, str) and _CONTEXT_TEXT.fullmatch(annotation):
            return ToolContext
        if needed:
            raise UsageError(f"{where}: its annotation cannot be resolved: {error}.") from None
        return Any


def _is_context(annotation: Any) -> bool:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _is_context(args[0])
    if origin in (Union, UnionType):
        return all(arg is NoneType or _is_context(arg) for arg in args)
    return (origin or annotation) is ToolContext


def _as_content(content: str | Text | Image | Iterable[str | Text | Image]) -> tuple[Text | Image, ...]:
    blocks: Any = content if isinstance(content, list | tuple) else [content]
    return tuple([Text(block) if isinstance(block, str) else block for block in blocks])


@frozen
class ToolResult:
    """What a tool may return to say more than its content.

    `content` is a string, a block or a list of both. `details` is JSON for the host, which the model
    never sees. `usage` is what the tool itself spent on models.
    """

    content: tuple[Text | Image, ...] = field(converter=_as_content)
    details: Any = field(default=None, kw_only=True)
    is_error: bool = field(default=False, kw_only=True)
    usage: Usage | None = field(default=None, kw_only=True)


def as_result(value: object) -> ToolResult:
    """Return what a tool returned as a result that can be stored, or raise `UsageError`."""
    if value is None:
        return ToolResult(())
    if isinstance(value, ToolResult):
        if not isinstance(value.is_error, bool):
            raise UsageError(f"The result's is_error must be a bool, not {value.is_error!r:.80}.")
        return ToolResult(
            [_checked_block(block) for block in value.content],
            details=checked_json(value.details, "The result's details"),
            is_error=value.is_error,
            usage=None if value.usage is None else checked_usage(value.usage),
        )
    blocks = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, str) or any(isinstance(block, Text | Image) for block in blocks):
        return ToolResult([_checked_block(block) for block in blocks])
    try:
        return ToolResult(dumps(_plain(value, [])))
    except Exception as error:  # the host's own serialisers run in there
        raise UsageError(f"The result cannot be stored as JSON: {str(error) or repr(error)}") from error


def _checked_block(block: object) -> Text | Image:
    if isinstance(text := block.text if isinstance(block, Text) else block, str):
        return Text(checked_json(text, "The result"))
    if isinstance(block, Text):
        raise UsageError(f"The result's Text must hold a string, not {type(block.text).__name__}.")
    if not isinstance(block, Image):
        raise UsageError(f"The result's content must be strings, Text or Image, not {type(block).__name__}.")
    if not isinstance(block.data, str) or not isinstance(block.media_type, str):
        raise UsageError("The result's Image must have strings as its data (base64) and media_type.")
    return block


def checked_usage(usage: object) -> Usage:
    if isinstance(usage, Usage):
        counts = usage.input, usage.output, usage.cache_read, usage.cache_write, usage.reasoning
        priced = usage.cost is None or _is_number(usage.cost)
        if priced and all(type(count) is int and 0 <= count < 2**53 for count in counts):
            return usage
    raise UsageError(f"Usage must be a Usage of whole token counts and a finite cost: {usage!r:.200}")


def _plain(value: Any, parents: list[int]) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value, parents)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"it holds {value}.")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal | PurePath | UUID | datetime.timedelta):
        return str(value)
    if id(value) in parents:
        raise ValueError("it holds a cycle.")
    if len(parents) >= MAX_JSON_DEPTH:
        raise ValueError(f"it is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")
    if hasattr(type(value), "model_dump"):
        return _plain(value.model_dump(mode="json"), parents)
    parents = [*parents, id(value)]
    if (members := _members_of(value)) is not None:
        data = {_plain_key(key): _plain(member, parents) for key, member in members.items()}
        if len(data) < len(members):
            raise ValueError("two of its keys are the same as text.")
        return data
    if isinstance(value, list | tuple | deque | range | ValuesView | Set):
        items = [_plain(item, parents) for item in value]
        # The order of a set differs from one process to the next.
        return sorted(items, key=_sort_key) if isinstance(value, set | frozenset) else items
    raise ValueError(f"it holds a value of type {type(value).__name__}.")


def _members_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if attrs.has(cls := type(value)):
        names = [each.name for each in attrs.fields(cls)]
    elif dataclasses.is_dataclass(cls):
        names = [each.name for each in dataclasses.fields(cls)]
    elif isinstance(value, tuple) and hasattr(cls, "_fields"):
        names = cls._fields
    else:
        return None
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def _plain_key(key: object) -> str:
    plain = _plain(key, [])
    if isinstance(plain, list | dict):
        raise ValueError(f"it has a key of type {type(key).__name__}.")
    return plain if isinstance(plain, str) else dumps(plain)


def _sort_key(item: Any) -> tuple[bool, Any]:
    return (False, item) if isinstance(item, int | float) else (True, dumps(item))
