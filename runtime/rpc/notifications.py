"""What the server sends without being asked. Frames are plain JSON in the engine, and get types here."""

from typing import Any, Literal, NotRequired, TypedDict

from lanework.lanes import Entry, Event, Pending
from lanework.providers import Usage
from lanework.runtime._protocol.errors import ErrorObject


class PartialBlock(TypedDict):
    """A block of the reply that is being written. In an update, `text` is added to the block `index`."""

    type: Literal["text", "thinking", "tool_call"]
    name: str
    text: str
    index: NotRequired[int]


class LastRun(TypedDict):
    id: str
    status: str
    reason: str | None
    error: str | None


class ToolCard(TypedDict):
    id: str
    name: str
    label: str
    args: dict[str, Any]
    status: str
    background: bool
    parent: str | None
    undoes: str | None
    progress: Any


class QueueItem(TypedDict):
    id: str
    kind: str
    status: str
    source: str
    text: str


class View(TypedDict, total=False):
    """What a screen needs of a lane. A snapshot has every member; an update has those that changed."""

    window: int
    entries: list[Entry]
    has_earlier: bool
    partial: list[PartialBlock]
    status: str
    run: LastRun | None
    operation_id: str | None
    tools: list[ToolCard]
    queue: list[QueueItem]
    queue_length: int
    pending: list[Pending]
    usage: Usage
    model: str | None
    lock: str | None
    agent: str
    documents: dict[str, Any]


class SnapshotFrame(TypedDict):
    type: Literal["snapshot"]
    view: View


class UpdateFrame(TypedDict):
    """Apply `set`, append `entries` and keep the last `window`, then add the pieces of `partial`."""

    type: Literal["update"]
    set: NotRequired[View]
    entries: NotRequired[list[Entry]]
    partial: NotRequired[list[PartialBlock]]


class EventNotice(TypedDict):
    subscription: int
    event: Event


class FrameNotice(TypedDict):
    subscription: int
    frame: SnapshotFrame | UpdateFrame


class EndNotice(TypedDict):
    """The server has ended a subscription, because its session or the runtime is gone."""

    subscription: int
    error: NotRequired[ErrorObject]


class CancelNotice(TypedDict):
    """The answer to the server's call `id` is no longer wanted. Stop the work if you can."""

    id: str


NOTIFICATIONS = {
    "event": EventNotice,
    "frame": FrameNotice,
    "subscription.end": EndNotice,
    "call.cancel": CancelNotice,
}
