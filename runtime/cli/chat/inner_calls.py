"""The calls that tools make. They leave no entries, so they are read from the events."""

from lanework.lanes import events
from lanework.providers import to_json
from lanework.runtime import Session
from lanework.runtime.cli.transcript import InnerCall, Json, Narrator


class InnerCalls:
    """Hands a narrator each call's inner calls, before the frame that has that call's result.

    The events are read and not followed, since a subscription could lag behind the frames.
    """

    def __init__(self, session: Session, after: int) -> None:
        self._session = session
        self._after = after
        self._started: dict[str, events.ToolStart] = {}

    async def tell(self, narrator: Narrator, frame: Json) -> None:
        if not any("entries" in part for part in (frame, frame.get("set", ()), frame.get("view", ()))):
            return
        while page := await self._session.past_events(after=self._after, limit=1000):
            self._after = page[-1].seq or self._after
            for event in page:
                if isinstance(event, events.ToolStart) and event.parent_call:
                    self._started[event.call_id] = event
                elif isinstance(event, events.ToolEnd) and (outer := event.parent_call):
                    while outer in self._started:
                        outer = self._started[outer].parent_call or ""
                    start = self._started.pop(event.result.call_id, None)
                    call = InnerCall(start.args if start else {}, to_json(event.result))
                    narrator.inner_calls.setdefault(outer, []).append(call)
