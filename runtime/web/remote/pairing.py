"""How a device comes to be trusted.

1. The machine shows a link with a code, as a QR code.
2. A device spends the code. It gets its secret, which opens nothing yet, and a number to show.
3. The person at the machine types that number in. Only now is the device stored.

The machine never shows the number. So somebody who photographs the QR code gains only a question there, which
the owner cannot answer, not even by a careless yes. There is one code and one applicant at a time.
"""

import hmac
import secrets
from collections.abc import Callable

from attrs import frozen

from lanework.runtime import UsageError
from lanework.runtime.web.gate import Refusal
from lanework.runtime.web.remote.attempts import Attempts
from lanework.runtime.web.remote.devices import Device, Devices, Site, hash_of
from lanework.runtime.web.remote.settings import Settings

LONGEST_NAME = 40
# For how long a code can be spent, and then for how long the machine can confirm.
PAIRING_SECONDS = 5 * 60


@frozen
class Applicant:
    """A device that has spent the code, and waits for the person at the machine."""

    name: str
    number: str
    secret_hash: str
    expires: float


class Pairing:
    def __init__(self, devices: Devices, site: Site, settings: Settings) -> None:
        self._devices = devices
        self._site = site
        self._settings = settings
        self._attempts = Attempts(devices.clock)
        self._code_hash = ""
        self._code_expires = 0.0
        self._applicant: Applicant | None = None
        self.on_applicant: Callable[[Applicant], None] = lambda applicant: None
        self.on_paired: Callable[[Device], None] = lambda device: None

    @property
    def applicant(self) -> Applicant | None:
        if self._applicant is not None and self._applicant.expires <= self._devices.clock():
            self._applicant = None
        return self._applicant

    @property
    def invites(self) -> bool:
        """Whether the latest code can still be spent."""
        return self._devices.clock() < self._code_expires

    def invite(self) -> str:
        """Return a link with a new code, which voids the one before and any pairing that it began."""
        code = secrets.token_urlsafe(16)
        self._code_hash, self._applicant = hash_of(code), None
        # Guesses at the old code say nothing about this one, and should not keep the owner waiting.
        self._attempts = Attempts(self._devices.clock)
        self._code_expires = self._devices.clock() + PAIRING_SECONDS
        # The code is in the fragment, which reaches no server's log.
        return f"{self._site.origin}/remote/pair#code={code}"

    def apply(self, code: str, name: str) -> str:
        """Spend the code, and return the device's secret."""
        self._attempts.check()
        name = " ".join(name.split())
        if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
            raise UsageError(f"A device's name has 1 to {LONGEST_NAME} printable characters.")
        if not (hmac.compare_digest(hash_of(code), self._code_hash) and self.invites):
            self._attempts.failed()
            problem = "This code is wrong, used or expired. Get a new one at the machine."
            raise Refusal(403, "forbidden", problem)
        self._code_expires = 0.0
        secret, number = secrets.token_urlsafe(32), f"{secrets.randbelow(10**6):06}"
        expires = self._devices.clock() + PAIRING_SECONDS
        self._applicant = Applicant(name, number, hash_of(secret), expires)
        self.on_applicant(self._applicant)
        return secret

    def confirm(self, number: str) -> Device:
        if (applicant := self.applicant) is None:
            raise Refusal(404, "not_found", "No device is waiting to pair.")
        if "".join(number.split()) != applicant.number:
            problem = (
                "That is not the waiting device's number. If you typed it right, the device is not yours."
            )
            raise Refusal(403, "forbidden", problem)
        device = self._devices.add(applicant.name, applicant.secret_hash, self._site, self._settings.expiry)
        self._applicant = None
        self.on_paired(device)
        return device

    def withdraw(self) -> None:
        """Void the code, and turn away the device that has spent it."""
        self._code_expires, self._applicant = 0.0, None
