import functools
from collections.abc import Callable, Coroutine
from typing import Any

import anyio
import click

from lanework.lanes import Event, events
from lanework.providers import to_json
from lanework.runtime import Runtime
from lanework.runtime.cli.errors import WRONG_USAGE, CommandError
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import events_option
from lanework.runtime.cli.polling import take_up_work
from lanework.runtime.cli.reopening import PassingFault, outlast_faults
from lanework.runtime.cli.text import counted, one_line
from lanework.runtime.cli.waiting import local_time

_SECONDS = click.FloatRange(0, 86_400)

_Work = Callable[..., Coroutine[Any, Any, None]]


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
@click.option(
    "--busy-timeout",
    type=click.FloatRange(0.1, 86_400),
    default=60.0,
    metavar="SECONDS",
    help="How long runs wait for a locked or absent database before the worker reopens it. [default: 60]",
)
@click.option("--temporal", metavar="ADDRESS", help="Let the Temporal server at HOST:PORT hand out the work.")
@click.option("--namespace", metavar="NAME", help="Its namespace. [default: TEMPORAL_NAMESPACE or default]")
@click.option("--task-queue", metavar="NAME", help="Its task queue. [default: one made from --db]")
@click.option(
    "--heartbeat-timeout",
    type=click.FloatRange(1, 86_400),
    metavar="SECONDS",
    help="The silence after which it takes a worker for dead. [default: 10]",
)
@events_option
async def worker(
    call: Invocation,
    concurrency: int,
    interval: float,
    grace: float,
    busy_timeout: float,
    as_json: bool,
    temporal: str | None,
    **temporal_options: Any,
) -> None:
    """Keep taking up work that no process is driving, until SIGTERM or Ctrl-C.

    After a storage fault it opens the database again, unless only a person can mend the fault.
    """
    has_started = False

    def log(event: Event) -> None:
        if as_json:
            call.out.json(to_json(event))
        elif news := _news(event):
            call.out.say(one_line(f"{local_time(event.time)} {event.session} {event.lane} {news}"))

    given = {name: value for name, value in temporal_options.items() if value is not None}
    if temporal is None and given:
        raise click.UsageError(f"--{next(iter(given)).replace('_', '-')} needs --temporal.")
    work: _Work
    if temporal is None:
        work = functools.partial(take_up_work, out=call.out)
    else:
        work = _temporal_worker(temporal, given, lambda: has_started)
    work = functools.partial(work, concurrency=concurrency, interval=interval)

    def announce(runtime: Runtime, task_queue: str | None) -> None:
        nonlocal has_started
        verb = "reopened" if has_started else "started"
        has_started = True
        at_once = counted(concurrency, "session")
        through = f", through the task queue {task_queue} at {temporal}" if task_queue else ""
        call.farewell = f"Stopping. Running tools get {grace:g} s, and the next worker takes up the rest."
        call.out.note(one_line(f"Worker {verb} on {runtime.location}, for up to {at_once} at once{through}."))

    async def open_and_work() -> None:
        opening = call.open(
            # If the database has vanished since the start, an empty one in its place would hide the loss.
            create=not has_started,
            listener=log,
            grace=grace,
            busy_timeout=busy_timeout,
            auto_drive=False,
        )
        async with opening as runtime, anyio.create_task_group() as tasks:
            announce(runtime, await tasks.start(work, runtime))
            try:
                await runtime.wait_closed()
            finally:
                # The runtime is closed first, so that no new tool starts while Temporal is told that this
                # worker leaves.
                with anyio.CancelScope(shield=True):
                    await runtime.close()

    await outlast_faults(open_and_work, call.out)


def _temporal_worker(address: str, options: dict[str, Any], has_started: Callable[[], bool]) -> _Work:
    try:
        from lanework.runtime.temporal import run_worker
        from lanework.runtime.temporal.connecting import Unreachable
    except ModuleNotFoundError as error:
        hint = 'It comes with the extra "temporal". In a clone of Lanework: pip install ".[temporal]"'
        raise CommandError(f"--temporal needs the package {error.name}.", hint, status=WRONG_USAGE) from None

    async def work(runtime: Runtime, **shared: Any) -> None:
        try:
            await run_worker(runtime, address, **options, **shared)
        except Unreachable as error:
            # At the start the address may be wrong. Later, the outage that took the database may well
            # have taken Temporal too.
            if has_started():
                raise PassingFault(str(error)) from error
            raise

    return work


def _news(event: Event) -> str | None:
    if isinstance(event, events.RunEnd):
        return f"failed ({event.failure.kind}): {event.failure.message}" if event.failure else event.status
    if isinstance(event, events.RunSuspend):
        return "waiting" if event.reason == "waiting" else "suspended"
    return "resumed" if isinstance(event, events.RunResume) else None
