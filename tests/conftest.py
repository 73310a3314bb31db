import os

import pytest

pytest.register_assert_rewrite("tests.support")

PROVIDER_PREFIXES = ("ANTHROPIC_", "OPENAI_", "AZURE_OPENAI_")


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    """No test may reach a real provider or database through the developer's environment."""
    # Every HTTP client would spend 80 ms on loading this bundle, and no test uses TLS.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    for name in list(os.environ):
        if name.startswith(PROVIDER_PREFIXES) or name == "LANEWORK_DB":
            monkeypatch.delenv(name)


@pytest.fixture
def db(tmp_path):
    return tmp_path / "agents.db"


@pytest.fixture
def effects(tmp_path):
    from tests.support import Effects

    return Effects(tmp_path / "effects.txt")
