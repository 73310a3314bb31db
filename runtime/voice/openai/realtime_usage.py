"""The Realtime API's counts of tokens, and their price."""

import math

from attrs import evolve, frozen

from lanework.providers import Price, Usage
from lanework.providers.adapters.prices import Listing
from lanework.providers.price import cost_at
from lanework.runtime.voice import reports
from lanework.runtime.voice.openai.websocket import Json, listed_cost

_MILLION = 1_000_000


@frozen
class Prices:
    """The host's prices, which come as a pair, outrank the list."""

    text: Price | None
    audio: Price | None
    listing: Listing
    transcription_listing: Listing
    transcription_model: str

    def highest(self) -> Price | None:
        if self.text and self.audio:
            return Price(
                input=max(self.text.input, self.audio.input), output=max(self.text.output, self.audio.output)
            )
        heard = listed_cost(self.listing, input_tokens=_MILLION, input_audio_tokens=_MILLION)
        spoken = listed_cost(self.listing, output_tokens=_MILLION, output_audio_tokens=_MILLION)
        return None if heard is None or spoken is None else Price(input=heard, output=spoken)

    def of_reply(self, reported: Json) -> Usage:
        """The API's input includes what was cached, and ours does not."""
        given, made = reported.get("input_token_details") or {}, reported.get("output_token_details") or {}
        cached = given.get("cached_tokens_details") or {}
        cached_audio = _count(cached, "audio_tokens")
        usage = Usage(
            input=max(0, _count(reported, "input_tokens") - _count(given, "cached_tokens")),
            output=_count(reported, "output_tokens"),
            cache_read=_count(given, "cached_tokens"),
            reasoning=_count(made, "reasoning_tokens"),
            input_audio=max(0, _count(given, "audio_tokens") - cached_audio),
            output_audio=_count(made, "audio_tokens"),
        )
        if self.text and self.audio:
            audio = Usage(input=usage.input_audio, output=usage.output_audio, cache_read=cached_audio)
            cost = cost_at(self.text, usage) - cost_at(self.text, audio) + cost_at(self.audio, audio)
            return evolve(usage, cost=cost)
        listed = listed_cost(
            self.listing,
            input_tokens=usage.input + usage.cache_read,
            input_audio_tokens=usage.input_audio + cached_audio,
            input_image_tokens=_count(given, "image_tokens"),
            cache_read_tokens=usage.cache_read,
            cache_audio_read_tokens=cached_audio,
            cache_image_read_tokens=_count(cached, "image_tokens"),
            output_tokens=usage.output,
            output_audio_tokens=usage.output_audio,
        )
        return evolve(usage, cost=listed)

    def of_transcript(self, reported: Json) -> reports.Spent:
        if reported.get("type") == "duration":
            seconds, listing = _count(reported, "seconds"), self.transcription_listing
            cost = listed_cost(listing, audio_seconds=seconds, input_audio_seconds=seconds)
            usage = Usage(seconds=seconds, cost=cost)
        else:
            usage = evolve(self, text=None, listing=self.transcription_listing).of_reply(reported)
        return reports.Spent(usage, model=self.transcription_model)


def _count(reported: Json, name: str) -> int:
    return max(0, math.ceil(reported.get(name) or 0))
