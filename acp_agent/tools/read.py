"""The `read` tool: a page of a text file as the user sees it, a notebook's cells, or an image."""

import base64
from collections.abc import Callable
from pathlib import Path

from acp_agent.image_types import image_type
from acp_agent.loop.messages import Image, Json, Text, ToolResult
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.tools.arguments import COUNT, STRING, as_tool_error, object_of, resolve_path
from acp_agent.tools.images import fit_image
from acp_agent.workspace.files.disk import FileTooLarge, as_file_error, open_regular
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.pages import FilePage, page_of_file, page_of_text
from acp_agent.workspace.files.reader import Snapshot, in_thread, offload
from acp_agent.workspace.search.similar import does_not_exist
from acp_agent.workspace.text.charsets import SAMPLE_BYTES
from acp_agent.workspace.text.diffs import short_diff
from acp_agent.workspace.text.notebooks import parse_notebook

MAX_SCALED_BYTES = 128 * 1024 * 1024


def read_tool(files: Files, limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        path = resolve_path(files.roots, arguments["path"])
        # Models send 0 for "from the start" and for "no limit".
        first, count, column = (int(arguments.get(key) or 0) for key in ("offset", "limit", "column"))
        first = first or 1

        async def run(_: Invocation) -> ToolResult:
            with as_tool_error():
                result = await read_file(files, path, FilePage(first, count or None, column or 1, limit()))
            if path.name.isascii() or path.name in arguments["path"]:
                return result
            return result.with_remark(f"[A command needs the file's exact name, which is {path.name!a}.]")

        lines = f" (lines {first}-{first + count - 1})" if count else f" (from line {first})" if first > 1 else ""
        title = f"Read {files.roots.display(path)}{lines}"
        return Action(Proposal(title, "read", locations=(Location(str(path), first),)), run)

    parameters = object_of({"path": STRING}, offset=COUNT, limit=COUNT, column=COUNT)
    return Tool("read", prompt("tools/read"), parameters, propose, kind="read")


async def read_file(files: Files, path: Path, page: FilePage, *, as_cells: bool = True) -> ToolResult:
    """Raises FileError or ToolError. Without `as_cells`, the page is one of a notebook's JSON."""
    try:
        seen = await files.load(path)
    except FileTooLarge:
        return await in_thread(_read_huge, files, path, page)
    if seen.disk is None:
        raise ToolError(await in_thread(does_not_exist, files.roots, path, files.hidden))
    if image_type(seen.disk.data):
        return await in_thread(_image, seen.name, seen.disk.data)
    if seen.text is None:
        return _binary(seen.name, len(seen.disk.data))
    return ToolResult.of(await offload(len(seen.text), _page, seen, page, files.masker.mask, as_cells))


def _page(seen: Snapshot, page: FilePage, mask: Callable[[str], str], as_cells: bool) -> str:
    text, remarks = mask(seen.text or ""), ""
    if not text:
        return f"[{seen.name} is empty.]"
    if seen.buffer and seen.freshness == "conflict":
        difference = short_diff(seen.name, text, mask(seen.buffer.text), max_lines=12, max_width=100)
        remarks += f"\n{prompt('tools/read_conflict', diff=difference)}"
    if as_cells and (notebook := parse_notebook(seen.path, text)):
        text = notebook.with_outputs()
        remarks += f"\n{prompt('tools/read_notebook')}"
    page = page._replace(max_bytes=page.max_bytes - len(remarks.encode()))
    return (page_of_text(text, page) if text else "[It has no cells.]") + remarks


def _read_huge(files: Files, path: Path, page: FilePage) -> ToolResult:
    name = files.roots.display(path)
    with as_file_error("read", name), open_regular(path) as file:
        size = path.stat().st_size
        if image_type(opening := file.read(SAMPLE_BYTES)) and size <= MAX_SCALED_BYTES:
            return _image(name, opening + file.read())
        if path.suffix.lower() == ".ipynb":
            raise ToolError(f"{name} has {size:,} bytes, too many to show as cells. Read its sources with a command.")
        file.seek(0)
        text = page_of_file(file, page, files.masker.mask)
        return _binary(name, size) if text is None else ToolResult.of(text)


def _image(name: str, data: bytes) -> ToolResult:
    try:
        fitted, remark = fit_image(data)
    except ValueError as error:
        raise ToolError(f"{name} is an image of {len(data):,} bytes: {error}. Read a smaller copy.") from error
    caption = ", ".join(filter(None, (image_type(data), f"{len(data):,} bytes", remark)))
    image = Image(base64.b64encode(fitted).decode(), image_type(fitted) or "")
    return ToolResult((Text(f"[{name}: {caption}]"), image))


def _binary(name: str, size: int) -> ToolResult:
    return ToolResult.of(f"[{name} is a binary file of {size:,} bytes. Inspect it with a command.]")
