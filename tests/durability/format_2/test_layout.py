"""Format 2 may gain keys, events and fields. Any other change needs a new format, with a migration."""

import lzma

from lanework.runtime import open_runtime
from lanework.runtime._store.postgres.schema import MIGRATIONS
from tests.durability import freeze_format_1
from tests.durability.format_2.freeze import SHAPES
from tests.durability.format_2.shapes import current_shapes
from tests.runtime.store.tables import is_postgres, sql
from tests.support.postgres import connect, schema_of, with_options
from tests.test_public_api import breaks

POSTGRES_LAYOUT = """
SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, is_nullable, column_default,
    collation_name) FROM information_schema.columns WHERE table_schema = current_schema()
UNION SELECT replace(indexdef, schemaname, '') FROM pg_indexes WHERE schemaname = current_schema()
UNION SELECT 'format ' || version FROM lanework_format
"""
SQLITE_LAYOUT = "SELECT sql FROM sqlite_schema UNION SELECT user_version FROM pragma_user_version"


async def layout_once_opened(db):
    async with open_runtime(db, durability="process"):
        return set(sql(db, POSTGRES_LAYOUT if is_postgres(db) else SQLITE_LAYOUT))


def beside(db, name):
    return with_options(db, schema=f"{schema_of(db)}_{name}") if is_postgres(db) else db.with_name(name)


def make_format_1(db):
    if is_postgres(db):
        with connect(db) as connection:
            connection.execute(f"CREATE SCHEMA {schema_of(db)}")
            connection.execute(MIGRATIONS[0] + "UPDATE lanework_format SET version = 1")
    else:
        db.write_bytes(lzma.decompress(freeze_format_1.FROZEN.read_bytes()))


async def test_a_frozen_and_a_migrated_database_have_the_layout_of_a_new_one(db):
    new = await layout_once_opened(beside(db, "new"))
    assert len(new) > 40
    assert await layout_once_opened(db) == new
    make_format_1(old := beside(db, "old"))
    assert await layout_once_opened(old) == new


def test_no_stored_key_field_default_or_choice_has_changed():
    """The names of classes are not stored. If one is renamed, rename it in `shapes.txt` too."""
    frozen = {name: traits for name, *traits in map(str.split, SHAPES.read_text().splitlines())}
    assert len(frozen) > 100
    assert breaks(frozen, current_shapes()) == []
