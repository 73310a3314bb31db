"""The tables, which mirror SQLite's. To change them, append a migration: a released one is never edited."""

# Names compare by their bytes, as in SQLite, whatever the database's locale.
_FORMAT_1 = """
CREATE TABLE lanework_format (version integer NOT NULL);
INSERT INTO lanework_format VALUES (0);

-- Each open runtime counts its commits here, so that it can look up one whose answer it did not get.
CREATE TABLE runtimes (
    name text PRIMARY KEY,
    commits bigint NOT NULL,
    seen timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 10);

CREATE TABLE sessions (
    key bigint PRIMARY KEY,
    id text COLLATE "C" UNIQUE,
    metadata text NOT NULL,
    created double precision NOT NULL,
    updated double precision NOT NULL,
    forked_from text,
    base_session bigint,
    base_seq bigint,
    version bigint NOT NULL,
    owner text,
    epoch bigint NOT NULL,
    entry_seq bigint NOT NULL,
    event_seq bigint NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX sessions_by_age ON sessions (created, id);
CREATE INDEX sessions_by_base ON sessions (base_session) WHERE base_session IS NOT NULL;

-- `words` is filled when someone searches, so that turns never pay for it.
CREATE TABLE entries (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session bigint NOT NULL,
    seq bigint NOT NULL,
    parent_session bigint,
    parent_seq bigint,
    keeps_from bigint,
    replies bigint NOT NULL,
    time double precision NOT NULL,
    body text NOT NULL,
    words tsvector,
    UNIQUE (session, seq)
);
CREATE INDEX entries_to_index ON entries (number) WHERE words IS NULL;
CREATE INDEX entries_by_word ON entries USING gin (words) WHERE words IS NOT NULL;

CREATE TABLE lanes (
    session bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    has_work smallint NOT NULL,
    wake_at double precision,
    state text NOT NULL,
    PRIMARY KEY (session, name)
) WITH (fillfactor = 70);
CREATE INDEX lanes_with_work ON lanes (session) WHERE has_work = 1;
CREATE INDEX lanes_with_deadlines ON lanes (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE inputs (
    session bigint NOT NULL,
    id text COLLATE "C" NOT NULL,
    request_id text COLLATE "C",
    queue text COLLATE "C",
    status text NOT NULL,
    kind text NOT NULL,
    seq bigint NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (session, id)
);
CREATE UNIQUE INDEX inputs_by_request ON inputs (session, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX inputs_in_queue ON inputs (session, queue, status, kind, seq) WHERE queue IS NOT NULL;

CREATE TABLE runs (
    session bigint NOT NULL,
    id text COLLATE "C" NOT NULL,
    started double precision NOT NULL,
    status text NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (session, id)
);
CREATE INDEX runs_by_age ON runs (started, id);
CREATE INDEX runs_by_status ON runs (status, started, id) WHERE status <> 'completed';

CREATE TABLE events (
    session bigint NOT NULL,
    last_seq bigint NOT NULL,
    time double precision NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (session, last_seq)
);

-- `rowid` keeps the order in which the keys were first stored.
CREATE TABLE session_values (
    rowid bigint GENERATED ALWAYS AS IDENTITY,
    session bigint NOT NULL,
    key text COLLATE "C" NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (session, key)
);
"""

_FORMAT_2 = """
ALTER TABLE sessions RENAME COLUMN entry_seq TO last_entry_seq;

CREATE TABLE calls (
    session bigint NOT NULL,
    lane text COLLATE "C" NOT NULL,
    runnable smallint NOT NULL,
    id text COLLATE "C" NOT NULL,
    behind bigint,
    deadline double precision,
    awaited text COLLATE "C",
    asked double precision,
    body text NOT NULL,
    PRIMARY KEY (session, lane, runnable, id)
);
CREATE INDEX calls_behind ON calls (session, lane, behind) WHERE behind IS NOT NULL;
CREATE INDEX calls_with_deadlines ON calls (session, lane, deadline) WHERE deadline IS NOT NULL;
CREATE INDEX calls_awaiting ON calls (session, awaited) WHERE awaited IS NOT NULL;
CREATE INDEX calls_asking ON calls (asked, id) WHERE asked IS NOT NULL;
CREATE INDEX lanes_due_by_session ON lanes (session, wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE blobs (hash text COLLATE "C" PRIMARY KEY, content bytea NOT NULL);
-- Images are compressed already.
ALTER TABLE blobs ALTER COLUMN content SET STORAGE EXTERNAL;
CREATE TABLE blob_uses (
    session bigint NOT NULL,
    holder text COLLATE "C" NOT NULL,
    hash text COLLATE "C" NOT NULL,
    PRIMARY KEY (session, holder, hash)
);
CREATE INDEX blob_uses_by_hash ON blob_uses (hash);

CREATE TABLE metadata_items (
    item bigint NOT NULL,
    time double precision NOT NULL,
    id text COLLATE "C" NOT NULL,
    session bigint NOT NULL,
    PRIMARY KEY (item, time, id, session)
);
CREATE INDEX metadata_items_by_session ON metadata_items (session);

CREATE INDEX sessions_by_base_entry ON sessions (base_session, base_seq) WHERE base_session IS NOT NULL;
CREATE INDEX runs_by_id ON runs (id);
CREATE INDEX runs_by_session ON runs (session, started, id);

ALTER TABLE entries ADD COLUMN documents text;

CREATE TABLE schedules (
    session bigint NOT NULL,
    lane text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    due double precision NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (session, lane, name)
);
CREATE INDEX schedules_by_due ON schedules (due);

CREATE TABLE shared_values (key text COLLATE "C" PRIMARY KEY, value text NOT NULL);

CREATE TABLE memory (
    scope text COLLATE "C" NOT NULL,
    path text COLLATE "C" NOT NULL,
    revision bigint NOT NULL,
    is_current smallint NOT NULL,
    time double precision NOT NULL,
    author text,
    size bigint NOT NULL,
    text text,
    PRIMARY KEY (scope, path, revision)
);
CREATE INDEX memory_now ON memory (scope, path, revision, size) WHERE is_current = 1;

CREATE TABLE quota_use (
    quota text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    period bigint NOT NULL,
    cost double precision NOT NULL,
    tokens bigint NOT NULL,
    PRIMARY KEY (quota, key, period)
) WITH (fillfactor = 70);
CREATE TABLE quota_reservations (
    id text COLLATE "C" NOT NULL,
    quota text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    period bigint NOT NULL,
    cost double precision NOT NULL,
    tokens bigint NOT NULL,
    owner text NOT NULL,
    PRIMARY KEY (id, quota)
);
CREATE INDEX quota_reservations_by_key ON quota_reservations (quota, key, period);
CREATE TABLE quota_slots (
    session bigint NOT NULL,
    lane text COLLATE "C" NOT NULL,
    quota text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    slots bigint NOT NULL,
    started double precision NOT NULL,
    owner text,
    PRIMARY KEY (session, lane, quota)
);
CREATE INDEX quota_slots_taken ON quota_slots (quota, key) WHERE owner IS NOT NULL;
CREATE INDEX quota_slots_wanted ON quota_slots (quota, key, started) WHERE owner IS NULL;
"""

# Migration N takes a schema from format N to format N + 1. A new schema has format 0.
MIGRATIONS: tuple[str, ...] = (_FORMAT_1, _FORMAT_2)
