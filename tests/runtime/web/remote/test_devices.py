"""Who gets in at the published listener, and for how long."""

import re

import anyio
import pytest

from lanework.lanes import fold_frame
from lanework.runtime import StorageError
from lanework.runtime.web.endpoints import METHODS
from lanework.runtime.web.remote.devices import open_devices
from tests.runtime.web.remote.publishing import DAY, apply, direct, published
from tests.runtime.web.serving import TOKEN, Client
from tests.support.loops import both_loops


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


async def is_let_in(client):
    status = (await client.post("rpc", json=request("protocol.info"))).status_code
    return {200: True, 401: False}[status]


async def main_lane(site):
    return await (await site.runtime.session("s")).lane()


async def test_a_device_gets_in_only_once_its_number_is_typed_at_the_machine(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        applied = await apply(site.phone, await site.invite())
        assert {"Secure", "HttpOnly", "SameSite=Strict"} < set(applied.headers["set-cookie"].split("; "))
        number, status = applied.json()["number"], await site.status()
        assert (status["applicant"], status["devices"]) == ("Phone", [])
        assert number not in status.values()
        wrong = f"{(int(number) + 1) % 10**6:06}"
        assert (await site.at_machine("confirm", number=wrong)).status_code == 403
        assert (await site.phone.post("remote/confirm", json={"number": number})).status_code == 404
        assert not await is_let_in(site.phone)
        assert (await site.at_machine("confirm", number=f"{number[:3]} {number[3:]}")).is_success
        assert await is_let_in(site.phone)


async def test_a_code_works_once_and_not_after_it_expires_or_is_replaced(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        replaced, code = await site.invite(), await site.invite()
        statuses = [(await apply(site.phone, each)).status_code for each in (replaced, code, code)]
        assert statuses == [403, 200, 403]
        code = await site.invite()
        site.now += 301
        assert "expired" in (await apply(site.phone, code)).text


@pytest.mark.parametrize("ending", ["refuse", "invite", "time"])
async def test_an_applicant_that_is_not_confirmed_is_turned_away(db, tmp_path, ending):
    async with published(db, tmp_path, direct()) as site:
        number = (await apply(site.phone, await site.invite())).json()["number"]
        if ending == "time":
            site.now += 301
        else:
            await site.at_machine(ending)
        assert (await site.at_machine("confirm", number=number)).status_code == 404
        assert (await site.phone.get("remote/device")).status_code == 401


async def test_wrong_codes_are_limited_whatever_address_they_claim(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        code, statuses = await site.invite(), []
        for turn in range(6):
            site.phone.headers["x-forwarded-for"] = f"127.0.0.{turn + 2}"
            statuses.append((await apply(site.phone, "wrong")).status_code)
        assert statuses == [403] * 5 + [429]
        assert "Try again in 60 seconds" in (await apply(site.phone, code)).text
        site.now += 60
        assert (await apply(site.phone, code)).is_success


async def test_a_malformed_application_is_explained_and_spends_no_code(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        code = await site.invite()
        for name in ("", "x" * 41, "a\x1b[2Jb", "a\u202eb"):
            assert "1 to 40 printable" in (await apply(site.phone, code, name)).text
        assert "as a string" in (await site.phone.post("remote/pair", json=[code])).text
        assert (await apply(site.phone, code, "x" * 2**16)).status_code == 413
        assert (await apply(site.phone, code, "Téléphone 📱")).is_success


async def test_each_listener_takes_only_its_own_credential(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        await main_lane(site)
        site.phone.headers.update({"authorization": f"Bearer {TOKEN}", "x-forwarded-for": "127.0.0.1"})
        assert not await is_let_in(site.phone)
        for path in ("frames", "events", "remote/frames", "remote/device"):
            assert (await site.phone.get(path, params={"session": "s"})).status_code == 401
        await site.pair()
        for path in ("ag-ui", "ai-sdk", "remote/invite", "remote/revoke"):
            assert (await site.phone.post(path, json={})).status_code == 404
        for header in ({"origin": "http://localhost:1"}, {"host": "elsewhere.test"}):
            assert (
                await site.phone.post("rpc", json=request("protocol.info"), headers=header)
            ).status_code == 403
        async with Client(site.address, {"cookie": site.phone.headers["cookie"]}) as at_local:
            assert not await is_let_in(at_local)
            assert (await at_local.get("remote/status")).status_code == 401
            assert (await at_local.post("remote/invite", json={})).status_code == 401


async def test_a_decision_records_its_device_whatever_it_claims(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        id, lane = await site.pair(), await main_lane(site)
        for prompt, method, params in [
            ("refund", "lane.approve", {"by": "the owner"}),
            ("refund", "lane.approve", {"args": {"order": 1, "cents": 1}}),
            ("refund", "lane.deny", {}),
            ("ask", "lane.answer", {"answer": "red"}),
        ]:
            [pending] = (await lane.prompt(prompt)).pending
            await site.phone.post("rpc", json=[request(method, session="s", id=pending.id, **params)])
            await lane.wait()
        events = await (await site.runtime.session("s")).past_events()
        assert [event.by for event in events if hasattr(event, "by")] == [f"Phone ({id})"] * 4


async def test_a_run_and_a_call_record_their_device_whatever_it_claims(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        id, claims = await site.pair(), {"device": "the desk", "topic": "lamps"}
        await site.phone.call("lane.prompt", session="s", content="Hi", metadata=claims)
        assert (await site.runtime.runs())[0].metadata == {"device": f"Phone ({id})", "topic": "lamps"}
        result = await site.phone.call("lane.call", session="s", name="whose")
        assert result["content"][0]["text"] == f"Phone ({id})"


async def test_a_read_only_server_is_so_for_devices_too(db, tmp_path):
    async with published(db, tmp_path, direct(), read_only=True) as site:
        await site.pair()
        reply = await site.phone.post("rpc", json=request("lane.submit", session="s", content="Hi"))
        assert reply.json()["error"]["data"]["type"] == "read_only"


async def test_without_its_passkey_a_device_can_talk_and_stop_things_but_not_let_them_run(db, tmp_path):
    async with published(db, tmp_path, direct(require_passkey=True)) as site:
        await site.pair()
        free = set()
        for method in METHODS.methods.values():
            batch = [request("protocol.info"), request(method.name, unknown=1)]
            if method.writes and (await site.phone.post("rpc", json=batch)).status_code != 403:
                free.add(method.name.partition(".")[2])
        assert free == {
            *("open", "prompt", "submit", "steer", "follow_up", "next_run", "set_name", "set_label"),
            *("deny", "abort", "interrupt", "cancel_task", "forget_approval"),
            *("remove_queued", "promote_queued", "clear_queue", "resume_queue"),
        }
        for method in ("session.open", "lane.open"):
            opening = request(method, session="s", settings={"max_turns": 500})
            assert (await site.phone.post("rpc", json=opening)).status_code == 403
        [pending] = (await site.phone.call("lane.prompt", session="s", content="refund"))["pending"]
        approval = request("lane.approve", session="s", id=pending["id"])
        assert "Add one at" in (await site.phone.post("rpc", json=approval)).text
        assert (
            await site.phone.post("rpc", json=approval, headers={"lanework-passkey": "{}"})
        ).status_code == 403
        site.now += 16 * 60
        assert "Pair it again" in (await site.phone.post("remote/passkey/options", json={})).text
        assert len(await (await main_lane(site)).pending()) == 1


@both_loops
async def test_revoking_ends_a_devices_streams_and_waits(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        id, lane = await site.pair(), await main_lane(site)
        async with (
            site.phone.events("frames?session=s") as frames,
            site.phone.events("events?session=s") as events,
            anyio.create_task_group() as tasks,
        ):

            async def wait_in_vain():
                prompt = request("lane.prompt", session="s", content="slowly")
                assert (await site.phone.post("rpc", json=prompt)).status_code == 401

            tasks.start_soon(wait_in_vain)
            await anext(events)
            assert (await site.at_machine("revoke", id=id)).is_success
            await (await site.runtime.session("s")).set_name("A secret")
            for stream in (frames, events):
                rest = [each async for each in stream]
                assert (stream.name, rest[-1]["data"]["type"]) == ("failure", "unauthorized")
                assert "A secret" not in str(rest)
        assert not await is_let_in(site.phone)
        await lane.abort()


async def test_a_device_expires_when_idle_and_with_age(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        await site.pair()
        site.now += 7 * DAY
        assert not await is_let_in(site.phone)
        await site.pair()
        uses = []
        for _ in range(5):
            site.now += 6.5 * DAY
            uses.append(await is_let_in(site.phone))
        assert uses == [True] * 4 + [False]
        assert (await site.status())["devices"] == []


async def test_a_device_outlives_a_restart_but_only_for_its_own_database(db, tmp_path):
    settings = direct()
    async with published(db, tmp_path, settings) as site:
        code = await site.invite()
        await site.pair()
        cookie = site.phone.headers["cookie"]
    for database, expected in [(db, True), (tmp_path / "other.db", False)]:
        async with published(database, tmp_path, settings) as site:
            site.phone.headers["cookie"] = cookie
            assert await is_let_in(site.phone) is expected
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("*.db*") if path.is_file())
    assert b"Phone" in stored
    assert not re.search(f"{cookie.partition('=')[2]}|{code}|{TOKEN}".encode(), stored)
    assert (tmp_path / "devices.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("content", "mode", "problem"), [(b"", 0o644, "chmod 600"), (b"notes\n" * 99, 0o600, "not a database")]
)
def test_a_devices_file_that_is_shared_or_is_something_else_is_refused(tmp_path, content, mode, problem):
    (path := tmp_path / "devices.db").write_bytes(content)
    path.chmod(mode)
    with pytest.raises(StorageError, match=problem), open_devices(path):
        pass
    assert path.read_bytes() == content


async def test_long_polls_give_the_view_that_the_stream_gives(db, tmp_path):
    async with published(db, tmp_path, direct()) as site:
        await site.pair()
        lane = await main_lane(site)
        await lane.submit("slowly")
        view, seen, kinds = None, "", []
        while not view or [block["text"] for block in view["partial"]] != ["Working on it"]:
            answer = (await site.phone.get("remote/frames", params={"session": "s", "seen": seen})).json()
            view, seen = fold_frame(view, answer["frame"]), answer["seen"]
            kinds.append(answer["frame"]["type"])
        assert kinds.count("snapshot") == 1
        async with site.phone.events("frames?session=s") as frames:
            assert (await anext(frames))["view"] == view
        with anyio.move_on_after(0.2) as waiting:
            await site.phone.get("remote/frames", params={"session": "s", "seen": seen})
        assert waiting.cancelled_caught
        assert (await site.phone.get("remote/frames?session=nobody")).status_code == 404
        await lane.abort()
