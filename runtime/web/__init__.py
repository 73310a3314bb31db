"""The HTTP door and the inspector, as an ASGI app. It needs the extra `web`.

Each HTTP request is a `Visit`, which holds the request and writes its one response. The `Gate` checks where
it comes from and who sends it, and makes the `Caller` through which every session is reached. `endpoints`
then serves the method table of `_protocol`, or streams frames or events, and `chat` speaks the protocols
of chat UIs.

The app keeps nothing between requests. Runs belong to the runtime, so a client that hangs up ends only its
own wait, and one that comes back catches up from the store. The inspector, in `static`, is a client of these
same routes.
"""

import importlib.util

if not importlib.util.find_spec("starlette"):
    raise ModuleNotFoundError(
        'The web app needs Starlette. In a clone of Lanework: pip install ".[web]"', name="starlette"
    )

from lanework.runtime._protocol.caller import Access
from lanework.runtime.web.app import create_app
from lanework.runtime.web.chat.responses import ag_ui_response, ai_sdk_response

__all__ = ["Access", "ag_ui_response", "ai_sdk_response", "create_app"]
