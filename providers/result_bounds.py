"""Tool results cut to the size that a model is shown, alone or as a round. The store keeps them whole."""

from collections.abc import Mapping

from attrs import evolve

from lanework.providers.encoding import utf8_size, without_surrogates
from lanework.providers.messages import File, Image, InputBlock, Text, ToolResultMessage

IMAGE_BYTES = 6400  # the text that costs as many tokens as an image
# The images of one round, in characters of base64. It is half of what the strictest provider allows in a
# whole request.
_MAX_ROUND_IMAGE_DATA = 16 * 2**20


def bounded_content(result: ToolResultMessage, size: int = 50 * 1024) -> tuple[InputBlock, ...]:
    """Return a result's content with its text cut to about `size` bytes."""
    text = without_surrogates(result.text)
    if utf8_size(text) <= size:
        return result.content
    attachments = [block for block in result.content if not isinstance(block, Text)]
    return _cut(evolve(result, content=text), utf8_size(text), size, result.call_id), *attachments


def bounded_round(
    answers: list[tuple[ToolResultMessage, int]],
    result_bytes: int,
    round_bytes: int,
    stored_ids: Mapping[str, str] | None = None,
) -> list[ToolResultMessage]:
    """Share `round_bytes` among a round's results, each of which is given with the size of its text.

    A call may go to a server under another id. The note at a cut names the one in `stored_ids`, since the
    whole result is found only by that.
    """
    images = [[block for block in result.content if isinstance(block, Image)] for result, _ in answers]
    sizes = [size for _, size in answers]
    if not any(images) and max(sizes) <= result_bytes and sum(sizes) <= round_bytes:
        return [result for result, _ in answers]
    # Images get up to half of the round, but one is always let through.
    wanted = [min(len(found), max(1, result_bytes // IMAGE_BYTES)) for found in images]
    counts = _fair_shares(wanted, max(1, round_bytes // 2 // IMAGE_BYTES))
    text_bytes = max(round_bytes - sum(counts) * IMAGE_BYTES, round_bytes // 2)
    shares = _fair_shares([min(size, result_bytes) for size in sizes], text_bytes)
    results, image_room = [], _MAX_ROUND_IMAGE_DATA
    for (result, size), found, count, share in zip(answers, images, counts, shares, strict=True):
        kept: list[InputBlock] = []
        for image in found[:count]:
            if len(image.data) <= image_room:
                image_room -= len(image.data)
                kept.append(image)
        if size > share or len(kept) < len(found):
            call_id = (stored_ids or {}).get(result.call_id, result.call_id)
            content = [_cut(result, size, share, call_id), *kept] if size else [*kept]
            content += [block for block in result.content if isinstance(block, File)]
            if len(kept) < len(found):
                content.append(Text(f"[Cut: {len(found) - len(kept)} of {len(found)} images left out.]"))
            result = evolve(result, content=content)
        results.append(result)
    return results


def _fair_shares(wanted: list[int], total: int) -> list[int]:
    """Give the small what they want, and split the rest evenly among the large."""
    if sum(wanted) <= total:
        return wanted
    shares = [0] * len(wanted)
    for served, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        shares[index] = min(wanted[index], -(-total // (len(wanted) - served)))
        total -= shares[index]
    return shares


def _cut(result: ToolResultMessage, size: int, share: int, call_id: str) -> Text:
    text = result.text
    marker = f"\n[... cut here: the full result of call {call_id} has {size} bytes ...]\n"
    # Room is left for the longest id, so that the same result is cut alike in every session.
    room = len(marker) - len(call_id) + 40
    if size <= max(share, room):
        return Text(text)
    half = max(0, share - room) // 2
    head = text[:half].encode()[:half]
    tail = text[-half:].encode()[-half:] if half else b""
    return Text(head.decode(errors="ignore") + marker + tail.decode(errors="ignore"))
