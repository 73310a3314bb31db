from collections import Counter

import pytest


@pytest.fixture
def tally(request):
    """`tally(what, count)` adds to the totals that end a run of this folder, across xdist workers too."""
    return lambda what, count: request.node.user_properties.append(("tally", (what, count)))


def pytest_terminal_summary(terminalreporter):
    totals = Counter()
    for report in terminalreporter.stats.get("passed", ()):
        for name, value in report.user_properties:
            if name == "tally":
                totals[value[0]] += value[1]
    for what, count in totals.items():
        terminalreporter.write_line(f"{count:,} {what} passed")
