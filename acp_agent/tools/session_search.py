"""The `session_search` tool: finds earlier messages that are not in the context."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Protocol

from acp_agent.loop.messages import Json, Passage, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import first_bytes
from acp_agent.tools.arguments import COUNT, STRING, object_of
from acp_agent.tools.coordination import headline
from acp_agent.workspace.files.reader import in_thread

HITS_PER_PAGE = 10
_FOOTER_BYTES = 160
_MIN_PAGE_BYTES = 200
_MAX_NUMBER = 2**62  # SQLite takes no more

Mask = Callable[[str], str]


class SearchableHistory(Protocol):
    """Both methods block."""

    def search(self, query: str, offset: int, count: int, mask: Mask, /) -> tuple[Sequence[Passage], int]: ...

    def read(self, id: int, /) -> Passage | None: ...


def session_search_tool(archive: SearchableHistory, mask: Mask = str) -> Tool:
    async def propose(arguments: Json) -> Action:
        query = arguments.get("query", "").strip()
        # Ids start at 1, and some models fill every unused argument with a zero.
        message_id, offset = (max(0, min(int(arguments.get(name, 0)), _MAX_NUMBER)) for name in ("id", "offset"))
        if not query and not message_id:
            raise ToolError("Give a `query` to search for, or the `id` of a hit to read.")

        async def run(invocation: Invocation) -> ToolResult:
            max_bytes = max(invocation.max_bytes - _FOOTER_BYTES, _MIN_PAGE_BYTES)
            if message_id:
                return ToolResult.of(await in_thread(_read, archive, mask, message_id, offset, max_bytes))
            return ToolResult.of(await in_thread(_search, archive, mask, query, offset, max_bytes))

        title = f"Read earlier message {message_id}" if message_id else f"Search earlier messages for {headline(query)}"
        return Action(Proposal(title, "search"), run)

    parameters = object_of({}, query=STRING, id={"type": "integer"}, offset=COUNT)
    return Tool("session_search", prompt("tools/session_search"), parameters, propose, kind="search")


def _search(archive: SearchableHistory, mask: Mask, query: str, offset: int, max_bytes: int) -> str:
    hits, total = archive.search(query, offset, HITS_PER_PAGE, mask)
    if not total:
        return "No earlier message matches. What is still in your context is not searched."
    if not hits:
        raise ToolError(f"There are only {total} hits. Use a smaller offset.")
    blocks = [f"[id {hit.id}] {hit.source}\n{hit.text}\n\n" for hit in hits]
    shown = first_bytes("".join(blocks), max_bytes)
    count = max(1, sum(length <= len(shown) for length in accumulate(map(len, blocks))))
    shown, end = shown[: sum(map(len, blocks[:count]))], offset + count
    more = f" For more, repeat with offset {end}." if end < total else ""
    return f"{shown}Hits {offset + 1}-{end} of {total}.{more} Give an id to read it whole."


def _read(archive: SearchableHistory, mask: Mask, message_id: int, offset: int, max_bytes: int) -> str:
    passage = archive.read(message_id)
    if passage is None:
        raise ToolError(f"No earlier message has the id {message_id}. Take an id from a search with `query`.")
    text = mask(passage.text)  # another session may have been allowed more
    if offset >= len(text):
        raise ToolError(f"That message has only {len(text)} characters. Use a smaller offset.")
    heading = f"[id {passage.id}] {passage.source}\n"
    available = max_bytes - len(heading.encode(errors="replace"))
    piece = first_bytes(text[offset:], max(available, _MIN_PAGE_BYTES))
    end = offset + len(piece)
    hints = [
        f"For the rest, repeat with offset {end}." if end < len(text) else "End of the message.",
        f"Before it: id {passage.previous}." if passage.previous else "",
        f"After it: id {passage.next}." if passage.next else "",
    ]
    return f"{heading}{piece}\n\n{' '.join(filter(None, hints))}"
