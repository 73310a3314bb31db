"""A real, private PostgreSQL server on loopback, and the fixtures that hand it out.

    postgres             the server that all tests share: do not stop it
    postgres_url         a URL on that server, with a schema that no other test uses
    restartable_postgres a second server, which a test may stop; it is running at the start of each

A test that uses one of them gets the marker `servers`. Without PostgreSQL or psycopg it is skipped, or
fails if LANEWORK_REQUIRE_SERVERS=1. The methods block: an async test whose tasks must go on meanwhile
calls them through `anyio.to_thread.run_sync`.
"""

import base64
import glob
import hashlib
import hmac
import importlib.util
import os
import pwd
import shutil
import signal
import subprocess
import time
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import anyio
import pytest

from tests.support.servers import PrivateServer, free_port, unavailable

PASSWORD = "never-show-this-7f3a9c"
_STOP_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",  # tests stop the server, never the machine
    "shared_buffers": "32MB",
    "autovacuum": "off",
}


def find_programs():
    """Return the folder that holds `initdb` and `postgres`, or None."""
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"), key=lambda path: -float(Path(path).parent.name))
    for folder in filter(None, [os.environ.get("LANEWORK_SERVERS_BIN"), *os.get_exec_path(), *debian]):
        if all(shutil.which(program, path=folder) for program in ("initdb", "postgres")):
            return Path(folder).absolute()
    return None


def with_options(url, **options):
    """Return the URL with these query parameters added or replaced."""
    parts = urlsplit(url)
    return parts._replace(query=urlencode({**dict(parse_qsl(parts.query)), **options})).geturl()


def schema_of(url):
    return dict(parse_qsl(urlsplit(url).query)).get("schema", "lanework")


def connect(url):
    """Open a plain psycopg connection in autocommit, with a store's tables on its search path."""
    import psycopg

    bare = urlsplit(url)._replace(query="").geturl()
    return psycopg.connect(bare, autocommit=True, options=f'-c search_path="{schema_of(url)}"')


async def until_disconnected(url, application_name):
    """Wait for the server to notice that a process has died, and to finish the commit that it sent last."""
    query = "SELECT FROM pg_stat_activity WHERE application_name = %s"
    with connect(url) as connection:
        while connection.execute(query, [application_name]).rowcount:
            await anyio.sleep(0.002)


def _quick_verifier():
    """The password as SCRAM stores it, but hashed once: the usual 4,096 times double a connection's cost."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), salt, 1)
    client, server = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (base64.b64encode(each).decode() for each in (salt, hashlib.sha256(client).digest(), server))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*parts)


def _unprivileged():
    """Return the options of `Popen` that drop root, which PostgreSQL refuses."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


class PostgresServer(PrivateServer):
    """`with PostgresServer() as server:` makes and starts a cluster, and removes it at the end.

    `url` names an ordinary role, as an application would have, and a database that it owns.
    """

    def __init__(self, **settings):
        self._programs = find_programs()
        if self._programs is None:
            unavailable("PostgreSQL is not installed (put it on PATH, or name it in LANEWORK_SERVERS_BIN)")
        if importlib.util.find_spec("psycopg") is None:
            unavailable("psycopg is not installed (the extra 'postgres')")
        self._settings = {**_SETTINGS, **settings}
        self._process = None
        self.port = free_port()
        self.url = f"postgresql://app:{PASSWORD}@127.0.0.1:{self.port}/agents"
        self.admin_url = f"postgresql://admin:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def fresh_url(self, **options):
        """Return `url` with a schema that does not exist yet, and further options such as `lease`."""
        return with_options(self.url, schema=f"test_{uuid.uuid4().hex[:16]}", **options)

    def start(self):
        """Start the server unless it is running, and return once it accepts connections."""
        import psycopg

        if self._process is not None:
            return
        settings = [f"--{name}={value}" for name, value in {**self._settings, "port": self.port}.items()]
        self._process = self._spawn("postgres", "-D", "data", *settings)
        while True:
            assert self._process.poll() is None, f"PostgreSQL did not start:\n{self.log}"
            # Its own word first: whatever else might hold the port is not ours to talk to.
            if self._is_ready():
                try:
                    return psycopg.connect(self.admin_url).close()
                except psycopg.OperationalError:
                    pass
            time.sleep(0.01)

    def stop(self, mode="fast"):
        """Stop the server: "fast" says goodbye to its clients, "immediate" is a crash."""
        if self._process is not None:
            self._process.send_signal(_STOP_SIGNALS[mode])
            self._process.wait()
            self._process = None

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def _kill(self):
        self.stop("immediate")

    def _is_ready(self):
        try:
            lines = (self._folder / "data" / "postmaster.pid").read_text().split()
        except FileNotFoundError:
            return False
        return lines[:1] == [str(self._process.pid)] and lines[-1] == "ready"

    def _create(self):
        (self._folder / "password").write_text(PASSWORD)
        if account := _unprivileged():
            for path in (self._folder, self._folder / "password"):
                os.chown(path, account["user"], account["group"])
        options = "-U admin --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        assert self._spawn("initdb", "-D", "data", *options.split()).wait() == 0, self.log
        self.start()
        with connect(self.admin_url) as admin:
            admin.execute(f"CREATE ROLE app LOGIN PASSWORD '{_quick_verifier()}'")
            # Most real databases sort text as a language does, unlike SQLite.
            has_icu = admin.execute("SELECT 1 FROM pg_collation WHERE collprovider = 'i'").fetchone()
            english = has_icu and admin.info.server_version >= 150_000
            collation = "LOCALE_PROVIDER icu ICU_LOCALE 'en-US'" if english else ""
            admin.execute(f"CREATE DATABASE agents OWNER app TEMPLATE template0 {collation}")

    def _spawn(self, program, *arguments):
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(
                [self._programs / program, *arguments],
                cwd=self._folder,
                env={"PATH": os.defpath, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **_unprivileged(),
            )


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.fresh_url()


@pytest.fixture(scope="session")
def _second_postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def restartable_postgres(_second_postgres):
    _second_postgres.start()
    return _second_postgres


def pytest_itemcollected(item):
    if {"postgres", "restartable_postgres"} & set(getattr(item, "fixturenames", ())):
        item.add_marker(pytest.mark.servers)
