"""Converts what an MCP server returns into what the model reads."""

import json
import re
from contextlib import suppress
from typing import Any

from acp_agent.loop.messages import Content, Image, Json, Text, ToolResult, text_of
from acp_agent.tools.images import decode_base64, image_or_note
from acp_agent.workspace.process.output import Output
from acp_agent.workspace.text.charsets import decode

MAX_IMAGES = 8
# `read` and `grep` work by lines, and a JSON result is often a single one. So a line of over 1,000 characters is
# broken, between two values or words if possible.
_SHORT_LINE = re.compile(r".{1,1000}$|.{500,999}[, ]|.{1000}")
_MIN_BASE64_LENGTH = 40  # a shorter string might match by chance
_BINARY_TYPES = ("audio/", "video/", "font/", "application/pdf", "application/zip", "application/gzip")


def tool_result(answer: Json, max_bytes: int, output: Output) -> ToolResult:
    """A text that is too long is cut and saved by `output`, as a command's would be. Blocks."""
    blocks = answer.get("content", ())
    parts = tuple(map(content_of, blocks))
    images = [part for part in parts if isinstance(part, Image)]
    text = _without_base64(text_of(parts), blocks)
    if (structured := answer.get("structuredContent")) is not None and not _is_repeated(structured, blocks):
        text = f"{text}\n{_without_base64(json.dumps(structured, ensure_ascii=False), blocks)}".lstrip()
    if len(images) > MAX_IMAGES:
        text = f"[Only the first {MAX_IMAGES} of {len(images)} images are shown.]\n{text}"
    if not text.strip():
        text = "[The result is an image.]" if images else "[The server gave no text.]"
    if len(text.encode(errors="replace")) > max_bytes:
        lines = output.masker.mask(text).split("\n")
        pieces = (piece for line in lines for piece in _SHORT_LINE.findall(line) or [""])
        output.add("\n".join(pieces).encode(errors="replace") + b"\n")
        text = output.take(max_bytes)
    return ToolResult((Text(text), *images[:MAX_IMAGES]), "error" if answer.get("isError") else "ok")


def resource_list(resources: list[Json]) -> Json:
    """Resources and templates, as a tool's result."""
    lines = [f"{it.get('uri') or it['uriTemplate']} {it['name']} {it.get('description', '')}" for it in resources]
    text = "\n".join(" ".join(line.split()) for line in lines)
    return {"content": [{"text": text or "The server lists no resources."}]}


def message_content(answer: Json) -> list[Content]:
    """All of a prompt's messages become one from the user. If some are the assistant's, each is labelled."""
    messages = answer.get("messages", ())
    has_both_roles = any(message["role"] != "user" for message in messages)
    parts: list[Content] = []
    for message in messages:
        parts += [Text(f"[{message['role']}]")] * has_both_roles + [content_of(message["content"])]
    return parts


def content_of(block: Json) -> Content:
    match block:
        case {"text": str(text)}:
            return Text(text)
        case {"resource": {"uri": uri, "text": str(text)}}:
            return Text(f"[{uri}]\n{text}")
        case {"data": str(data), "mimeType": str(kind)} | {"resource": {"blob": str(data), "mimeType": str(kind)}} if (
            kind.startswith("image/") and "svg" not in kind
        ):
            try:
                return image_or_note(decode_base64(data), kind)
            except ValueError as error:
                return Text(f"[An image is left out: {error}.]")
        case {"resource": {"uri": uri} as resource}:
            with suppress(ValueError):
                is_binary = resource.get("mimeType", "").startswith(_BINARY_TYPES)
                if not is_binary and (decoded := decode(decode_base64(resource.get("blob", "")))):
                    return Text(f"[{uri}]\n{decoded.text}")
            return Text(f"[{uri} is binary, and is left out.]")
        case {"uri": uri}:
            return Text(f"[Link to {block.get('name')}: {uri}] {block.get('description', '')}".rstrip())
    return Text(f"[Content of the type {block.get('mimeType') or block.get('type')} is left out.]")


def _without_base64(text: str, blocks: list[Json]) -> str:
    """Servers repeat an image's data in the structured result, and some repeat that as text."""
    for block in blocks:
        data = block.get("data") or block.get("resource", {}).get("blob") or ""
        if len(data) >= _MIN_BASE64_LENGTH:
            for spelling in (data, json.dumps(data)[1:-1]):
                text = text.replace(spelling, "[base64 left out]")
    return text


def _is_repeated(structured: Any, blocks: list[Json]) -> bool:
    """Most servers give the same data in both forms. The SDKs wrap a value that is no object in one with one key."""
    texts = [block["text"] for block in blocks if "text" in block]
    values = []
    for text in texts:
        with suppress(ValueError, RecursionError):
            values.append(json.loads(text))
    inner = list(structured.values()) if isinstance(structured, dict) and len(structured) == 1 else []
    return any(each in (blocks, texts, values, *texts, *values) for each in (structured, *inner) if blocks)
