"""The `grep`, `find_files` and `list_dir` tools. Each returns one page of results, within a time limit."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import anyio

from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool
from acp_agent.prompts import prompt
from acp_agent.shortening import shorten
from acp_agent.tools.arguments import COUNT, FLAG, STRING, object_of, resolve_path
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.masking.known import start_of_file
from acp_agent.workspace.masking.masker import Masker
from acp_agent.workspace.search.search import FileSearch, Line, SearchQuery

SEARCH_SECONDS = 60
MAX_RESULTS = 200
MAX_LINE_WIDTH = 300
MAX_CONTEXT = 20
NOT_SEARCHED = "Ignored files, links and likely secrets are left out; to search an ignored folder, give it as `path`."
_REMARK_BYTES = 150
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{60}")
_METACHARACTER = re.compile(r"[\\.+*?()|\[\]{}^$]")
# A line break, unless it is inside a class or its backslash is itself escaped.
_LINE_BREAK = re.compile(r"(?P<line_break>\r?\n|\\n)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]")


class _PageIsFull(Exception):
    """Ends the search."""


class _ResultPage:
    def __init__(self, offset: int, max_bytes: int) -> None:
        self.when_empty = f"No matches. {NOT_SEARCHED}"
        self.remarks: list[str] = []
        self._offset = offset
        self._budget = max_bytes - _REMARK_BYTES
        self._seen = 0
        self._rows: list[str] = []
        self._group: str | None = None

    def add(self, entry: str, group: str | None = None) -> None:
        """The first entry of a group on a page comes under the group's name."""
        if self._seen >= self._offset:
            rows = [_UNPRINTABLE.sub("\ufffd", entry)]
            if group is not None and group != self._group:
                rows = ["", group, *rows] if self._rows else [group, *rows]
            self._budget -= sum(len(row.encode()) + 1 for row in rows)
            if self._seen == self._offset + MAX_RESULTS or (self._budget < 0 and self._rows):
                self._rows.append(f"[More follow. Narrow the search, or go on with offset={self._seen}.]")
                raise _PageIsFull
            self._rows += rows
            self._group = group
        self._seen += 1

    def text(self) -> str:
        empty = f"There are only {self._seen} results; lower `offset`." if self._seen else self.when_empty
        return "\n".join([*(self._rows or [empty]), *self.remarks])


def search_tools(search: FileSearch, masker: Masker | None = None) -> list[Tool]:
    def tool(name: str, verb: str, parameters: Json, fill: Callable[..., Awaitable[None]]) -> Tool:
        async def propose(arguments: Json) -> Action:
            path = resolve_path(search.roots, arguments.get("path") or ".")

            async def run(invocation: Invocation) -> ToolResult:
                page = _ResultPage(int(arguments.get("offset", 0)), invocation.max_bytes)
                with anyio.move_on_after(SEARCH_SECONDS):
                    with suppress(_PageIsFull):
                        await fill(search, path, arguments, page)
                    return ToolResult.of(page.text())
                advice = "Narrow `path` or simplify the pattern."
                return ToolResult.of(f"Stopped after {SEARCH_SECONDS} s. {advice}", "timeout")

            shown, place = shorten(arguments.get("pattern") or "*", 80), search.roots.display(path)
            subject = f"`{shown}`" if place == "." else f"`{shown}` in {place}"
            title = f"{verb} {place if name == 'list_dir' else subject}"
            return Action(Proposal(title, "search", locations=(Location(str(path)),)), run)

        return Tool(name, prompt(f"tools/{name}"), parameters, propose, kind="search")

    how: Json = {"ignore_case": FLAG, "literal": FLAG, "multiline": FLAG, "context": COUNT | {"maximum": MAX_CONTEXT}}
    grep = object_of({"pattern": STRING}, path=STRING, glob=STRING, **how, files_only=FLAG, offset=COUNT)
    return [
        tool("grep", "Search for", grep, partial(_grep, masker or Masker())),
        tool("find_files", "Find", object_of({}, pattern=STRING, path=STRING, offset=COUNT), _find_files),
        tool("list_dir", "List", object_of({}, path=STRING, offset=COUNT), _list_folder),
    ]


async def _grep(masker: Masker, search: FileSearch, path: Path, arguments: Json, page: _ResultPage) -> None:
    seen, display = set[Path](), cache(search.roots.display)

    async def add(line: Line) -> None:
        if not line.number:
            page.add(display(line.path))
            return
        if line.path not in seen and _BASE64.search(line.text):  # perhaps from the middle of a private key
            seen.add(line.path)
            masker.remember(line.unsaved or await in_thread(start_of_file, line.path))
        mark = "-" if line.column is None else ":"
        page.add(f"{line.number}{mark}{_around_match(line, masker)}", display(line.path))

    await search.run(path, _query(arguments), add)


def _query(arguments: Json) -> SearchQuery:
    """A pattern with a line break spans lines by itself. `multiline` also lets `.` match one."""
    pattern, multiline = arguments["pattern"], arguments.get("multiline", False)
    if arguments.get("literal"):
        pattern = _METACHARACTER.sub(r"\\\g<0>", pattern)
    regex = _LINE_BREAK.sub(lambda token: r"(?:\r?\n)" if token["line_break"] else token[0], pattern)
    ignore_case, context = arguments.get("ignore_case", False), int(arguments.get("context", 0))
    spans_lines, files_only = multiline or regex != pattern, arguments.get("files_only", False)
    regex = f"(?s){regex}" if multiline else regex
    return SearchQuery(regex, ignore_case, context, spans_lines, files_only, arguments.get("glob"))


def _around_match(line: Line, masker: Masker) -> str:
    if len(text := masker.mask(line.text)) <= MAX_LINE_WIDTH:
        return text
    column = len(masker.mask(line.text[: line.column or 0]))
    start = max(0, min(column - MAX_LINE_WIDTH // 3, len(text) - MAX_LINE_WIDTH))
    end = start + MAX_LINE_WIDTH
    return "[…]" * (start > 0) + text[start:end] + "[…]" * (end < len(text))


async def _find_files(search: FileSearch, path: Path, arguments: Json, page: _ResultPage) -> None:
    async def add(line: Line) -> None:
        page.add(search.roots.display(line.path))

    page.when_empty = f"No file matches. {NOT_SEARCHED}"
    await search.run(path, SearchQuery(files_only=True, glob=arguments.get("pattern")), add)


async def _list_folder(search: FileSearch, folder: Path, _: Json, page: _ResultPage) -> None:
    names, left_out = await in_thread(search.list_folder, folder)
    page.when_empty = "Nothing to list." if left_out else "The folder is empty."
    if left_out:
        page.remarks.append(f"[{left_out} left out as ignored, hidden or secret.]")
    for name in names:
        page.add(name)
