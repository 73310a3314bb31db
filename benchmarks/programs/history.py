"""Makes a session with a long history quickly, by importing a Pi file. As a program, it then compacts it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.programs.meter import emit, job, result_for
from benchmarks.programs.scripted_agent import run_on
from lanework.runtime import Runtime, open_runtime
from lanework.runtime.transfer import import_pi

_TIME = "2025-01-01T00:00:00.000Z"


def _messages(count: int) -> Iterator[dict[str, Any]]:
    """A prompt, tool turns and an answer."""
    usage = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0}}
    reply = {"role": "assistant", "api": "scripted", "provider": "scripted", "model": "m", "usage": usage}
    yield {"role": "user", "content": "Begin."}
    for key in map(str, range(count // 2 - 1)):
        call = {"type": "toolCall", "id": f"call{key}", "name": "work", "arguments": {"key": key}}
        yield reply | {"content": [call], "stopReason": "toolUse"}
        content = [{"type": "text", "text": result_for(key)}]
        yield {"role": "toolResult", "toolCallId": call["id"], "toolName": "work", "content": content}
    yield reply | {"content": [{"type": "text", "text": "done"}], "stopReason": "stop"}


async def import_history(
    runtime: Runtime, file: Path, session: str, messages: int, *, compacted: bool = False
) -> int:
    entries: list[dict[str, Any]] = [{"type": "message", "message": each} for each in _messages(messages)]
    if compacted:
        last = f"e{len(entries) - 1}"
        entries.append(
            {"type": "compaction", "summary": "Work.", "firstKeptEntryId": last, "tokensBefore": 0}
        )
    with file.open("w") as lines:
        print(json.dumps({"type": "session", "version": 3, "id": session, "timestamp": _TIME}), file=lines)
        for number, entry in enumerate(entries):
            place = {"id": f"e{number}", "parentId": f"e{number - 1}" if number else None, "timestamp": _TIME}
            print(json.dumps(entry | place), file=lines)
    report = await import_pi(runtime, file, session=session)
    file.unlink()
    return report.messages


async def main() -> None:
    path = Path(job()["path"])
    async with open_runtime(path, durability="process") as runtime:
        file = path.with_suffix(".jsonl")
        emit(messages=await import_history(runtime, file, "s0", job()["messages"], compacted=True))


if __name__ == "__main__":
    run_on("trio", main)
