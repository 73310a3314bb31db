"""`run_worker` in this process, against a real server."""

import asyncio
import contextlib
import dataclasses
import functools
import threading
import time

import anyio
import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, ToolContext, UsageError, open_runtime, tool
from tests.runtime.temporal.workers import send, until
from tests.support import both_loops, die, run_until_killed
from tests.support.temporal import OTHER_NAMESPACE

pytest.importorskip("temporalio", reason="temporalio is not installed (the extra 'temporal')")

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import EventType
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.service import RPCError

from lanework.runtime.temporal import relay, run_worker, workflow

ECHO = Agent(model=ScriptedModel(lambda request: f"Got: {request.messages[-1].text}"))


def calling(function, **options):
    def reply(request):
        last = request.messages[-1]
        return ToolCall(function.__name__) if last.role == "user" else last.text

    return Agent(model=ScriptedModel(reply), tools=[tool(function, description="Do it.", **options)])


class Gate:
    """An agent whose tool waits until the gate is opened."""

    def __init__(self):
        opened = anyio.Event()

        async def hold() -> str:
            self.entered += 1
            await opened.wait()
            return "passed"

        self.entered, self.open, self.agent = 0, opened.set, calling(hold)


@contextlib.asynccontextmanager
async def working(db, client, *agents, **options):
    """Yield a runtime and the task queue of its worker."""
    async with (
        open_runtime(db, *agents, auto_drive=False, durability="process") as runtime,
        anyio.create_task_group() as tasks,
    ):
        run = functools.partial(run_worker, runtime, client, **{"interval": 0.02, **options})
        yield runtime, await tasks.start(run)
        tasks.cancel_scope.cancel()


async def answer(runtime, session, text="hello", **options):
    return (await (await send(runtime, session, text, **options)).result()).text


def count(history, kind):
    return sum(event.event_type == EventType.Value(f"EVENT_TYPE_{kind}") for event in history.events)


async def history_with(server, workflow_id, kind, times=1, **options):
    """Wait until the workflow's latest run has that many such events, and return its history."""

    async def watch(client):
        while True:
            with contextlib.suppress(RPCError):
                if (
                    count(history := await client.get_workflow_handle(workflow_id).fetch_history(), kind)
                    >= times
                ):
                    return history
            await asyncio.sleep(0.05)

    return await server.ask(watch, **options)


async def send_and_die(db):
    async with open_runtime(db) as runtime:
        await send(runtime, "s", "private words")
        die()


@both_loops
async def test_a_dead_senders_input_runs_on_the_hosts_loop_and_stays_out_of_history(db, temporal):
    async def where() -> str:
        await anyio.sleep(0)
        return f"private {threading.get_ident()}"

    await run_until_killed(send_and_die, db)
    async with working(db, temporal.address, calling(where)) as (runtime, queue):
        history = await history_with(temporal, f"{queue}/s", "WORKFLOW_EXECUTION_COMPLETED")
        entries = await (await runtime.session("s")).entries()
    assert entries[-1].message.text == f"private {threading.get_ident()}"
    assert count(history, "ACTIVITY_TASK_COMPLETED") == 1
    assert not any(b"private" in event.SerializeToString() for event in history.events)


def test_a_host_brings_its_own_client_and_codec(db, temporal):
    class Reversing(PayloadCodec):
        async def encode(self, payloads):
            loops.add(asyncio.get_running_loop())
            return [Payload(data=each.SerializeToString()[::-1]) for each in payloads]

        async def decode(self, payloads):
            return [Payload.FromString(each.data[::-1]) for each in payloads]

    async def main():
        converter = dataclasses.replace(DataConverter.default, payload_codec=Reversing())
        client = await Client.connect(temporal.address, namespace=OTHER_NAMESPACE, data_converter=converter)
        async with open_runtime(db, ECHO, auto_drive=False) as runtime:
            worker = asyncio.create_task(run_worker(runtime, client, task_queue="own"))
            assert await answer(runtime, "s") == "Got: hello"
            await client.get_workflow_handle("own/s").result()
            worker.cancel()
            with pytest.raises(asyncio.CancelledError):
                await worker
            with pytest.raises(UsageError, match="its own namespace"):
                await run_worker(runtime, client, namespace="default")
            worker = asyncio.create_task(run_worker(runtime, client, task_queue="own"))
            assert await answer(runtime, "s", "again") == "Got: again"
        assert await worker is None
        assert loops == {asyncio.get_running_loop()}

    loops = set()
    asyncio.run(main())


