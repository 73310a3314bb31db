"""A Realtime server on the loopback interface, whose replies echo each frame with the time of its arrival.

After TURN_FRAMES frames it ends the reply, hears a turn and begins the next. It prints its port, and ends
when its standard input closes.
"""

import asyncio
import base64
import itertools
import json
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any

from wsproto import ConnectionType, WSConnection, events

from benchmarks.programs.voice_meter import FRAME_BYTES, TURN_FRAMES

_WORDS = "This is what was said in about five seconds of a call on the telephone."
_USAGE = {"input_tokens": 500, "output_tokens": 100, "total_tokens": 600}
_numbers = itertools.count()


class _Session(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._socket = WSConnection(ConnectionType.SERVER)
        self._text = ""
        self._frames = 0
        self._place: dict[str, Any] = {}

    def data_received(self, data: bytes) -> None:
        self._socket.receive_data(data)
        for event in self._socket.events():
            if isinstance(event, events.Request):
                self._transport.write(self._socket.send(events.AcceptConnection()))
                self._send("session.created", {"session": {"type": "realtime"}})
            elif isinstance(event, events.Ping):
                self._transport.write(self._socket.send(event.response()))
            elif isinstance(event, events.CloseConnection):
                self._transport.close()
            elif isinstance(event, events.TextMessage):
                self._text += event.data
                if event.message_finished:
                    for kind, fields in self._answer(json.loads(self._text)):
                        self._send(kind, fields)
                    self._text = ""

    def _send(self, kind: str, fields: dict[str, Any]) -> None:
        text = json.dumps({"type": kind, "event_id": f"event_{next(_numbers)}", **fields})
        self._transport.write(self._socket.send(events.TextMessage(text)))

    def _answer(self, event: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        if event["type"] == "session.update":
            yield "session.updated", {"session": {"type": "realtime"}}
        elif event["type"] == "response.cancel" and self._place:
            yield from self._end_reply()
        elif event["type"] == "input_audio_buffer.append":
            pcm = bytearray(base64.b64decode(event["audio"]))
            struct.pack_into("d", pcm, 8, time.monotonic())
            if not self._place:
                yield from self._begin_turn()
            yield "response.output_audio.delta", self._place | {"delta": base64.b64encode(pcm).decode()}
            # Frames that had to wait come together.
            self._frames += len(pcm) // FRAME_BYTES
            if self._frames >= TURN_FRAMES:
                self._frames -= TURN_FRAMES
                yield from self._end_reply()

    def _begin_turn(self) -> Iterator[tuple[str, dict[str, Any]]]:
        number = next(_numbers)
        speech = {"item_id": f"speech_{number}"}
        self._place = {
            "response_id": f"resp_{number}",
            "item_id": f"item_{number}",
            "output_index": 0,
            "content_index": 0,
        }
        yield "input_audio_buffer.committed", speech
        yield "response.created", {"response": {"id": self._place["response_id"], "status": "in_progress"}}
        heard = {"content_index": 0, "transcript": _WORDS, "usage": {"type": "duration", "seconds": 5}}
        yield "conversation.item.input_audio_transcription.completed", speech | heard
        yield "response.output_audio_transcript.delta", self._place | {"delta": _WORDS}

    def _end_reply(self) -> Iterator[tuple[str, dict[str, Any]]]:
        place, self._place = self._place, {}
        yield "response.output_audio.done", place
        response = {"id": place["response_id"], "status": "completed", "output": [], "usage": _USAGE}
        yield "response.done", {"response": response}


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(_Session, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
