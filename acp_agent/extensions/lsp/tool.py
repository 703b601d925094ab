"""The `lsp` tool: puts one query to the language servers and formats the answer."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from acp_agent.extensions.lsp.diagnostics import MALFORMED, Diagnostic, Position, ServerError, format_diagnostics
from acp_agent.extensions.lsp.disk_changes import first_source_file, path_of
from acp_agent.extensions.lsp.manager import LanguageServers
from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import first_lines, whole_words
from acp_agent.tools.arguments import STRING, object_of, resolve_path

if TYPE_CHECKING:  # the tool is offered before any server starts
    from acp_agent.extensions.lsp.connection import LspConnection
    from acp_agent.extensions.lsp.server import LanguageServer

T = TypeVar("T")
_Ask = Callable[["LspConnection"], Awaitable[list[T] | None]]

MAX_RESULTS = 200
MAX_LINE_CHARACTERS = 160
MAX_SYMBOL_DEPTH = 8
MAX_NAMED_FILES = 10
USE_GREP = "Use grep and read instead."
CLEAN = "No errors or warnings."
NOTHING = "Nothing found."
_REQUIRED = {
    **dict.fromkeys(("definition", "references", "hover"), ("path", "line")),
    "symbols": ("path",),
    "workspace_symbols": ("name",),
    "diagnostics": ("path",),
}
_ACTION, _NUMBER = {"type": "string", "enum": list(_REQUIRED)}, {"type": "integer"}
_PARAMETERS = object_of({"action": _ACTION}, path=STRING, line=_NUMBER, column=_NUMBER, name=STRING)
_TRUNCATED = "\n[The answer was cut. Use a narrower query.]"


def lsp_tool(servers: LanguageServers) -> Tool:
    async def propose(arguments: Json) -> Action:
        query = _Query(servers, arguments)

        async def run(invocation: Invocation) -> ToolResult:
            text = await query.answer()
            if len(text.encode(errors="replace")) > invocation.max_bytes:
                text = first_lines(text, invocation.max_bytes - len(_TRUNCATED)) + _TRUNCATED
            return ToolResult.of(text)

        subject = f"`{query.name}` in " if query.name else ""
        title = f"{query.action.replace('_', ' ').capitalize()}: {subject}{servers.workspace.roots.display(query.path)}"
        return Action(Proposal(title, "search", locations=(Location(str(query.path), query.line),)), run)

    return Tool("lsp", prompt("lsp/tool"), _PARAMETERS, propose, kind="search")


class _Place(NamedTuple):
    file: Path | str  # a URI if it is not a file, such as a library inside the server
    start: Json  # an LSP position
    label: str = ""  # if empty, the line of source is shown
    depth: int = 0


class _Query:
    def __init__(self, servers: LanguageServers, arguments: Json) -> None:
        self.action = action = arguments["action"]
        if missing := [key for key in _REQUIRED[action] if arguments.get(key) in (None, "")]:
            raise ToolError(f"{action} needs `{'` and `'.join(missing)}`.")
        numbers = [arguments.get(key) if "line" in _REQUIRED[action] else None for key in ("line", "column")]
        self.line, self.column = (None if number is None else int(number) for number in numbers)
        self.name = (arguments.get("name") or "").strip()
        if any(each is not None and each < 1 for each in (self.line, None if self.name else self.column)):
            raise ToolError("`line` and `column` count from 1.")
        self._servers = servers
        self._roots, self._hides = servers.workspace.roots, servers.workspace.policy.hides
        self.path = resolve_path(self._roots, arguments.get("path") or ".")
        self._lines: dict[Path | str, list[str] | None] = {}
        self._caveats: list[str] = []

    async def answer(self) -> str:
        path, action = self.path, self.action
        servers = await self._servers.available([path])
        if action == "workspace_symbols":
            if not servers:
                every = await self._servers.available()
                servers = [each for each in every if await first_source_file(self._roots.all, each.spec.extensions)]
            rows = await self._ask_each(servers, self._workspace_symbols)
        elif not servers:
            why = " ".join(self._servers.skip_reasons(path)) or f"No language server is installed for {path.name}."
            raise ToolError(f"{why} {USE_GREP}")
        elif action == "diagnostics":
            found = await self._ask_each(servers, partial(self._diagnostics, await self._servers.read(path)))
            none = "None found so far, which does not show that the file is correct." if self._caveats else CLEAN
            rows = [format_diagnostics(self._roots.display(path), found, MAX_RESULTS) or none]
        else:
            text, params = await self._servers.read(path), {"textDocument": {"uri": path.as_uri()}}
            self._lines[path] = lines = text.split("\n")
            params |= {"position": self._position(self.line, lines).for_server(lines)} if self.line else {}
            rows = await self._ask_each(servers, partial(self._navigate, text, params))
        return "\n".join([*(rows or [NOTHING]), *self._caveats])

    def _position(self, line: int, lines: Sequence[str]) -> Position:
        """Models miscount columns, so the name decides, and the column only picks among its occurrences."""
        column, name = self.column, self.name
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

    async def _ask_each(self, servers: Sequence[LanguageServer], ask: _Ask[T]) -> list[T]:
        """`ask` returns None if a server lacks the feature. To navigate a file, one answer is enough."""
        answers: list[list[T]] = []
        for server in servers:
            doubts = []
            try:
                async with server.connected(self._servers.settings.request_seconds) as connection:
                    if (answer := await ask(connection)) is not None:
                        answers.append(answer)
                        doubts = self._doubts(connection)
            except ServerError as error:
                doubts = [str(error)]
            except MALFORMED:
                doubts = ["gave a malformed answer"]
            self._caveats += [f"The language server {server.spec.name} {doubt}." for doubt in doubts]
            if any(answers) and self.action not in ("diagnostics", "workspace_symbols"):
                break
        if not answers:
            why = " ".join(self._caveats) or f"No language server here offers {self.action}."
            raise ToolError(f"{why} {USE_GREP}")
        return [each for answer in answers for each in answer]

    def _doubts(self, connection: LspConnection) -> list[str]:
        path, activity = self.path, connection.activity
        if self.action != "diagnostics":
            return ["is still loading the project, so this may be incomplete"] * activity.is_loading
        doubts, others = connection.doubts(path), [each for each in activity.failing_files() if each != path]
        if others and not activity.is_building:
            names = [self._roots.display(each) for each in others if not self._hides(each)]
            doubts.append(f"found errors in other files, which can hide more: {', '.join(names[:MAX_NAMED_FILES])}")
        return doubts

    async def _navigate(self, text: str, params: Json, connection: LspConnection) -> list[str] | None:
        path, action = self.path, self.action
        feature = "documentSymbol" if action == "symbols" else action
        if not connection.supports(f"{feature}Provider"):
            return None
        connection.set_text(path, text)
        if action == "references":
            params = params | {"context": {"includeDeclaration": True}}
            if not connection.has_diagnosed:
                await connection.diagnose(path)
        answer = await connection.ask(f"textDocument/{feature}", params)
        if action == "hover":
            contents = answer["contents"] if answer else []
            parts = contents if isinstance(contents, list) else [contents]
            return "\n\n".join(part if isinstance(part, str) else part["value"] for part in parts).strip().splitlines()
        if action == "symbols":
            return await self._rows(_symbols(answer, path))
        return await self._rows(map(_place, [answer] if isinstance(answer, dict) else answer or ()))

    async def _diagnostics(self, text: str, connection: LspConnection) -> list[Diagnostic]:
        path, activity = self.path, connection.activity
        connection.set_text(path, text)
        connection.request_build(path)
        if (diagnostics := await connection.diagnose(path)) is None:
            raise ServerError("has not reported on this file yet")
        await connection.wait_for(activity.built_at, connection.deadline)
        return diagnostics if activity.is_building else [*diagnostics, *activity.built(path, text)]

    async def _workspace_symbols(self, connection: LspConnection) -> list[str] | None:
        if not connection.supports("workspaceSymbolProvider"):
            return None
        path = not connection.has_diagnosed and await first_source_file(self._roots.all, connection.spec.extensions)
        if path and (text := await self._servers.text_of(path)) is not None:
            connection.set_text(path, text)
            await connection.diagnose(path)
        found = _symbols(await connection.ask("workspace/symbol", {"query": self.name}), self.path)
        # Servers match loosely, so the exact name goes first in case the list is cut.
        return await self._rows(sorted(found, key=lambda place: self.name not in place.label.split()[1:2]))

    async def _rows(self, found: Iterable[_Place]) -> list[str]:
        places = list(found)
        files = {place.file for place in places} - {self.path}
        hidden = {file for file in files if isinstance(file, Path) and self._hides(file)}
        places = [place for place in places if place.file not in hidden]
        rows = list(dict.fromkeys([await self._row(place) for place in places[:MAX_RESULTS]]))
        return [*rows, f"and {len(places) - MAX_RESULTS} more"] if len(places) > MAX_RESULTS else rows

    async def _row(self, place: _Place) -> str:
        file = place.file
        if file not in self._lines:
            text = await self._servers.text_of(file) if isinstance(file, Path) else None
            self._lines[file] = None if text is None else text.split("\n")
        at = Position.from_server(place.start, self._lines[file])
        # Reading outside the project needs permission, which this call did not ask for.
        readable = file == self.path or (isinstance(file, Path) and self._roots.contains(file))
        label = whole_words(place.label or (at.text_in(self._lines[file]) if readable else ""), MAX_LINE_CHARACTERS)
        if self.action == "symbols":
            return f"{'  ' * place.depth}{at} {label}"
        return f"{self._roots.display(file) if isinstance(file, Path) else file}:{at} {label}".rstrip()


def _place(location: Json, label: str = "") -> _Place:
    """From a Location, a LocationLink, or a symbol's location that has no range."""
    uri = location.get("targetUri") or location["uri"]
    span = location.get("targetSelectionRange") or location.get("range")
    return _Place(path_of(uri) or uri, span["start"] if span else {"line": 0, "character": 0}, label)


def _symbols(answer: Any, path: Path, depth: int = 0) -> Iterator[_Place]:
    from lsprotocol.types import SymbolKind  # slow to import, and loaded by now

    for item in answer or ():
        kind = next((each.name.lower() for each in SymbolKind if each == item.get("kind")), "symbol")
        label = f"{kind} {item['name']}"
        if location := item.get("location"):
            yield _place(location, f"{label} in {item['containerName']}" if item.get("containerName") else label)
        else:
            yield _Place(path, item["selectionRange"]["start"], label, depth)
            if depth < MAX_SYMBOL_DEPTH:
                yield from _symbols(item.get("children"), path, depth + 1)
