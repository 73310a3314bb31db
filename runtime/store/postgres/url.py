"""Reading a PostgreSQL URL, and showing it without its secrets."""

import math
import re
from urllib.parse import unquote

from attrs import field, frozen

from lanework.providers import UsageError

_SCHEME = re.compile(r"postgres(ql)?://", re.IGNORECASE)
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")


@frozen(kw_only=True)
class Url:
    for_libpq: str = field(repr=False)
    shown: str
    schema: str
    lease: float


def is_url(location: object) -> bool:
    return isinstance(location, str) and _SCHEME.match(location) is not None


def without_password(url: str) -> str:
    """Whatever might be part of a password is left out, even if the URL is malformed."""
    scheme, _, rest = url.partition("://")
    front, _, back = rest.rpartition("@")
    if any(f"{name}=" in unquote(front) for name in _SECRETS):
        return f"{scheme}://..."
    user = re.split("[:@]", front)[0]
    place, _, query = back.partition("?")
    kept = [item for item in query.split("&") if "=" in item and unquote(item.split("=")[0]) not in _SECRETS]
    return f"{scheme}://{user}{'@' if user else ''}{place}{'?' if kept else ''}{'&'.join(kept)}"


def parse_url(url: str) -> Url:
    rest = url.partition("://")[2]
    # libpq would take the rest of such a password for a host or a port, and name it in its errors.
    if rest.count("@") > 1 or re.search("[/?].*@", rest) or "\0" in rest:
        raise UsageError(
            "The PostgreSQL URL is ambiguous. In a user name, password or parameter, "
            "write @ as %40, / as %2F and ? as %3F."
        )
    place, _, query = rest.partition("?")
    own, passed = {"schema": "lanework", "lease": "10"}, []
    for item in filter(None, query.split("&")):
        name, _, value = item.partition("=")
        if name in own:
            own[name] = unquote(value)
        else:
            passed.append(item)
    if not 0 < len(own["schema"].encode(errors="replace")) < 64 or not own["schema"].isprintable():
        raise UsageError("The URL's schema must be a name of 1 to 63 bytes.")
    try:
        lease = float(own["lease"])
    except ValueError:
        lease = math.nan
    if not 0.2 <= lease <= 86_400:
        raise UsageError("The URL's lease must be a number of seconds from 0.2 to 86400.")
    return Url(
        for_libpq=f"postgresql://{place}{'?' if passed else ''}{'&'.join(passed)}",
        shown=without_password(url),
        schema=own["schema"],
        lease=lease,
    )
