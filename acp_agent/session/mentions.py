"""Turns the blocks of an ACP prompt, with its mentions and images, into what the model is given."""

import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

import anyio

from acp_agent.extensions.images import decode_base64, image_or_note
from acp_agent.image_types import image_type
from acp_agent.loop.messages import Content, Image, Json, Text
from acp_agent.workspace.files.disk import FileError, FileTooLarge, as_file_error
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.pages import FilePage, page_of_file, page_of_text
from acp_agent.workspace.files.reader import offload
from acp_agent.workspace.roots import file_uri_paths
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.notebooks import parse_notebook

MAX_TOTAL_BYTES = 256 * 1024
MAX_MENTION_BYTES = 64 * 1024
MAX_FOLDER_ENTRIES = 200
_MIN_BYTES = 500  # what a mention still gets once the total is used up
_MAX_URI_LENGTH = 1000
_DENIED = "[Left out: the user's hooks or permission rules deny reading it.]"
_Judge = Callable[[Path], Awaitable[bool]] | None  # the user's hooks, which may keep a file out
_LINES = re.compile(r"#L?(\d{1,9})(?:C\d+)?(?:[:-]L?(\d{1,9})(?:C\d+)?)?$")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")  # one letter is a drive
_ZED_FILES = re.compile(r"zed:///agent/(file|directory|selection|symbol)\b")
_REQUIRED_FIELDS = {
    "text": "a string `text`",
    "image": "the strings `data` and `mimeType`",
    "resource_link": "a string `uri`",
    "resource": "a `resource` with a string `uri`, and a string `text` or `blob`",
}


@dataclass(frozen=True, slots=True)
class MentionTarget:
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


@dataclass(frozen=True, slots=True)
class _Mention:
    uri: str
    target: MentionTarget
    path: Path | None

    def wrapped(self, text: str) -> Text:
        """`tools.write` reads this form back, to tell which files the model has seen."""
        source = f'path="{self.path}"' if self.path else f'uri="{self._readable_uri()}"'
        lines = ' lines="{}-{}"'.format(*self.target.lines) if self.target.lines else ""
        symbol = f' symbol="{self.target.symbol}"' if self.target.symbol else ""
        opening = f"<mention {source}{lines}{symbol}>".encode(errors="replace").decode()
        return Text(f"{opening}\n{text}\n</mention>")

    def _readable_uri(self) -> str:
        is_web = self.uri.lower().startswith(("http:", "https:"))  # decoding could change what it fetches
        return (self.uri if is_web else unquote(self.uri))[:_MAX_URI_LENGTH]


async def user_content(
    blocks: list[Json],
    files: Files,
    may_read: Callable[[Path], bool],
    judge: _Judge = None,
    max_bytes: int = MAX_TOTAL_BYTES,
) -> tuple[Content, ...]:
    """`max_bytes` is shared by all mentions; typed text is never cut. Raises ValueError for a malformed block."""
    mentions = _Mentions(files, may_read, judge, max_bytes)
    content: list[Content] = []
    for number, block in enumerate(blocks, 1):
        try:
            content += await mentions.convert(block)
        except ValueError as error:
            raise ValueError(f"Block {number} of the prompt is malformed: {error}.") from error
    return tuple(content)


