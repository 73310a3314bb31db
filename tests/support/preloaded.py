"""What the parent of all child processes imports once, so that no child has to."""

import gc
import importlib

for name in (
    "anthropic.resources.messages",
    "anyio._backends._trio",
    "docstring_parser",
    "genai_prices.data",
    "jsonschema",
    "lanework.runtime",
    "openai.resources.chat",
    "openai.resources.responses",
    "pytest",
    "tenacity",
    "tests.strict_server",
):
    importlib.import_module(name)

# Otherwise each child's first collection would copy every page.
gc.freeze()
