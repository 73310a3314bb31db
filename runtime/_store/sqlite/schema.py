"""The file format. To change it, append a migration: one that was released is never edited."""

APPLICATION_ID = 0x4C4E574B  # "LNWK"

_FORMAT_1 = """
-- A deleted session that a fork still reaches keeps its row, without an id.
CREATE TABLE sessions (
    key INTEGER PRIMARY KEY,
    id TEXT UNIQUE,
    metadata TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    forked_from TEXT,
    base_session INTEGER,
    base_seq INTEGER,
    version INTEGER NOT NULL,
    owner TEXT,
    epoch INTEGER NOT NULL,
    entry_seq INTEGER NOT NULL,
    event_seq INTEGER NOT NULL
) STRICT;
CREATE INDEX sessions_by_age ON sessions (created, id);
CREATE INDEX sessions_by_base ON sessions (base_session) WHERE base_session IS NOT NULL;

-- A fork's numbers go on from its base entry's, so `seq` falls along every path to the root.
-- `keeps_from` is set on a compaction: the `seq` at which its context begins.
CREATE TABLE entries (
    number INTEGER PRIMARY KEY,
    session INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    parent_session INTEGER,
    parent_seq INTEGER,
    keeps_from INTEGER,
    replies INTEGER NOT NULL,
    time REAL NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (session, seq)
) STRICT;

CREATE TABLE lanes (
    session INTEGER NOT NULL,
    name TEXT NOT NULL,
    has_work INTEGER NOT NULL,
    wake_at REAL,
    state TEXT NOT NULL,
    PRIMARY KEY (session, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX lanes_with_work ON lanes (session) WHERE has_work = 1;
CREATE INDEX lanes_with_deadlines ON lanes (wake_at) WHERE wake_at IS NOT NULL;

-- `queue` names the lane while the input is in its queue.
CREATE TABLE inputs (
    session INTEGER NOT NULL,
    id TEXT NOT NULL,
    request_id TEXT,
    queue TEXT,
    status TEXT NOT NULL,
    kind TEXT NOT NULL,
    seq INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, id)
) STRICT;
CREATE UNIQUE INDEX inputs_by_request ON inputs (session, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX inputs_in_queue ON inputs (session, queue, status, kind, seq) WHERE queue IS NOT NULL;

CREATE TABLE runs (
    session INTEGER NOT NULL,
    id TEXT NOT NULL,
    started REAL NOT NULL,
    status TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, id)
) STRICT;
CREATE INDEX runs_by_age ON runs (started);

-- One row holds the events of one commit, up to and including `last_seq`.
CREATE TABLE events (
    session INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    time REAL NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, last_seq)
) STRICT, WITHOUT ROWID;

-- Memos, decisions, signals, labels, partial replies and the like, as JSON.
CREATE TABLE session_values (
    session INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (session, key)
) STRICT;

-- Filled when someone searches, so that turns never pay for it.
CREATE VIRTUAL TABLE search USING fts5(
    text, content = '', contentless_delete = 1, tokenize = 'unicode61 remove_diacritics 2'
);
CREATE TABLE search_progress (indexed INTEGER NOT NULL) STRICT;
INSERT INTO search_progress VALUES (0);
"""