class _Mentions:
    def __init__(self, files: Files, may_read: Callable[[Path], bool], judge: _Judge, budget: int) -> None:
        self._files = files
        self._may_read = may_read
        self._judge = judge
        self._budget = budget

    async def convert(self, block: Any) -> list[Content]:
        match block:
            case {"type": "text", "text": str(text)}:
                return [Text(text)] if text else []
            case {"type": "image", "data": "", "uri": str(uri)} | {"type": "resource_link", "uri": str(uri)}:
                return await self._mention(uri, partial(self._linked, name=block.get("title") or block.get("name")))
            case {"type": "image", "uri": str(uri)} if await self._is_denied(self._locate(parse_uri(uri))):
                return [Text(_DENIED)]
            case {"type": "image", "data": str(data), "mimeType": str(kind)}:
                return [await _binary(await offload(len(data), partial(decode_base64, data)), kind, is_image=True)]
            case {"type": "audio"}:
                return [Text("[The user attached audio, which cannot be passed on to you.]")]
            case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
                return await self._mention(uri, partial(self._embedded, text=text))
            case {"type": "resource", "resource": {"uri": str(uri), "blob": str(blob)} as resource}:
                raw = await offload(len(blob), partial(decode_base64, blob))
                return await self._mention(uri, partial(self._blob, data=raw, kind=str(resource.get("mimeType"))))
            case {"type": str(kind)} if kind in _REQUIRED_FIELDS:
                raise ValueError(f"the type `{kind}` needs {_REQUIRED_FIELDS[kind]}")
            case _:
                raise ValueError(f"it needs a `type`, one of {', '.join(_REQUIRED_FIELDS)} and audio")

    async def _mention(self, uri: str, fill: Callable[[_Mention], Awaitable[str | Content]]) -> list[Content]:
        target = parse_uri(uri)
        mention = _Mention(uri, target, await anyio.to_thread.run_sync(self._locate, target, abandon_on_cancel=True))
        try:
            body = _DENIED if await self._is_denied(mention.path) else await fill(mention)
        except FileError as error:
            body = f"[{error}]"
        if isinstance(body, Image):
            return [mention.wrapped("[The image follows.]"), body]
        wrapped = mention.wrapped(body if isinstance(body, str) else body.text)
        self._budget -= len(wrapped.text.encode(errors="replace"))
        return [wrapped]

    async def _is_denied(self, path: Path | None) -> bool:
        return path is not None and not (self._may_read(path) and (not self._judge or await self._judge(path)))

    def _locate(self, target: MentionTarget) -> Path | None:
        paths = []
        for text in target.paths:
            with suppress(ValueError):
                paths.append(self._files.roots.locate(text))
        return next(filter(os.path.lexists, paths), paths[0] if paths else None)

    def _max_bytes(self, mention: _Mention) -> int:
        """A mention that is not a file cannot be read later, so it may use all of the remaining budget."""
        return max(_MIN_BYTES, min(self._budget, MAX_MENTION_BYTES) if mention.path else self._budget)

    async def _embedded(self, mention: _Mention, text: str) -> str:
        text = await offload(len(text), partial(self._files.masker.mask, text))
        text = await _as_cells(mention.path, text) if mention.path else text
        data, allowed = text.encode(errors="replace"), self._max_bytes(mention)
        if len(data) <= allowed:
            return text.removesuffix("\n")
        kept = data[:allowed].decode(errors="ignore")
        line = (mention.target.lines or (1, 1))[0] + kept.count("\n")
        advice = f"`read` with offset={line}" if mention.path else "ask the user"
        return f"{kept}\n[Cut at {allowed:,} of {len(data):,} bytes. For the rest, {advice}.]"

    async def _blob(self, mention: _Mention, data: bytes, kind: str) -> str | Content:
        is_media = kind == "application/pdf" or image_type(data)
        if not is_media and (document := await offload(len(data), partial(Document.decode, data))):
            return await self._embedded(mention, document.text)
        return await _binary(data, kind)

    async def _linked(self, mention: _Mention, name: object) -> str | Content:
        path = mention.path
        if path is None:
            return f"[A link{f' to “{name}”' if name else ''}. Its content was not sent.]"
        first, last = mention.target.lines or (1, 0)
        page = FilePage(first, last - first + 1 or None, 1, self._max_bytes(mention))
        with as_file_error("read", self._files.roots.display(path)):
            if os.path.isdir(path):
                return await anyio.to_thread.run_sync(self._listing, path, abandon_on_cancel=True)
            try:
                return await self._file(path, page)
            except FileTooLarge:
                scan = partial(page_of_file, path, page, self._files.masker.mask)
                return await anyio.to_thread.run_sync(scan, abandon_on_cancel=True) or "[A large binary file.]"

    async def _file(self, path: Path, page: FilePage) -> str | Content:
        seen = await self._files.load(path)
        if seen.disk and seen.document is None:
            return await _binary(seen.disk.data, "")
        text = seen.require_document().text
        text = await offload(len(text), partial(self._files.masker.mask, text))
        text = text if page.max_lines else await _as_cells(path, text)
        return await offload(len(text), partial(page_of_text, text, page)) if text else "[The file is empty.]"

    def _listing(self, folder: Path) -> str:
        names = sorted(os.listdir(folder))
        shown = [folder / name for name in names[:MAX_FOLDER_ENTRIES]]
        lines = [path.name + "/" * os.path.isdir(path) for path in shown if self._may_read(path)]
        more = f" The first {len(shown)} are listed; for more, use `list_dir`." if len(names) > len(shown) else ""
        return "\n".join([f"[A folder of {len(names)} entries.{more}]", *lines]).encode(errors="replace").decode()


async def _as_cells(path: Path, text: str) -> str:
    """A notebook as `read` shows it. Any other text is unchanged."""
    notebook = await offload(len(text), partial(parse_notebook, path, text))
    return await offload(len(text), notebook.with_outputs) if notebook else text


async def _binary(data: bytes, kind: str, *, is_image: bool = False) -> Content:
    if is_image or image_type(data) or kind.startswith("image/"):
        return await anyio.to_thread.run_sync(image_or_note, data, kind, abandon_on_cancel=True)
    return Text(f"[Binary data of {len(data):,} bytes, which is left out.]")
