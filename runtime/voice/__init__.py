"""Voice calls: a realtime model drives a lane, with its agent, tools, hooks, quotas and history.

Theory of operation
-------------------
Audio and durability have separate paths, so that neither waits for the other.

    caller --> Microphone --> Line --> provider          audio, in memory only
    caller <-- Speaker <-- Conversation <-- Line         audio and transcripts, in memory only
                               |
                            Scribe --> lane --> Prompter --> Line

`Conversation` takes in the provider's reports and the caller's playout positions without awaiting anything,
and lines up the turns in the order spoken. One task, `Operator`, does all that takes time. It has the
`Scribe` store each turn once its words are certain, and the `Prompter` tell the model what has happened on
the lane and ask for replies. The lane's driver runs the tools. A new connection starts from what is stored,
whether the line dropped or the process died.
"""

from lanework.runtime.voice.audio_queues import CallEnded, VoiceEvent
from lanework.runtime.voice.call import VoiceCall, open_voice
from lanework.runtime.voice.model import Abilities, VoiceConnection, VoiceModel, VoiceSetup
from lanework.runtime.voice.openai.live import OpenAILiveModel
from lanework.runtime.voice.openai.realtime import OpenAIRealtimeModel
from lanework.runtime.voice.recording import export_wav
from lanework.runtime.voice.scripted import ScriptedVoice

__all__ = [
    "Abilities",
    "CallEnded",
    "OpenAILiveModel",
    "OpenAIRealtimeModel",
    "ScriptedVoice",
    "VoiceCall",
    "VoiceConnection",
    "VoiceEvent",
    "VoiceModel",
    "VoiceSetup",
    "export_wav",
    "open_voice",
]
