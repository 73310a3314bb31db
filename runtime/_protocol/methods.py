"""The one table of methods that both doors serve."""

from attrs import frozen

from lanework.runtime._protocol import lane_methods, memory_methods, quota_methods, session_methods
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.table import Table

# Rises only with a change that would break a client. Additions leave it alone.
PROTOCOL_VERSION = 1


@frozen(kw_only=True)
class ProtocolInfo:
    """`methods` are those of this door, and `agents` those that it can run."""

    version: int
    methods: list[str]
    agents: list[str]
    read_only: bool


def door(own: Table | None = None) -> Table:
    """Return the shared methods, together with a door's own."""
    table = session_methods.TABLE | lane_methods.TABLE | memory_methods.TABLE | quota_methods.TABLE
    table |= own or Table()
    listing = Table()

    @listing.method("protocol.info")
    async def info(caller: Caller) -> ProtocolInfo:
        """The protocol's version, and what this server offers."""
        return ProtocolInfo(
            version=PROTOCOL_VERSION,
            methods=sorted(table.methods),
            agents=list(caller.runtime.agents),
            read_only=caller.read_only,
        )

    table.methods |= listing.methods
    return table
