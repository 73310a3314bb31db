"""The values that belong to the whole database, and to no session."""

from lanework.lanes._records.journal import T
from lanework.lanes._records.keys import Key, Keys
from lanework.providers.encoding import dumps
from lanework.runtime._store.backend import Connection
from lanework.runtime._store.codec import decode, key_range


def get(db: Connection, key: Key[T]) -> T | None:
    for (text,) in db.rows("SELECT value FROM shared_values WHERE key = ?", key.name):
        value: T = decode(text, key.type)
        return value
    return None


def get_all(db: Connection, keys: Keys[T]) -> dict[str, T]:
    """Return them by what follows the prefix."""
    sql = "SELECT key, value FROM shared_values WHERE key >= ? AND key < ? ORDER BY key"
    return {
        name.removeprefix(keys.prefix): decode(text, keys.type)
        for name, text in db.rows(sql, *key_range(keys.prefix))
    }


def put(db: Connection, key: Key[T], value: T | None) -> None:
    """None removes it."""
    if value is None:
        db.write("DELETE FROM shared_values WHERE key = ?", key.name)
        return
    db.write(
        "INSERT INTO shared_values (key, value) VALUES (?, ?)"
        " ON CONFLICT (key) DO UPDATE SET value = excluded.value",
        *(key.name, dumps(value)),
    )
