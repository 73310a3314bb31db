import pytest


@pytest.fixture
def store(request, tmp_path):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else tmp_path / "agents.db"
