import os

import pytest

from tests.providers.raw_server import context_for


@pytest.fixture
def no_network_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def authority():
    import trustme

    return trustme.CA()


@pytest.fixture
def tls(no_network_settings, authority, tmp_path, monkeypatch):
    """The context of a server whose certificate SSL_CERT_FILE vouches for."""
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return context_for(authority, "127.0.0.1")
