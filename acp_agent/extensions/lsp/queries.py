"""Puts one question to the servers and words the answer."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio

from acp_agent.extensions.lsp import answers, disk_changes
from acp_agent.extensions.lsp.answers import SourceLocation
from acp_agent.extensions.lsp.connection import LspConnection
from acp_agent.extensions.lsp.errors import ServerError
from acp_agent.extensions.lsp.manager import LanguageServers
from acp_agent.extensions.lsp.positions import Position, lines_of
from acp_agent.extensions.lsp.problems import Problem, listing, one_line, without_echoes
from acp_agent.extensions.lsp.server import MAX_CHARACTERS, LanguageServer
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import ToolError
from acp_agent.workspace.files.errors import FileError

T = TypeVar("T")

MAX_RESULTS = 200
SHOWN_CHARACTERS = 160
INSTEAD = "Use grep and read instead."
NOTHING = "Nothing found."


@dataclass(frozen=True, slots=True)
class LspQuery:
    action: str
    path: Path
    line: int | None = None
    column: int | None = None
    name: str = ""


class QueryRunner:
    def __init__(self, servers: LanguageServers, question: LspQuery) -> None:
        self._servers = servers
        self._host = servers.host
        self._question = question
        self._lines: dict[Path | str, list[str] | None] = {}
        self._troubles: list[str] = []

    async def answer(self) -> str:
        if self._question.action == "workspace_symbols":
            text = await self._list(await self._each(await self._of_project(), self._workspace_symbols))
        else:
            text = await self._about_file()
        return "\n".join([text, *self._troubles])

    async def _about_file(self) -> str:
        path, action = self._question.path, self._question.action
        servers, text = await self._of_file(), await self._text()
        self._lines[path] = lines = lines_of(text)
        if action == "diagnostics":
            problems = without_echoes(await self._each(servers, partial(self._diagnostics, text)))
            return listing(self._host.roots.display(path), problems, MAX_RESULTS) or "No errors or warnings."
        if action == "symbols":
            found = await self._first(servers, text, "documentSymbol", {}, lambda a: list(answers.symbols(a, path)))
            return await self._list(found)
        params: Json = {"position": _position(self._question, lines).for_server(lines)}
        if action == "hover":
            hovers = await self._first(servers, text, "hover", params, lambda answer: [answers.hover_text(answer)])
            return "".join(hovers) or NOTHING
        params |= {"context": {"includeDeclaration": True}} if action == "references" else {}
        return await self._list(await self._first(servers, text, action, params, answers.locations))

    async def _of_file(self) -> list[LanguageServer]:
        path = self._question.path
        if servers := [server for server in await self._servers.available() if server.spec.covers(path)]:
            return servers
        why = " ".join(self._servers.obstacles(path)) or f"No language server is installed for {path.name}."
        raise ToolError(f"{why} {INSTEAD}")

    async def _of_project(self) -> list[LanguageServer]:
        """The servers for the path's language if it has one, else those for which the project has files."""
        servers = await self._servers.available()
        if covering := [server for server in servers if server.spec.covers(self._question.path)]:
            return covering
        extensions = [extension for server in servers for extension in server.spec.extensions]
        files = await anyio.to_thread.run_sync(
            disk_changes.scan, self._host.roots.all, extensions, abandon_on_cancel=True
        )
        return [server for server in servers if any(disk_changes.source_files(files, server.spec.extensions))]

    async def _text(self) -> str:
        try:
            text = await self._host.files.read_text(self._question.path)
        except FileError as error:
            raise ToolError(str(error)) from error
        if len(text) > MAX_CHARACTERS:
            raise ToolError(f"The file has more than {MAX_CHARACTERS:,} characters. {INSTEAD}")
        return text

    async def _each(
        self,
        servers: Sequence[LanguageServer],
        ask: Callable[[LspConnection], Awaitable[list[T] | None]],
        *,
        one: bool = False,
    ) -> list[T]:
        """`ask` returns None for a server that cannot do this. With `one`, the first real answer is enough."""
        results: list[T] = []
        answered = False
        for server in servers:
            try:
                async with server.connected() as connection:
                    result = await ask(connection)
            except ServerError as error:
                self._troubles.append(f"The language server {server.spec.name} {error}.")
            except (LookupError, TypeError, ValueError, AttributeError):
                self._troubles.append(f"The language server {server.spec.name} gave a malformed answer.")
            else:
                answered |= result is not None
                results += result or ()
            if one and any(results):
                break
        if not answered:
            why = " ".join(self._troubles) or f"No language server here offers {self._question.action}."
            raise ToolError(f"{why} {INSTEAD}")
        return results

    async def _first(
        self, servers: Sequence[LanguageServer], text: str, feature: str, params: Json, parse: Callable[[Any], list[T]]
    ) -> list[T]:
        async def ask(connection: LspConnection) -> list[T] | None:
            if not connection.offers(f"{feature}Provider"):
                return None
            connection.show(self._question.path, text)
            if feature == "references" and not connection.has_diagnosed:
                await connection.diagnose(self._question.path)
            document = {"textDocument": {"uri": self._question.path.as_uri()}}
            return parse(await connection.wire.request(f"textDocument/{feature}", document | params))

        return await self._each(servers, ask, one=True)

    async def _diagnostics(self, text: str, connection: LspConnection) -> list[Problem]:
        connection.show(self._question.path, text)
        problems = await connection.diagnose(self._question.path)
        if problems is None:
            raise ServerError("has said nothing about this file yet")
        return problems

    async def _workspace_symbols(self, connection: LspConnection) -> list[SourceLocation] | None:
        if not connection.offers("workspaceSymbolProvider"):
            return None
        path = None if connection.has_diagnosed else next(connection.source_files(), None)
        if path and (text := await self._host.text_of(path)) is not None:
            connection.show(path, text)
            await connection.diagnose(path)
        answer = await connection.wire.request("workspace/symbol", {"query": self._question.name})
        found = answers.symbols(answer, self._question.path)
        # Servers match loosely, so the exact name goes first in case the list is cut.
        return sorted(found, key=lambda place: self._question.name not in place.label.split()[1:2])

    async def _list(self, places: Sequence[SourceLocation]) -> str:
        path = self._question.path
        files = {place.file for place in places} - {path}
        hidden = {file for file in files if isinstance(file, Path) and self._servers.hidden(file)}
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
        readable = file == self._question.path or (isinstance(file, Path) and roots.contains(file))
        label = one_line(place.label or (at.text_in(lines) if readable else ""), SHOWN_CHARACTERS)
        if self._question.action == "symbols":
            return f"{'  ' * place.depth}{at} {label}"
        return f"{roots.display(file) if isinstance(file, Path) else file}:{at} {label}".rstrip()


def _position(question: LspQuery, lines: Sequence[str]) -> Position:
    """A model miscounts columns, so a name wins over one; given both, it is the occurrence nearest to the column."""
    line, column, name = question.line or 1, question.column, question.name
    if line > len(lines):
        raise ToolError(f"Line {line} is past the end of the file, which has {len(lines) - (not lines[-1])} lines.")
    text = lines[line - 1]
    shown = f"Line {line} is: {one_line(text, SHOWN_CHARACTERS)}"
    if name:
        last_part = re.split(r"\.|::|->", name)[-1] or name
        matches = re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)", text)
        if not (columns := [match.end() - len(last_part) + 1 for match in matches]):
            raise ToolError(f"`{name}` is not on that line. {shown}")
        return Position(line, min(columns, key=lambda each: abs(each - (column or 1))))
    if column is None or column > len(text) + 1:
        raise ToolError(f"Give `name`, or a `column` from 1 to {len(text) + 1}. {shown}")
    return Position(line, column)
