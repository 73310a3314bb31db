"""Typed state that follows the branch.

Each change stores the whole value in a custom entry, and the lane and every later entry name the entry that
is current. So a fork or a navigation finds the value as it was, and reading it is one look-up.

A transition cannot run the host's code. An update is therefore worked out beforehand, from the value as it
stands, and is committed with the call's result only if no other has come in between.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from attrs import field, frozen

from lanework.hooks.host_code import describe_error
from lanework.lanes._records.limits import checked_name
from lanework.lanes._records.plain_json import plain_json
from lanework.lanes._tools.schema import shape_of
from lanework.lanes._tools.shape import Shape, build
from lanework.lanes._tools.validation import InvalidArguments, Validator
from lanework.providers import UsageError
from lanework.providers.encoding import checked_json

_T = TypeVar("_T")


@frozen(eq=False)
class Document(Generic[_T]):
    """A piece of an app's state, such as a cart or a plan, that is kept with the conversation.

    Tools change it with `ToolContext.update`, and `Lane.read` and frames show it. It follows the branch: a
    fork, or a lane that has navigated, sees it as it was there. The model does not see it.

    Example:
        @dataclass
        class Cart:
            items: list[str] = field(default_factory=list)

        cart = Document("cart", Cart)

        def add(context: ToolContext, item: str) -> None:
            context.update(cart, lambda value: value.items.append(item))

    Args:
        name: What it is stored under.
        type: Any type that a tool's parameter may have. It starts as `type()`, so every field needs a
            default. That also lets stored values load after the type has gained a field.

    Raises:
        UsageError: The type has no JSON Schema, or `type()` fails.
    """

    name: str
    type: Callable[[], _T]
    _shape: Shape = field(init=False, repr=False)
    _validator: Validator = field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        checked_name(self.name, "A document's name")
        # The class is frozen, so the fields that follow from the others are set past its guard.
        object.__setattr__(self, "_shape", shape_of(self.type))
        object.__setattr__(self, "_validator", Validator(self._shape.schema))
        try:
            self.type()
        except Exception as error:
            raise UsageError(
                f"The document {self.name!r} starts as its type called with no arguments, so give every "
                f"field a default. {describe_error(error)}"
            ) from error


Update = tuple[Document[Any], Callable[[Any], Any]]


def checked_document(document: Document[_T]) -> Document[_T]:
    if not isinstance(document, Document):
        raise UsageError(f"Expected a Document, not {document!r:.80}.")
    return document


def load(document: Document[_T], stored: list[Any]) -> _T:
    """Return a private copy of the value. `stored` holds its JSON, or is empty if it was never changed."""
    if not stored:
        return document.type()
    try:
        if problems := document._validator.problems(stored[0]):
            raise InvalidArguments("; ".join(problems))
        value: _T = build(document._shape, stored[0])
    except InvalidArguments as error:
        raise UsageError(f"The document {document.name!r} does not fit its type: {error}") from None
    return value


def updated(name: str, stored: list[Any], updates: Iterable[Update]) -> list[Any]:
    """Return what is stored once those of the `updates` that concern this document are applied."""
    for document, function in updates:
        if document.name != name:
            continue
        value = _changed_by(function, document, stored)
        stored = [checked_json(plain_json(value), f"The document {name!r}")]
        # What could not be read again must not be stored.
        load(document, stored)
    return stored


def _changed_by(function: Callable[[Any], Any], document: Document[Any], stored: list[Any]) -> Any:
    value = load(document, stored)
    before = plain_json(value)
    returned = function(value)
    if inspect.iscoroutine(returned):
        returned.close()
        raise UsageError("A document is updated by a plain function, not an async one.")
    if returned is None or returned is value:
        return value
    if isinstance(value, int | float | str | tuple | frozenset):
        return returned
    # A function that changes the value in place may return something else, as `list.pop` does.
    if not isinstance(returned, type(value)):
        return value
    # What `pop` or `setdefault` returns of a nested dict would otherwise take the place of the whole.
    if plain_json(value) != before:
        raise UsageError(
            "The function changed the value in place, and also returned another of the same type. Do only "
            "one of the two: a def with no return, or a new value."
        )
    return returned
