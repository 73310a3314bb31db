"""What doors need to know of how documents, and the engine's other marks on a branch, are stored."""

from lanework.lanes import CustomEntry, Entry
from lanework.lanes._records.entries import MEMORY_CHANGE as MEMORY_CHANGE
from lanework.lanes._records.entries import MEMORY_SNAPSHOT as MEMORY_SNAPSHOT
from lanework.lanes._tools.documents import checked_document as checked_document
from lanework.lanes._tools.documents import load as load

# The engine's own custom entries have a kind that begins so, and its own documents a name.
ENGINE_PREFIX = "lanework."


def holds_state(entry: Entry) -> bool:
    """Such an entry is the app's or the engine's state, and no part of the conversation."""
    return isinstance(entry, CustomEntry) and entry.kind.startswith(ENGINE_PREFIX)
