"""What the operator chose."""

import ipaddress
import re
from pathlib import Path
from urllib.parse import urlsplit

from attrs import frozen

from lanework.runtime import UsageError
from lanework.runtime.web.app import LOOPBACK
from lanework.runtime.web.remote.devices import Expiry

_ORIGIN = re.compile(r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?")


@frozen(kw_only=True)
class Settings:
    """Without `origin` it is a quick tunnel. With it, a named tunnel if one is given, or else a proxy."""

    origin: str | None
    tunnel_name: str | None
    token_file: Path | None
    program: str
    port: int
    start_seconds: float
    open_seconds: float | None
    expiry: Expiry
    require_passkey: bool

    @property
    def uses_cloudflared(self) -> bool:
        return self.origin is None or self.tunnel_name is not None or self.token_file is not None

    @property
    def offers_passkeys(self) -> bool:
        """A passkey is bound to a host's name. A quick tunnel's is gone at the next start."""
        if self.origin is None:
            return False
        try:
            ipaddress.ip_address(host_of(self.origin))
        except ValueError:
            return True
        return False


def host_of(origin: str) -> str:
    return urlsplit(origin).hostname or ""


def checked_origin(url: str) -> str:
    """Return the address as a browser writes it in `Origin`."""
    match = _ORIGIN.fullmatch(url.lower())
    if match is None or int(match[3] or 0) > 65535:
        raise UsageError(f"{url!r:.80} is not an address such as https://agents.example.com, with no path.")
    scheme, host, port = match.groups()
    if scheme == "http" and host.strip("[]") not in LOOPBACK:
        raise UsageError(f"{url!r:.80} is plain HTTP, which would show a device's cookie to the network.")
    is_usual = port is None or int(port) == {"http": 80, "https": 443}[scheme]
    return f"{scheme}://{host}" if is_usual else f"{scheme}://{host}:{int(port)}"
