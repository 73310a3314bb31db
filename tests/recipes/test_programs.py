"""The recipes that are run from a shell."""

import contextlib
import re
import runpy
import subprocess
import sys
import types

import pytest
import trio

from lanework.runtime import Quota, RunFailed, open_runtime
from tests.recipes.reader import Recipe, assert_shows, edit, run
from tests.strict_server import Call, StrictServer


@pytest.fixture
def provider(monkeypatch):
    """Serve a script in place of the hosted model that a page names."""

    def serve(script):
        server = servers.enter_context(StrictServer(script))
        for name, value in server.variables().items():
            monkeypatch.setenv(name, value)
        return server

    with contextlib.ExitStack() as servers:
        yield serve


def test_a_tenant_at_its_cap_is_refused_until_the_cap_is_raised():
    recipe = Recipe("tenants")
    recipe.type_next()
    recipe.type_next()

    async def raise_the_cap():
        quotas = [Quota("daily", per="tenant", cost=1.0, period="day")]
        async with open_runtime(
            "lanework.db", runpy.run_path("tenants.py")["agent"], quotas=quotas
        ) as runtime:
            lanes = [await (await runtime.session(f"acme/{chat}")).lane() for chat in range(5)]
            refused = [lane for lane in lanes if (await lane.context_messages())[-1].role == "user"]
            submissions = [await lane.continue_run() for lane in refused]
            return [(await submission.result()).text for submission in submissions]

    assert trio.run(raise_the_cap) == ["Here is your report."] * 2


def test_the_new_version_is_refused_and_the_mended_one_finishes_the_old_ones_call():
    recipe = Recipe("deploying")
    statuses = [recipe.type_next()[0] for _ in range(4)]
    assert statuses == [3, 1, 0, 0]
    assert run("lanework check --agent new.py")[0] == 0


def test_the_alias_alone_does_not_pass_the_check():
    Recipe("deploying").type_next()
    edit("mended.py", ", repair=rename_order", "")
    status, output = run("lanework check --agent mended.py")
    assert status == 1 and "order_id" in output


def test_a_repair_that_changes_a_value_asks_again():
    Recipe("deploying").type_next()
    edit("mended.py", 'args["cents"]', 'args["cents"] // 100')
    status, output = run("lanework approve ticket-42 --agent mended.py")
    assert status == 3 and "order_id=7, cents=9)" in output


@pytest.fixture
def recorded(provider, monkeypatch):
    """The testing recipe, with its recording made and the key taken away again."""
    recipe = Recipe("testing")
    provider([Call("refund", {"cents": 900}), "It is on its way."])
    assert recipe.type_next()[0] == 0
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    return recipe


def test_the_readers_tests_pass_under_pytest(recorded, monkeypatch):
    [(command, shown)] = recorded.commands
    # The reader has no other plugin than the one that comes with Lanework.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "anyio.pytest_plugin")
    result = subprocess.run([sys.executable, "-m", *command.split()], capture_output=True, text=True)
    assert_shows(shown, result.stdout)


@pytest.mark.parametrize(
    ("number", "old", "new", "test"),
    [
        (0, "refunds.", "returns.", "test_the_recorded_conversation_still_holds"),
        (1, "context.call_id", "len(payments)", "test_no_crash_pays_twice"),
    ],
)
def test_the_readers_tests_fail_as_shown(recorded, monkeypatch, number, old, new, test):
    edit("shop.py", old, new)
    monkeypatch.setitem(sys.modules, "shop", types.SimpleNamespace(**runpy.run_path("shop.py")))
    with pytest.raises((RunFailed, AssertionError)) as failure:
        trio.run(runpy.run_path("test_shop.py")[test])
    assert re.findall(r"```text\n(.*)", recorded.text)[number] in str(failure.value)


def test_a_local_model_is_corrected_and_gets_its_tools_result(provider):
    recipe = Recipe("local-model")
    server = provider([Call("weather", {"town": "Paris"}), Call("weather", {"city": "Paris"}), "Sunny."])
    edit("weather.py", "http://127.0.0.1:8080", server.url)
    assert recipe.type_next() == (0, "Looking up Paris.\nSunny.\n")
    correction, result = server.requests[-1].results
    assert "city" in correction and result == "It is sunny and 21 degrees."


def test_a_cap_on_cost_takes_a_local_model_only_with_a_price(provider):
    Recipe("local-model")
    edit("weather.py", "http://127.0.0.1:8080", provider(["Sunny."]).url)
    edit("weather.py", "import Agent,", "import Agent, Price, Quota,")
    edit("weather.py", "agent) as", 'agent, quotas=[Quota("all", per=None, cost=1)]) as')
    with pytest.raises(RunFailed, match="price"):
        run("python weather.py")
    edit("weather.py", "16384", "16384, price=Price(input=0, output=0)")
    assert run("python weather.py") == (0, "Sunny.\n")


@pytest.mark.parametrize("page", ["from-langgraph", "from-pydantic-ai"])
def test_the_agent_that_was_carried_over_refunds_once_approved(provider, page):
    server = provider([Call("refund", {"order": 7}), '{"refunded": true}'])
    Recipe(page).type_next()
    assert server.requests[-1].results == ["Refunded."]
