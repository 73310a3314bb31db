import collections
import gc
import os
import random
import time

import pytest
from hypothesis.internal.conjecture import providers

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.postgres", "tests.support.release", "tests.support.temporal"]

OUTSIDE_PREFIXES = (
    *("ANTHROPIC_", "OPENAI_", "AZURE_OPENAI_", "AWS_", "GOOGLE_", "GEMINI_", "CLOUD_ML_", "CLOUDSDK_"),
    *("OPENROUTER_", "OLLAMA_", "GROQ_", "MISTRAL_", "DEEPSEEK_", "XAI_", "PG", "TEMPORAL_"),
)
# Keeps google-auth from asking a metadata server. It is read on import, which may precede every fixture.
os.environ["NO_GCE_CHECK"] = "true"
# Hypothesis would draw on the constants of whichever of our modules are loaded, so a seeded test's examples
# would change with the tests that ran before it and with every edit. It has no setting for this.
providers.is_local_module_file = lambda path: False
# These engine tests look into the database's file, so they keep one whatever `--store` says.
READ_THE_FILE = {
    "test_a_failing_reviewer_withholds_the_result_from_model_and_store",
    "test_a_key_reaches_neither_the_store_nor_an_event_nor_a_log",
    "test_storage_grows_with_the_turns_and_hardly_with_forks",
}


def pytest_addoption(parser):
    parser.addoption(
        "--store",
        choices=["sqlite", "postgres"],
        default="sqlite",
        help="the store behind the `db` fixture; postgres is meant for tests/lanes and tests/hooks",
    )
    parser.addoption(
        "--sample",
        type=int,
        metavar="N",
        help="run only N of the tests that use the `db` fixture; LANEWORK_SEED picks which",
    )
    parser.addoption(
        "--per-file",
        type=int,
        metavar="N",
        help="run only N of the tests in each file; LANEWORK_SEED picks which",
    )


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests wait for a quarter of their time. One more worker fills that, if no servers need the cores."""
    if os.environ.get("LANEWORK_REQUIRE_SERVERS") == "0":
        return (os.cpu_count() or 1) + 1
    return None


def draw(items, count):
    """Each test draws its own lot, so adding or moving tests leaves the rest of the sample as it was."""
    seed = os.environ.get("LANEWORK_SEED", "0")
    return sorted(items, key=lambda item: random.Random(f"{seed} {item.name}").random())[:count]


def keep_only(config, items, chosen):
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


def pytest_collection_modifyitems(config, items):
    if (count := config.getoption("sample")) is not None:
        with_a_store = [item for item in items if "db" in item.fixturenames]
        keep_only(config, items, set(draw(with_a_store, count)))
    if (count := config.getoption("per_file")) is not None:
        by_file = collections.defaultdict(list)
        for item in items:
            by_file[item.path].append(item)
        keep_only(config, items, {item for tests in by_file.values() for item in draw(tests, count)})
    if os.environ.get("LANEWORK_REQUIRE_SERVERS") == "0":
        for item in items:
            if item.get_closest_marker("servers"):
                item.add_marker(pytest.mark.skip(reason="needs PostgreSQL or Temporal: make test SERVERS=1"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported lives to the end, so the garbage collector is kept from ever going through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_terminal_summary(terminalreporter):
    """A line for each reason to skip, where pytest's own summary has one for each test."""
    reasons = collections.Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count:4} {reason}")


def pytest_runtest_setup():
    """No test starts just before midnight, when quotas' days and months end and listed prices change."""
    for offset in (0, time.localtime().tm_gmtoff):
        if (seconds := -(time.time() + offset) % 86_400) < 30:
            time.sleep(seconds)


@pytest.fixture(scope="session", autouse=True)
def no_outside_variables():
    """No test may reach a real provider or database through the developer's environment."""
    with pytest.MonkeyPatch.context() as patch:
        # Every HTTP client would spend 80 ms on loading this bundle, and no test uses TLS.
        patch.delenv("SSL_CERT_FILE", raising=False)
        for name in list(os.environ):
            if name.startswith(OUTSIDE_PREFIXES) or name == "LANEWORK_DB":
                patch.delenv(name)
        # The clouds' libraries would go on to the developer's files, and then to a metadata server.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG"):
            patch.setenv(name, os.devnull)
        yield


@pytest.fixture
def db(request, tmp_path):
    if request.config.getoption("store") == "postgres" and request.node.originalname not in READ_THE_FILE:
        return request.getfixturevalue("postgres_url")
    return tmp_path / "agents.db"


@pytest.fixture
def effects(tmp_path):
    from tests.support import Effects

    return Effects(tmp_path / "effects.txt")
