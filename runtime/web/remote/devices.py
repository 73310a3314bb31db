"""The paired devices, in a private SQLite file.

They are the operator's credentials and no session's data, so they stay out of the sessions' database and its
backups. The file is read at every check, so another process can revoke a device.
"""

import contextlib
import hashlib
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import apsw
from attrs import astuple, field, frozen

from lanework.runtime import StorageError

Clock = Callable[[], float]

_SCHEMA = """
CREATE TABLE IF NOT EXISTS devices (
    secret_hash TEXT NOT NULL UNIQUE, id TEXT PRIMARY KEY, name TEXT NOT NULL, origin TEXT NOT NULL,
    database TEXT NOT NULL, paired REAL NOT NULL, last_seen REAL NOT NULL, idle REAL NOT NULL,
    lifetime REAL NOT NULL, passkey_id BLOB, public_key BLOB, sign_count INTEGER NOT NULL
)
"""
_COLUMNS = "id, name, origin, database, paired, last_seen, idle, lifetime, passkey_id, public_key, sign_count"
_AT_SITE = "origin = ? AND database = ?"
_EXPIRY = "min(last_seen + idle, paired + lifetime)"


def hash_of(secret: str) -> str:
    """The secrets are long and random, so a plain hash is as hard to reverse as a slow one."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@frozen
class Site:
    """One database at one public address. A device is let in only at the site that it paired with."""

    origin: str
    database: str


@frozen
class Expiry:
    """The seconds after which a device is let in no more: since its last use, and since it paired."""

    idle: float
    lifetime: float


@frozen
class Device:
    id: str
    name: str
    origin: str
    database: str
    paired: float
    last_seen: float
    idle: float
    lifetime: float
    passkey_id: bytes | None = field(default=None, repr=False)
    public_key: bytes | None = field(default=None, repr=False)
    sign_count: int = 0

    @property
    def expires(self) -> float:
        return min(self.last_seen + self.idle, self.paired + self.lifetime)

    @property
    def label(self) -> str:
        """What a decision records. The device chose its name, so the id is what identifies it."""
        return f"{self.name} ({self.id})"

    def listed(self) -> dict[str, Any]:
        shown = ("id", "name", "origin", "database", "paired", "last_seen", "expires")
        return {name: getattr(self, name) for name in shown} | {"passkey": self.public_key is not None}


class Devices:
    """An expired device is treated everywhere as one that does not exist."""

    def __init__(self, connection: apsw.Connection, path: Path, clock: Clock) -> None:
        self._connection = connection
        self._path = path
        self.clock = clock
        if self._run("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name != 'devices'"):
            raise StorageError(f"{path} is another database, and no devices file.")
        self._run(_SCHEMA)

    def add(self, name: str, secret_hash: str, site: Site, expiry: Expiry) -> Device:
        id, now = f"device_{secrets.token_hex(4)}", self.clock()
        device = Device(id, name, site.origin, site.database, now, now, expiry.idle, expiry.lifetime)
        row = (secret_hash, *astuple(device))
        self._run(f"INSERT INTO devices (secret_hash, {_COLUMNS}) VALUES ({', '.join('?' * len(row))})", *row)
        return device

    def all(self) -> list[Device]:
        return self._select("TRUE")

    def at(self, site: Site) -> list[Device]:
        return self._select(_AT_SITE, *astuple(site))

    def get(self, id: str) -> Device | None:
        return next((device for device in self.all() if device.id == id), None)

    def recognise(self, secret: str, site: Site) -> Device | None:
        """Return the device that holds this secret, and count this as a use of it."""
        found = self._select(f"secret_hash = ? AND {_AT_SITE}", hash_of(secret), *astuple(site))
        if not found:
            return None
        device, now = found[0], self.clock()
        # An open page asks every few seconds, which is not worth a write each time.
        if now - device.last_seen > min(60, device.idle / 10):
            self._run("UPDATE devices SET last_seen = ? WHERE id = ?", now, device.id)
        return device

    def revoke(self, id: str) -> Device | None:
        if (device := self.get(id)) is not None:
            self._run("DELETE FROM devices WHERE id = ?", id)
        return device

    def set_expiry(self, site: Site, expiry: Expiry) -> None:
        """Apply the limits to devices that paired earlier. A longer limit brings no expired one back."""
        self._run(f"DELETE FROM devices WHERE {_EXPIRY} <= ?", self.clock())
        change = f"UPDATE devices SET idle = ?, lifetime = ? WHERE {_AT_SITE}"
        self._run(change, expiry.idle, expiry.lifetime, *astuple(site))

    def set_passkey(self, id: str, passkey_id: bytes, public_key: bytes, sign_count: int) -> None:
        change = "UPDATE devices SET passkey_id = ?, public_key = ?, sign_count = ? WHERE id = ?"
        self._run(change, passkey_id, public_key, sign_count, id)

    def _select(self, condition: str, *values: Any) -> list[Device]:
        query = f"SELECT {_COLUMNS} FROM devices WHERE {_EXPIRY} > ? AND {condition} ORDER BY paired"
        return [Device(*row) for row in self._run(query, self.clock(), *values)]

    def _run(self, statement: str, *values: Any) -> list[Any]:
        try:
            return list(self._connection.execute(statement, values))
        except apsw.Error as error:
            raise StorageError(f"Cannot use the devices file {self._path}: {error}.") from None


@contextlib.contextmanager
def open_devices(path: Path, clock: Clock = time.time) -> Iterator[Devices]:
    """Open the file, which is made if need be so that only its owner can read or write it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    if path.stat().st_mode & 0o077:
        raise StorageError(
            f"Other users have access to {path}. Make it private with chmod 600, or delete it."
        )
    with contextlib.closing(apsw.Connection(str(path))) as connection:
        connection.set_busy_timeout(5000)
        yield Devices(connection, path, clock)
