"""Tool turns on Pydantic AI with DBOS: a workflow for each prompt, and a step for each request and call."""

import asyncio
import contextlib
import sqlite3
from typing import Any

from dbos import DBOS
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models import Model

from benchmarks.programs.meter import Meter


class Script(Model):
    """The library's FunctionModel would count the whole history's tokens at each request."""

    model_name = "scripted"
    system = "scripted"

    async def request(self, messages: Any, *_: Any, **__: Any) -> ModelResponse:
        key = meter.reply(messages[-1].parts[-1].content, len(messages))
        part = TextPart("done") if key is None else ToolCallPart("work", {"key": key}, f"call{key}")
        return ModelResponse([part], model_name=self.model_name)


@DBOS.step()
async def work(key: str) -> str:
    """Return 200 bytes."""
    return meter.work(key)


agent = Agent(Script(), name="bench", tools=[work], capabilities=[DBOSDurability()])


@DBOS.workflow()
async def converse(prompt: str) -> Any:
    return (await agent.run(prompt, usage_limits=UsageLimits(request_limit=None))).all_messages()


async def main() -> None:
    # DBOS leaves the journal mode alone, and WAL is the faster one.
    with contextlib.closing(sqlite3.connect(meter.path)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    config = {
        "name": "bench",
        "application_version": "1",
        "system_database_url": f"sqlite:///{meter.path}",
        "enable_otlp": False,
        "auto_upgrade": False,
        "log_level": "ERROR",
    }
    dbos = DBOS(config=config)
    DBOS.launch()
    with dbos._sys_db.engine.connect() as connection:
        synchronous = connection.exec_driver_sql("PRAGMA synchronous").scalar()
    meter.start(lambda: synchronous)
    await asyncio.gather(*[converse(meter.prompt) for _ in meter.sessions])
    meter.stop()
    DBOS.destroy()


meter = Meter()
asyncio.run(main())
