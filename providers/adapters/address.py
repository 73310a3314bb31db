"""The base URL of a model's server, from its argument, the environment or its vendor's row."""

import os
import re
from functools import lru_cache
from urllib.parse import urlsplit

from lanework.providers.profiles import Profile

# For its dated APIs, Azure's portal shows the whole URL of a request, and people paste that.
_REQUEST_PATH = re.compile(r"/(chat/completions|responses)/?$")
_DATED_VERSION = re.compile(r"(^|&)api-version=\d{4}-")


def server_url(given: str | None, vendor: Profile) -> str:
    """Return the URL, which may be empty or bad. That is reported when a request is made."""
    from_environment = (os.environ.get(name, "").strip() for name in vendor.url_variables)
    return _completed(given or next(filter(None, from_environment), vendor.base_url), vendor)


@lru_cache(maxsize=256)
def _completed(url: str, vendor: Profile) -> str:
    if "://" not in url and vendor.base_url.startswith("http://"):
        # The variable of a local server often holds only a host, with or without its port.
        url = f"http://{url}"
        usual_port = urlsplit(vendor.base_url).port
        if usual_port and is_http_url(url) and (parts := urlsplit(url)).port is None:
            url = parts._replace(netloc=f"{parts.netloc}:{usual_port}").geturl()
    if not is_http_url(url):
        return url
    parts = urlsplit(url)
    path, usual = parts.path, vendor.base_path
    if _DATED_VERSION.search(parts.query):
        # The date takes the place of the version in the path.
        path, usual = _REQUEST_PATH.sub("", path), usual.removesuffix("/v1")
    if usual and f"{usual}/".startswith(f"{path.rstrip('/')}/"):
        path = usual
    return url if path == parts.path else parts._replace(path=path).geturl()


def is_http_url(url: object) -> bool:
    try:
        parts = urlsplit(str(url))
        return (
            isinstance(url, str)
            and parts.scheme in ("http", "https")
            and bool(parts.hostname)
            and parts.port != 0
        )
    except ValueError:
        return False
