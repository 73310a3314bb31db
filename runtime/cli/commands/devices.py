from pathlib import Path

import click

from lanework.runtime.cli.errors import CommandError, needing_extra
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.remote_options import devices_option
from lanework.runtime.cli.tables import table
from lanework.runtime.cli.waiting import local_time

_HEADINGS = ["DEVICE", "NAME", "LAST USED", "EXPIRES", "PASSKEY", "ADDRESS", "DATABASE"]


@command()
@click.option("--revoke", "revoked_id", metavar="DEVICE", help="Shut this one out, also of a running server.")
@devices_option
@json_option
async def devices(call: Invocation, revoked_id: str | None, devices_file: Path, as_json: bool) -> None:
    """List the devices that are paired with `serve --remote`, or revoke one."""
    with needing_extra("devices", "remote"):
        from lanework.runtime.web.remote.devices import open_devices
    with open_devices(devices_file) as paired:
        if revoked_id is None:
            found = paired.all()
        elif revoked := paired.revoke(revoked_id):
            found = [revoked]
        else:
            raise CommandError(f"There is no device {revoked_id!r:.80} in {devices_file}.")
    if as_json:
        call.out.json([device.listed() for device in found])
    elif revoked_id is not None:
        call.out.note(f"Revoked {found[0].label}.")
    elif not found:
        call.out.note("No devices.")
    else:
        rows = []
        for device in found:
            times = [local_time(device.last_seen), local_time(device.expires)]
            passkey = "no" if device.public_key is None else "yes"
            rows.append([device.id, device.name, *times, passkey, device.origin, device.database])
        call.out.say(*table(_HEADINGS, rows))
