import pytest

pytest.register_assert_rewrite("tests.runtime.voice.desk")


@pytest.fixture(scope="package")
def shared_server():
    from tests.runtime.voice.strict_server import VoiceServer

    with VoiceServer() as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.reset()
    yield shared_server
    assert shared_server.violations == []
