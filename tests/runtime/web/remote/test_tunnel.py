"""Opening, closing and failing, with a stand-in for cloudflared."""

import os
import signal
import socket
from urllib.parse import urlsplit

import pytest
from attrs import evolve

from lanework.runtime.web import server
from lanework.runtime.web.remote import self_test
from tests.runtime.web.remote.publishing import direct, published, quick, stand_in, started
from tests.support.loops import both_loops
from tests.support.servers import free_port


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@pytest.fixture
def hasty_clock(mock_clock, monkeypatch):
    """The time to start runs out once the self-test has failed, however long that took."""
    try_once = self_test._try_once

    async def try_until_too_late(*arguments):
        if problem := await try_once(*arguments):
            mock_clock.jump(60)
        return problem

    mock_clock.rate = 1
    monkeypatch.setattr(self_test, "_try_once", try_until_too_late)
    return mock_clock


@both_loops
async def test_the_timer_ends_the_tunnel_its_listener_and_a_quick_tunnels_devices(db, tmp_path):
    async with published(db, tmp_path, quick(tmp_path, open_seconds=3600)) as site:
        *words, listener = started(tmp_path)["arguments"]
        assert words == ["tunnel", "--no-autoupdate", "--url"] and listener != site.address
        await site.pair("Old phone")
        assert (await site.phone.call("lane.prompt", session="s", content="Hi"))["text"] == "Noted: Hi"
        assert "host name that stays" in (await site.phone.post("remote/passkey/options", json={})).text
        site.now += 3600
        await site.ended.wait()
        assert (await site.status())["reason"] == "timer"
        assert not is_listening(site.origin) and not is_listening(listener)
        assert (await site.at_machine("invite")).status_code == 409
        assert site.devices.all() == []
        assert (await site.machine.call("lane.prompt", session="s", content="Hi"))["status"] == "completed"


@pytest.mark.parametrize("by", ["name", "token"])
async def test_a_named_tunnel_is_run_without_its_token_among_the_arguments(db, tmp_path, by):
    port, token_file = free_port(), tmp_path / "token"
    token_file.write_text("the tunnel's secret")
    choice, last_words = {
        "name": ({"tunnel_name": "desk"}, ["desk"]),
        "token": ({"token_file": token_file}, ["--token-file", str(token_file)]),
    }[by]
    settings = direct(origin=f"http://localhost:{port}", program=stand_in(tmp_path, port=port), **choice)
    async with published(db, tmp_path, settings) as site:
        assert (await site.status())["state"] == "open"
        listener = f"http://127.0.0.1:{settings.port}"
        assert started(tmp_path)["arguments"] == [
            "tunnel",
            "--no-autoupdate",
            "run",
            "--url",
            listener,
            *last_words,
        ]
        await site.at_machine("close")
        await site.ended.wait()
        assert not is_listening(site.origin)


@pytest.mark.parametrize(
    ("behaviour", "seconds", "reason", "words"),
    [
        ("crashes", 60, "did_not_start", "ended with status 3. It last said: "),
        ("hangs", 0.5, "timed_out", "gave no address in 0.5 seconds"),
        ("misroutes", 60, "self_test_failed", "answered with status 502"),
    ],
)
async def test_a_tunnel_that_does_not_open_says_why(
    db, tmp_path, hasty_clock, behaviour, seconds, reason, words
):
    async with published(db, tmp_path, quick(tmp_path, behaviour, start_seconds=seconds)) as site:
        status = await site.status()
    assert (status["state"], status["reason"]) == ("failed", reason)
    assert words in status["message"]


@both_loops
async def test_a_tunnel_that_exits_closes_the_listener(db, tmp_path):
    async with published(db, tmp_path, quick(tmp_path)) as site:
        os.kill(started(tmp_path)["pid"], signal.SIGKILL)
        await site.ended.wait()
        status = await site.status()
        assert status["reason"] == "exited" and "killed by signal 9" in status["message"]
        assert not is_listening(started(tmp_path)["arguments"][-1])


async def test_an_address_that_leads_to_another_server_fails_the_self_test(db, tmp_path, hasty_clock):
    async with published(db, tmp_path, first := direct()):
        second = evolve(direct(), origin=first.origin)
        async with published(db, tmp_path, second) as site:
            assert "not from this listener" in (await site.status())["message"]


async def test_a_port_that_is_taken_is_named(db, tmp_path):
    with server.listen("127.0.0.1", 0) as taken:
        async with published(db, tmp_path, direct(taken.getsockname()[1])) as site:
            assert "--remote-port" in (await site.status())["message"]
