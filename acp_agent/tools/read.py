"""The `read` tool: a page of a text file as the user sees it, a notebook's cells, or an image."""

import base64
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from acp_agent.image_types import image_type
from acp_agent.loop.messages import Image, Json, Text, ToolResult
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.tools.file_changes import missing_file, resolve_path
from acp_agent.tools.images import fit_image
from acp_agent.workspace.files.disk import FileError, FileTooLarge, as_file_error, open_regular
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.pages import FilePage, page_of_file, page_of_text
from acp_agent.workspace.files.reader import offload
from acp_agent.workspace.text.charsets import SAMPLE_BYTES
from acp_agent.workspace.text.diffs import short_diff
from acp_agent.workspace.text.notebooks import parse_notebook

MAX_SCALED_BYTES = 128 * 1024 * 1024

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
    return Tool("read", prompt("tools/read"), _PARAMETERS, partial(_propose, files, limit), kind="read")


async def _propose(files: Files, limit: Callable[[], int], arguments: Json) -> Action:
    path = resolve_path(files.roots, arguments["path"])
    # Models send 0 for "from the start" and for "no limit".
    first, count, column = (int(arguments.get(key) or 0) for key in ("offset", "limit", "column"))
    first = first or 1

    async def run(_: Invocation) -> ToolResult:
        try:
            result = await _read(files, path, FilePage(first, count or None, column or 1, limit()))
        except FileError as error:
            raise ToolError(str(error)) from error
        if path.name.isascii() or path.name in arguments["path"]:
            return result
        return result.with_remark(f"[A command needs the file's exact name, which is {path.name!a}.]")

    lines = f" (lines {first}-{first + count - 1})" if count else f" (from line {first})" if first > 1 else ""
    title = f"Read {files.roots.display(path)}{lines}"
    return Action(Proposal(title, "read", locations=(Location(str(path), first),)), run)


async def _read(files: Files, path: Path, page: FilePage) -> ToolResult:
    name = files.roots.display(path)
    try:
        seen = await files.load(path)
    except FileTooLarge:
        return await anyio.to_thread.run_sync(_read_huge, files, path, name, page, abandon_on_cancel=True)
    if seen.disk is None:
        raise ToolError(await missing_file(files, path))
    if image_type(seen.disk.data):
        return await anyio.to_thread.run_sync(_image, name, seen.disk.data, abandon_on_cancel=True)
    if seen.document is None:
        return _binary(name, len(seen.disk.data))
    text = await offload(len(seen.document.text), partial(files.masker.mask, seen.document.text))
    if not text:
        return ToolResult.of(f"[{name} is empty.]")
    warning = ""
    if seen.buffer and seen.freshness == "conflict":
        unsaved = files.masker.mask(seen.buffer.content.text)
        difference = partial(short_diff, name, text, unsaved, max_lines=12, max_width=100)
        warning = f"\n{prompt('tools/read_conflict', diff=await offload(len(text), difference))}"
    if notebook := await offload(len(text), partial(parse_notebook, path, text)):
        text = await offload(len(text), notebook.with_outputs)
        warning += f"\n{prompt('tools/read_notebook')}"
    page = replace(page, max_bytes=page.max_bytes - len(warning.encode()))
    shown = await offload(len(text), partial(page_of_text, text, page)) if text else "[It has no cells.]"
    return ToolResult.of(shown + warning)


def _read_huge(files: Files, path: Path, name: str, page: FilePage) -> ToolResult:
    with as_file_error("read", name), open_regular(path) as file:
        size = path.stat().st_size
        if image_type(opening := file.read(SAMPLE_BYTES)) and size <= MAX_SCALED_BYTES:
            return _image(name, opening + file.read())
        if path.suffix.lower() == ".ipynb":
            raise ToolError(f"{name} has {size:,} bytes, too many to show as cells. Read its sources with a command.")
        text = page_of_file(path, page, files.masker, anyio.from_thread.check_cancelled)
        return _binary(name, size) if text is None else ToolResult.of(text)


def _image(name: str, data: bytes) -> ToolResult:
    try:
        fitted, remark = fit_image(data)
    except ValueError as error:
        raise ToolError(f"{name} is an image of {len(data):,} bytes: {error}. Read a smaller copy.") from error
    caption = ", ".join(filter(None, (image_type(data), f"{len(data):,} bytes", remark)))
    return ToolResult(
        (Text(f"[{name}: {caption}]"), Image(base64.b64encode(fitted).decode(), image_type(fitted) or ""))
    )


def _binary(name: str, size: int) -> ToolResult:
    return ToolResult.of(f"[{name} is a binary file of {size:,} bytes. Inspect it with a command.]")
