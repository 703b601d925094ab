"""Writes JSON for the wire, and reads values whose shape another program chose."""

import json
from typing import Any

from pydantic_core import to_json


def to_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def to_bytes(value: object) -> bytes:
    try:
        return to_json(value)  # several times as fast as `json`, and this runs for every delta
    except ValueError:
        return to_text(value).encode(errors="replace")  # a strict parser refuses all of it for half a surrogate pair


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def table(value: Any, *keys: str) -> dict[str, Any]:
    """A nested object; empty where it is missing or malformed."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
