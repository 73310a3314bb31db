"""What a method is: a typed function, whose signature is both its schema and its check."""

import difflib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypedDict, TypeVar, Unpack, get_args, get_type_hints

from attrs import evolve, frozen

from lanework.providers import to_json
from lanework.runtime import Lane, Session, Submission
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.errors import ProtocolError
from lanework.runtime._protocol.messages import Json, RpcRequest, failure, success
from lanework.runtime._protocol.shapes import Member, Reader, members_of

_Function = TypeVar("_Function", bound=Callable[..., Awaitable[Any]])


@frozen
class Receipt:
    """For a committed input or decision. `lane.result` waits for its outcome."""

    id: str


class Traits(TypedDict, total=False):
    # It may change the session.
    writes: bool
    # It may take long, so it does not hold up the requests behind it.
    waits: bool
    # It is an input verb: it makes its lane if need be, and its session too unless `create` is false. Its
    # `metadata` is a run's.
    takes_input: bool


@frozen(kw_only=True)
class Method:
    name: str
    summary: str
    function: Callable[..., Awaitable[Any]]
    # The leading arguments that the door supplies, by type.
    handles: tuple[type, ...]
    params: dict[str, Member]
    result: Any
    reader: Reader
    writes: bool = False
    waits: bool = False
    takes_input: bool = False

    async def call(self, caller: Caller, params: Any, *others: object) -> Any:
        """Check the parameters and the caller's rights, and return the result as JSON."""
        arguments = self.reader.read(params)
        caller = evolve(caller, method=self.name, params=params)
        supplied: dict[type, object] = {type(each): each for each in (caller, *others)}
        if Session in self.handles or Lane in self.handles:
            may_create = self.takes_input and arguments.pop("create", True)
            supplied[Session] = session = await caller.open(
                arguments.pop("session"),
                writes=self.writes,
                create_with={} if may_create else None,
                overlay=arguments.get("metadata") if self.takes_input else None,
            )
            if Lane in self.handles:
                supplied[Lane] = await session.lane(arguments.pop("lane", "main"), create=self.takes_input)
        if self.waits:
            caller.on_begun()
        result = await self.function(*[supplied[kind] for kind in self.handles], **arguments)
        return to_json(Receipt(result.id) if isinstance(result, Submission) else result)


class Table:
    """Methods by name. Parameters annotated with one of `handles` come from the door, not the wire."""

    def __init__(self, *handles: type) -> None:
        self.methods: dict[str, Method] = {}
        self._handles = (Caller, Session, Lane, *handles)

    def __or__(self, other: "Table") -> "Table":
        both = Table()
        both.methods = self.methods | other.methods
        return both

    def find(self, name: str) -> Method:
        if name not in self.methods:
            close = difflib.get_close_matches(name[:80], self.methods, n=1)
            hint = f"Did you mean {close[0]}?" if close else "protocol.info lists them."
            raise ProtocolError("method_not_found", f"There is no method {name!r:.80}. {hint}")
        return self.methods[name]

    async def answer(self, request: RpcRequest, caller: Caller, *others: object) -> Json:
        try:
            return success(request.id, await self.find(request.method).call(caller, request.params, *others))
        except Exception as error:
            return failure(request.id, error)

    def method(self, name: str, **traits: Unpack[Traits]) -> Callable[[_Function], _Function]:
        def add(function: _Function) -> _Function:
            self._add(name, function, get_type_hints(function), traits)
            return function

        return add

    def forward(self, function: Callable[..., Awaitable[Any]], **traits: Unpack[Traits]) -> None:
        """Offer a method of `Lane` or `Session` as it is."""
        owner = {"Lane": Lane, "Session": Session}[function.__qualname__.partition(".")[0]]
        name = f"{owner.__name__.lower()}.{function.__name__}"
        self._add(name, function, get_type_hints(function) | {"self": owner}, traits)

    def _add(self, name: str, function: Callable[..., Any], hints: dict[str, Any], traits: Traits) -> None:
        handles: list[type] = []
        params: dict[str, Member] = {}
        for each in inspect.signature(function).parameters.values():
            hint = hints[each.name]
            if hint in self._handles:
                handles.append(hint)
            elif each.kind is each.VAR_KEYWORD:
                params |= members_of(get_args(hint)[0])
            else:
                params[each.name] = Member(hint, each.default is each.empty, each.default)
        if traits.get("takes_input"):
            params["create"] = Member(bool, False, True)
        if Lane in handles:
            params = {"lane": Member(str, False, "main")} | params
        if Lane in handles or Session in handles:
            params = {"session": Member(str, True)} | params
        self.methods[name] = Method(
            name=name,
            summary=inspect.cleandoc(function.__doc__ or "").partition("\n\n")[0],
            function=function,
            handles=tuple(handles),
            params=params,
            result=Receipt if hints["return"] is Submission else hints["return"],
            reader=Reader(params, "params"),
            **traits,
        )
