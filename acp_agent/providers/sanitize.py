"""Single values, put in a form that every provider takes."""

import base64
import hashlib
import math
import re

from acp_agent.loop.messages import Image, Text
from acp_agent.prompts import prompt

MAX_JSON_DEPTH = 64
MAX_IMAGE = 20 * 1024 * 1024  # of base64

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_MAGIC = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def digest(text: str) -> str:
    """Nine characters that stand for the text, and are a legal id everywhere."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:9]


def legal_name(name: str) -> str:
    if _NAME.fullmatch(name):
        return name
    stem = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    return f"{stem[:54]}_{digest(name)}"


def is_legal_id(call_id: str, short: bool) -> bool:
    return bool((_SHORT_ID if short else _ID).fullmatch(call_id))


def is_plain_json(value: object, depth: int = 0) -> bool:
    """False for what Python can hold and a provider cannot read: an infinity, say, or endless nesting."""
    if isinstance(value, dict | list | tuple):
        inner = value.values() if isinstance(value, dict) else value
        return depth < MAX_JSON_DEPTH and all(is_plain_json(each, depth + 1) for each in inner)
    return math.isfinite(value) if isinstance(value, float) else value is None or isinstance(value, str | int)


def legal_image(image: Image, types: frozenset[str]) -> Image | Text:
    """The image under its true type, since a wrong one fails the request, or a note in its place."""
    if not types:
        return left_out("this model cannot see it")
    if len(image.data) > MAX_IMAGE:
        return left_out("it is too large")
    data = "".join(image.data.rpartition(",")[2].split())
    try:
        decoded = base64.b64decode(data, validate=True)
    except ValueError:
        decoded = b""
    if not decoded:
        return left_out("its data is damaged")
    mime_type = next((name for name, magic in _MAGIC.items() if re.match(magic, decoded)), image.mime_type.lower())
    return Image(data, mime_type) if mime_type in types else left_out(f"this model does not take {mime_type}")


def left_out(reason: str) -> Text:
    return Text(prompt("providers/image_left_out", reason=reason))
