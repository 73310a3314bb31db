"""The audio's own path: its bounds, its independence of the store, and its recording."""

import array
import contextlib
import subprocess
import sys
import wave

import anyio
import apsw
import pytest
import trio.testing

from lanework.providers import UsageError
from lanework.runtime import NotFound
from lanework.runtime.voice import (
    CallEnded,
    ScriptedVoice,
    VoiceConnection,
    VoiceModel,
    export_wav,
    open_voice,
    reports,
)
from tests.runtime.voice.desk import all_stored, desk, history, next_event, realtime, said
from tests.runtime.voice.strict_server import SECOND, until


class Custom(VoiceModel, VoiceConnection):
    """A host's own provider, which makes these reports and never reads."""

    name = "custom/voice"

    def __init__(self, *made):
        self.made = made

    @contextlib.asynccontextmanager
    async def connect(self, setup):
        yield self

    async def listen(self, report):
        for each in self.made:
            report(each)
        await anyio.sleep_forever()

    async def send_audio(self, pcm):
        await anyio.sleep_forever()

    async def finish(self):
        pass


async def test_audio_flows_both_ways_while_no_commit_can_be_made(tmp_path, server):
    async with desk(path := tmp_path / "locked.db") as lane:
        async with open_voice(lane, realtime(server), record=True) as call:
            peer = await server.peer()
            with contextlib.closing(apsw.Connection(str(path))) as blocker:
                blocker.set_busy_timeout(10_000)
                blocker.execute("BEGIN IMMEDIATE")
                for number in range(1, 4):
                    await call.send_audio(bytes(SECOND * 10))
                    await until(lambda: len(peer.audio) == number * SECOND * 10)  # noqa: B023
                    peer.hear("Hello.")
                    await peer.reply("Hi.")
                    await next_event(call, "audio")
                    await said(call)
                assert await history(lane) == []
        assert await history(lane) == ["user: Hello.", "assistant: Hi."] * 3


async def test_a_caller_that_is_ten_seconds_ahead_waits_until_the_call_ends(autojump_clock):
    sent = 0

    async def flood():
        nonlocal sent
        with pytest.raises(CallEnded):
            while True:
                await call.send_audio(bytes(SECOND))
                sent += 1

    async with (
        desk(":memory:") as lane,
        anyio.create_task_group() as tasks,
        open_voice(lane, Custom()) as call,
    ):
        tasks.start_soon(flood)
        await trio.testing.wait_all_tasks_blocked()
        assert sent == 11
        assert (await anext(call)).failure.message == "The provider has stopped reading."


@pytest.mark.parametrize(
    ("made", "reason"),
    [
        ([reports.ReplyStarted("r"), *[reports.Audio("r", bytes(2**20))] * 40], "slow_listener"),
        ([reports.ReplyStarted("r"), reports.ReplyText("r", "x" * 100_001)], "reply_limit"),
        ([reports.SpeechStarted(str(number)) for number in range(1100)], "reply_limit"),
        ([reports.Spent("no usage")], "unknown"),
    ],
)
async def test_a_slow_listener_and_a_flooding_provider_meet_a_bound(autojump_clock, made, reason):
    async with desk(":memory:") as lane, open_voice(lane, Custom(*made)) as call:
        await anyio.sleep(60)
        assert call.end.reason == reason
        assert sum([len(event.pcm) async for event in call]) <= 33 * 2**20


async def test_a_transcript_that_never_comes_holds_a_tool_call_up_for_five_seconds(autojump_clock):
    made = [
        reports.SpeechEnded("s"),
        reports.ReplyStarted("r"),
        reports.ReplyEnded("r", calls=(reports.delegation("c"),)),
    ]
    async with desk(":memory:") as lane, open_voice(lane, Custom(*made)):
        await anyio.sleep(4.9)
        assert await history(lane) == []
        await anyio.sleep(0.7)
        assert ["not transcribed" in line for line in await history(lane)] == [True, False, False]


async def test_a_recording_is_stored_in_large_pieces_and_exports_what_was_heard(tmp_path, autojump_clock):
    tone, wav = array.array("h", range(24_000)).tobytes(), tmp_path / "call.wav"
    hello, stop = ScriptedVoice.speech("Hello."), ScriptedVoice.speech("Stop.")
    async with desk(path := tmp_path / "recorded.db") as lane:
        async with open_voice(lane, ScriptedVoice(["word " * 20]), record=True) as call:
            for _ in range(50):
                await call.send_audio(tone)
                await anyio.sleep(1)
            await call.send_audio(hello)
            await call.played((await next_event(call, "audio")).stream, 4000)
            await call.send_audio(stop)
            await next_event(call, "interrupted")
        await export_wav(lane, call.id, wav)
        with pytest.raises(UsageError, match="No such file"):
            await export_wav(lane, call.id, tmp_path / "no" / "call.wav")
        with wave.open(str(wav)) as file:
            assert file.getparams()[:3] == (2, 2, 24_000)
            samples = array.array("h", file.readframes(file.getnframes()))
        assert samples[0::2].tobytes().startswith(tone * 50 + hello + stop)
        spoken = [index for index, sample in enumerate(samples[1::2]) if sample]
        assert (spoken[0], len(spoken)) == (pytest.approx(50 * 24_000, abs=100), 4000)
        with contextlib.closing(apsw.Connection(str(path))) as reader:
            assert reader.execute("SELECT count(*) FROM blobs").get <= 3
            await lane.runtime.delete_session("s")
            assert reader.execute("SELECT count(*) FROM blobs").get == 0


async def test_nothing_is_recorded_by_default(db, tmp_path):
    async with desk(db) as lane:
        async with open_voice(lane, ScriptedVoice(["Hi."])) as call:
            await call.send_audio(ScriptedVoice.speech("Hello."))
            await said(call)
        with pytest.raises(NotFound, match="record=True"):
            await export_wav(lane, call.id, tmp_path / "call.wav")
        assert len(await all_stored(lane, "voice_end")) == 1


def test_a_program_without_calls_does_not_import_them():
    program = (
        "import sys, lanework.runtime.web; print([m for m in sys.modules if 'runtime' in m and 'voice' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
