"""What the parent of all child processes imports once, so that no child has to."""

import gc
import importlib.util

import attrs

from lanework.lanes import events
from lanework.lanes._records import entries, records, state
from lanework.providers.encoding import converter

gc.disable()
for name in (
    "anyio._backends._trio",
    "docstring_parser",
    "genai_prices.data",
    "httpcore2",
    "jsonschema",
    "lanework.providers.adapters.direct_transport",
    "lanework.providers.adapters.http_client",
    "lanework.runtime._core.lifetime",
    "pytest",
    "tenacity",
    "tests.strict_server",
    "trio.testing",
):
    importlib.import_module(name)
if importlib.util.find_spec("psycopg"):
    importlib.import_module("lanework.runtime._store.postgres.database")

# Making these is half of what a short-lived child costs. Twice, since making some clears the cache.
for module in (entries, events, records, state) * 2:
    for record in vars(module).values():
        if isinstance(record, type) and attrs.has(record):
            converter.get_unstructure_hook(record)
            converter.get_structure_hook(record)

# Otherwise each child's first collection would copy every page.
gc.freeze()
gc.enable()
