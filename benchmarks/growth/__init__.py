"""The CPU time of one item at two sizes, for everything that a user can have many of.

A row is an async function of a `Trial`. It builds what it needs through the public API, times one block,
and raises if the work did not come out as planned. `calls`, `lanes` and `sessions` hold the rows.

Most rows divide the time of all N items by N. The listings, and the steer after finished sub-agents, repeat
one operation beside N items that are already there. A ratio below 1 means that fixed costs are spread over
more items, or that more changes share a commit.
"""

from benchmarks.growth import calls, lanes, sessions
from benchmarks.growth.trial import Row

ROWS: dict[str, Row] = {row.name: row for module in (calls, lanes, sessions) for row in module.ROWS}
