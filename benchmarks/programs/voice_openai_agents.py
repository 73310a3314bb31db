"""Voice calls on the OpenAI Agents SDK's realtime session, which stores nothing."""

import agents
import anyio
from agents.realtime import RealtimeAgent, RealtimePlaybackTracker, RealtimeRunner, RealtimeSession

from benchmarks.programs.meter import job
from benchmarks.programs.voice_meter import VoiceMeter


async def listen(session: RealtimeSession, tracker: RealtimePlaybackTracker, meter: VoiceMeter) -> None:
    async for event in session:
        if event.type == "audio":
            meter.hear(event.audio.data)
            tracker.on_play_bytes(event.item_id, event.content_index, event.audio.data)
        elif event.type == "error":
            raise RuntimeError(event.error)


async def hold_call(meter: VoiceMeter) -> None:
    tracker = RealtimePlaybackTracker()
    config = {"url": f"{job()['url']}/realtime", "api_key": "dummy", "playback_tracker": tracker}
    session = await RealtimeRunner(RealtimeAgent(name="bench")).run(model_config=config)
    async with session, anyio.create_task_group() as tasks:
        tasks.start_soon(listen, session, tracker, meter)
        await meter.speak(session.send_audio)
        tasks.cancel_scope.cancel()


async def main() -> None:
    agents.set_tracing_disabled(True)
    meter = VoiceMeter(job()["calls"], job()["frames"], is_paced=job()["paced"])
    async with anyio.create_task_group() as calls:
        for _ in range(job()["calls"]):
            calls.start_soon(hold_call, meter)


if __name__ == "__main__":
    anyio.run(main)
