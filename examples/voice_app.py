"""A page with a microphone, on which you book a table by voice. Kill the server in mid-call, and call again.

OPENAI_API_KEY=... python examples/voice_app.py

It prints the page's address, and that of the inspector, where you can watch, whisper and approve.
"""

import os
import secrets
from pathlib import Path

import anyio
import hypercorn.asyncio
from starlette.applications import Starlette
from starlette.responses import FileResponse
from starlette.routing import Mount, Route

from lanework.runtime import Agent, Runtime, open_runtime, tool
from lanework.runtime.voice import OpenAIRealtimeModel, VoiceModel
from lanework.runtime.web import create_app


@tool(approval=lambda args: args["seats"] > 6)
async def book(seats: int) -> str:
    """Book a table for tonight."""
    return f"A table for {seats} is booked."


agent = Agent(model="openai/gpt-5.5", system_prompt="You take a restaurant's bookings.", tools=[book])


def make_app(runtime: Runtime, model: VoiceModel, token: str) -> Starlette:
    page = FileResponse(Path(__file__).with_suffix(".html"))
    agents = create_app(runtime, token=token, voice=model, voice_options={"max_duration": 600})
    return Starlette(routes=[Route("/", page), Mount("/agents", agents)])


async def main() -> None:
    token = secrets.token_urlsafe(24)
    async with open_runtime(os.environ.get("LANEWORK_DB", "lanework.db"), agent) as runtime:
        app = make_app(runtime, OpenAIRealtimeModel("gpt-realtime-2.1"), token)
        print(f"Call:    http://127.0.0.1:8000/#token={token}")
        print(f"Inspect: http://127.0.0.1:8000/agents/#token={token}", flush=True)
        await hypercorn.asyncio.serve(app, hypercorn.Config())


if __name__ == "__main__":
    anyio.run(main)
