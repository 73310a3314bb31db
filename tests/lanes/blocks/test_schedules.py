"""Input that arrives by itself."""

import contextlib
import logging
import time
from datetime import date, datetime
from zoneinfo import ZoneInfo

import anyio
import pytest

from lanework.providers import ModelError, ScriptedModel
from lanework.runtime import Agent, UsageError, open_runtime
from lanework.runtime.logs import log_event
from tests.support import Child, both_loops, open_lane

ECHO = Agent(model=ScriptedModel(lambda request: "Done."))


async def prompts(lane):
    return [entry.message.text for entry in await lane.entries() if entry.message.role == "user"]


async def test_it_fires_at_each_time_until_it_is_removed(db, autojump_clock):
    async with open_lane(db, ECHO) as lane:
        await lane.schedule("hourly", "Report.", every=3600)
        await anyio.sleep(3 * 3600 + 60)
        assert await lane.unschedule("hourly")
        await anyio.sleep(3 * 3600)
        assert (await prompts(lane), await lane.schedules()) == (["Report."] * 3, [])


@both_loops
async def test_a_time_that_passed_while_nothing_was_up_is_served_once_by_resume_all(db):
    past = time.time() - 100
    for _ in range(2):
        async with open_lane(db) as lane:
            await lane.schedule("late", "Follow up.", at=past)
            await lane.schedule("skipped", "Never mind.", at=past, missed="skip")
        async with open_runtime(db, ECHO) as runtime:
            await runtime.resume_all()
            assert await prompts(await (await runtime.session("s")).lane()) == ["Follow up."]
            assert ([run.unattended for run in await runtime.runs()], await runtime.check()) == ([True], [])


@pytest.fixture
def set_clock(monkeypatch):
    """Stops the wall clock at an ISO time. A runtime's schedules still follow the mock clock from there."""

    def set_to(text):
        monkeypatch.setattr("time.time", lambda: datetime.fromisoformat(text).timestamp())

    return set_to


async def times_served(runtime, zone="UTC"):
    runs = await runtime.runs(limit=2000)
    moments = [
        datetime.fromtimestamp(due, ZoneInfo(zone)) for due in sorted(run.metadata["due"] for run in runs)
    ]
    return [moment.strftime("%d %H:%M%z") for moment in moments]


# What cron(8) of Debian says: a fixed time that is skipped runs right after the change, one that is repeated
# runs once, and a line with a wildcard in its hour or minute follows the clock.
CHANGES = [
    (
        "Europe/Oslo",
        "30 2 * * *",
        "2030-03-30T00:00+01:00",
        72,
        ["30 02:30+0100", "31 03:00+0200", "01 02:30+0200"],
    ),
    (
        "Europe/Oslo",
        "30 2 * * *",
        "2030-10-26T00:00+02:00",
        72,
        ["26 02:30+0200", "27 02:30+0200", "28 02:30+0100"],
    ),
    ("Europe/Oslo", "30 2 * * *", "2030-10-27T02:10+01:00", 30, ["28 02:30+0100"]),
    ("Europe/Oslo", "30 * * * *", "2030-03-31T01:00+01:00", 2, ["31 01:30+0100", "31 03:30+0200"]),
    (
        "Europe/Oslo",
        "30 * * * *",
        "2030-10-27T02:00+02:00",
        3,
        ["27 02:30+0200", "27 02:30+0100", "27 03:30+0100"],
    ),
    ("Europe/Oslo", "15,45 2 * * *", "2030-10-27T02:00+02:00", 1.1, ["27 02:15+0200", "27 02:45+0200"]),
    ("Europe/Oslo", "15,45 2 * * *", "2030-03-31T01:00+01:00", 1.1, ["31 03:00+0200"]),
    ("America/New_York", "0 9 * * *", "2030-11-02T00:00-04:00", 48, ["02 09:00-0400", "03 09:00-0500"]),
    ("Australia/Lord_Howe", "15 2 * * *", "2030-10-05T00:00+10:30", 48, ["05 02:15+1030", "06 02:30+1100"]),
]


