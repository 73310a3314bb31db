"""A session's tree in the order in which it is drawn."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

from lanework.lanes import Entry
from lanework.runtime import EntryOutline

_Node = TypeVar("_Node", bound=Entry | EntryOutline)


def walk(entries: list[_Node]) -> Iterator[tuple[str, _Node]]:
    """Depth first, without recursion. Only a fork in the tree indents, so a long line stays straight."""
    children = defaultdict[str | None, list[_Node]](list)
    for entry in entries:
        children[entry.parent_id].append(entry)
    stack: list[tuple[str, str, _Node]] = []

    def push(parent: str | None, rails: str) -> None:
        siblings = children[parent]
        for child in reversed(siblings):
            if len(siblings) == 1:
                own, below = "", ""
            elif child is siblings[-1]:
                own, below = "└─ ", "   "
            else:
                own, below = "├─ ", "│  "
            stack.append((rails + own, rails + below, child))

    push(None, "")
    while stack:
        own, below, entry = stack.pop()
        yield own, entry
        push(entry.id, below)
