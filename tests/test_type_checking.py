"""What a user's type checker makes of events and structured answers."""

import os
import subprocess
import sys
from typing import get_args

from lanework.lanes import AnyEvent, Event, events

# Reading these large packages would take most of the time, and nothing here depends on them.
SETTINGS = """
[mypy]
strict = True
[mypy-anthropic.*,openai.*,google.*,pydantic.*,pydantic_core.*,genai_prices.*,httpx2.*,psycopg.*,trio.*,PIL.*]
follow_imports = skip
"""
PROGRAM = """
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import assert_type

from lanework.lanes import AnyEvent, Event, RunResult, events
from lanework.runtime import Session, ToolContext, blocking, open_runtime


@dataclass
class Triage:
    urgent: bool


async def narrows(session: Session, waiting: blocking.Session, result: RunResult) -> None:
    assert_type(result.output_as(Triage), Triage)
    async with session.events() as stream:
        async for event in stream:
            match event.type:
                case "run_end":
                    assert_type(event, events.RunEnd)
                    event.delta  # type: ignore[attr-defined]
            match event:
                case events.ToolStart(name=name):
                    assert_type(name, str)
    for past in await session.past_events():
        if past.type == "request_healed":
            assert_type(past.left_out, tuple[str, ...])
    assert_type(waiting.past_events()[1:][0], AnyEvent)
    open_runtime(":memory:", listeners=[lambda event: assert_type(event, AnyEvent)])


def hear(event: Event) -> None: ...
def needs_no_type_argument(context: ToolContext) -> None: ...


async def annotated_with_the_base_class(session: Session) -> list[Event]:
    open_runtime(":memory:", listeners=[hear])
    async with session.events() as stream:
        wider: AsyncIterator[Event] = stream
    past = await session.past_events()
    past.append(await anext(wider))
    return past
"""


def test_mypy_narrows_events_and_knows_the_answers_type(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(SETTINGS)
    command = [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "program.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_the_union_has_every_event_type():
    defined = [kind for kind in vars(events).values() if isinstance(kind, type) and issubclass(kind, Event)]
    assert set(get_args(AnyEvent)) == set(defined) - {Event}
