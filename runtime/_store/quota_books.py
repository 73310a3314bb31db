"""The rows that quotas keep: what is used, what of it is only reserved, and whose turn it is."""

import functools
import os
from collections.abc import Sequence
from typing import cast

from lanework.lanes._records.quotas import Account, Amount, Quota, QuotaUsage, account_of
from lanework.runtime._store.backend import Connection, Writer

_ACCOUNT = "quota = ? AND key = ? AND period = ?"
_KEY = "quota = ? AND key = ?"
# It follows the owner of a reservation that is held up.
_HELD_UP = "+held up"


class Books:
    """The `QuotaBooks` of the session with this key. That protocol describes the methods."""

    def __init__(self, db: Connection, session: int) -> None:
        self._db = db
        self._session = session
        self._is_alive = functools.cache(db.is_alive)

    def lock(self) -> None:
        self._db.take_turns()

    def used(self, account: Account) -> Amount:
        rows = self._db.rows(f"SELECT cost, tokens FROM quota_use WHERE {_ACCOUNT}", *account)
        return Amount(*rows[0]) if rows else Amount()

    def in_flight(self, account: Account, *, held_up: bool = True) -> Amount:
        rows = self._db.rows(
            f"SELECT owner, sum(cost), sum(tokens) FROM quota_reservations WHERE {_ACCOUNT} GROUP BY owner",
            *account,
        )
        rows = [row for row in rows if held_up or not row[0].endswith(_HELD_UP)]
        live = [row for row in rows if self._is_alive(row[0].removesuffix(_HELD_UP))]
        return Amount(sum(row[1] for row in live), sum(int(row[2]) for row in live))

    def hold_up(self, reservation: str) -> None:
        sql = "UPDATE quota_reservations SET owner = ? WHERE id = ?"
        self._db.write(sql, self._me() + _HELD_UP, reservation)

    def new_id(self) -> str:
        return f"{self._session}/{os.urandom(8).hex()}"

    def charge(self, account: Account, amount: Amount) -> None:
        used = self.used(account)
        # Reserving and giving back must leave no dust of floating point behind.
        cost = max(0.0, round(used.cost + amount.cost, 12))
        self._db.write(
            "INSERT INTO quota_use (quota, key, period, cost, tokens) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (quota, key, period) DO UPDATE SET cost = excluded.cost, tokens = excluded.tokens",
            *(*account, cost, min(used.tokens + amount.tokens, 2**62)),
        )

    def reserve(self, reservation: str, account: Account, amount: Amount) -> None:
        self.charge(account, amount)
        self._db.write(
            "INSERT INTO quota_reservations (id, quota, key, period, cost, tokens, owner)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(reservation, *account, *amount, self._me()),
        )

    def close(self, reservation: str) -> list[tuple[Account, Amount]]:
        sql = "SELECT quota, key, period, cost, tokens FROM quota_reservations WHERE id = ?"
        rows = self._db.rows(sql, reservation)
        self._db.write("DELETE FROM quota_reservations WHERE id = ?", reservation)
        return [(Account(*row[:3]), Amount(*row[3:])) for row in rows]

    def runs_ahead(self, lane: str, quota: str, key: str, started: float, most: int) -> int:
        [(waiting,)] = self._db.rows(
            f"SELECT count(*) FROM (SELECT 1 FROM quota_slots WHERE {_KEY} AND owner IS NULL AND started <= ?"
            " AND (started, session, lane) < (?, ?, ?) LIMIT ?) ahead",
            *(quota, key, started, started, self._session, lane, most),
        )
        return int(waiting) + self.running(quota, key, without=lane)

    def lanes_in_turn(self) -> list[str]:
        sql = "SELECT lane, quota, key, started, slots FROM quota_slots WHERE session = ? AND owner IS NULL"
        is_free: dict[str, bool] = {}
        for lane, quota, key, started, slots in self._db.rows(sql, self._session):
            is_free[lane] = (
                is_free.get(lane, True) and self.runs_ahead(lane, quota, key, started, slots) < slots
            )
        return [lane for lane in is_free if is_free[lane]]

    def running(self, quota: str, key: str, *, without: str = "") -> int:
        sql = f"SELECT owner, session, lane FROM quota_slots WHERE {_KEY} AND owner IS NOT NULL"
        rows = self._db.rows(sql, quota, key)
        return sum(self._is_alive(owner) and place != [self._session, without] for owner, *place in rows)

    def put_slots(
        self, lane: str, slots: Sequence[tuple[str, str, int]], started: float, *, taken: bool
    ) -> None:
        self._db.write("DELETE FROM quota_slots WHERE session = ? AND lane = ?", self._session, lane)
        for slot in slots:
            self._db.write(
                "INSERT INTO quota_slots (session, lane, quota, key, slots, started, owner)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(self._session, lane, *slot, started, self._me() if taken else None),
            )

    def _me(self) -> str:
        # Others take a runtime for dead until it has shown itself as an owner.
        cast(Writer, self._db).become_owner()
        return self._db.me


