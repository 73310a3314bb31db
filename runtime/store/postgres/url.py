"""Reading a PostgreSQL URL, and showing it without its secrets."""

import math
import re
from urllib.parse import unquote

from attrs import field, frozen

from lanework.providers import UsageError

_SCHEME = re.compile(r"postgres(ql)?://", re.IGNORECASE)
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_LIKE_A_SECRET = re.compile("pass(?!file)|pwd|secret", re.IGNORECASE)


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
    place, _, query = back.partition("?")
    kept = [item for item in query.split("&") if "=" in item and unquote(item.split("=")[0]) not in _SECRETS]
    if _is_ambiguous(rest) or any(_LIKE_A_SECRET.search(unquote(item.split("=")[0])) for item in kept):
        return f"{scheme}://..."
    user = front.partition(":")[0]
    return f"{scheme}://{user}{'@' if user else ''}{place}{'?' if kept else ''}{'&'.join(kept)}"


def _is_ambiguous(rest: str) -> bool:
    """Whether libpq might take part of a password for a host, a port or the like, and name it in an error."""
    place, _, query = rest.rpartition("@")[2].partition("?")
    hosts = re.sub(r"\[[^\]]*\]", "", place.partition("/")[0]).split(",")
    return (
        rest.count("@") > 1
        or bool(re.search("[/?].*@|\0", rest) or re.search("[=&]", place) or re.search("=[^&]*=", query))
        or not all(re.fullmatch(r"[^:]*(:\d*)?", host) for host in hosts)
    )


def parse_url(url: str) -> Url:
    rest = url.partition("://")[2]
    if _is_ambiguous(rest):
        raise UsageError(
            "The PostgreSQL URL is ambiguous. Its form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
            "Inside a part, write @ as %40, / as %2F, ? as %3F and = as %3D."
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
