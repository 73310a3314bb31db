"""The Agent Client Protocol, version 1, in both directions.

`driving` runs an outside coding agent on a lane, and `serving` is behind `lanework acp`, which offers an
agent to an editor. They share the connection (`peer`) and the forms of content (`content`).
"""

from lanework.runtime.acp.driving.agent import AcpAgent

__all__ = ["AcpAgent"]