async def test_odd_and_long_session_ids_each_get_a_workflow(db, temporal):
    long = "🦀" * 199
    ids = ["a/b", "a%2Fb", " a\n'\"\\\x1b", long + "1", long + "2"]
    gate = Gate()
    async with working(db, temporal.address, gate.agent) as (runtime, _):
        submissions = [await send(runtime, each) for each in ids]
        await until(lambda: gate.entered == len(ids))
        gate.open()
        assert {(await each.result()).text for each in submissions} == {"passed"}


async def test_two_databases_with_one_session_id_do_not_meet(tmp_path, temporal):
    async with (
        working(tmp_path / "a.db", temporal.address, ECHO) as (first, first_queue),
        working(tmp_path / "b.db", temporal.address, ECHO) as (second, second_queue),
    ):
        assert first_queue != second_queue
        assert [await answer(first, "s", "a"), await answer(second, "s", "b")] == ["Got: a", "Got: b"]


async def test_a_task_queue_that_two_databases_share_is_reported_and_loses_nothing(
    tmp_path, temporal, caplog
):
    gate = Gate()
    options = {"task_queue": "shared", "concurrency": 1}
    async with working(tmp_path / "a.db", temporal.address, gate.agent, **options) as (runtime, _):
        await send(runtime, "first")
        await until(lambda: gate.entered)
        async with working(tmp_path / "b.db", temporal.address, gate.agent, **options) as (other, _):
            astray = await send(runtime, "astray")
            await until(lambda: "Give each database a task queue of its own" in caplog.text)
            assert await other.sessions() == []
        gate.open()
        assert (await astray.result()).text == "passed"


async def test_a_timer_wakes_a_session_without_the_relay(db, temporal):
    async def nap(context: ToolContext) -> str:
        await context.sleep(1)
        return "rested"

    async with open_runtime(db) as sender:
        await send(sender, "s")
    # The relay looks once. The session then has no sender, no waiter and no signal.
    async with working(db, temporal.address, calling(nap), interval=86_400) as (runtime, queue):
        history = await history_with(temporal, f"{queue}/s", "WORKFLOW_EXECUTION_COMPLETED")
        assert (await (await runtime.session("s")).entries())[-1].message.text == "rested"
    assert count(history, "WORKFLOW_EXECUTION_SIGNALED") == 1


async def test_a_long_wait_holds_no_workflow_and_a_decision_starts_one(db, temporal):
    async def pay(context: ToolContext) -> str:
        return f"paid {await context.wait_for_signal('amount', timeout=86_400)}"

    async with working(db, temporal.address, calling(pay, approval=True)) as (runtime, queue):
        (request,) = (await (await send(runtime, "s")).result()).pending
        await history_with(temporal, f"{queue}/s", "WORKFLOW_EXECUTION_COMPLETED")
        session = await runtime.session("s")
        lane = await session.lane()
        submission = await lane.approve(request.id)
        await lane.wait()
        await history_with(temporal, f"{queue}/s", "WORKFLOW_EXECUTION_COMPLETED")
        await session.signal("amount", 5)
        assert (await submission.result()).text == "paid 5"


async def test_a_queued_session_gets_one_signal_however_many_relay_it(db, temporal):
    gate = Gate()

    def worker():
        return working(db, temporal.address, gate.agent, concurrency=1)

    async with worker() as (runtime, queue), worker():
        held = [await send(runtime, name) for name in "ab"]
        await until(lambda: gate.entered == 2)
        queued = await send(runtime, "queued")
        await history_with(temporal, f"{queue}/queued", "ACTIVITY_TASK_SCHEDULED")
        # Time for more looks at the backlog, in which "queued" stays.
        for name in "cde":
            held.append(await send(runtime, name))
            await history_with(temporal, f"{queue}/{name}", "ACTIVITY_TASK_SCHEDULED")
        history = await history_with(temporal, f"{queue}/queued", "ACTIVITY_TASK_SCHEDULED")
        assert (count(history, "WORKFLOW_EXECUTION_SIGNALED"), gate.entered) == (1, 2)

        # Its signal is spent, so only a reminder can bring this one back.
        await temporal.ask(lambda client: client.get_workflow_handle(f"{queue}/queued").terminate())
        await runtime.delete_session("c")
        gate.open()
        assert (await queued.result()).text == "passed"
        await history_with(temporal, f"{queue}/c", "WORKFLOW_EXECUTION_COMPLETED")
        assert "c" not in [info.id for info in await runtime.sessions()]


