import click
import trio

from lanework.lanes import Event, events
from lanework.providers import to_json
from lanework.runtime import FoundWork, Runtime
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import events_option
from lanework.runtime.cli.text import counted, one_line
from lanework.runtime.cli.waiting import local_time

_SECONDS = click.FloatRange(0, 86_400)
# A search for work that lasts longer than this has found some.
_QUICK = 0.05


@command(agent="required", ends_on_sigterm=True)
@click.option(
    "--concurrency", type=click.IntRange(1), default=16, metavar="N", help="Sessions at once. [default: 16]"
)
@click.option(
    "--interval",
    type=click.FloatRange(0.01, 86_400),
    default=0.25,
    metavar="SECONDS",
    help="How often to look for work. [default: 0.25]",
)
@click.option(
    "--grace",
    type=_SECONDS,
    default=5.0,
    metavar="SECONDS",
    help="How long running tools get to finish when the worker stops. [default: 5]",
)
@events_option
async def worker(call: Invocation, concurrency: int, interval: float, grace: float, as_json: bool) -> None:
    """Keep taking up work that no process is driving, until SIGTERM or Ctrl-C."""

    def log(event: Event) -> None:
        if as_json:
            call.out.json(to_json(event))
        elif news := _news(event):
            call.out.say(one_line(f"{local_time(event.time)} {event.session} {event.lane} {news}"))

    async with call.open(create=True, listener=log, grace=grace) as runtime:
        call.farewell = f"Stopping. Running tools get {grace:g} s, and the next worker takes up the rest."
        call.out.note(f"Worker started on {call.db}, for up to {counted(concurrency, 'session')} at once.")
        await _keep_looking(call, runtime, concurrency, interval)


async def _keep_looking(call: Invocation, runtime: Runtime, concurrency: int, interval: float) -> None:
    """Each search drives one session at a time, and the next starts beside it while there is room."""
    room = trio.Semaphore(concurrency)
    told: set[FoundWork] = set()

    async def search(done: trio.Event) -> None:
        nonlocal told
        try:
            skipped = set((await runtime.resume_all(concurrency=1)).skipped)
        finally:
            room.release()
        done.set()
        # Sessions that other processes drive are the ordinary case, and no news.
        for work in skipped - told:
            if "no agent" in (work.reason or ""):
                call.out.note(one_line(f"Skipped {work.session} {work.lane}: {work.reason}."))
        told = skipped

    async with trio.open_nursery() as searches:
        while True:
            await room.acquire()
            done = trio.Event()
            searches.start_soon(search, done)
            with trio.move_on_after(_QUICK):
                await done.wait()
            if done.is_set():
                await trio.sleep(interval)


def _news(event: Event) -> str | None:
    if isinstance(event, events.RunEnd):
        return f"failed ({event.failure.kind}): {event.failure.message}" if event.failure else event.status
    if isinstance(event, events.RunSuspend):
        return "waiting" if event.reason == "waiting" else "suspended"
    return "resumed" if isinstance(event, events.RunResume) else None