@pytest.mark.parametrize("is_up", [True, False], ids=["up", "caught up"])
@pytest.mark.parametrize(("zone", "cron", "start", "hours", "expected"), CHANGES)
async def test_daylight_saving(db, autojump_clock, monkeypatch, zone, cron, start, hours, expected, is_up):
    now = datetime.fromisoformat(start).timestamp()
    monkeypatch.setattr("time.time", lambda: now)
    # Looking at the wall clock twice a minute would be most of this test's work.
    monkeypatch.setattr("lanework.runtime._core.schedule_timer._LONGEST_SLEEP", 3600)
    async with open_lane(db, ECHO) as lane:
        await lane.schedule("job", "Go.", cron=cron, timezone=zone, missed="all")
        await anyio.sleep(hours * 3600 if is_up else 0)
    now += hours * 3600
    async with open_runtime(db, ECHO, durability="process") as runtime:
        await runtime.resume_all()
        assert await times_served(runtime, zone) == expected
        assert (await runtime.schedules())[0].due > now


@pytest.mark.parametrize("times", [{"every": 3600}, {"cron": "0 * * * *"}], ids=str)
@pytest.mark.parametrize(("missed", "hours"), [("skip", []), ("once", [3]), ("all", [1, 2, 3])])
async def test_after_downtime_it_obeys_missed_and_keeps_its_rhythm(db, set_clock, times, missed, hours):
    set_clock("2030-01-01T00:00Z")
    async with open_lane(db) as lane:
        await lane.schedule("job", "Go.", missed=missed, **times)
    set_clock("2030-01-01T03:20Z")
    for _ in range(2):
        async with open_runtime(db, ECHO, durability="process") as runtime:
            # A host that sets its schedules up at every start does not lose the missed times.
            await (await (await runtime.session("s")).lane()).schedule("job", "Go.", missed=missed, **times)
            await runtime.resume_all()
            await (await (await runtime.session("s")).lane()).wait()
            assert await times_served(runtime) == [f"01 0{hour}:00+0000" for hour in hours]
            assert (await runtime.schedules())[0].due == time.time() + 40 * 60


async def test_times_do_not_pile_up_behind_a_busy_lane(db, autojump_clock):
    async def reply(request):
        await anyio.sleep(1000 if request.turn == 0 else 0)
        return "Done."

    async with open_lane(db, Agent(model=ScriptedModel(reply))) as lane:
        await lane.schedule("job", "Go.", every=60, missed="all")
        await lane.submit("Slow.")
        await anyio.sleep(990)
        assert len((await lane.lifecycle()).queued) == 1
        await anyio.sleep(20)
        assert await prompts(lane) == ["Slow.", "Go."]


async def test_a_failed_run_does_not_silence_it(db, autojump_clock, caplog):
    async def reply(request):
        if request.messages[-1].text == "Fail.":
            await anyio.sleep(90)
            return ModelError("auth")
        return "Done."

    caplog.set_level(logging.INFO)
    async with open_lane(db, Agent(model=ScriptedModel(reply)), listeners=[log_event]) as lane:
        due = (await lane.schedule("job", "A secret.", every=60)).due
        await lane.submit("Fail.")
        await anyio.sleep(190)
        assert await prompts(lane) == ["Fail.", "A secret.", "A secret."]
        assert (await lane.lifecycle()).queued == ()
    assert f"key=schedule name=job due={int(due)}" in caplog.text and "secret" not in caplog.text


async def test_resume_all_returns_although_each_run_outlasts_the_interval(db, autojump_clock):
    async def reply(request):
        await anyio.sleep(90)
        return "Done."

    async with open_lane(db) as lane:
        await lane.schedule("job", "Go.", every=60)
        await lane.submit("Now.")
    async with open_runtime(db, Agent(model=ScriptedModel(reply))) as runtime:
        await (await (await runtime.session("s")).lane()).schedule("job", "Go.", every=60)
        with anyio.fail_after(1000):
            await runtime.resume_all()
        assert [run.status for run in await runtime.runs()] == ["running", "completed"]


async def test_a_runtime_leaves_a_time_to_the_one_that_has_the_agent(db):
    async with open_lane(db) as lane:
        await lane.schedule("job", "Go.", at=time.time())
    async with open_runtime(db, ECHO.replace(name="other")) as runtime:
        assert [work.missing_agent for work in (await runtime.resume_all()).skipped] == ["default"]
        assert (await runtime.runs(), len(await runtime.schedules())) == ([], 1)


