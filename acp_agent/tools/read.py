"""The `read` tool: a page of a text file as the user sees it, or an image."""

import base64
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from acp_agent.image_types import MAX_IMAGE_BYTES, image_type
from acp_agent.loop.messages import Image, Json, Text, ToolResult
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.tools.file_changes import resolve_path
from acp_agent.workspace.files.errors import FileError, FileTooLarge, as_file_error
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.pages import FilePage, page_of_file, page_of_text
from acp_agent.workspace.files.reader import offload
from acp_agent.workspace.text.diffs import short_diff

_PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "offset": {"type": "integer", "minimum": 0},
        "limit": {"type": "integer", "minimum": 0},
        "column": {"type": "integer", "minimum": 0},
    },
    "required": ["path"],
}


def read_tool(files: Files, limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        path = resolve_path(files, arguments["path"])
        # Models send 0 for "from the start" and for "no limit".
        first, count, column = (int(arguments.get(key) or 0) for key in ("offset", "limit", "column"))
        first = first or 1

        async def run(_: Invocation) -> ToolResult:
            try:
                return await _read(files, path, FilePage(first, count or None, column or 1, limit()))
            except FileError as error:
                raise ToolError(str(error)) from error

        lines = f" (lines {first}-{first + count - 1})" if count else f" (from line {first})" if first > 1 else ""
        title = f"Read {files.roots.display(path)}{lines}"
        return Action(Proposal(title, "read", locations=(Location(str(path), first),)), run)

    return Tool("read", prompt("tools/read"), _PARAMETERS, propose, kind="read")


async def _read(files: Files, path: Path, page: FilePage) -> ToolResult:
    name = files.roots.display(path)
    try:
        seen = await files.load(path)
    except FileTooLarge:
        return await _read_huge(path, name, page)
    if seen.disk and (image := _as_image(name, seen.disk.data)):
        return image
    if seen.disk and seen.document is None:
        return _binary(name, len(seen.disk.data))
    text = files.document_of(seen).text
    files.tracker.note_read(seen.real, text)
    if not text:
        return ToolResult.of(f"[{name} is empty.]")
    warning = ""
    if seen.buffer and seen.freshness == "conflict":
        difference = partial(short_diff, name, text, seen.buffer.content.text, max_lines=12, max_width=100)
        warning = f"\n{prompt('tools/read_conflict', diff=await offload(len(text), difference))}"
    page = replace(page, max_bytes=page.max_bytes - len(warning.encode()))
    return ToolResult.of(await offload(len(text), partial(page_of_text, text, page)) + warning)


async def _read_huge(path: Path, name: str, page: FilePage) -> ToolResult:
    with as_file_error("read", name):
        scan = partial(page_of_file, path, page, anyio.from_thread.check_cancelled)
        text = await anyio.to_thread.run_sync(scan, abandon_on_cancel=True)
        return _binary(name, path.stat().st_size) if text is None else ToolResult.of(text)


def _as_image(name: str, data: bytes) -> ToolResult | None:
    mime_type = image_type(data)
    if mime_type is None:
        return None
    if len(data) > MAX_IMAGE_BYTES:
        raise ToolError(f"{name} is an image of {len(data):,} bytes; read a copy of at most {MAX_IMAGE_BYTES:,}.")
    image = Image(base64.b64encode(data).decode(), mime_type)
    return ToolResult((Text(f"[{name}: {mime_type}, {len(data):,} bytes]"), image))


def _binary(name: str, size: int) -> ToolResult:
    return ToolResult.of(f"[{name} is a binary file of {size:,} bytes. Inspect it with a command.]")
