"""Turns the blocks of an ACP prompt, with its mentions and images, into what the model is given."""

import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

from acp_agent.compaction.sizes import text_size
from acp_agent.image_types import image_type
from acp_agent.loop.messages import Content, Image, Json, Text
from acp_agent.loop.tools import ToolError
from acp_agent.session.base import BadInput
from acp_agent.shortening import first_bytes
from acp_agent.tools.images import decode_base64, image_or_note
from acp_agent.tools.read import FilePage, read_file
from acp_agent.workspace.files.disk import as_file_error
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.reader import in_thread, offload
from acp_agent.workspace.roots import file_uri_paths
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.notebooks import parse_notebook

MAX_TOTAL_BYTES = 256 * 1024
MAX_MENTION_BYTES = 64 * 1024
MAX_FOLDER_ENTRIES = 200
_MIN_BYTES = 500  # what a mention still gets once the total is used up
_MAX_URI_LENGTH = 1000
_DENIED = "[Left out: the user's hooks or permission rules deny reading it.]"
_Body = tuple[str, list[Image]]  # of a mention
_MayRead = Callable[[Path], bool]
_Judge = Callable[[Path], Awaitable[bool]] | None  # the user's hooks, which may keep a file out
_LINES = re.compile(r"#L?(\d{1,9})(?:C\d+)?(?:[:-]L?(\d{1,9})(?:C\d+)?)?$")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")  # one letter is a drive
_ZED_FILES = re.compile(r"zed:///agent/(file|directory|selection|symbol)\b")


class MentionTarget(NamedTuple):
    paths: tuple[str, ...]  # the paths that it may mean, likeliest first; empty if it is not a file
    lines: tuple[int, int] | None = None  # 1-based, both included
    symbol: str = ""


def parse_uri(uri: str, *, windows: bool = os.name == "nt") -> MentionTarget:
    """What the URI of a mention points at. Editors differ, and some encode nothing."""
    lines = None
    if found := _LINES.search(uri):
        first, last = sorted(max(1, int(number)) for number in (found[1], found[2] or found[1]))
        lines, uri = (first, last), uri[: found.start()]
    query = uri.partition("#")[0].partition("?")[2]
    fields = {name: values[0] for name, values in parse_qs(query).items()}
    paths: tuple[str, ...] = ()
    if _ZED_FILES.match(uri) and "path" in fields:
        paths = (fields["path"],)
    elif uri.lower().startswith("file:"):
        paths = file_uri_paths(uri, windows=windows)
    elif uri and not _SCHEME.match(uri):
        paths = (uri, unquote(uri))
    return MentionTarget(tuple(dict.fromkeys(paths)), lines, fields.get("symbol", ""))


async def user_content(
    blocks: list[Json], files: Files, may_read: _MayRead, judge: _Judge = None, max_bytes: int = MAX_TOTAL_BYTES
) -> tuple[Content, ...]:
    """`max_bytes` is shared by all mentions; typed text is never cut. Raises BadInput for a malformed block."""
    reader = _BlockReader(files, may_read, judge, max_bytes)
    content = list[Content]()
    for number, block in enumerate(blocks, 1):
        try:
            content += await reader.read(block)
        except ValueError as error:
            raise BadInput(f"Block {number} of the prompt is malformed: {error}.") from error
    return tuple(content)


