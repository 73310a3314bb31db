"""JSON that refuses to be changed in place, for what history, events and hooks all share."""

from typing import Any, NoReturn

_DEEPEST = 250  # Past the limit on nesting: such a value is refused elsewhere, and must not overflow here.


def _refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError("A call's arguments are read-only. Change a copy: copy.deepcopy(call.args).")


class _Dict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _List(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def read_only(data: Any, _depth: int = 0) -> Any:
    """Return a copy that equals `data` and cannot be changed. Copying that gives plain JSON again."""
    if type(data) is dict and _depth < _DEEPEST:
        return _Dict({key: read_only(value, _depth + 1) for key, value in data.items()})
    if type(data) is list and _depth < _DEEPEST:
        return _List([read_only(value, _depth + 1) for value in data])
    return data
