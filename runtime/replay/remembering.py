"""Giving a scratch runtime's memory the blocks that a stored session's model was shown."""

import contextlib

from lanework.lanes import CustomEntry
from lanework.runtime import Limits, Runtime, UsageError
from lanework.runtime._support.documents import MEMORY_CHANGE, MEMORY_SNAPSHOT

# The host's own limits are not stored, and may have been higher than the defaults.
SCRATCH_LIMITS = Limits(memory_block_bytes=Limits().memory_scope_bytes)


class ShownBlocks:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # By the folder under which the model found it, which is "" if it was the only one.
        self._scopes: dict[str, str] = {}

    async def follow(self, entry: CustomEntry) -> None:
        """Without this, the engine would find the memory empty, and take the blocks out of the prompt."""
        # An imported file may have anything under these kinds.
        with contextlib.suppress(AttributeError, KeyError, TypeError, UsageError):
            await self._follow(entry)

    async def _follow(self, entry: CustomEntry) -> None:
        if entry.kind == MEMORY_SNAPSHOT:
            self._scopes = entry.data["scopes"]
            for scope in self._scopes.values():
                await self._runtime.memory(scope).erase("blocks")
        elif entry.kind != MEMORY_CHANGE:
            return
        for shown, text in entry.data["blocks"].items():
            folder, path = "", shown.removeprefix("/memories/")
            if "" not in self._scopes:
                folder, _, path = path.partition("/")
            await self._runtime.memory(self._scopes[folder]).write(path, text)
