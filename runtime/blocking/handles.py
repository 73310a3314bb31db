"""The blocking classes. Each method is the async one of its name, called on the runtime's loop.

A twin takes its docstring from the async method. The few methods that are written out here repeat theirs,
because an editor reads the source and would not see one that is assigned at run time.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar, cast

from attrs import frozen

from lanework import lanes
from lanework import runtime as aio
from lanework.runtime.blocking.loop import Loop
from lanework.runtime.blocking.twins import Handle, block_twin, handle_twin, stream_twin, twin

_T = TypeVar("_T")


class Submission(Handle[aio.Submission]):
    """The receipt for a committed input or decision.

    It is `lanework.runtime.Submission` without `await`.
    """

    @property
    def id(self) -> str:
        return self._inner.id

    result = twin(aio.Submission.result)


@frozen(kw_only=True)
class Dispatched:
    """What came of a command: a host command's `text`, or the `submission` of a template or skill."""

    name: str
    kind: str
    text: str
    submission: Submission | None


def _dispatched(loop: Loop, done: lanes.Dispatched | None) -> Dispatched | None:
    if done is None:
        return None
    submission = None
    if done.submission is not None:
        submission = Submission(loop, cast(lanes.Submission, done.submission))
    return Dispatched(name=done.name, kind=done.kind, text=done.text, submission=submission)


class Lane(Handle[aio.Lane]):
    """A named tip in a session's tree, which any thread may use.

    It has the verbs of `lanework.runtime.Lane` and their docstrings. Read their examples without `await`,
    and with plain `with` and `for`. Ctrl-C ends a call's wait, and leaves the run going.
    """

    @property
    def session_id(self) -> str:
        return self._inner.session_id

    @property
    def name(self) -> str:
        return self._inner.name

    def submission(self, id: str) -> Submission:
        """Return the receipt for an input's or a run's id, in any process.

        Nothing is read here, so an unknown id raises `NotFound` only from `Submission.result`.
        """
        return Submission(self._loop, self._inner.submission(id))

    prompt = twin(aio.Lane.prompt)
    submit = handle_twin(aio.Lane.submit, Submission)
    steer = handle_twin(aio.Lane.steer, Submission)
    follow_up = handle_twin(aio.Lane.follow_up, Submission)
    next_run = handle_twin(aio.Lane.next_run, Submission)
    append_message = handle_twin(aio.Lane.append_message, Submission)
    append_custom = twin(aio.Lane.append_custom)
    commands = twin(aio.Lane.commands)
    dispatch = handle_twin(aio.Lane.dispatch, _dispatched)
    lifecycle = twin(aio.Lane.lifecycle)
    remove_queued = twin(aio.Lane.remove_queued)
    promote_queued = twin(aio.Lane.promote_queued)
    clear_queue = twin(aio.Lane.clear_queue)
    resume_queue = twin(aio.Lane.resume_queue)
    abort = twin(aio.Lane.abort)
    interrupt = twin(aio.Lane.interrupt)
    resume = twin(aio.Lane.resume)
    continue_run = handle_twin(aio.Lane.continue_run, Submission)
    wait = twin(aio.Lane.wait)
    lock = twin(aio.Lane.lock)
    unlock = twin(aio.Lane.unlock)
    exclusive = block_twin(aio.Lane.exclusive)
    pending = twin(aio.Lane.pending)
    approve = handle_twin(aio.Lane.approve, Submission)
    deny = handle_twin(aio.Lane.deny, Submission)
    answer = handle_twin(aio.Lane.answer, Submission)
    settle = handle_twin(aio.Lane.settle, Submission)
    call = twin(aio.Lane.call)
    undo = twin(aio.Lane.undo)
    provide = handle_twin(aio.Lane.provide, Submission)
    read = twin(aio.Lane.read)
    documents = twin(aio.Lane.documents)
    tasks = twin(aio.Lane.tasks)
    cancel_task = twin(aio.Lane.cancel_task)
    configure = twin(aio.Lane.configure)
    state = twin(aio.Lane.state)
    models = twin(aio.Lane.models)
    render_prompt = twin(aio.Lane.render_prompt)
    schedule = twin(aio.Lane.schedule)
    schedules = twin(aio.Lane.schedules)
    unschedule = twin(aio.Lane.unschedule)
    tools = twin(aio.Lane.tools)
    entries = twin(aio.Lane.entries)
    context_messages = twin(aio.Lane.context_messages)
    request_for = twin(aio.Lane.request_for)
    tool_result = twin(aio.Lane.tool_result)
    navigate = twin(aio.Lane.navigate)
    compact = twin(aio.Lane.compact)
    frames = stream_twin(aio.Lane.frames)
    stats = twin(aio.Lane.stats)
    record_usage = twin(aio.Lane.record_usage)
    complete = twin(aio.Lane.complete)


def _session(loop: Loop, inner: aio.Session) -> "Session":
    return Session(loop, inner)


class Session(Handle[aio.Session]):
    """A tree of entries with its lanes and events, which any thread may use.

    It has the verbs of `lanework.runtime.Session` and their docstrings. Read their examples without `await`,
    and with plain `with` and `for`.
    """

    @property
    def id(self) -> str:
        return self._inner.id

    lane = handle_twin(aio.Session.lane, Lane)
    lanes = twin(aio.Session.lanes)
    info = twin(aio.Session.info)
    resume = twin(aio.Session.resume)
    events = stream_twin(aio.Session.events)
    metadata = twin(aio.Session.metadata)
    past_events = twin(aio.Session.past_events)
    ledger = twin(aio.Session.ledger)
    entries = twin(aio.Session.entries)
    outline = twin(aio.Session.outline)
    entry = twin(aio.Session.entry)
    fork = handle_twin(aio.Session.fork, _session)
    set_name = twin(aio.Session.set_name)
    set_metadata = twin(aio.Session.set_metadata)
    set_label = twin(aio.Session.set_label)
    labels = twin(aio.Session.labels)
    signal = twin(aio.Session.signal)
    approval_policy = twin(aio.Session.approval_policy)
    set_approval_policy = twin(aio.Session.set_approval_policy)
    forget_approval = twin(aio.Session.forget_approval)


