"""Reading a function's signature: what the model may pass, and where the context goes."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Mapping
from functools import partial
from types import FrameType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from attrs import evolve, frozen

from lanework.lanes._tools.constraints import CannotEnforce
from lanework.lanes._tools.markers import enforced, is_attrs_field, is_pydantic_field
from lanework.lanes._tools.members import Member
from lanework.lanes._tools.schema import Shapes
from lanework.lanes._tools.shape import Refusal, Shape, build, build_at
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.validation import Schema, Validator
from lanework.providers.encoding import checked_json
from lanework.providers.errors import UsageError

# A host may import ToolContext only under TYPE_CHECKING. The annotation is then known by its text alone.
_CONTEXT_TEXT = re.compile(r"""['"]?(Optional\[)?(\w+\.)*ToolContext(\[.*\])?(\]| *\| *None)?['"]?""")


@frozen
class Signature:
    """How arguments reach a function."""

    shape: Shape
    # The parameters that are given the ToolContext.
    contexts: tuple[str, ...]
    positional: tuple[inspect.Parameter, ...]
    required: tuple[str, ...]
    # The names that the model may pass, or None if the function takes any that is not hidden.
    accepted: frozenset[str] | None
    hidden: tuple[str, ...]
    # Whether the schema was made from the annotations, and not given as `parameters=`.
    is_derived: bool
    defaults: dict[str, Any]

    def takes(self, name: str) -> bool:
        """Return whether the model may pass an argument of this name."""
        if name in self.hidden:
            return False
        return self.accepted is None or name in self.accepted


def routine_of(function: Any) -> Any:
    """Return the function that runs when a partial or a callable object is called."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isroutine(function) or inspect.isclass(function) or inspect.iscoroutinefunction(function):
        return function
    return type(function).__call__


def read_signature(function: Any, schema: Schema | None, notes: Mapping[str, str] = {}) -> Signature:
    """Read a tool's function, or raise `UsageError`. `schema` is its `parameters=`, if it was given."""
    routine = routine_of(function)
    if inspect.isgeneratorfunction(routine) or inspect.isasyncgenfunction(routine):
        raise UsageError(
            "a generator cannot be a tool. Return one result, and report progress on a ToolContext."
        )
    try:
        declared = inspect.signature(function).parameters
    except (TypeError, ValueError, NameError) as error:
        raise UsageError(f"its signature cannot be read: {error}.") from None
    hidden: tuple[str, ...] = ()
    if isinstance(function, partial):
        # What a partial has filled in is the host's business: the model can neither see nor replace it.
        hidden = tuple(function.keywords)
        function = function.func
    parameters = [each for each in declared.values() if each.name not in hidden]
    names = _visible_names(function)
    members, contexts, takes_any = {}, [], False
    for each in parameters:
        if each.kind is each.VAR_KEYWORD and schema is not None:
            takes_any = True
            continue
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise UsageError(f"parameter {each.name!r}: *args has no schema, and **kwargs needs parameters=.")
        annotation = _resolve(each, names, needed=schema is None)
        if _is_context(annotation):
            contexts.append(each.name)
        else:
            members[each.name] = Member(annotation, each.default is each.empty, each.default)
    hidden += tuple(contexts)
    accepted = None
    if not takes_any:
        accepted = frozenset(members)
    if schema is None:
        shape = _derived_shape(members, notes, names)
        if hasattr(function, "raw_function"):  # Pydantic's `validate_call` has wrapped it.
            shape = _only_checking(shape, members, names)
    else:
        _check_agreement(schema, members, accepted, hidden)
        shape = _given_shape(schema, members, names)
    positional = tuple(each for each in parameters if each.kind is each.POSITIONAL_ONLY)
    required = tuple(name for name, member in members.items() if member.required)
    defaults = {name: member.default for name, member in members.items() if not member.required}
    return Signature(
        shape,
        tuple(contexts),
        positional,
        required,
        accepted,
        hidden,
        is_derived=schema is None,
        defaults=defaults,
    )


def read_parameters(function: Any) -> list[inspect.Parameter]:
    """Return what a function can be passed by name. One that wants the context has that as its annotation."""
    try:
        declared = inspect.signature(function).parameters
    except (TypeError, ValueError, NameError) as error:
        raise UsageError(f"the signature of {function!r:.80} cannot be read: {error}.") from None
    filled_in = function.keywords if isinstance(function, partial) else {}
    names, parameters = _visible_names(function), []
    for each in declared.values():
        if each.name not in filled_in and each.kind is not each.VAR_POSITIONAL:
            annotation = _resolve(each, names, needed=False)
            parameters.append(each.replace(annotation=ToolContext if _is_context(annotation) else annotation))
    return parameters