def write_off(db: Connection, session: int) -> None:
    """Count a deleted session's reservations as spent. Nothing could settle them, and others would wait."""
    db.write("DELETE FROM quota_reservations WHERE id LIKE ?", f"{session}/%")


def in_turn(db: Connection) -> list[tuple[float, str]]:
    """Return the sessions with a run whose turn has come, after the time that it began."""
    books, found = Books(db, 0), []
    lines = db.rows("SELECT quota, key, max(slots) FROM quota_slots WHERE owner IS NULL GROUP BY quota, key")
    for quota, key, slots in lines:
        if (free := slots - books.running(quota, key)) > 0:
            found += db.rows(
                "SELECT started, (SELECT id FROM sessions s WHERE s.key = session), session FROM quota_slots"
                f" WHERE {_KEY} AND owner IS NULL ORDER BY started, session, lane LIMIT ?",
                *(quota, key, free),
            )
    # A run may be first in one line, and still have to wait in another.
    return sorted({(started, id) for started, id, key in found if Books(db, key).lanes_in_turn()})


def in_line(db: Connection) -> list[tuple[str, str]]:
    """Return the session and the lane of each run that waits for a turn, oldest first."""
    sql = (
        "SELECT (SELECT id FROM sessions s WHERE s.key = session), lane FROM quota_slots WHERE owner IS NULL"
    )
    return list(dict.fromkeys(map(tuple, db.rows(f"{sql} ORDER BY started"))))


def driven_here(db: Connection) -> list[str]:
    """Return the sessions that this runtime drives, whose runs have a turn or will ask for one."""
    sql = "SELECT id FROM sessions WHERE key IN (SELECT session FROM lanes WHERE has_work = 1) AND owner = ?"
    return [session for (session,) in db.rows(sql, db.me)]


def has_line(db: Connection) -> bool:
    return bool(db.rows("SELECT 1 FROM quota_slots WHERE owner IS NULL LIMIT 1"))


def usage(db: Connection, quota: Quota, key: str, now: float) -> QuotaUsage:
    books, account = Books(db, 0), account_of(quota, key, now)
    used, reserved = books.used(account), books.in_flight(account)
    [(waiting,)] = db.rows(
        f"SELECT count(*) FROM quota_slots WHERE {_KEY} AND owner IS NULL", quota.name, key
    )
    return QuotaUsage(
        quota=quota,
        key=key,
        since=account.period,
        cost=max(0.0, round(used.cost - reserved.cost, 11)),
        tokens=used.tokens - reserved.tokens,
        reserved_cost=round(reserved.cost, 11),
        reserved_tokens=reserved.tokens,
        running=books.running(quota.name, key),
        waiting=waiting,
    )


def keys_in_use(db: Connection, quota: Quota, now: float, limit: int) -> list[str]:
    """Return the keys that have used the quota in this period, the one that has spent most first."""
    spent = "SELECT key FROM quota_use WHERE quota = ? AND period = ?"
    spent += " ORDER BY cost DESC, tokens DESC, key LIMIT ?"
    rows = db.rows(spent, quota.name, account_of(quota, "", now).period, limit)
    rows += db.rows(
        "SELECT DISTINCT key FROM quota_slots WHERE quota = ? ORDER BY key LIMIT ?", quota.name, limit
    )
    return list(dict.fromkeys(key for (key,) in rows))[:limit]
