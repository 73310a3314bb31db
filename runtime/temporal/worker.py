"""Starting Temporal's worker and the relay together, and stopping them in good order."""

import asyncio
import logging
from datetime import timedelta

import anyio
from anyio.abc import TaskStatus
from attrs import frozen
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from lanework.runtime import LaneworkError, Runtime, RuntimeClosed, UsageError
from lanework.runtime._support.error_groups import first_error
from lanework.runtime.temporal.connecting import cause_of, connect
from lanework.runtime.temporal.driving import BEATS_PER_TIMEOUT, Driving
from lanework.runtime.temporal.loops import OnHost, WaitingExecutor, run_on_asyncio
from lanework.runtime.temporal.relay import Relay, digest
from lanework.runtime.temporal.workflow import SessionWorkflow

_log = logging.getLogger("lanework.temporal")
_GOODBYE_SECONDS = 5.0


async def run_worker(
    runtime: Runtime,
    client: Client | str,
    *,
    namespace: str | None = None,
    task_queue: str | None = None,
    concurrency: int = 16,
    interval: float = 0.25,
    heartbeat_timeout: float = 10.0,
    task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED,
) -> None:
    """Drive the sessions that Temporal hands out, until this is cancelled or the runtime closes.

    It runs on trio or asyncio. Cancelling it stops the intake, and leaves runs in progress to the runtime.
    If the process is killed, another worker resumes its sessions after `heartbeat_timeout`.

    Example:
        async with open_runtime("agents.db", agent, auto_drive=False) as runtime:
            await run_worker(runtime, "localhost:7233", task_queue="agents")

    Args:
        runtime: An open runtime with `auto_drive=False`, so that it drives only what it is handed.
        client: A connected client, or a "HOST:PORT" to connect to with the SDK's own configuration.
        namespace: With an address, it replaces the configured namespace.
        task_queue: One for each database. The default is made from `runtime.location`.
        concurrency: Sessions that this worker drives at once.
        interval: Seconds between looks for stored work.
        heartbeat_timeout: Seconds of silence after which Temporal takes a worker for dead.
        task_status: With a task group's `start`, that returns the task queue's name once connected.

    Raises:
        UsageError: An option is wrong.
        StorageError: A fault closed the runtime. Unless it is `permanent`, open a new one and call again.
        LaneworkError: Temporal cannot be reached at the start, or refuses the worker.

    Notes:
        Tools run on your loop. Under trio, the SDK gets an asyncio loop in a thread. Workflows are started
        through the client's service, past its interceptors.

        Every worker reads `Runtime.backlog`, and sends a signal-with-start for each session that is new in
        it. Workers that see the same work use the same request id, so history gets one signal. No signal is
        relied on. For work that stays in the backlog, a worker makes sure that a workflow is running: after 5
        seconds, and then ever more rarely, down to every 5 minutes. While these checks find nothing missing,
        it makes at most one a second.
    """
    if not isinstance(runtime, Runtime):
        raise UsageError(f"runtime must be an open async Runtime, not {type(runtime).__name__}.")
    if isinstance(client, Client):
        if namespace is not None:
            raise UsageError("A client has its own namespace. Give namespace only with an address.")
    elif not _is_text(client):
        raise UsageError(f'Temporal must be given as "HOST:PORT" or a client, not {client!r:.80}.')
    for what, name in (("namespace", namespace), ("task queue", task_queue)):
        if not (name is None or (_is_text(name) and len(name) <= 100)):
            raise UsageError(f"The {what} must be a name of 1 to 100 characters, not {name!r:.80}.")
    if not (isinstance(concurrency, int) and concurrency >= 1):
        raise UsageError(f"concurrency must be a whole number of 1 or more, not {concurrency!r:.80}.")
    for what, seconds, least in (("interval", interval, 0.01), ("heartbeat_timeout", heartbeat_timeout, 1)):
        if not (isinstance(seconds, int | float) and least <= seconds <= 86_400):
            raise UsageError(f"{what} must be from {least} to 86400 seconds, not {seconds!r:.80}.")
    database = digest(runtime.location)
    service = _Service(
        runtime=runtime,
        client=client,
        namespace=namespace,
        task_queue=task_queue or f"lanework-{database}",
        database=database,
        concurrency=concurrency,
        interval=interval,
        heartbeat_timeout=float(heartbeat_timeout),
        task_status=task_status,
        stop=anyio.Event(),
    )
    failure: BaseException | None = None
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(service.run)
            try:
                await runtime.wait_closed()
            finally:
                service.stop.set()
    except BaseExceptionGroup as group:
        failure = first_error(group)
    if failure is not None:
        raise failure


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.isprintable()


