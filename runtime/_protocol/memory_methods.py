"""The `memory.*` methods.

A scope belongs to no session, and so the host's `authorize` has nothing to judge it by. Where there is one,
these are refused, and a client reaches its memory only through its own runs.
"""

from lanework.runtime import MemoryPage, MemoryScope
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.errors import ProtocolError
from lanework.runtime._protocol.table import Table

TABLE = Table()


async def _allow(caller: Caller) -> None:
    if caller.guard is not None:
        problem = f"{caller.method} reaches every user's memory, so a server with authorize= refuses it."
        raise ProtocolError("forbidden", problem)
    await caller.require("", {}, writes=TABLE.methods[caller.method].writes)


async def _open(caller: Caller, scope: str) -> MemoryScope:
    await _allow(caller)
    return caller.runtime.memory(scope)


@TABLE.method("memory.scopes")
async def scopes(caller: Caller, limit: int = 100, after: str | None = None) -> list[str]:
    """List, in order, the scopes that have pages or their history, past the scope `after`."""
    await _allow(caller)
    return await caller.runtime.memory_scopes(limit=limit, after=after)


@TABLE.method("memory.pages")
async def pages(caller: Caller, scope: str) -> list[MemoryPage]:
    """Every page and block of a scope, with its text and revision."""
    return await (await _open(caller, scope)).pages()


@TABLE.method("memory.read")
async def read(caller: Caller, scope: str, path: str) -> str | None:
    """A page's text, or null if there is no such page."""
    return await (await _open(caller, scope)).read(path)


@TABLE.method("memory.search")
async def search(caller: Caller, scope: str, text: str, limit: int = 20) -> list[MemoryPage]:
    """The pages that hold any of the words, the best match first."""
    return await (await _open(caller, scope)).search(text, limit=limit)


@TABLE.method("memory.history")
async def history(caller: Caller, scope: str, path: str) -> list[MemoryPage]:
    """A page's last 100 revisions, oldest first."""
    return await (await _open(caller, scope)).history(path)


@TABLE.method("memory.write", writes=True)
async def write(
    caller: Caller, scope: str, path: str, text: str, revision: int | None = None, by: str = "host"
) -> int:
    """Make a page or replace its text, if it still has that `revision`, and return its new one."""
    return await (await _open(caller, scope)).write(path, text, by=by, revision=revision)


@TABLE.method("memory.write_all", writes=True)
async def write_all(caller: Caller, scope: str, texts: dict[str, str], by: str = "host") -> None:
    """Write several pages, given by path: all of them or none."""
    await (await _open(caller, scope)).write_all(texts, by=by)


@TABLE.method("memory.delete", writes=True)
async def delete(caller: Caller, scope: str, path: str, by: str = "host") -> bool:
    """Delete a page or a folder, keeping its history, and say whether there was one."""
    return await (await _open(caller, scope)).delete(path, by=by)


@TABLE.method("memory.erase", writes=True)
async def erase(caller: Caller, scope: str, path: str | None = None) -> int:
    """Remove a page, a folder or the whole scope, with its history, and count the pages."""
    return await (await _open(caller, scope)).erase(path)
