"""Registering a device's passkey, and having it sign one request.

The `webauthn` package checks signatures and keeps no state. So each challenge is kept here, together with
what it was issued for, and is spent by its first use.
"""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import webauthn
from attrs import frozen
from webauthn.helpers import options_to_json_dict, structs

from lanework.runtime._protocol import messages
from lanework.runtime.web.gate import Refusal
from lanework.runtime.web.remote.attempts import Attempts
from lanework.runtime.web.remote.devices import Device, Devices
from lanework.runtime.web.remote.settings import host_of

# If a passkey could be added at any time, whoever stole a cookie would add their own.
REGISTRATION_SECONDS = 15 * 60
CHALLENGE_SECONDS = 120
_MOST_CHALLENGES = 16
_REGISTRATION = b"registration"
_VERIFY_USER = structs.UserVerificationRequirement.REQUIRED


@frozen
class _Challenge:
    value: bytes
    expires: float


def _digest(message: Any) -> bytes:
    return hashlib.sha256(messages.encode(message)).digest()


class Passkeys:
    def __init__(self, devices: Devices, origin: str) -> None:
        self._devices = devices
        self._origin = origin
        self._host = host_of(origin)
        # By device, and then by what the challenge is for.
        self._challenges: dict[str, dict[bytes, _Challenge]] = defaultdict(dict)
        self._attempts: dict[str, Attempts] = defaultdict(lambda: Attempts(devices.clock))

    def may_register(self, device: Device) -> bool:
        return device.public_key is None and self._devices.clock() < device.paired + REGISTRATION_SECONDS

    def registration_options(self, device: Device) -> dict[str, Any]:
        self._check_may_register(device)
        options = webauthn.generate_registration_options(
            rp_id=self._host,
            rp_name="Lanework",
            user_name=device.label,
            timeout=CHALLENGE_SECONDS * 1000,
            authenticator_selection=structs.AuthenticatorSelectionCriteria(user_verification=_VERIFY_USER),
        )
        self._remember(device, _REGISTRATION, options.challenge)
        return options_to_json_dict(options)

    def register(self, device: Device, credential: Any) -> None:
        self._check_may_register(device)
        with self._spending(device, _REGISTRATION) as challenge:
            made = webauthn.verify_registration_response(
                credential=credential,
                expected_challenge=challenge,
                expected_rp_id=self._host,
                expected_origin=self._origin,
                require_user_verification=True,
            )
        self._devices.set_passkey(device.id, made.credential_id, made.credential_public_key, made.sign_count)

    def signing_options(self, device: Device, message: Any) -> dict[str, Any]:
        """Issue a challenge that is good for a request with exactly this message."""
        passkey_id, _ = self._passkey_of(device)
        options = webauthn.generate_authentication_options(
            rp_id=self._host,
            timeout=CHALLENGE_SECONDS * 1000,
            allow_credentials=[structs.PublicKeyCredentialDescriptor(id=passkey_id)],
            user_verification=_VERIFY_USER,
        )
        self._remember(device, _digest(message), options.challenge)
        return options_to_json_dict(options)

    def verify(self, device: Device, message: Any, assertion: str) -> None:
        passkey_id, public_key = self._passkey_of(device)
        with self._spending(device, _digest(message)) as challenge:
            signed = webauthn.verify_authentication_response(
                credential=assertion,
                expected_challenge=challenge,
                expected_rp_id=self._host,
                expected_origin=self._origin,
                credential_public_key=public_key,
                credential_current_sign_count=device.sign_count,
                require_user_verification=True,
            )
        self._devices.set_passkey(device.id, passkey_id, public_key, signed.new_sign_count)

    def _check_may_register(self, device: Device) -> None:
        if not self.may_register(device):
            minutes = REGISTRATION_SECONDS // 60
            problem = f"A device registers one passkey, within {minutes} minutes of pairing. Pair it again."
            raise Refusal(403, "forbidden", problem)

    def _passkey_of(self, device: Device) -> tuple[bytes, bytes]:
        if device.passkey_id is None or device.public_key is None:
            advice = "Pair it again."
            if self.may_register(device):
                advice = f"Add one at {self._origin}/remote/pair"
            raise Refusal(403, "forbidden", f"This needs a passkey, and the device has none. {advice}")
        return device.passkey_id, device.public_key

    def _remember(self, device: Device, purpose: bytes, value: bytes) -> None:
        self._attempts[device.id].check()
        challenges = self._challenges[device.id]
        challenges[purpose] = _Challenge(value, self._devices.clock() + CHALLENGE_SECONDS)
        if len(challenges) > _MOST_CHALLENGES:
            del challenges[next(iter(challenges))]

    @contextlib.contextmanager
    def _spending(self, device: Device, purpose: bytes) -> Iterator[bytes]:
        attempts = self._attempts[device.id]
        attempts.check()
        challenge = self._challenges[device.id].pop(purpose, None)
        try:
            if challenge is None or challenge.expires <= self._devices.clock():
                raise ValueError("its challenge is used, expired or for another request")
            yield challenge.value
        # The library lets its parsers' errors through for some malformed input, beside its own.
        except Exception as error:
            attempts.failed()
            raise Refusal(403, "forbidden", f"The passkey was not accepted: {error!s:.200}") from None