_FORMAT_2 = """
-- A process of format 1 does not check the format when it commits. It names this column whenever it looks
-- at a session, so the new name stops it before it can write.
ALTER TABLE sessions RENAME COLUMN entry_seq TO last_entry_seq;

-- A lane's open calls. `runnable` is part of the key, so that finding those needs no index for each turn to
-- keep up. `behind` is the position of a call that waits for those ahead of it, and `awaited` names the
-- signal or request that a parked one waits for. `asked` is when it began to wait for a request.
CREATE TABLE calls (
    session INTEGER NOT NULL,
    lane TEXT NOT NULL,
    runnable INTEGER NOT NULL,
    id TEXT NOT NULL,
    behind INTEGER,
    deadline REAL,
    awaited TEXT,
    asked REAL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, lane, runnable, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX calls_behind ON calls (session, lane, behind) WHERE behind IS NOT NULL;
CREATE INDEX calls_with_deadlines ON calls (session, lane, deadline) WHERE deadline IS NOT NULL;
CREATE INDEX calls_awaiting ON calls (session, awaited) WHERE awaited IS NOT NULL;
CREATE INDEX calls_asking ON calls (asked, id) WHERE asked IS NOT NULL;
CREATE INDEX lanes_due_by_session ON lanes (session, wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE blobs (hash TEXT PRIMARY KEY, content BLOB NOT NULL) STRICT;
CREATE TABLE blob_uses (
    session INTEGER NOT NULL,
    holder TEXT NOT NULL,
    hash TEXT NOT NULL,
    PRIMARY KEY (session, holder, hash)
) STRICT, WITHOUT ROWID;
CREATE INDEX blob_uses_by_hash ON blob_uses (hash);

-- One row for each item of a session's or a run's metadata. `id` and `time` are that session's or run's.
CREATE TABLE metadata_items (
    item INTEGER NOT NULL,
    time REAL NOT NULL,
    id TEXT NOT NULL,
    session INTEGER NOT NULL,
    PRIMARY KEY (item, time, id, session)
) STRICT, WITHOUT ROWID;
CREATE INDEX metadata_items_by_session ON metadata_items (session);

CREATE INDEX sessions_by_base_entry ON sessions (base_session, base_seq) WHERE base_session IS NOT NULL;
CREATE INDEX runs_by_id ON runs (id);
CREATE INDEX runs_by_session ON runs (session, started);
CREATE INDEX runs_by_status ON runs (status, started) WHERE status <> 'completed';

-- For each document, the entry that holds its value on the branch that ends here. It is JSON, or NULL.
ALTER TABLE entries ADD COLUMN documents TEXT;

CREATE TABLE schedules (
    session INTEGER NOT NULL,
    lane TEXT NOT NULL,
    name TEXT NOT NULL,
    due REAL NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, lane, name)
) STRICT;
CREATE INDEX schedules_by_due ON schedules (due);

-- The tables from here on belong to the whole database. This one has what `lanes/_records/keys.py` declares.
CREATE TABLE shared_values (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

-- One row for each revision of a page or block. `text` is NULL where a revision deleted it.
CREATE TABLE memory (
    scope TEXT NOT NULL,
    path TEXT NOT NULL,
    revision INTEGER NOT NULL,
    is_current INTEGER NOT NULL,
    time REAL NOT NULL,
    author TEXT,
    size INTEGER NOT NULL,
    text TEXT,
    PRIMARY KEY (scope, path, revision)
) STRICT;
CREATE INDEX memory_now ON memory (scope, path, revision, size) WHERE is_current = 1;

-- What is spent or reserved, in the period that begins at the Unix time `period`.
CREATE TABLE quota_use (
    quota TEXT NOT NULL,
    key TEXT NOT NULL,
    period INTEGER NOT NULL,
    cost REAL NOT NULL,
    tokens INTEGER NOT NULL,
    PRIMARY KEY (quota, key, period)
) STRICT, WITHOUT ROWID;
-- The part of that which requests in flight have reserved. `owner` names the runtime that sends one.
CREATE TABLE quota_reservations (
    id TEXT NOT NULL,
    quota TEXT NOT NULL,
    key TEXT NOT NULL,
    period INTEGER NOT NULL,
    cost REAL NOT NULL,
    tokens INTEGER NOT NULL,
    owner TEXT NOT NULL,
    PRIMARY KEY (id, quota)
) STRICT, WITHOUT ROWID;
CREATE INDEX quota_reservations_by_key ON quota_reservations (quota, key, period);
-- The runs that have one of a key's `slots`, under their `owner`, and those in line for one, without.
CREATE TABLE quota_slots (
    session INTEGER NOT NULL,
    lane TEXT NOT NULL,
    quota TEXT NOT NULL,
    key TEXT NOT NULL,
    slots INTEGER NOT NULL,
    started REAL NOT NULL,
    owner TEXT,
    PRIMARY KEY (session, lane, quota)
) STRICT, WITHOUT ROWID;
CREATE INDEX quota_slots_taken ON quota_slots (quota, key) WHERE owner IS NOT NULL;
CREATE INDEX quota_slots_wanted ON quota_slots (quota, key, started) WHERE owner IS NULL;
"""

# Migration N takes a file from format N to format N + 1. A new file has format 0.
MIGRATIONS: tuple[str, ...] = (_FORMAT_1, _FORMAT_2)