async def serve_until(db, folder, name):
    async with open_runtime(db, ECHO, durability="process") as runtime:
        await runtime.resume_all()
        (folder / f"up-{name}").touch()
        while not (folder / "stop").exists():
            await anyio.sleep(0.02)


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
async def test_four_processes_serve_each_time_once(store, tmp_path, request):
    db = request.getfixturevalue("postgres_url") if store == "postgres" else tmp_path / "agents.db"
    async with open_runtime(db, durability="process") as runtime:
        lanes = [await (await runtime.session(name)).lane() for name in "abc"]
        first = [(await lane.schedule("job", "Go.", every=0.25, missed="all")).due for lane in lanes]
        with contextlib.ExitStack() as stack:
            children = [stack.enter_context(Child(serve_until, db, tmp_path, name)) for name in range(4)]
            while len(list(tmp_path.glob("up-*"))) < 4:
                await anyio.sleep(0.02)
            count = len(await runtime.runs(limit=1000))
            while len(await runtime.runs(limit=1000)) < count + 15:
                await anyio.sleep(0.1)
            (tmp_path / "stop").touch()
            for child in children:
                await child.result()
        for lane, due in zip(lanes, first, strict=True):
            runs = await runtime.runs(session=lane.session_id, limit=1000)
            numbers = [round((run.metadata["due"] - due) / 0.25) for run in runs]
            assert len(set(numbers)) == len(numbers) == len(await prompts(lane)) > 0
        assert await runtime.check() == []


async def test_idle_schedules_cause_no_query(db, autojump_clock):
    async with open_runtime(db, ECHO, durability="process") as runtime:
        for name in range(20):
            await (await (await runtime.session(str(name))).lane()).schedule("job", "Go.", every=86_400)
        report, submitted = await runtime.resume_all(), []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(runtime._store, "_submit", lambda worker, task: submitted.append(task))
            await anyio.sleep(3600)
        assert (submitted, report.resumed) == ([], ())
        assert report.next_deadline == (await runtime.schedules())[0].due


async def test_retention_by_age_spares_a_session_with_a_schedule(db):
    async with open_runtime(db) as runtime:
        lanes = [await (await runtime.session(name, metadata={"user": 7})).lane() for name in "ab"]
        await lanes[0].schedule("job", "Go.", cron="0 0 1 1 *")
        assert await runtime.delete_sessions(idle_for=0) == 1
        assert [each.session for each in await runtime.schedules()] == ["a"]
        assert await runtime.delete_sessions(metadata={"user": 7}) == 1
        assert (await runtime.schedules(), await runtime.check()) == ([], [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "exactly one"),
        ({"every": 60, "cron": "* * * * *"}, "exactly one"),
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "0 0 30 2 *"}, "no cron expression"),
        ({"cron": "² * * * *"}, "no cron expression"),
        ({"cron": 5}, "cron"),
        ({"cron": "0 9 * * *", "timezone": "Europe/Olso"}, "no time zone"),
        ({"cron": "0 9 * * *", "timezone": "Europe"}, "no time zone"),
        ({"every": 0}, "every must"),
        ({"every": float("nan")}, "every must"),
        ({"every": True}, "every must"),
        ({"at": date(2030, 1, 1)}, "at must"),
        ({"at": datetime.min}, "at must"),
        ({"at": 1_900_000_000_000}, "at must"),
        ({"every": 60, "missed": "never"}, "missed must"),
    ],
)
async def test_a_bad_schedule_is_refused_with_its_cause(options, cause):
    async with open_lane(":memory:", ECHO) as lane:
        kept = await lane.schedule("job", "Go.", every=3600)
        with pytest.raises(UsageError, match=cause):
            await lane.schedule("job", "Stop.", **options)
        assert await lane.schedules() == [kept]


async def test_a_schedules_prompt_is_not_taken_for_the_users(db):
    async with open_runtime(db, Agent(model=ScriptedModel(["Hello.", "Is all well?"]))) as runtime:
        lane = await (await runtime.session()).lane()
        await lane.prompt("Hi.")
        await lane.schedule("check-in", "Ask how it is.", at=1)
        await runtime.resume_all()
        await lane.wait()
        assert [entry.source for entry in await lane.entries()] == [None, None, "schedule", None]
