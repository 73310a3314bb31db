import pytest

from tests.runtime.acp.outside import Outside


@pytest.fixture
def outside(tmp_path):
    return Outside(tmp_path / "outside")
