"""ACP's content blocks and ours, each as the other."""

from urllib.parse import quote, unquote, urlsplit

from lanework.providers import File, Image, Text, UsageError
from lanework.providers.decoding import find_encoding
from lanework.providers.encoding import base64_bytes
from lanework.runtime._protocol.messages import Json

Block = Text | Image | File


def from_acp(block: Json) -> Block:
    """Raises `UsageError` for a block that is malformed, or of a type that we do not take."""
    match block:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image", "data": str(data)}:
            return Image.from_bytes(_decoded(data))
        case {"type": "resource_link", "uri": str(uri)}:
            return Text(f"@{_name_of(uri)}")
        case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
            return File(text.encode(), "text/plain", _name_of(uri))
        case {"type": "resource", "resource": {"uri": str(uri), "blob": str(data)} as resource}:
            media_type = str(resource.get("mimeType") or "application/octet-stream")
            if media_type.startswith("image/"):
                return Image.from_bytes(_decoded(data))
            return File.from_bytes(_decoded(data), media_type, name=_name_of(uri))
    raise UsageError(f"A content block of the type {block.get('type')!r:.40} is malformed or not supported.")


def to_acp(block: Block) -> Json:
    if isinstance(block, Text):
        return text_block(block.text)
    if isinstance(block, Image):
        return {"type": "image", "data": block.data, "mimeType": block.media_type}
    scheme = "file://" if block.name.startswith("/") else "attachment:"
    resource = {"uri": scheme + quote(block.name or "file"), "mimeType": block.media_type}
    if block.media_type.startswith("text/"):
        data = base64_bytes(block.data)
        resource["text"] = data.decode(find_encoding(data, otherwise="cp1252"), errors="replace")
    else:
        resource["blob"] = block.data
    return {"type": "resource", "resource": resource}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _decoded(data: str) -> bytes:
    decoded = base64_bytes(data)
    if data and not decoded:
        raise UsageError("The data of a content block is not base64.")
    return decoded


def _name_of(uri: str) -> str:
    """A file is named by its path, which tools can take. The fragment holds a selection's lines."""
    if not uri.startswith("file:///"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")
