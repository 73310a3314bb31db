"""A server made with the official package: over stdio, or over HTTP on a socket that it inherits."""

import os
import socket
import sys
from typing import Annotated, Literal

import uvicorn
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

server = MCPServer("test")


@server.tool()
async def add(a: int, b: int, ctx: Context) -> dict[str, int]:
    """Add two numbers."""
    await ctx.report_progress(1, 2, "adding")
    return {"sum": a + b}


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n" + bytes(1_500_000), format="png")


@server.tool()
def refuse() -> str:
    raise ToolError("Out of stock.")


@server.tool()
def die() -> str:
    os._exit(1)


class Seat(BaseModel):
    side: Literal["window", "aisle"]
    row: int = Field(ge=1, le=30, description="From the front")
    meal: bool = True


def choose_seat(flight: str):
    return Elicit(f"Where on {flight}?", Seat)


@server.tool()
def book(flight: str, seat: Annotated[Seat, Resolve(choose_seat)]) -> str:
    return f"{flight} {seat}"


@server.tool()
async def unlock(name: str, ctx: Context) -> str:
    server.add_tool(lambda: "Unlocked.", name=name)
    await ctx.notify_tools_changed()
    return "Added."


def guarded(app):
    async def check(scope, receive, send):
        if scope["type"] != "http" or (b"authorization", b"Bearer dummy") in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401, "headers": []})
        await send({"type": "http.response.body"})

    return check


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(guarded(server.streamable_http_app()), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
