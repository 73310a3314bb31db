"""The `lanework` command.

`group.py` has the table of commands, and `invocation.py` what they share.
"""

from lanework.runtime.cli.group import main

__all__ = ["main"]
