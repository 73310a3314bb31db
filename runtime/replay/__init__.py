"""Running an agent again without its model: from a recording, from a stored session, or from a script."""

from lanework.runtime.replay.lines import InvalidRecording
from lanework.runtime.replay.player import replaying
from lanework.runtime.replay.recorder import recording

__all__ = ["InvalidRecording", "recording", "replaying"]