def _derived_shape(members: dict[str, Member], notes: Mapping[str, str], names: dict[str, Any]) -> Shape:
    shapes = Shapes(names)
    shape = shapes.complete(shapes.of_members(members, notes, "parameter"))
    return evolve(shape, schema=checked_json(shape.schema, "its schema"))


def _only_checking(shape: Shape, members: dict[str, Member], names: dict[str, Any]) -> Shape:
    """Return the shape for a function that applies its own markers, so that none changes a value twice."""
    unmarked = Shapes(names, enforce=False).of_members(members, {}, "parameter")

    def check_and_build(args: Any) -> Any:
        build(shape, args)
        return unmarked.build(args)

    return evolve(shape, build=check_and_build)


def _check_agreement(
    schema: Schema, members: dict[str, Member], accepted: frozenset[str] | None, hidden: tuple[str, ...]
) -> None:
    """Raise `UsageError` unless a schema that was given by hand names what the function takes."""
    if "properties" not in schema:
        return
    for name in schema["properties"]:
        if name in hidden or (accepted is not None and name not in accepted):
            raise UsageError(f"parameters= has {name!r}, which the function does not take from the model.")
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties", "dependentSchemas"}:
        return  # These may bring in further names. A call that lacks one is refused when it is made.
    for name, member in members.items():
        if member.required and name not in schema["properties"]:
            raise UsageError(f"parameter {name!r} has no default and is not in parameters=.")


def _given_shape(schema: Schema, members: dict[str, Member], names: dict[str, Any]) -> Shape:
    """Return a shape that leaves the arguments as plain JSON, yet holds them to the annotations' bounds."""
    checks = {}
    for name, member in members.items():
        try:
            shape = _constrained_shape(member.annotation, names)
        except CannotEnforce as error:
            raise UsageError(f"parameter {name!r}: {error}") from None
        if shape is not None:
            checks[name] = partial(_check_argument, Validator(shape.schema), shape)

    def check_arguments(args: Any) -> Any:
        for name, check in checks.items():
            # The given schema decides whether null is allowed, and no bound applies to it.
            if args.get(name) is not None:
                build_at(name, check, args[name])
        return args

    return Shape(schema, check_arguments)


def _constrained_shape(annotation: Any, names: dict[str, Any]) -> Shape | None:
    """Return the annotation's shape if it has a constraint in it."""
    shapes = Shapes(names)
    try:
        shape = shapes.complete(shapes.of(annotation))
    except CannotEnforce:
        raise
    except UsageError:
        # A type with no schema is a common reason for `parameters=`. Its bounds apply to the JSON itself.
        if get_origin(annotation) is not Annotated:
            return None
        return enforced(Shape({}), Any, get_args(annotation)[1:], lambda data: True)
    if not shapes.has_constraints:
        return None
    return shape


def _check_argument(validator: Validator, shape: Shape, data: Any) -> None:
    if problems := validator.problems(data):
        raise Refusal("; ".join(problems))
    build(shape, data)


def _visible_names(function: Any) -> dict[str, Any]:
    """Return the names that string annotations may use, with those of any function that encloses this one."""
    routine = inspect.unwrap(routine_of(inspect.unwrap(function)))
    module = sys.modules.get(getattr(routine, "__module__", ""))
    names: dict[str, Any] = getattr(routine, "__globals__", None) or getattr(module, "__dict__", {})
    # A function's locals can be reached only through its frame, which is still on the stack when a
    # decorator inside it defines the tool. The innermost frame comes first, and its names win.
    enclosing: dict[str, Any] = {}
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        scope = f"{frame.f_code.co_qualname}.<locals>."
        if frame.f_globals is names and getattr(routine, "__qualname__", "").startswith(scope):
            enclosing = {**frame.f_locals, **enclosing}
        frame = frame.f_back
    return {**names, **enclosing}


def _resolve(parameter: inspect.Parameter, names: dict[str, Any], *, needed: bool) -> Any:
    """Return the parameter's annotation as a type. Unless it is `needed`, one that fails counts as `Any`."""
    annotation, where = parameter.annotation, f"parameter {parameter.name!r}"
    if needed and annotation is parameter.empty:
        problem = f"{where} has no annotation."
        if parameter.name == "self":
            problem += " Make the tool from a bound method: tool(instance.method)."
        raise UsageError(problem)
    default = parameter.default
    if is_pydantic_field(default):
        raise UsageError(f"{where} would get a Field as its value. Write Annotated[type, Field(...)].")
    if is_attrs_field(default) or isinstance(default, dataclasses.Field):
        raise UsageError(f"{where} would get a field as its value. Put its bounds in Annotated[type, ...].")
    try:
        # Each annotation is resolved alone, so that one which is not needed cannot fail the others.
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
