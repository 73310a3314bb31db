"""Users' databases were made by these migrations, so a change of format is a new one at the end."""

import hashlib

import pytest

from lanework.runtime._store.postgres import schema as postgres_schema
from lanework.runtime._store.sqlite import schema as sqlite_schema


def digest(migration):
    statements = " ".join(line for line in migration.splitlines() if not line.startswith("--"))
    return hashlib.sha256(" ".join(statements.split()).encode()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("schema", "released"),
    [
        (sqlite_schema, ["17301fb751daa9c2", "d7398ab65838a838"]),
        (postgres_schema, ["47fe3a1d3efb0e76", "43ae17b94ee008f8"]),
    ],
    ids=["file", "server"],
)
def test_no_released_migration_is_edited(schema, released):
    assert [digest(migration) for migration in schema.MIGRATIONS[: len(released)]] == released
