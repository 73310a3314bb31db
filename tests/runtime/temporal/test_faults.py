"""Three workers finish 300 sessions while they are killed and frozen, and PostgreSQL is restarted.

Before each fault, traps hold one unsafe and one safe call in its victims, while their other sessions go on.
"""

import signal
from collections import Counter

import anyio
import pytest

from lanework.lanes import MessageEntry
from lanework.runtime import open_runtime
from tests.runtime.temporal.workers import send, shop_effects
from tests.support.postgres import PASSWORD

SESSIONS = 300
IN_FLIGHT = 40
TOOLS = ("charge", "look")
QUEUE = "faults"


class Customers:
    """They send to one session after another, and know nothing of Temporal."""

    def __init__(self, runtime):
        self.runtime = runtime
        self.acknowledged = {}

    async def send_one(self):
        number = len(self.acknowledged)
        session, key = f"s{number % SESSIONS}", f"k{number}"
        self.acknowledged[key] = await send(self.runtime, session, f"{key} private")

    async def send_until(self, condition):
        while not condition():
            if (
                len(self.acknowledged) - len({key for name, key, _ in shop_effects() if name == "look"})
                < IN_FLIGHT
            ):
                await self.send_one()
            else:
                await anyio.sleep(0.02)

    async def keep_busy(self, *workers):
        """Send a share of the sessions, and go on until each worker is in the middle of both tools."""
        share = len(self.acknowledged) + SESSIONS // 10
        await self.send_until(lambda: len(self.acknowledged) >= share)
        traps = [(worker, tool) for worker in workers for tool in TOOLS]
        for worker, tool in traps:
            worker.trap(tool)
        await self.send_until(lambda: all(worker.caught(tool) for worker, tool in traps))

    async def answer(self, key):
        result = await self.acknowledged[key].result()
        assert result.status == "completed"
        return result.text


@pytest.mark.timeout(400)
async def test_no_input_is_lost_and_no_unsafe_effect_repeated(restartable_postgres, temporal, start_worker):
    url = restartable_postgres.fresh_url(lease=5)
    options = f"--temporal {temporal.address} --task-queue {QUEUE} --heartbeat-timeout 3 --concurrency 8"
    everyone, cut_off = [], []

    def new_worker():
        everyone.append(start_worker("--db", url, *options.split()))
        return everyone[-1]

    workers = [new_worker() for _ in range(3)]
    async with open_runtime(url) as runtime:
        customers = Customers(runtime)

        async def kill_and_replace(number):
            await customers.keep_busy(victim := workers[number])
            cut_off.append((victim.pid, *map(victim.caught, TOOLS)))
            victim.kill()
            workers[number] = new_worker()
            # Were the next faults to hit the same calls, these would rightly end as a crash loop.
            for key in cut_off[-1][1:]:
                await customers.answer(key)

        async def freeze_until_taken_over(number):
            await customers.keep_busy(victim := workers[number])
            cut_off.append((victim.pid, *(keys := [*map(victim.caught, TOOLS)])))
            victim.send_signal(signal.SIGSTOP)
            for tool, key in zip(TOOLS, keys, strict=True):
                await customers.answer(key)
                victim.release(tool)  # so it wakes to a finished tool, and a next one to start
            victim.send_signal(signal.SIGCONT)

        async def restart_postgres(mode):
            await customers.keep_busy(*workers)
            await anyio.to_thread.run_sync(restartable_postgres.stop, mode)
            # These tools finish with nowhere to put their results. The others outlast the restart.
            for worker in workers:
                worker.release("charge")
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(customers.send_one)
                await anyio.to_thread.run_sync(restartable_postgres.start)
            for worker in workers:
                worker.release("look")

        await kill_and_replace(0)
        await freeze_until_taken_over(1)
        await restart_postgres("fast")
        await kill_and_replace(2)
        await restart_postgres("immediate")
        await customers.send_until(lambda: len(customers.acknowledged) >= SESSIONS)

        answers = {key: await customers.answer(key) for key in customers.acknowledged}
        histories = await temporal.ask(last_histories)
        delivered = Counter()
        for number in range(SESSIONS):
            entries = await (await runtime.session(f"s{number}", create=False)).entries()
            messages = [entry.message for entry in entries if isinstance(entry, MessageEntry)]
            delivered.update(message.text.split()[0] for message in messages if message.role == "user")
        assert await runtime.backlog() == []
        assert await runtime.check() == []

    assert delivered == Counter(answers.keys())
    effects = shop_effects()
    charges = Counter(key for name, key, _ in effects if name == "charge")
    assert set(charges.values()) == {1}
    assert all(
        text == f"{key} unknown" or (text == f"{key} charged" and charges[key])
        for key, text in answers.items()
    )
    # Five faults can cut off 72 calls at most. Giving up on every call would also repeat none.
    assert sum(text.endswith("charged") for text in answers.values()) > SESSIONS // 2
    assert {key for name, key, _ in effects if name == "look"} == answers.keys()

    # The kills and the freeze hit running tools, and what came after was done by another worker.
    assert len(cut_off) == 3
    for pid, charged, looked in cut_off:
        assert answers[charged] == f"{charged} unknown"
        assert ("look", charged, pid) not in effects
        assert {who for name, key, who in effects if (name, key) == ("look", looked)} > {pid}

    assert max(map(len, histories)) < 150
    assert not any(b"private" in event.SerializeToString() for history in histories for event in history)
    for worker in workers:
        worker.terminate()
    assert [await worker.ended() for worker in workers] == [0, 0, 0]
    assert not any(PASSWORD in worker.log for worker in everyone)


async def last_histories(client):
    """Follow each session's latest workflow to its end."""
    handles = [client.get_workflow_handle(f"{QUEUE}/s{number}") for number in range(SESSIONS)]
    return [[event async for event in handle.fetch_history_events(wait_new_event=True)] for handle in handles]