@frozen(kw_only=True)
class _Service:
    runtime: Runtime
    client: Client | str
    namespace: str | None
    task_queue: str
    database: str
    concurrency: int
    interval: float
    heartbeat_timeout: float
    task_status: TaskStatus[str]
    stop: anyio.Event

    async def run(self) -> None:
        # The SDK's worker must be told to stop: cancelled, it would leave its activities to time out.
        with anyio.CancelScope(shield=True):
            await run_on_asyncio(self._serve)

    async def _serve(self, on_host: OnHost) -> None:
        stopping = asyncio.create_task(on_host(self.stop.wait))
        connecting = asyncio.create_task(self._connect())
        try:
            await asyncio.wait([connecting, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not stopping.done():
                client = connecting.result()
                await on_host(self._announce)
                await self._work(client, on_host, stopping)
        finally:
            await _cancel(connecting, stopping)

    async def _connect(self) -> Client:
        return self.client if isinstance(self.client, Client) else await connect(self.client, self.namespace)

    async def _announce(self) -> None:
        self.task_status.started(self.task_queue)

    async def _work(self, client: Client, on_host: OnHost, stopping: asyncio.Task[None]) -> None:
        driving = Driving(runtime=self.runtime, on_host=on_host, database=self.database)
        worker = Worker(
            client,
            task_queue=self.task_queue,
            workflows=[SessionWorkflow],
            activities=[driving.drive],
            max_concurrent_activities=self.concurrency,
            max_heartbeat_throttle_interval=timedelta(seconds=self.heartbeat_timeout / BEATS_PER_TIMEOUT),
            # A cached workflow would stick to this worker, and wait for it when it is gone.
            max_cached_workflows=0,
            max_concurrent_workflow_tasks=8,
            # This executor is never shut down, because the SDK would retry a late eviction for ever. Its
            # thread ends when it is garbage collected.
            workflow_task_executor=WaitingExecutor(1),
            # Each poll that a frozen worker leaves open can swallow a task, which then has to time out.
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
            # Otherwise the worker that runs a workflow's step would be first in line for its session.
            disable_eager_activity_execution=True,
        )
        relay = Relay(
            runtime=self.runtime,
            on_host=on_host,
            client=client,
            task_queue=self.task_queue,
            database=self.database,
            interval=self.interval,
            heartbeat_timeout=self.heartbeat_timeout,
        )
        polling, relaying = asyncio.create_task(worker.run()), asyncio.create_task(relay.run())
        await asyncio.wait([polling, relaying, stopping], return_when=asyncio.FIRST_COMPLETED)
        await _cancel(relaying)
        leaving = asyncio.create_task(worker.shutdown())
        if not (await asyncio.wait([polling], timeout=_GOODBYE_SECONDS))[0]:
            _log.warning("Temporal did not confirm that this worker stops. It will notice by itself.")
        await _cancel(polling, leaving)
        if not polling.cancelled() and (error := polling.exception()):
            raise LaneworkError(f"Temporal refused the worker: {cause_of(error)}") from error
        if not relaying.cancelled() and not isinstance(relaying.exception(), RuntimeClosed):
            relaying.result()


async def _cancel(*tasks: asyncio.Task[object]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
