"""Real sessions of the Realtime API, played to a whole call. See `tests/providers/recorded.py`."""

import json
import os
from pathlib import Path

import pytest

from lanework.runtime import tool
from lanework.runtime.voice import open_voice
from tests.runtime.voice.desk import agent_with, all_stored, desk, history, realtime, said
from tests.runtime.voice.strict_server import until


def sessions():
    if not (folder := os.environ.get("LANEWORK_RECORDINGS")):
        return [
            pytest.param(None, marks=pytest.mark.skip("Set LANEWORK_RECORDINGS to a folder of recordings."))
        ]
    with (Path(folder) / "realtime.jsonl").open(encoding="utf-8") as lines:
        return [pytest.param(row["frames"], id=row["name"]) for row in map(json.loads, lines)]


@tool
async def get_weather(city: str) -> str:
    return "Foggy."


def turns_in(events):
    """Return what was said, in the order in which the server's conversation has it."""
    turns = {}
    for event in events:
        if event["type"] in ("input_audio_buffer.committed", "response.created"):
            turns[event.get("item_id") or event["response"]["id"]] = None
        elif event["type"].endswith("input_audio_transcription.completed"):
            turns[event["item_id"]] = f"user: {event['transcript'].strip()}"
        elif event["type"] == "response.done":
            items = event["response"]["output"]
            words = [
                part.get("transcript") or part["text"] for each in items for part in each.get("content", ())
            ]
            calls = [f"{each['name']}()" for each in items if each["type"] == "function_call"]
            turns[event["response"]["id"]] = "assistant: " + " ".join([*words, *calls])
    return [turn for turn in turns.values() if turn]


@pytest.mark.parametrize("frames", sessions())
async def test_a_real_session_gives_its_turns_calls_and_usage(db, server, frames):
    events = [frame["data"] for frame in frames if frame.get("direction") == "received" and "data" in frame]
    done = [event["response"] for event in events if event["type"] == "response.done"]
    is_text = any(event["type"] == "response.output_text.delta" for event in events)
    async with desk(db, agent_with(get_weather)) as lane:
        async with open_voice(
            lane, realtime(server), output="text" if is_text else "audio", close_timeout=1
        ) as call:
            peer = await server.peer()
            peer.is_deaf = True
            for event in events:
                peer.send_raw(json.dumps(event))
                items = event["response"]["output"] if event["type"] == "response.done" else ()
                if any(item["type"] == "message" for item in items):
                    await said(call)
                for item in items:
                    if item["type"] == "function_call":
                        answer = (await peer.expect("conversation.item.create"))["item"]
                        assert answer["call_id"] == item["call_id"]
                        await peer.expect("response.create")
            peer.error("end", "That was all.")
            async for event in call:
                if event.type in ("error", "reconnecting", "ended"):
                    break
            assert "That was all." in event.failure.message
        assert [line for line in await history(lane) if not line.startswith("result")] == turns_in(events)
        lines = [line for line in await all_stored(lane, "usage") if "whisper" not in line.model]
        assert [line.usage.total for line in lines] == [each["usage"]["total_tokens"] for each in done]
        assert done and all(line.usage.cost > 0 for line in lines)
        await until(lambda: peer.is_closed)
