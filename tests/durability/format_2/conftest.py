import lzma

import pytest

from tests.durability.format_2.freeze import DUMP, FILE, SCHEMA
from tests.durability.sweeping import case
from tests.support.postgres import connect, schema_of


@pytest.fixture(params=[case("file"), case("postgres")])
def db(request, tmp_path):
    """A copy of the frozen database."""
    if request.param == "file":
        (tmp_path / "agents.db").write_bytes(lzma.decompress(FILE.read_bytes()))
        return tmp_path / "agents.db"
    url = request.getfixturevalue("postgres_url")
    with connect(url) as connection:
        connection.execute(lzma.decompress(DUMP.read_bytes()).decode().replace(SCHEMA, schema_of(url)))
    return url
