"""Puts one query to the language servers and formats the answer."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol.types import SymbolKind

from acp_agent.extensions.lsp.connection import LspConnection, path_of
from acp_agent.extensions.lsp.diagnostics import Diagnostic, Position, format_diagnostics, lines_of, without_duplicates
from acp_agent.extensions.lsp.disk_changes import has_source_file
from acp_agent.extensions.lsp.host import MAX_CHARACTERS
from acp_agent.extensions.lsp.jsonrpc import ServerError
from acp_agent.extensions.lsp.manager import LanguageServers
from acp_agent.extensions.lsp.server import LanguageServer
from acp_agent.extensions.lsp.tool import LspQuery
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import ToolError
from acp_agent.shortening import whole_words
from acp_agent.workspace.files.disk import FileError

T = TypeVar("T")

MAX_RESULTS = 200
MAX_LINE_CHARACTERS = 160
USE_GREP = "Use grep and read instead."
CLEAN = "No errors or warnings."
NOTHING = "Nothing found."
MAX_SYMBOL_DEPTH = 8
MAX_NAMED_FILES = 10
_SYMBOL_KINDS = {kind.value: kind.name.lower() for kind in SymbolKind}
_START = {"line": 0, "character": 0}


@dataclass(frozen=True, slots=True)
class SourceLocation:
    file: Path | str  # a URI if it is not a file, such as a library inside the server
    start: Json  # an LSP position
    label: str = ""  # if empty, the line of source is shown
    depth: int = 0

    def __post_init__(self) -> None:
        if not all(isinstance(self.start[key], int) for key in _START):
            raise TypeError("The line and the character must be integers.")


class QueryRunner:
    def __init__(self, servers: LanguageServers, query: LspQuery) -> None:
        self._servers = servers
        self._host = servers.host
        self._query = query
        self._lines: dict[Path | str, list[str] | None] = {}
        self._caveats: list[str] = []

    async def answer(self) -> str:
        if self._query.action == "workspace_symbols":
            text = await self._list(await self._ask_each(await self._servers_for_project(), self._workspace_symbols))
        else:
            text = await self._about_file()
        return "\n".join([text, *self._caveats])

    async def _about_file(self) -> str:
        path, action = self._query.path, self._query.action
        if not (servers := await self._servers.available([path])):
            why = " ".join(self._servers.skip_reasons(path)) or f"No language server is installed for {path.name}."
            raise ToolError(f"{why} {USE_GREP}")
        text = await self._text()
        self._lines[path] = lines = lines_of(text)
        if action == "diagnostics":
            diagnostics = without_duplicates(await self._ask_each(servers, partial(self._diagnostics, text)))
            none = "None found so far, which does not show that the file is correct." if self._caveats else CLEAN
            return format_diagnostics(self._host.roots.display(path), diagnostics, MAX_RESULTS) or none
        if action == "symbols":
            found = await self._ask_first(servers, text, "documentSymbol", {}, lambda a: list(_symbols(a, path)))
            return await self._list(found)
        params: Json = {"position": _position(self._query, lines).for_server(lines)}
        if action == "hover":
            hovers = await self._ask_first(servers, text, "hover", params, lambda answer: [_hover_text(answer)])
            return "".join(hovers) or NOTHING
        params |= {"context": {"includeDeclaration": True}} if action == "references" else {}
        return await self._list(await self._ask_first(servers, text, action, params, _locations))

    async def _servers_for_project(self) -> list[LanguageServer]:
        """The servers for the path's language, or else those for the languages in the project."""
        if covering := await self._servers.available([self._query.path]):
            return covering
        servers = await self._servers.available()
        return [server for server in servers if await has_source_file(self._host.roots.all, server.spec.extensions)]

    async def _text(self) -> str:
        try:
            text = await self._host.files.read_text(self._query.path)
        except FileError as error:
            raise ToolError(str(error)) from error
        if len(text) > MAX_CHARACTERS:
            raise ToolError(f"The file has more than {MAX_CHARACTERS:,} characters. {USE_GREP}")
        return text

    async def _ask_each(
        self,
        servers: Sequence[LanguageServer],
        ask: Callable[[LspConnection], Awaitable[list[T] | None]],
        *,
        one: bool = False,
    ) -> list[T]:
        """`ask` returns None if a server lacks the feature. With `one`, stop at the first answer that is not empty."""
        results: list[T] = []
        answered = False
        for server in servers:
            try:
                async with server.connected(self._host.settings.request_seconds) as connection:
                    result = await ask(connection)
                    doubts = self._doubts(connection) if result is not None else ()
                    self._caveats += [f"The language server {server.spec.name} {doubt}." for doubt in doubts]
            except ServerError as error:
                self._caveats.append(f"The language server {server.spec.name} {error}.")
            except (LookupError, TypeError, ValueError, AttributeError):
                self._caveats.append(f"The language server {server.spec.name} gave a malformed answer.")
            else:
                answered |= result is not None
                results += result or ()
            if one and any(results):
                break
        if not answered:
            why = " ".join(self._caveats) or f"No language server here offers {self._query.action}."
            raise ToolError(f"{why} {USE_GREP}")
        return results

    async def _ask_first(
        self, servers: Sequence[LanguageServer], text: str, feature: str, params: Json, parse: Callable[[Any], list[T]]
    ) -> list[T]:
        async def ask(connection: LspConnection) -> list[T] | None:
            if not connection.supports(f"{feature}Provider"):
                return None
            connection.set_text(self._query.path, text)
            if feature == "references" and not connection.has_diagnosed:
                await connection.diagnose(self._query.path)
            document = {"textDocument": {"uri": self._query.path.as_uri()}}
            return parse(await connection.ask(f"textDocument/{feature}", document | params))

        return await self._ask_each(servers, ask, one=True)

    async def _diagnostics(self, text: str, connection: LspConnection) -> list[Diagnostic]:
        path = self._query.path
        connection.set_text(path, text)
        connection.request_build(path)
        diagnostics = await connection.diagnose(path)
        if diagnostics is None:
            raise ServerError("has not reported on this file yet")
        await connection.wait_for_build(connection.load_deadline)
        return [*diagnostics, *connection.builds.of_file(path, text)] if not connection.is_building else diagnostics

    def _doubts(self, connection: LspConnection) -> list[str]:
        if self._query.action != "diagnostics":
            return ["is still loading the project, so this may be incomplete"] * connection.activity.is_loading
        doubts, failing = connection.doubts(self._query.path), connection.builds.failing_files()
        if (others := [each for each in failing if each != self._query.path]) and not connection.is_building:
            names = [self._host.roots.display(each) for each in others if not self._host.hidden(each)]
            doubts.append(f"found errors in other files, which can hide more: {', '.join(names[:MAX_NAMED_FILES])}")
        return doubts

    async def _workspace_symbols(self, connection: LspConnection) -> list[SourceLocation] | None:
        if not connection.supports("workspaceSymbolProvider"):
            return None
        path = None if connection.has_diagnosed else next(connection.source_files(), None)
        if path and (text := await self._host.text_of(path)) is not None:
            connection.set_text(path, text)
            await connection.diagnose(path)
        answer = await connection.ask("workspace/symbol", {"query": self._query.name})
        found = _symbols(answer, self._query.path)
        # Servers match loosely, so the exact name goes first in case the list is cut.
        return sorted(found, key=lambda place: self._query.name not in place.label.split()[1:2])

    async def _list(self, places: Sequence[SourceLocation]) -> str:
        path = self._query.path
        files = {place.file for place in places} - {path}
        hidden = {file for file in files if isinstance(file, Path) and self._host.hidden(file)}
        places = [place for place in places if place.file not in hidden]
        rows = list(dict.fromkeys([await self._row(place) for place in places[:MAX_RESULTS]]))
        if len(places) > MAX_RESULTS:
            rows.append(f"and {len(places) - MAX_RESULTS} more")
        return "\n".join(rows) or NOTHING

    async def _row(self, place: SourceLocation) -> str:
        file, roots = place.file, self._host.roots
        if file not in self._lines:
            text = await self._host.text_of(file) if isinstance(file, Path) else None
            self._lines[file] = None if text is None else lines_of(text)
        lines = self._lines[file]
        at = Position.from_server(place.start, lines)
        # Reading outside the project needs permission, which this call did not ask for.
        readable = file == self._query.path or (isinstance(file, Path) and roots.contains(file))
        label = whole_words(place.label or (at.text_in(lines) if readable else ""), MAX_LINE_CHARACTERS)
        if self._query.action == "symbols":
            return f"{'  ' * place.depth}{at} {label}"
        return f"{roots.display(file) if isinstance(file, Path) else file}:{at} {label}".rstrip()


