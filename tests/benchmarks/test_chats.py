"""The chats' server speaks each protocol, and their stopwatch accepts only a chat that did its work."""

import json
import sys

import httpx2
import pytest

from benchmarks.contenders import Environment
from benchmarks.programs.chat_meter import ChatMeter
from benchmarks.programs.replies import ORDER, text_in
from benchmarks.trials import run_trial

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")

JOB = {"protocol": "openai-chat", "sessions": 2, "prompts": 1, "pace": 0.001}


async def measure(monkeypatch, hand_on, **job):
    """Chat with no history, and give `hand_on` the listener and each whole answer."""
    monkeypatch.setattr(sys, "argv", ["chats", json.dumps(JOB | job)])
    meter = ChatMeter()
    async with httpx2.AsyncClient(trust_env=False) as client:

        async def chat(name, hear):
            reply = await client.post(f"{meter.url}/chat/completions", json={"messages": [ORDER]})
            events = [line.removeprefix("data: ") for line in reply.text.splitlines() if "{" in line]
            await hand_on(hear, "".join(text_in(json.loads(event)) for event in events))

        await meter.measure(chat)


@pytest.mark.parametrize("protocol", ["openai-chat", "openai"])
def test_lanework_hears_every_answer(protocol, tmp_path):
    job = JOB | {"protocol": protocol, "loop": "asyncio", "prompts": 2}
    [sample] = run_trial(Environment(sys.executable, {}), "chats_lanework", job, tmp_path)
    assert 0 < sample["first_p50_ms"] < sample["wall_seconds"] * 1000


async def test_words_that_are_held_back_and_joined_count_as_late(monkeypatch, capsys):
    async def all_at_once(hear, text):
        hear(text)

    await measure(monkeypatch, all_at_once)
    sample = json.loads(capsys.readouterr().out)
    # The server sends 61 more steps after the first word, and 60 after the second.
    assert sample["first_worst_ms"] > sample["later_worst_ms"] >= 60


@pytest.mark.parametrize(
    ("change", "prompts", "error"),
    [
        (lambda text: text.replace("word7 ", ""), 1, "heard the wrong text"),
        (lambda text: "00001" + text[5:], 1, "heard the wrong text"),
        (lambda text: text, 2, "history of prompt 2 held 1 tool results"),
    ],
    ids=["a lost word", "another session's answer", "no history"],
)
async def test_a_chat_that_skips_work_fails(change, prompts, error, monkeypatch):
    async def changed(hear, text):
        hear(change(text))

    # Both sessions may fail before either is cancelled.
    with pytest.raises((ExceptionGroup, RuntimeError)) as raised:
        await measure(monkeypatch, changed, prompts=prompts)
    assert error in repr(raised.value)
