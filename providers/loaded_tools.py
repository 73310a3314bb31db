"""Tools that a model has loaded in the course of a conversation.

They are ordinary members of `Request.tools`, so every model can call them. But a server's cached prefix
begins with the tools, and a new one there costs the whole cache. Some servers therefore take a tool at the
point of the conversation at which it was loaded. Two conventions tell an adapter which and where: loaded
tools come after `LOADER` in the list, and each result of `LOADER` names those that it added in its details.
"""

from collections.abc import Sequence

from attrs import field, frozen

from lanework.providers.messages import ToolResultMessage
from lanework.providers.model import Request, ToolSpec

LOADER = "load_tools"
DETAILS_KEY = "loaded_tools"


def without_loaded(tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
    names = [spec.name for spec in tools]
    return tools[: names.index(LOADER) + 1] if LOADER in names else tools


def names_loaded_by(result: ToolResultMessage) -> list[str]:
    if result.name != LOADER or result.is_error or not isinstance(result.details, dict):
        return []
    names = result.details.get(DETAILS_KEY)
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


@frozen
class LateTools:
    """The tools that are sent within the conversation, each after the id of the call that loaded it."""

    # An adapter keys its encoded messages by this object, and a schema cannot be hashed.
    places: tuple[tuple[str, ToolSpec], ...] = field(default=(), hash=False)

    @classmethod
    def of(cls, request: Request) -> "LateTools":
        """One whose result has gone, as after a compaction, is not among them, and is sent as any other."""
        if not request.late_tools:
            return cls()
        unplaced = {spec.name: spec for spec in request.tools[len(without_loaded(request.tools)) :]}
        places = []
        for message in request.messages if unplaced else ():
            if isinstance(message, ToolResultMessage):
                for name in names_loaded_by(message):
                    if name in unplaced:
                        places.append((message.call_id, unplaced.pop(name)))
        return cls(tuple(places))

    @property
    def names(self) -> set[str]:
        return {spec.name for _, spec in self.places}

    def loaded_by(self, result: ToolResultMessage) -> list[ToolSpec]:
        return [spec for call_id, spec in self.places if call_id == result.call_id]
