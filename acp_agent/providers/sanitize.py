"""Makes tool names, call ids, JSON values and images acceptable to every provider."""

import base64
import hashlib
import math
import re

from acp_agent.image_types import image_type
from acp_agent.loop.messages import Image, Text
from acp_agent.prompts import prompt

MAX_JSON_DEPTH = 64
MAX_IMAGE_BASE64 = 20 * 1024 * 1024

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")


def digest(text: str) -> str:
    """Nine characters that stand for the text, and are a valid call id for every provider."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:9]


def safe_name(name: str) -> str:
    if _NAME.fullmatch(name):
        return name
    stem = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    return f"{stem[:54]}_{digest(name)}"


def safe_argument(name: str) -> str:
    return name if _ARGUMENT.fullmatch(name) else safe_name(name)


def is_valid_id(call_id: str, short: bool) -> bool:
    return bool((_SHORT_ID if short else _ID).fullmatch(call_id))


def is_plain_json(value: object, depth: int = 0) -> bool:
    """False for values that a provider cannot parse, such as infinity or very deep nesting."""
    if isinstance(value, dict | list | tuple):
        inner = value.values() if isinstance(value, dict) else value
        return depth < MAX_JSON_DEPTH and all(is_plain_json(each, depth + 1) for each in inner)
    return math.isfinite(value) if isinstance(value, float) else value is None or isinstance(value, str | int)


def safe_image(image: Image, types: frozenset[str]) -> Image | Text:
    """The image with its real type (a wrong one fails the request), or a note if it cannot be sent."""
    if not types:
        return left_out("this model cannot see it")
    if len(image.data) > MAX_IMAGE_BASE64:
        return left_out("it is too large")
    data = "".join(image.data.rpartition(",")[2].split())
    try:
        decoded = base64.b64decode(data, validate=True)
    except ValueError:
        decoded = b""
    if not decoded:
        return left_out("its data is damaged")
    mime_type = image_type(decoded) or image.mime_type.lower()
    return Image(data, mime_type) if mime_type in types else left_out(f"this model does not take {mime_type}")


def left_out(reason: str) -> Text:
    return Text(prompt("providers/image_left_out", reason=reason))
