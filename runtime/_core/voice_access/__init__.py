"""A voice call's way into a runtime: all that it needs beyond the public API."""

from lanework.lanes._agents.setup import OperationFailed as OperationFailed
from lanework.lanes._engine.bell import Bell as Bell
from lanework.lanes._transitions.voice import DELEGATE as DELEGATE
from lanework.runtime._core.voice_access.context import Room as Room
from lanework.runtime._core.voice_access.requests import Requests as Requests
from lanework.runtime._core.voice_access.seat import Seat as Seat
from lanework.runtime._core.voice_access.seat import failure_of as failure_of
from lanework.runtime._core.voice_access.seat import read_audio as read_audio