class _BlockReader:
    """Reads the blocks of one prompt, one after the other."""

    def __init__(self, files: Files, may_read: _MayRead, judge: _Judge, budget: int) -> None:
        self._files = files
        self._may_read = may_read
        self._judge = judge
        self._budget = budget

    async def read(self, block: Any) -> list[Content]:
        match block:
            case {"type": "text", "text": str(text)}:
                return [Text(text)] if text else []
            case {"type": "image", "data": "", "uri": str(uri)} | {"type": "resource_link", "uri": str(uri)}:
                return await self._mention(uri, self._linked, block.get("title") or block.get("name"))
            case {"type": "image", "uri": str(uri)} if not await self._turn_to(uri):
                return [Text(_DENIED)]
            case {"type": "image", "data": str(data), "mimeType": str(kind)}:
                return [await in_thread(image_or_note, await offload(len(data), decode_base64, data), kind)]
            case {"type": "audio"}:
                return [Text("[The user attached audio, which cannot be passed on to you.]")]
            case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
                return await self._mention(uri, self._embedded, text)
            case {"type": "resource", "resource": {"uri": str(uri), "blob": str(blob)} as resource}:
                raw = await offload(len(blob), decode_base64, blob)
                return await self._mention(uri, self._blob, raw, str(resource.get("mimeType")))
        raise ValueError("it needs a `type` that ACP knows, and the fields which that type requires, as strings")

    async def _turn_to(self, uri: str) -> bool:
        """Make this the mention that is being read. False if it may not be."""
        self._target = parse_uri(uri)
        self._path = path = await in_thread(self._locate)
        # A mention that is not a file cannot be read later, so it may use all of the remaining budget.
        self._max_bytes = max(_MIN_BYTES, min(self._budget, MAX_MENTION_BYTES) if path else self._budget)
        return not path or (self._may_read(path) and (not self._judge or await self._judge(path)))

    def _locate(self) -> Path | None:
        paths = []
        for text in self._target.paths:
            with suppress(ValueError):
                paths.append(self._files.roots.locate(text))
        return next(filter(os.path.lexists, paths), paths[0] if paths else None)

    async def _mention(self, uri: str, fill: Callable[..., Awaitable[_Body]], *arguments: object) -> list[Content]:
        """`tools.mistakes` reads this form back, to tell which files the model has seen."""
        try:
            text, images = await fill(*arguments) if await self._turn_to(uri) else (_DENIED, [])
        except ToolError as error:
            text, images = f"[{error}]", []
        if not uri.lower().startswith(("http:", "https:")):  # decoding a URL could change what it fetches
            uri = unquote(uri)
        source = f'path="{self._path}"' if self._path else f'uri="{uri[:_MAX_URI_LENGTH]}"'
        lines = ' lines="{}-{}"'.format(*self._target.lines) if self._target.lines else ""
        symbol = f' symbol="{self._target.symbol}"' if self._target.symbol else ""
        wrapped = f"<mention {source}{lines}{symbol}>\n{text}\n</mention>".encode(errors="replace")
        self._budget -= len(wrapped)
        return [Text(wrapped.decode()), *images]

    async def _embedded(self, text: str) -> _Body:
        return await offload(len(text), self._shortened, text), []

    def _shortened(self, text: str) -> str:
        text = self._files.masker.mask(text)
        if self._path and (notebook := parse_notebook(self._path, text)):
            text = notebook.with_outputs()
        if (size := text_size(text)) <= self._max_bytes:
            return text.removesuffix("\n")
        kept = first_bytes(text, self._max_bytes)
        line = (self._target.lines or (1, 1))[0] + kept.count("\n")
        advice = f"`read` with offset={line}" if self._path else "ask the user"
        return f"{kept}\n[Cut at {self._max_bytes:,} of {size:,} bytes. For the rest, {advice}.]"

    async def _blob(self, data: bytes, kind: str) -> _Body:
        is_media = kind == "application/pdf" or image_type(data)
        if not is_media and (document := await offload(len(data), Document.decode, data)):
            return await self._embedded(document.text)
        if not (image_type(data) or kind.startswith("image/")):
            return f"[Binary data of {len(data):,} bytes, which is left out.]", []
        image = await in_thread(image_or_note, data, kind)
        return (image.text, []) if isinstance(image, Text) else ("[The image follows.]", [image])

    async def _linked(self, name: object) -> _Body:
        if (path := self._path) is None:
            return f"[A link{f' to “{name}”' if name else ''}. Its content was not sent.]", []
        if os.path.isdir(path):
            with as_file_error("read", self._files.roots.display(path)):
                return await in_thread(self._listing, path), []
        first, last = self._target.lines or (1, 0)
        page = FilePage(first, last - first + 1 or None, 1, self._max_bytes)
        result = await read_file(self._files, path, page, as_cells=not self._target.lines)
        return result.text, [part for part in result.content if isinstance(part, Image)]

    def _listing(self, folder: Path) -> str:
        names = sorted(os.listdir(folder))
        shown = [folder / name for name in names[:MAX_FOLDER_ENTRIES]]
        lines = [path.name + "/" * os.path.isdir(path) for path in shown if self._may_read(path)]
        more = f" The first {len(shown)} are listed; for more, use `list_dir`." if len(names) > len(shown) else ""
        return "\n".join([f"[A folder of {len(names)} entries.{more}]", *lines])
