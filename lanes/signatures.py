"""Reading a function's signature: what the model may pass, and where the context goes."""

import inspect
import re
import sys
from collections.abc import Mapping
from functools import partial
from types import FrameType, NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from attrs import frozen

from lanework.lanes.schema import Member, Shape, Shapes
from lanework.lanes.tool_context import ToolContext
from lanework.providers.encoding import checked_json
from lanework.providers.errors import UsageError

# For annotations that name what was imported only under TYPE_CHECKING.
_CONTEXT_TEXT = re.compile(r"""['"]?(Optional\[)?(\w+\.)*ToolContext(\[.*\])?(\]| *\| *None)?['"]?""")


@frozen
class Signature:
    """How arguments reach a function. `accepted` is None if it takes any keyword that is not `hidden`."""

    shape: Shape
    contexts: tuple[str, ...]
    positional: tuple[inspect.Parameter, ...]
    required: tuple[str, ...]
    accepted: frozenset[str] | None
    hidden: tuple[str, ...]


def routine_of(function: Any) -> Any:
    """Return the function that runs when a partial or a callable object is called."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isroutine(function) or inspect.isclass(function) or inspect.iscoroutinefunction(function):
        return function
    return type(function).__call__


def read_signature(function: Any, schema: dict[str, Any] | None, notes: Mapping[str, str] = {}) -> Signature:
    routine = routine_of(function)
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
    return Signature(shape, tuple(contexts), positional, required, None if takes_any else accepted, hidden)


def _visible_names(function: Any) -> dict[str, Any]:
    """Return the names that string annotations may use, with those of any function that encloses this one."""
    routine = inspect.unwrap(routine_of(inspect.unwrap(function)))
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
