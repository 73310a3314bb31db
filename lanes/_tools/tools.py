"""Tool definitions: what the model is told, how its arguments reach a function, and what comes back."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Literal, TypedDict, Unpack, overload

from attrs import field, frozen

from lanework.lanes._records.limits import checked_list
from lanework.lanes._tools.companions import Companion
from lanework.lanes._tools.docstrings import read_docstring
from lanework.lanes._tools.mending import decode_strings
from lanework.lanes._tools.shape import build
from lanework.lanes._tools.signatures import Signature, read_signature, routine_of
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.validation import InvalidArguments, Validator
from lanework.providers.encoding import checked_json, is_number
from lanework.providers.errors import UsageError
from lanework.providers.model import ToolSpec

_Approval = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]]
_Repair = Callable[[dict[str, Any]], dict[str, Any]]
_Recover = Callable[..., Any] | Literal["ask"]

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def _as_aliases(names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, dict):
        raise UsageError("aliases= is a list of the tool's former names. To rename a parameter, use repair=.")
    return tuple(checked_list(names, "aliases="))


def _as_uses(tools: Iterable["Tool"]) -> tuple["Tool", ...]:
    return tuple(checked_list(tools, "uses="))


@frozen(eq=False)
class Tool:
    """A function that a model may call.

    Make one with `tool`, which describes the options. Calling the object calls the plain function.

    Attributes:
        parameters: The JSON Schema of the arguments.
        function: The function that was given.
        spec: The name, description and schema, as the model is sent them.
        is_async: Whether it runs on the host's loop. If not, it runs in a thread.
    """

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
    recover: _Recover | None = field(default=None, kw_only=True, repr=False)
    undo: Callable[..., Any] | None = field(default=None, kw_only=True, repr=False)
    aliases: tuple[str, ...] = field(default=(), kw_only=True, repr=False, converter=_as_aliases)
    uses: tuple["Tool", ...] = field(default=(), kw_only=True, repr=False, converter=_as_uses)
    deferred: bool = field(default=False, kw_only=True, repr=False)
    _signature: Signature = field(default=None, kw_only=True, repr=False)
    spec: ToolSpec = field(init=False, repr=False)
    is_async: bool = field(init=False, repr=False)
    _validator: Validator = field(init=False, repr=False)
    _recover: Companion | None = field(init=False, repr=False)
    _undo: Companion | None = field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        # The class is frozen, so the fields that follow from the others are set past its guard.
        derive = partial(object.__setattr__, self)
        try:
            self._check_options()
            if self._signature is None:
                # `Tool(...)` was called directly, so `tool` has not checked the schema or read the function.
                derive("parameters", _checked_schema(self.parameters))
                derive("_signature", read_signature(self.function, self.parameters))
            derive("_recover", self._companion("recover", self.recover))
            derive("_undo", self._companion("undo", self.undo))
        except UsageError as error:
            raise UsageError(f"Tool {self.name!r}: {error}") from None
        # A union or a `$ref` at the root need not say that arguments are an object, but providers demand it.
        derive("spec", ToolSpec(self.name, self.description, self.parameters | {"type": "object"}))
        derive("is_async", inspect.iscoroutinefunction(routine_of(self.function)))
        derive("_validator", Validator(self.parameters, from_python=self._signature.is_derived))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the plain function, with no validation, hooks or approval."""
        return self.function(*args, **kwargs)

    @property
    def agent(self) -> Any:
        """The `Agent` that this tool runs, if `Agent.as_tool` made it, or else None."""
        owner = getattr(self.function, "__self__", None)
        return getattr(owner, "_delegates_to", None)

    def validate(self, args: dict[str, Any]) -> None:
        """Raise `InvalidArguments`, with text meant for the model, unless the arguments fit.

        They must fit the schema, every bound on the parameters, and the validators of their types.
        Those validators run, but the tool's function does not.

        The schema is checked first, so a before validator cannot admit what it refuses. Use `repair` for
        that. Hooks and approvals see the model's JSON, and the function gets what the validators made of it.

        On a union, a bound holds for the members that it can apply to, and None always passes. Groups of
        bounds count, and `Timezone` is checked by its UTC offset. A record's field may also have `Field(...)`
        as its default, or bounds in `metadata=`, such as `{"le": 5}`. attrs validators and converters may be
        on a field or in `Annotated`. A pydantic model, or a dataclass that uses pydantic's decorators, is
        checked by pydantic, which ignores `Timezone`.

        In `Annotated`, a string is a description. `Unit`, and metadata that states no constraint, have no
        effect. Nor have `Field(alias=)` outside a pydantic class and your own subclass of `BaseMetadata`, and
        for those two a warning is logged. `tool` raises `UsageError` for an async validator, for `Field(...)`
        as the default of a function's parameter, and for a bound that cannot apply to its type.
        """
        if problems := self._validator.problems(args) or self._misfits(args):
            raise self._invalid(problems)
        # Some checks happen only as the values are built, and they too must refuse a call before a hook sees
        # it or a person is asked. The values are not kept, since another process may run the call.
        self._build(args)

    def _accept(self, args: dict[str, Any]) -> dict[str, Any]:
        """Validate a model's arguments, and return them with what it wrongly sent as JSON strings decoded."""
        try:
            self.validate(args)
        except InvalidArguments:
            if (mended := decode_strings(self._validator, args)) is args:
                raise
            self.validate(mended)
            return mended
        return args

    def _build(self, args: dict[str, Any]) -> dict[str, Any]:
        try:
            values: dict[str, Any] = build(self._signature.shape, args)
        except InvalidArguments as error:
            raise self._invalid([str(error)]) from error
        return values

    def _bind(self, args: dict[str, Any], context: ToolContext[Any]) -> Callable[[], Any]:
        """Return the call, ready to make, with a private copy of valid arguments as the annotated types."""
        signature = self._signature
        values = self._build(args)
        values.update(dict.fromkeys(signature.contexts, context))
        positional = [values.pop(each.name, each.default) for each in signature.positional]
        return partial(self.function, *positional, **values)

    def _companion(self, option: str, given: object) -> Companion | None:
        def takes(name: str) -> bool:
            return self._signature.takes(name) or (option, name) == ("undo", "result")

        if not callable(given):
            return None
        return Companion(given.function if isinstance(given, Tool) else given, takes, option)

    def _values(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return what the function gets for these arguments, its defaults included."""
        return self._signature.defaults | self._build(args)

    def _misfits(self, args: dict[str, Any]) -> list[str]:
        """A schema that was given by hand may allow what the function cannot take."""
        signature = self._signature
        unknown = [name for name in args if not signature.takes(name)]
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
            "recover": (self.recover in (None, "ask") or callable(self.recover), 'a function or "ask"'),
            "undo": (
                self.undo is None or (callable(self.undo) and not self.read_only),
                "a function, on a tool that is not read_only",
            ),
            "aliases": (all(isinstance(each, str) for each in self.aliases), "a list of names"),
            "uses": (all(isinstance(each, Tool) for each in self.uses), "a list of tools"),
            "deferred": (isinstance(self.deferred, bool), "a bool"),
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
    recover: _Recover | None
    undo: Callable[..., Any] | None
    aliases: Iterable[str]
    uses: Iterable[Tool]
    deferred: bool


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
    recover: _Recover | None = None,
    undo: Callable[..., Any] | None = None,
    aliases: Iterable[str] = (),
    uses: Iterable[Tool] = (),
    deferred: bool = False,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function, as `@tool`, `@tool(...)` or `tool(function, ...)`.

    The annotations give the schema that the model sees, and the docstring gives the descriptions. Bounds
    and validators in `Annotated[...]` are checked before hooks and approval. An async function runs on
    the host's loop, and a plain one in a thread. A call that a crash interrupted is not run again unless
    `replay` is "safe" or `recover` finds that it took no effect. The model is told that its outcome is
    unknown.

    Example:
        @tool(approval=True)
        async def refund(order: str, amount: Annotated[Decimal, Field(gt=0, le=100)]) -> str:
            "Pay money back to the customer."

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
        repair: Mends the model's arguments before they are validated. It also carries the calls that wait
            over a deploy that changes the parameters.
        recover: Asks the outside system about a call that a crash or a timeout cut off, and returns `Done`,
            `NotDone`, or None if it cannot tell. It takes any of the tool's parameters and a `ToolContext`.
            It must only read, since it may run more than once. "ask" leaves it to `Lane.settle`.
        undo: Takes a finished call back, for `Lane.undo`, and refuses by raising. It takes what `recover`
            may, and `result`: the call's `ToolResultMessage`, or its text if annotated `str`. If it is itself
            a tool, its `replay`, `recover` and `timeout` apply.
        aliases: The tool's former names, by which stored calls still find it.
        uses: The tools that it calls with `ToolContext.call`, so that an undo finds them. Those that the
            agent has, or that the function names itself, need not be listed.
        deferred: Keep it out of requests until the model has found it with the tool `load_tools`.

    Raises:
        UsageError: An option is wrong, a parameter's type has no JSON Schema, or a bound on a parameter
            cannot be enforced.

    Notes:
        If the arguments are invalid after `repair`, JSON that was sent as a string is decoded, at any depth,
        where the schema allows that type and no string. So is a whole arguments object that was encoded
        twice, but never "null". Hooks, approvals, events and a call that resumes have the decoded arguments,
        and the model's own message keeps the strings.

        A schema in `parameters` may have a union or a `$ref` at its root, but a `$ref` is never fetched.
        Without `$schema` its draft is 2020-12, unless a list in `items` or a boolean `exclusiveMinimum` or
        `exclusiveMaximum` shows an older one. Its patterns are JavaScript's (ECMA-262): Unicode properties
        and named groups work, the digit and word classes are ASCII, and `$` allows no final newline. A
        pattern that is valid only in Python, such as `(?i)abc`, is read as Python's. So are patterns in
        annotations, and the `patternProperties` of other subschemas when `unevaluatedProperties` reads them.
    """

    def define(function: Callable[..., Any]) -> Tool:
        if isinstance(function, Tool):
            raise UsageError(f"{function.name!r} is already a tool. To redefine it, pass its .function.")
        if not callable(function):
            raise UsageError(f"tool() takes a function, not {function!r:.80}. Give options by keyword.")
        # A partial has no name or docstring of its own, unless the host gave it those.
        named = function
        while isinstance(named, partial) and not hasattr(named, "__name__"):
            named = named.func
        tool_name: Any = name
        if name is None:
            tool_name = getattr(named, "__name__", type(named).__name__)
        prose, notes = read_docstring(inspect.getdoc(named) or routine_of(named).__doc__)
        if description is not None:
            prose = description
        try:
            schema = None
            if parameters is not None:
                schema = _checked_schema(parameters)
            signature = read_signature(function, schema, notes)
        except UsageError as error:
            raise UsageError(f"Tool {tool_name!r}: {error}") from None
        return Tool(
            tool_name,
            prose,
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
            recover=recover,
            undo=undo,
            aliases=aliases,
            uses=uses,
            deferred=deferred,
            signature=signature,
        )

    if function is None:
        return define
    return define(function)


def _is_timeout(value: Any) -> bool:
    return value is None or (is_number(value) and value > 0)


def _is_plain_function(value: Any) -> bool:
    return callable(value) and not inspect.iscoroutinefunction(routine_of(value))


def _checked_schema(parameters: Any) -> dict[str, Any]:
    kinds = parameters.get("type", "object") if isinstance(parameters, dict) else None
    if kinds != "object" and not (isinstance(kinds, list) and "object" in kinds):
        raise UsageError('parameters= must be a JSON Schema that allows "type": "object".')
    schema: dict[str, Any] = checked_json(parameters, "parameters=")
    try:
        Validator(schema).check_schema()
    except UsageError as error:
        raise UsageError(f"parameters= is not a valid JSON Schema: {error}.") from None
    return schema
