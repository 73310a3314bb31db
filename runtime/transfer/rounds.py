"""Pi sends a round as it stands in the file, while ours is stored in the order that things finished."""

from collections import Counter
from collections.abc import Container

from attrs import evolve

from lanework.lanes import CustomEntry, Entry, MessageEntry
from lanework.providers import AssistantMessage, ToolResultMessage


def in_request_order(entries: list[Entry], tip: str | None, fixed: Container[str]) -> list[Entry]:
    """Put each round's results in call order, ahead of the custom entries that landed among them.

    Entries trade places and ids, so none moves past the tip or a branching point, and `fixed` ones stay.
    """
    children = Counter([tip, *(entry.parent_id for entry in entries)])
    rounds: list[tuple[AssistantMessage, list[Entry]]] = []
    open_at: dict[str | None, list[Entry]] = {}
    for entry in entries:
        members = open_at.pop(entry.parent_id, None) if children[entry.parent_id] == 1 else None
        if isinstance(entry, MessageEntry) and isinstance(entry.message, AssistantMessage):
            rounds.append((entry.message, open_at.setdefault(entry.id, [])))
        elif members is not None and (isinstance(entry, CustomEntry) or _call_id(entry) is not None):
            open_at[entry.id] = members
            if entry.id not in fixed:
                members.append(entry)
    moved: dict[str, Entry] = {}
    for reply, members in rounds:
        order: dict[str | None, int] = {call.id: n for n, call in enumerate(reply.tool_calls)}
        ordered = sorted(members, key=lambda entry: order.get(_call_id(entry), len(order)))
        for place, entry in zip(members, ordered, strict=True):
            moved[place.id] = evolve(entry, id=place.id, parent_id=place.parent_id)
    return [moved.get(entry.id, entry) for entry in entries]


def _call_id(entry: Entry) -> str | None:
    message = entry.message if isinstance(entry, MessageEntry) else None
    return message.call_id if isinstance(message, ToolResultMessage) else None
