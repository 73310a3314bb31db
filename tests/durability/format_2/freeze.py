"""Makes the frozen files beside this one. It needs PostgreSQL, and `pg_dump` on the PATH.

    python -m tests.durability.format_2.freeze

Once format 2 is released, they stand for users' files and are never made again.
"""

import contextlib
import json
import lzma
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import apsw
import trio

from lanework.providers import AssistantMessage, ModelError, Text
from lanework.runtime.replay import recording
from tests.durability.format_2.cast import CITED, SPENT, converse, recorded_agent
from tests.durability.format_2.lives import lives
from tests.durability.format_2.shapes import KEYS, STORED_EVENTS, current_shapes
from tests.runtime.store.tables import is_postgres, kill_in, sql
from tests.support.postgres import PostgresServer, with_options

HERE = Path(__file__).parent
FILE, DUMP = HERE / "sqlite.db.xz", HERE / "postgres.sql.xz"
RECORDING, SHAPES = HERE / "recording.jsonl", HERE / "shapes.txt"
SCHEMA = "lanework_frozen"


async def anonymously(life, *arguments):
    """The folder and the machine's name would be stored."""
    os.chdir("/")
    socket.gethostname = lambda: "host"
    await life(*arguments)


async def write(db):
    with tempfile.TemporaryDirectory() as folder:
        for life, *arguments in lives(Path(folder, "outside")):
            with trio.fail_after(120):
                await kill_in(anonymously, life, db, *arguments)


def require_all_of_format_2(db):
    if is_postgres(db):
        assert sql(db, "SELECT version FROM lanework_format") == [(2,)]
        tables = sql(db, f"SELECT tablename FROM pg_tables WHERE schemaname = '{SCHEMA}'")
    else:
        assert sql(db, "PRAGMA user_version") == [(2,)]
        tables = sql(db, "SELECT name FROM sqlite_schema WHERE type = 'table'")
    missing = [table for (table,) in tables if not sql(db, f"SELECT 1 FROM {table} LIMIT 1")]
    events = {event[0] for (body,) in sql(db, "SELECT body FROM events") for event in json.loads(body)}
    missing += STORED_EVENTS.keys() - events
    stored = sql(db, "SELECT key FROM session_values UNION SELECT key FROM shared_values")
    missing += [name for name, _ in KEYS if not any(key.startswith(name) for (key,) in stored)]
    rows = sql(db, "SELECT body FROM entries UNION SELECT state FROM lanes UNION SELECT body FROM calls")
    text = "".join(row for (row,) in rows)
    types = "message custom compaction branch_summary run navigation external undo voice file image"
    kinds = "approval question tool outcome signal timer agent calls lanework.memory lanework.memory_change"
    kinds += " lanework.pruned lanework.document/lanework.loaded_tools lanework.document/lanework.acp"
    missing += [each for each in types.split() if f'"type":"{each}"' not in text]
    missing += [each for each in kinds.split() if f'"kind":"{each}"' not in text]
    # A note for a session's owner is gone as soon as the owner has heard of it.
    assert set(missing) <= {"changed/"}, missing


def freeze_file():
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "agents.db")
        trio.run(write, db)
        require_all_of_format_2(db)
        with contextlib.closing(apsw.Connection(str(db))) as connection:
            connection.execute("VACUUM")
        FILE.write_bytes(lzma.compress(db.read_bytes()))


def freeze_dump():
    with PostgresServer() as server:
        db = with_options(server.url, schema=SCHEMA)
        trio.run(write, db)
        require_all_of_format_2(db)
        command = ["pg_dump", "--no-owner", "--rows-per-insert=100", "-n", SCHEMA, server.url]
        dump = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    # Only psql knows the first sort of line, and older servers refuse some of the settings.
    lines = [line for line in dump.splitlines() if line and not line.startswith(("\\", "SET ", "--"))]
    DUMP.write_bytes(lzma.compress("\n".join(lines).encode()))


def freeze_recording():
    RECORDING.unlink(missing_ok=True)
    answer = Text('{"total": 12}', citations=CITED[-1].citations)
    refusal = ModelError("invalid_request", "No seed.", refused="seed")
    script = [refusal, AssistantMessage([*CITED[:-1], answer], usage=SPENT)]
    trio.run(converse, recording(recorded_agent(script), RECORDING))


def main():
    freeze_recording()
    freeze_file()
    freeze_dump()
    SHAPES.write_text("".join(" ".join([name, *traits]) + "\n" for name, traits in current_shapes().items()))
    for path in (FILE, DUMP, RECORDING, SHAPES):
        print(f"Wrote {path} ({path.stat().st_size:,} bytes).")


if __name__ == "__main__":
    main()
