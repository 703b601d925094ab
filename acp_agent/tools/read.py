"""The `read` tool: a page of a text file as the user sees it, a notebook's cells, or an image."""

import base64
import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from anyio.from_thread import check_cancelled

from acp_agent.image_types import image_type
from acp_agent.loop.messages import Image, Json, Text, ToolResult
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import first_bytes
from acp_agent.tools.arguments import COUNT, STRING, object_of, resolve_path
from acp_agent.tools.images import fit_image
from acp_agent.workspace.files.disk import FileTooLarge, as_file_error, open_regular
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.reader import Snapshot, in_thread, offload
from acp_agent.workspace.search.search import does_not_exist
from acp_agent.workspace.text.charsets import SAMPLE_BYTES, decode
from acp_agent.workspace.text.diffs import short_diff
from acp_agent.workspace.text.notebooks import parse_notebook

MAX_LINE_WIDTH = 2000
MAX_COLUMN = 16_000_000  # in a file that is too large to load
MAX_SCALED_BYTES = 128 * 1024 * 1024
_PIECE_CHARACTERS = 1 << 16
_MAX_MEASURED = 1 << 20  # characters of a line in such a file, past the first one shown; its end may be gigabytes away
_FOOTER_BYTES = 220  # reserved for the line that says how to read more
_MIN_BYTES = 100

# What a page adds to the file's text.
NUMBERED_LINE = re.compile(r" *(\d{1,9})\t(.*)")
CUT_REMARK = re.compile(r"… \[(?:\d+|many) characters; for more: offset=\d+ limit=1 column=\d+\]$")
FOOTER = re.compile(r"\[Lines \d+-\d+( of \d+)?\. For more: offset=\d+\]")


class FilePage(NamedTuple):
    first_line: int
    max_lines: int | None
    first_column: int
    max_bytes: int


def read_tool(files: Files) -> Tool:
    async def propose(arguments: Json) -> Action:
        path = resolve_path(files.roots, arguments["path"])
        # Models send 0 for "from the start" and for "no limit".
        first, count, column = (int(arguments.get(key) or 0) for key in ("offset", "limit", "column"))
        first = first or 1

        async def run(invocation: Invocation) -> ToolResult:
            result = await read_file(files, path, FilePage(first, count or None, column or 1, invocation.max_bytes))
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
    lines = text.removesuffix("\n").split("\n")
    skipped = min(page.first_line - 1, len(lines))
    rest = ((line, True) for line in lines[skipped:])
    return (_numbered(rest, page, skipped, f" of {len(lines)}") if text else "[It has no cells.]") + remarks


def _numbered(lines: Iterable[tuple[str, bool]], page: FilePage, skipped: int, of_total: str = "") -> str:
    """Each line comes with whether it is whole. One that is not ends the page."""
    budget = max(_MIN_BYTES, page.max_bytes - _FOOTER_BYTES)
    width = budget if page.max_lines == 1 else MAX_LINE_WIDTH
    number, start, shown = skipped, page.first_column - 1, list[str]()
    for number, (line, is_whole) in enumerate(lines, start=skipped + 1):
        if number < page.first_line:
            continue
        part = line[start : start + width]
        if not shown:  # a page is never empty, so that paging makes progress
            part = first_bytes(part, budget)
        entry = f"{number}\t{part}"
        if not is_whole or start + len(part) < len(line):
            more = f"offset={number} limit=1 column={start + len(part) + 1}"
            entry += f"… [{len(line) if is_whole else 'many'} characters; for more: {more}]"
        budget -= len(entry.encode(errors="replace")) + 1
        if shown and (budget < 0 or len(shown) == page.max_lines):
            shown.append(f"[Lines {page.first_line}-{number - 1}{of_total}. For more: offset={number}]")
            break
        shown.append(entry)
        if not is_whole:
            shown.append(f"[Lines {page.first_line}-{number}. For more: offset={number + 1}]")
            break
    return "\n".join(shown) or f"[offset={page.first_line} is past the end: the last line is {number}.]"


def _read_huge(files: Files, path: Path, page: FilePage) -> ToolResult:
    """For a file that is too large to load. It needs a worker thread."""
    name = files.roots.display(path)
    with as_file_error("read", name), open_regular(path) as file:
        size, sample = path.stat().st_size, file.read(SAMPLE_BYTES)
        if image_type(sample) and size <= MAX_SCALED_BYTES:
            return _image(name, sample + file.read())
        if path.suffix.lower() == ".ipynb":
            raise ToolError(f"{name} has {size:,} bytes, too many to show as cells. Read its sources with a command.")
        if page.first_column > MAX_COLUMN:
            raise ToolError(f"`column` is at most {MAX_COLUMN:,}. Read the rest of the line with a command.")
        if b"\0" not in sample:  # half a character would mislead the guess of a legacy encoding
            sample = sample.rpartition(b"\n")[0] or sample
        if (decoded := decode(sample, is_cut=True)) is None:
            return _binary(name, size)
        file.seek(len(decoded.charset.bom))
        with io.TextIOWrapper(file, decoded.charset.encoding, "replace", newline="\n") as source:
            skipped = _skip_blocks(source, page.first_line - 1)
            lines = _line_starts(source, page.first_column + _MAX_MEASURED, files.masker.mask)
            return ToolResult.of(_numbered(lines, page, skipped))


def _skip_blocks(source: TextIO, lines: int) -> int:
    """Skip up to this many lines in whole blocks, which is much faster than line by line. Returns how many."""
    skipped = 0
    while skipped < lines:
        check_cancelled()
        position, block = source.tell(), source.read(_PIECE_CHARACTERS) + source.readline(_PIECE_CHARACTERS)
        if not block.endswith("\n") or skipped + block.count("\n") > lines:
            source.seek(position)
            break
        skipped += block.count("\n")
    return skipped


def _line_starts(source: TextIO, length: int, mask: Callable[[str], str]) -> Iterator[tuple[str, bool]]:
    """A longer line is never held whole, and is read to its end only if the next is asked for."""
    while line := source.readline(length):
        check_cancelled()
        yield mask(line.removesuffix("\n").removesuffix("\r")), line.endswith("\n") or len(line) < length
        while line and not line.endswith("\n"):
            check_cancelled()
            line = source.readline(_PIECE_CHARACTERS)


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