def _position(query: LspQuery, lines: Sequence[str]) -> Position:
    """Models miscount columns, so the name decides, and the column only picks among its occurrences."""
    line, column, name = query.line or 1, query.column, query.name
    if line > len(lines):
        raise ToolError(f"Line {line} is past the end of the file, which has {len(lines) - (not lines[-1])} lines.")
    text = lines[line - 1]
    shown = f"Line {line} is: {whole_words(text, MAX_LINE_CHARACTERS)}"
    if name:
        last_part = re.split(r"\.|::|->", name)[-1] or name
        matches = re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)", text)
        if not (columns := [match.end() - len(last_part) + 1 for match in matches]):
            raise ToolError(f"`{name}` is not on that line. {shown}")
        return Position(line, min(columns, key=lambda each: abs(each - (column or 1))))
    if column is None or column > len(text) + 1:
        raise ToolError(f"Give `name`, or a `column` from 1 to {len(text) + 1}. {shown}")
    return Position(line, column)


def _locations(answer: Any) -> list[SourceLocation]:
    places = []
    for item in [answer] if isinstance(answer, dict) else answer or ():
        if "targetUri" in item:
            places.append(SourceLocation(_file(item["targetUri"]), item["targetSelectionRange"]["start"]))
        else:
            places.append(SourceLocation(_file(item["uri"]), item["range"]["start"]))
    return places


def _symbols(answer: Any, path: Path, depth: int = 0) -> Iterator[SourceLocation]:
    for item in answer or ():
        label = f"{_SYMBOL_KINDS.get(item.get('kind'), 'symbol')} {item['name']}"
        if location := item.get("location"):
            label += f" in {item['containerName']}" if item.get("containerName") else ""
            start = location["range"]["start"] if "range" in location else _START
            yield SourceLocation(_file(location["uri"]), start, label)
        else:
            yield SourceLocation(path, item["selectionRange"]["start"], label, depth)
            if item.get("children") and depth < MAX_SYMBOL_DEPTH:
                yield from _symbols(item["children"], path, depth + 1)


def _hover_text(answer: Any) -> str:
    contents = answer["contents"] if answer else []
    parts = contents if isinstance(contents, list) else [contents]
    return "\n\n".join(part if isinstance(part, str) else part["value"] for part in parts).strip()


def _file(uri: str) -> Path | str:
    return path_of(uri) or uri