async def test_a_session_waits_for_a_worker_with_its_agent_and_history_stays_bounded(db, temporal, caplog):
    async def wake_until_continued(client):
        first = client.get_workflow_handle(
            name, run_id=(await client.get_workflow_handle(name).describe()).run_id
        )
        while not count(history := await first.fetch_history(), "WORKFLOW_EXECUTION_CONTINUED_AS_NEW"):
            await client.get_workflow_handle(name).signal("wake")
            await asyncio.sleep(0.05)
        return history

    async with open_runtime(db) as sender, working(db, temporal.address, ECHO) as (runtime, queue):
        submission, name = await send(sender, "s", agent="rare"), f"{queue}/s"
        await history_with(temporal, name, "ACTIVITY_TASK_COMPLETED", 2)
        assert await answer(runtime, "other") == "Got: hello"
        assert count(await temporal.ask(wake_until_continued), "ACTIVITY_TASK_COMPLETED") < 20
        assert "Skipped s main: this runtime has no agent named 'rare'." in caplog.messages
        runtime.set_agent(ECHO.replace(name="rare"))
        await send(sender, "s", "cuts the sleep short")
        assert (await submission.result()).text == "Got: hello"


async def test_a_passed_deadline_that_no_worker_can_serve_is_tried_ever_more_rarely(
    db, temporal, monkeypatch
):
    async def nap(context: ToolContext) -> str:
        await context.sleep(3600)
        return "rested"

    async with open_runtime(db, calling(nap).replace(name="rare")) as runtime:
        assert (await (await send(runtime, "s")).result()).status == "waiting"
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 7200)
    async with working(db, temporal.address, ECHO) as (_, queue):
        history = await history_with(temporal, f"{queue}/s", "TIMER_STARTED", 2)
    timers = [event.timer_started_event_attributes.start_to_fire_timeout for event in history.events]
    first, second, *_ = filter(None, [timer.ToMilliseconds() for timer in timers])
    assert 100 < first < second


async def test_reminders_take_turns_so_that_older_work_hides_no_lost_workflow(db, temporal, monkeypatch):
    async def terminate_and_await_the_next(client):
        handle = client.get_workflow_handle(f"{queue}/lost")
        ended = (await handle.describe()).run_id
        await handle.terminate()
        while (await handle.describe()).run_id == ended:
            await asyncio.sleep(0.05)

    for pause in ("_FIRST_REMINDER", "_PAUSE_AFTER_NEEDLESS_REMINDER"):
        monkeypatch.setattr(relay, pause, 0)
    gate = Gate()
    async with working(db, temporal.address, gate.agent, concurrency=1) as (runtime, queue):
        await send(runtime, "running")
        await until(lambda: gate.entered)
        for name in ("older", "lost"):
            submission = await send(runtime, name)
            await history_with(temporal, f"{queue}/{name}", "ACTIVITY_TASK_SCHEDULED")
        await temporal.ask(terminate_and_await_the_next)
        gate.open()
        assert (await submission.result()).text == "passed"


async def test_a_pause_within_a_workflows_step_is_not_taken_for_a_deadlock(db, temporal, monkeypatch, caplog):
    pauses = [2.2]  # the SDK's patience is 2 s
    monkeypatch.setattr(workflow, "_sleep_after", lambda *_: time.sleep(pauses.pop()) if pauses else None)
    async with working(db, temporal.address, ECHO) as (runtime, queue):
        await send(runtime, "s")
        await history_with(temporal, f"{queue}/s", "WORKFLOW_EXECUTION_COMPLETED")
    assert not pauses
    assert "deadlock detected" not in caplog.text


async def test_work_outlasts_a_temporal_that_is_down_and_forgets_everything(db, restartable_temporal, caplog):
    server, gate = restartable_temporal, Gate()
    async with working(db, server.address, gate.agent, concurrency=1) as (runtime, queue):
        running = await send(runtime, "running")
        await until(lambda: gate.entered)
        queued = await send(runtime, "queued")
        await history_with(server, f"{queue}/queued", "ACTIVITY_TASK_SCHEDULED")
        server.stop()
        late = await send(runtime, "late")
        await until(lambda: "Temporal takes no work" in caplog.text)
        gate.open()
        assert (await running.result()).text == "passed"
        await anyio.to_thread.run_sync(server.start)
        assert [(await each.result()).text for each in (queued, late)] == ["passed", "passed"]
    assert gate.entered == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"client": None}, "HOST:PORT"),
        ({"client": "me:secret@"}, "TEMPORAL_API_KEY"),
        ({"task_queue": ""}, "task queue"),
        ({"namespace": "\ud800"}, "namespace"),
        ({"concurrency": 0}, "concurrency"),
        ({"interval": float("nan")}, "interval"),
        ({"heartbeat_timeout": 0}, "heartbeat_timeout"),
    ],
)
async def test_bad_options_are_named(temporal, options, words):
    async with open_runtime(":memory:") as runtime:
        with pytest.raises(UsageError, match=words) as raised:
            await run_worker(runtime, **{"client": temporal.address, **options})
    assert "secret" not in str(raised.value)
