"""A client's conversation: the lane "main" of one session, as one request sees and changes it."""

from collections.abc import Callable, Collection
from typing import Any

from attrs import define

from lanework.lanes import Entry, LaneBusy, MessageEntry, NotFound, RequestConflict
from lanework.runtime import Lane, Session
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.errors import ProtocolError
from lanework.runtime._protocol.messages import Json
from lanework.runtime.web.chat.options import ChatOptions
from lanework.runtime.web.chat.replies import messages_of
from lanework.runtime.web.endpoints import METHODS

# A method of the table, and its parameters without the session.
Step = tuple[str, Json]

_FIRST_PAGE = 8


@define(kw_only=True)
class Plan:
    """What the reader is to tell a client.

    Attributes:
        follows: The input or run whose result ends the stream. None if the lane has never run.
        after: The `seq` of the last event from before the request changed anything.
        backlog: The last message that the client has, and those after it that were stored by then.
        awaits: The `request_id` of an input that is still to land. Nothing ahead of it is told.
    """

    follows: str | None
    after: int
    backlog: list[MessageEntry]
    awaits: str | None = None


@define
class Thread:
    """Each change goes through the method table, so the host's `authorize` is asked as for any caller."""

    caller: Caller
    options: ChatOptions
    session: Session
    lane: Lane

    @classmethod
    async def open(
        cls, caller: Caller, options: ChatOptions, id: str, *, writes: bool = True, create: bool = False
    ) -> "Thread":
        session = await caller.open(id, writes=writes, create_with=options.owner if create else None)
        try:
            lane = await session.lane(create=False)
        except NotFound:
            if not create:
                raise
            # The agent is named only now, since a handoff may have given an older lane to another.
            lane = await session.lane(agent=options.agent)
        return cls(caller, options, session, lane)

    async def recheck(self) -> None:
        await self.caller.open(self.session.id, writes=False)

    def require_may_wait(self) -> None:
        if self.caller.read_only and self.caller.runtime.agents:
            raise ProtocolError("read_only", "This server is read-only, and waiting would take up work.")

    async def call(self, method: str, params: Json) -> Any:
        return await METHODS.find(method).call(self.caller, {"session": self.session.id, **params})

    async def view(self) -> Json:
        async with self.lane.frames(window=1) as frames:
            view: Json = (await anext(frames))["view"]
        return view

    async def messages_from(self, is_first: Callable[[MessageEntry], bool]) -> list[MessageEntry]:
        """Return the branch's messages from the last that `is_first` on, or none if there is no such one."""
        found: list[MessageEntry] = []
        page: list[Entry] = await self.lane.entries(limit=_FIRST_PAGE)
        while page:
            for entry in reversed(messages_of(page)):
                found.append(entry)
                if is_first(entry):
                    return found[::-1]
            if page[0].parent_id is None:
                break
            page = await self.lane.entries(limit=len(page) * 4, before=page[0].id)
        return []

    async def join(self, is_first: Callable[[MessageEntry], bool] = lambda entry: True) -> Plan:
        """Plan to follow the lane's last run, for a client that has the branch up to `is_first`."""
        after = (await self.session.info()).last_event
        run = (await self.view())["run"]
        return Plan(follows=run and run["id"], after=after, backlog=await self.messages_from(is_first))

    async def decide(self, steps: Collection[Step]) -> str | None:
        """Return the run that the last decision has woken."""
        run_id = None
        # An abort closes every open request, so the decisions that came with it go first.
        for method, params in sorted(steps, key=lambda step: step[0] == "lane.abort"):
            if method == "lane.abort":
                await self.call(method, params)
                continue
            by = {} if self.options.by is None else {"by": self.options.by}
            run_id = (await self.call(method, params | by))["id"]
        return run_id

    async def submit(
        self, content: str | list[Json], request_id: str, *, with_answers: Collection[Step] = ()
    ) -> Plan:
        """Send a message. If it is a repeat, the plan's backlog starts at it and `awaits` is None.

        A page may keep its answers until the user writes again. If they are all that the run waits for, the
        message joins that run, and the model sees it right after the results. If one of them aborts the run,
        the message starts the next.
        """
        after = (await self.session.info()).last_event
        known = max((entry.seq for entry in await self.lane.entries(limit=1)), default=0)
        params: Json = {"content": content, "request_id": request_id}
        if self.options.metadata:
            params["metadata"] = self.options.metadata
        if any(method == "lane.abort" for method, _ in with_answers):
            await self.decide(with_answers)
        joins = await self._answers_all(with_answers)
        if joins:
            params["when_busy"] = "steer"
        try:
            receipt = await self.call("lane.submit", params)
        except LaneBusy:
            raise LaneBusy(
                "The last reply is still running or waiting. Answer it, wait or stop it."
            ) from None
        plan = Plan(follows=receipt["id"], after=after, backlog=[], awaits=request_id)
        if any(item.id == plan.follows for item in (await self.lane.lifecycle()).queued):
            if joins:
                await self.decide(with_answers)
            return plan
        since = await self.messages_from(lambda entry: entry.request_id == request_id)
        if not since:
            raise NotOnBranch(
                "That message was sent before, and is no longer in this conversation. Reload it."
            )
        if since[0].seq <= known:
            plan.backlog, plan.awaits = since, None
        return plan

    async def _answers_all(self, steps: Collection[Step]) -> bool:
        if not steps:
            return False
        waiting = {request.id for request in await self.lane.pending()}
        return bool(waiting) and waiting <= {params.get("id") for _, params in steps}


class NotOnBranch(RequestConflict):
    """The message was a repeat, and its entry cannot be found."""
