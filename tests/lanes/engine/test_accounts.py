"""Several keys for a provider, against a server that really refuses some."""

import logging
import sys
import time

import keyring
import pytest
from keyring.backend import KeyringBackend

from lanework.providers import RetryPolicy
from lanework.runtime import Account, Agent, RunFailed, open_runtime
from lanework.runtime.logs import log_event
from tests.lanes.blocks.test_guards import stored_bytes
from tests.strict_server import APIS, KEY, Failure, StrictServer
from tests.support import both_loops, open_lane

QUICK = RetryPolicy(initial_delay=0, attempts=2)


def accounts(*names, **options):
    return [Account(name, key=lambda context, name=name: f"sk-secret-{name}", **options) for name in names]


def whose(request):
    given = request.headers.get("x-api-key") or request.headers.get("x-goog-api-key")
    return (given or request.headers["authorization"]).removeprefix("Bearer ").removeprefix("sk-secret-")


def refusing(**failures):
    """A server that answers so for an account. A list is used up, and then it is served."""

    def reply(request):
        failure = failures.get(whose(request))
        if isinstance(failure, list):
            return failure.pop(0) if failure else "Ok."
        return failure or "Ok."

    return StrictServer(reply)


def limited(seconds):
    return Failure("rate_limit", headers={"retry-after": str(seconds)})


def used(server):
    return [whose(request) for request in server.requests]


@both_loops
@pytest.mark.parametrize("api", [*APIS, "google"])
async def test_a_429_passes_the_request_on_and_every_process_knows(db, api):
    with refusing(a=Failure("quota"), b=limited(120)) as server:
        agent, began = Agent(model=server.model(api), accounts=accounts("a", "b", "c")), time.time()
        for name in ("first", "second"):
            async with open_lane(db, agent, session=name) as lane:
                assert (await lane.prompt("Go.")).text == "Ok."
    assert used(server) == ["a", "b", "c", "c"]
    async with open_runtime(db) as runtime:
        session, until = await runtime.session("first"), await runtime.limited_accounts()
        events = [
            each for each in await session.past_events() if each.type in ("account_status", "retry_start")
        ]
        assert {each.account: each.until for each in events if each.status == "limited"} == until
        assert began + 120 <= until["b"] <= time.time() + 120
        lines = [(line.account, line.error is None) for line in await session.ledger()]
        assert (lines, await runtime.check()) == ([("a", False), ("b", False), ("c", True)], [])


async def test_when_all_are_limited_the_run_waits_for_the_one_that_is_free_first(db):
    events = []
    with refusing(a=[limited(0), limited(0)], b=Failure("quota")) as server:
        agent = Agent(model=server.model("anthropic"), accounts=accounts("a", "b"), retry=QUICK)
        async with open_lane(db, agent, listeners=[events.append]) as lane:
            assert (await lane.prompt("Go.")).text == "Ok."
    assert used(server) == ["a", "b", "a", "a"]
    last = [each for each in events if each.type == "account_status"][-1]
    assert (last.account, last.status) == ("a", "available")


async def test_a_fallback_comes_after_the_accounts_and_never_gets_another_vendors_key(db):
    with refusing(a=Failure("quota"), b=Failure("quota")) as server:
        other = server.model("openai")
        agent = Agent(model=server.model("anthropic"), fallbacks=[other], accounts=accounts("a", "b"))
        async with open_lane(db, agent) as lane:
            assert (await lane.prompt("Go.")).text == "Ok."
            await lane.complete("Aside.", model=other)
    assert used(server) == ["a", "b", KEY, KEY]


async def test_a_named_account_is_the_only_one_and_the_sessions_name_comes_first(db):
    with refusing(b=Failure("quota")) as server:
        async with open_runtime(
            db, Agent(model=server.model("openai"), accounts=accounts(*"abc"))
        ) as runtime:
            free = await (await runtime.session("free")).lane()
            await free.prompt("Go.", metadata={"account": "c"})
            with pytest.raises(RunFailed, match="names the account 'z'"):
                await free.prompt("Go.", metadata={"account": "z"})
            bound = await (await runtime.session("bound", metadata={"account": "b"})).lane()
            with pytest.raises(RunFailed, match="quota"):
                await bound.prompt("Go.", metadata={"account": "a"})
    assert used(server) == ["c", "b"]


async def test_side_requests_and_summaries_change_accounts_too(db):
    with refusing(a=limited(10**9)) as server:
        agent = Agent(model=server.model("openai-chat"), accounts=accounts("a", "b"))
        async with open_runtime(db, agent) as runtime:
            lane = await (await runtime.session("s")).lane()
            await lane.complete("Aside.")
            await lane.prompt("Go.")
            await lane.compact()
            assert (await runtime.limited_accounts())["a"] <= time.time() + 24 * 3600
    assert used(server) == ["a", "b", "b", "b"]


class OneKey(KeyringBackend):
    priority = 0

    def get_password(self, service, username):
        return {("lanework", "ring"): "sk-secret-ring"}.get((service, username))

    def set_password(self, service, username, password):
        raise NotImplementedError


@pytest.fixture
def own_keyring(monkeypatch):
    # `set_keyring` cannot be taken back without asking the system for its own.
    monkeypatch.setattr(keyring.core, "_keyring_backend", OneKey())


@both_loops
async def test_keys_come_from_each_store_and_reach_no_file_event_or_log(
    tmp_path, monkeypatch, own_keyring, caplog
):
    monkeypatch.setenv("WORK_KEY", "sk-secret-env\n")
    given = [Account("env", env="WORK_KEY"), Account("ring", keyring="lanework"), *accounts("own")]
    quoted = {name: Failure("auth", f"Wrong key: sk-secret-{name}") for name in ("env", "ring", "own")}
    events, path = [], tmp_path / "a.db"
    with refusing(**quoted) as server, caplog.at_level(logging.DEBUG, "lanework"):
        agent = Agent(model=server.model("anthropic"), accounts=given)
        async with open_lane(path, agent, listeners=[events.append, log_event]) as lane:
            with pytest.raises(RunFailed, match="Wrong key") as failed:
                await lane.prompt("Go.")
            assert b"sk-secret" not in stored_bytes(path)
    assert used(server) == ["env", "ring", "own"]
    assert "sk-secret" not in f"{events} {agent} {caplog.text} {failed.value}"
    assert "account=ring status=limited reason=auth" in caplog.text


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"env": "UNSET_KEY"}, r"got no key from \$UNSET_KEY"),
        ({"keyring": "other"}, "got no key from the keyring"),
        ({"keyring": "missing"}, 'extra "keyring"'),
        ({"key": lambda context: int("sk-secret")}, r"It raised ValueError\.$"),
    ],
)
async def test_a_key_that_cannot_be_had_is_named_and_nothing_is_sent(
    db, monkeypatch, own_keyring, options, why
):
    if options.get("keyring") == "missing":
        monkeypatch.setitem(sys.modules, "keyring", None)
    with StrictServer() as server:
        async with open_lane(
            db, Agent(model=server.model("openai"), accounts=[Account("a", **options)])
        ) as lane:
            with pytest.raises(RunFailed, match=why):
                await lane.prompt("Go.")
