"""A call whose process has gone."""

import pytest
from playwright.sync_api import expect

from lanework.runtime.blocking import open_runtime
from tests.runtime.web.inspector.desk import AGENT, lane_in, visit


@pytest.fixture
def database(tmp_path):
    with (
        open_runtime(tmp_path / "agents.db", AGENT, grace=0) as runtime,
        runtime.session("left").events() as events,
    ):
        lane_in(runtime, "left").submit("Count.")
        next(event for event in events if event.type == "tool_update")
    return tmp_path / "agents.db"


def test_it_is_not_shown_as_running(page):
    visit(page)
    page.locator("#sessions").get_by_text("left").click()
    expect(page.locator("#transcript .card .badge")).to_have_text("cut off")
