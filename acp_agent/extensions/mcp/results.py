"""Converts an MCP tool result into what the model reads."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from acp_agent.extensions.images import decode_base64, image_or_note
from acp_agent.loop.messages import Content, Image, Json, Text, ToolResult, text_of

MAX_IMAGES = 8
_SAMPLED_VALUES = 200


def tool_result(answer: Json, max_bytes: int) -> ToolResult:
    parts = tuple(_content(block) for block in answer.get("content", ()))
    images = [part for part in parts if isinstance(part, Image)]
    text = text_of(parts)
    if (structured := answer.get("structuredContent")) is not None and not _is_repeated(structured, text):
        text = f"{text}\n{json.dumps(structured, ensure_ascii=False)}".lstrip()
    if len(images) > MAX_IMAGES:
        text = f"[Only the first {MAX_IMAGES} of {len(images)} images are shown.]\n{text}"
    if not text.strip():
        text = "[The result is an image.]" if images else "[The server gave no text.]"
    return ToolResult(
        (Text(_truncate(text, max_bytes)), *images[:MAX_IMAGES]), "error" if answer.get("isError") else "ok"
    )


def _content(block: Json) -> Content:
    match block:
        case {"text": str(text)}:
            return Text(text)
        case {"resource": {"uri": uri, "text": str(text)}}:
            return Text(f"[{uri}]\n{text}")
        case {"data": str(data), "mimeType": str(kind)} | {"resource": {"blob": str(data), "mimeType": str(kind)}} if (
            kind.startswith("image/")
        ):
            try:
                return image_or_note(decode_base64(data), kind)
            except ValueError as error:
                return Text(f"[An image is left out: {error}.]")
        case {"resource": {"uri": uri}}:
            return Text(f"[{uri} is binary, and is left out.]")
        case {"uri": uri}:
            return Text(f"[Link to {block.get('name')}: {uri}] {block.get('description', '')}".rstrip())
        case _:
            return Text(f"[Content of the type {block.get('mimeType') or block.get('type')} is left out.]")


def _is_repeated(structured: Any, text: str) -> bool:
    """Most servers give the same data in both forms; some give only a remark as text."""
    return bool(text) and all(
        json.dumps(value).strip('"') in text or str(value) in text or json.dumps(value, ensure_ascii=False) in text
        for value in islice(_values(structured), _SAMPLED_VALUES)
    )


def _values(data: Any) -> Iterator[Any]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _values(item)
    elif data is not None:
        yield data


def _truncate(text: str, max_bytes: int) -> str:
    data = text.encode(errors="replace")
    if len(data) <= max_bytes:
        return text
    advice = f"\n[Cut: the result has {len(data):,} bytes. For the rest, ask for a smaller part.]"
    return data[: max(0, max_bytes - len(advice))].decode(errors="ignore") + advice
