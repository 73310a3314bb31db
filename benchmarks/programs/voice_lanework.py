"""Voice calls on Lanework, each in a session of its own."""

from collections import Counter

import anyio

from benchmarks.programs.meter import job
from benchmarks.programs.voice_meter import VoiceMeter
from lanework.providers import ScriptedModel
from lanework.runtime import Agent, Lane, open_runtime
from lanework.runtime.voice import OpenAIRealtimeModel, VoiceCall, open_voice


async def listen(call: VoiceCall, meter: VoiceMeter) -> None:
    played: Counter[str] = Counter()
    async for event in call:
        if event.type == "audio":
            meter.hear(event.pcm)
            played = played if event.stream in played else Counter()
            played[event.stream] += len(event.pcm) // 2
            await call.played(event.stream, played[event.stream])
        elif event.failure is not None:
            raise RuntimeError(event.failure.message)


async def hold_call(lane: Lane, meter: VoiceMeter) -> None:
    model = OpenAIRealtimeModel("gpt-realtime-2.1", base_url=job()["url"], api_key="dummy")
    async with anyio.create_task_group() as tasks, open_voice(lane, model) as call:
        tasks.start_soon(listen, call, meter)
        await meter.speak(call.send_audio)


async def main() -> None:
    meter = VoiceMeter(job()["calls"], job()["frames"], is_paced=job()["paced"])
    async with (
        open_runtime(
            job()["path"], Agent(model=ScriptedModel([])), durability=job()["durability"]
        ) as runtime,
        anyio.create_task_group() as calls,
    ):
        for number in range(job()["calls"]):
            calls.start_soon(hold_call, await (await runtime.session(f"s{number}")).lane(), meter)


if __name__ == "__main__":
    anyio.run(main, backend=job()["loop"])
