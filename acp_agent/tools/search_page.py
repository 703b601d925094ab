"""What the three search tools share: their proposal, their time limit and one page of results."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.loop.tools import Action, Invocation, ToolError
from acp_agent.workspace.search.search import FileSearch, SearchError

SEARCH_SECONDS = 60
MAX_RESULTS = 200
NOT_SEARCHED = "Ignored files, links and likely secrets are left out; to search an ignored folder, give it as `path`."
OFFSET = {"type": "integer", "minimum": 0}
_NOTE_BYTES = 100
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


class ResultPage:
    def __init__(self, arguments: Json, limit: int) -> None:
        self._offset = int(arguments.get("offset", 0))
        self._room = limit - _NOTE_BYTES
        self._seen = 0
        self._entries: list[str] = []
        self._more = False

    def add(self, entry: str) -> bool:
        """False once the page is full."""
        self._seen += 1
        if self._seen <= self._offset:
            return True
        entry = _UNPRINTABLE.sub("\ufffd", entry)
        self._room -= len(entry.encode()) + 1
        self._more = len(self._entries) == MAX_RESULTS or (self._room < 0 and bool(self._entries))
        if not self._more:
            self._entries.append(entry)
        return not self._more

    def text(self, when_empty: str) -> str:
        if not self._entries:
            return f"There are only {self._seen} results; lower `offset`." if self._seen else when_empty
        more = f"[More follow. Narrow the search, or go on with offset={self._offset + len(self._entries)}.]"
        return "\n".join([*self._entries, more] if self._more else self._entries)


def searched_path(search: FileSearch, arguments: Json) -> Path:
    if "\0" in (path := arguments.get("path") or "."):
        raise ToolError("A path cannot hold a NUL.")
    return search.roots.resolve(path)


def search_action(title: str, path: Path, find: Callable[[], Awaitable[str]]) -> Action:
    async def run(_: Invocation) -> ToolResult:
        with anyio.move_on_after(SEARCH_SECONDS):
            try:
                return ToolResult.of(await find())
            except SearchError as error:
                raise ToolError(str(error)) from error
        return ToolResult.of(f"Stopped after {SEARCH_SECONDS} s. Narrow `path` or simplify the pattern.", "timeout")

    return Action(Proposal(title, "search", locations=(Location(str(path)),)), run)


def search_title(verb: str, pattern: str, place: str) -> str:
    shown = " ".join(pattern[:80].split()) + "…" * (len(pattern) > 80)
    return f"{verb} `{shown}`" + ("" if place == "." else f" in {place}")