class MemoryScope(Handle[aio.MemoryScope]):
    """The pages of one scope, with the verbs of `lanework.runtime.MemoryScope` and their docstrings."""

    @property
    def scope(self) -> str:
        """Its name, as a `Memory` gives it."""
        return self._inner.scope

    read = twin(aio.MemoryScope.read)
    write = twin(aio.MemoryScope.write)
    write_all = twin(aio.MemoryScope.write_all)
    search = twin(aio.MemoryScope.search)
    pages = twin(aio.MemoryScope.pages)
    history = twin(aio.MemoryScope.history)
    delete = twin(aio.MemoryScope.delete)
    erase = twin(aio.MemoryScope.erase)


class Runtime(Handle[aio.Runtime]):
    """An open database and its agents, from `open_runtime` or `start_runtime`.

    It has the verbs of `lanework.runtime.Runtime` and their docstrings. Read their examples without `await`.
    Runs belong to the runtime, not to the threads that wait for them. Any thread may call in, and so may a
    plain `def` tool. A hook, a listener or an async tool gets `UsageError`, because it runs on the loop that
    would have to serve the call.
    """

    @property
    def location(self) -> str:
        """The database's path or URL, without any password."""
        return self._inner.location

    @property
    def quarantined(self) -> bool:
        """Whether a storage fault has stopped this runtime, so that a new one must be opened."""
        return self._inner.quarantined

    @property
    def agents(self) -> dict[str, aio.Agent]:
        """The agents that may run here, by name."""
        return self._inner.agents

    def set_agent(self, agent: aio.Agent) -> None:
        """Add an agent and its sub-agents to this runtime, replacing any of the same names.

        A tool that is running finishes, and lanes use the new agent from their next step. Nothing is stored.
        """

        async def set_on_the_loop() -> None:
            self._inner.set_agent(agent)

        self._loop.call(set_on_the_loop)

    def memory(self, scope: str) -> MemoryScope:
        """Return the memory of one scope, to read, edit or erase. Nothing is read here.

        Example:
            await runtime.memory("user/7").write("blocks/profile.md", "Prefers email.")
        """
        return MemoryScope(self._loop, self._inner.memory(scope))

    def copy_sessions(
        self, target: "Runtime", ids: Iterable[str] | None = None, *, move: bool = False
    ) -> aio.CopyReport:
        """Copy sessions to another runtime's database, where their unfinished runs can go on.

        Sessions that are being driven are skipped, and the report says so. Memory belongs to no session and
        is not copied; see `MemoryScope.write_all`.

        Args:
            target: An open runtime, on either kind of store.
            ids: The sessions to copy. By default, all.
            move: Delete the originals, so that nothing runs twice.

        Raises:
            SessionNotFound: One of `ids` does not exist. Nothing was copied.
        """
        if not isinstance(target, Runtime):
            raise aio.UsageError(f"The target must be an open Runtime, not a {type(target).__name__}.")
        return self._loop.call(lambda: self._inner.copy_sessions(target._inner, ids, move=move))

    def call(self, function: Callable[..., Awaitable[_T]], /, *args: Any, **kwargs: Any) -> _T:
        """Run an async function on the runtime's loop, and return its result.

        Blocking handles among the arguments arrive as async ones.

        Example:
            markdown = runtime.call(export_session, session, format="markdown")
        """
        values, options = map(_unwrapped, args), {key: _unwrapped(each) for key, each in kwargs.items()}
        return self._loop.call(lambda: function(*values, **options))

    def close(self) -> None:
        """Close the runtime, and return once it has closed.

        Running tools get their `grace`, and runs are left ready to be resumed. It does nothing if the
        runtime is closed already, or in a forked child.
        """
        with contextlib.suppress(lanes.RuntimeClosed, aio.StorageError):
            self._loop.call(self._inner.close)

    def wait_closed(self) -> None:
        """Return once the runtime has closed, or raise `StorageError` if a fault closed it."""
        with contextlib.suppress(lanes.RuntimeClosed):
            self._loop.call(self._inner.wait_closed)

    session = handle_twin(aio.Runtime.session, Session)
    sessions = twin(aio.Runtime.sessions)
    inbox = twin(aio.Runtime.inbox)
    spend = twin(aio.Runtime.spend)
    runs = twin(aio.Runtime.runs)
    search = twin(aio.Runtime.search)
    resume_all = twin(aio.Runtime.resume_all)
    backlog = twin(aio.Runtime.backlog)
    delete_session = twin(aio.Runtime.delete_session)
    delete_sessions = twin(aio.Runtime.delete_sessions)
    forget_input_guard = twin(aio.Runtime.forget_input_guard)
    schedules = twin(aio.Runtime.schedules)
    quotas = twin(aio.Runtime.quotas)
    quota_usage = twin(aio.Runtime.quota_usage)
    quota_usages = twin(aio.Runtime.quota_usages)
    memory_scopes = twin(aio.Runtime.memory_scopes)
    limited_accounts = twin(aio.Runtime.limited_accounts)
    vacuum = twin(aio.Runtime.vacuum)
    backup = twin(aio.Runtime.backup)
    check = twin(aio.Runtime.check)
    preflight = twin(aio.Runtime.preflight)


def _unwrapped(value: Any) -> Any:
    return value._inner if isinstance(value, Handle) else value
