"""Running an agent again without its model: from a recording, from a stored session, or from a script."""

from lanework.runtime.replay.lines import InvalidRecording
from lanework.runtime.replay.player import replaying
from lanework.runtime.replay.recorder import recording
from lanework.runtime.replay.regression import Difference, ReplayReport, replay_session
from lanework.runtime.replay.user import ScriptedUser

__all__ = [
    "Difference",
    "InvalidRecording",
    "ReplayReport",
    "ScriptedUser",
    "recording",
    "replay_session",
    "replaying",
]
