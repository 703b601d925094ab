"""Messages and events as stored JSON.

Every key is spelled out here, so renaming a field in the loop cannot change the format by accident. A key that is
added later is read as its field's default; any other change needs a migration.
"""

import re
import zlib
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, TypeAlias

from acp_agent.loop import events, messages
from acp_agent.loop.messages import Json, Message, ToolMessage, ToolResult
from acp_agent.loop.proposals import ChangedPath, FileChange, Location, Proposal
from acp_agent.store.database import DamagedRecord, pack, unpack
from acp_agent.store.sessions import SessionRows

Record: TypeAlias = Message | events.Notice | events.PlanChanged | events.Compaction | events.ToolProposed

# The "type" of each stored object, with its class and the fields that are stored under their own names.
_TYPES: dict[str, tuple[type, tuple[str, ...]]] = {
    "text": (messages.Text, ("text", "state")),
    "image": (messages.Image, ("data", "mime_type")),
    "thinking": (messages.Thinking, ("text", "state")),
    "call": (messages.ToolCall, ("name", "arguments", "id", "provider_id", "kind", "unparsed", "cut_off", "state")),
    "user": (messages.UserMessage, ("content", "as_sent", "id")),
    "note": (messages.Note, ("tag", "text", "summary", "data", "id")),
    "assistant": (messages.AssistantMessage, ("content", "model", "stop_reason", "usage", "id")),
    "tool": (ToolMessage, ("call_id", "name", "arguments", "proposal", "id")),  # and beside these, its result's
    "aside": (messages.Aside, ("speaker", "text", "id")),
    "notice": (events.Notice, ("text", "severity")),
    "plan": (events.PlanChanged, ("todos",)),
    "compaction": (events.Compaction, ("id", "tokens", "status", "detail", "summary")),
    "proposed": (events.ToolProposed, ("call", "proposal")),
}
_RESULT = ("content", "status", "changes", "changed_paths", "observed", "exit_code", "terminate")
_PROPOSAL = ("title", "kind", "locations", "changes", "command", "url", "detail")
# The fields whose items are each stored as a list of values.
_TABLES: dict[str, tuple[type, tuple[str, ...]]] = {
    "todos": (events.Todo, ("content", "status")),
    "locations": (Location, ("path", "line")),
    "changed_paths": (ChangedPath, ("path", "name", "how", "is_ignored")),
}
_NESTED = {"content", "call", "proposal", "changes", "observed", "usage", "as_sent", *_TABLES}

_MIN_CHUNK = 1024  # characters; a shorter text stays in its message
_MAX_CHUNK = 16 * 1024
_PARTS_PER_CHUNK = 64  # on average

StoredText: TypeAlias = str | list[list[int]] | None  # the text itself, or [first key, last key] for each run of chunks


class Texts:
    """Stores the texts of one session's file changes in proportion to what changed.

    A change has a file's whole text twice. A large text is cut into chunks at places that depend only on the content
    nearby, so an edit gives one or two new chunks and all the others repeat. Each chunk is stored once for a session.
    In a message's JSON, such a text is a list of ranges of chunk keys.
    """

    def __init__(self, rows: SessionRows) -> None:
        self._rows = rows
        # A text usually comes up again: in the proposal and the result, and as the start of the next edit.
        self._ranges: dict[str, list[list[int]]] = {}
        self._texts: dict[str, str] = {}

    def save(self, text: str | None) -> StoredText:
        if text is None or len(text) < 2 * _MIN_CHUNK:
            return text
        if text not in self._ranges:
            ranges = self._ranges[text] = []
            for key in map(self._save_chunk, _cut(text)):
                if ranges and ranges[-1][1] == key - 1:
                    ranges[-1][1] = key
                else:
                    ranges.append([key, key])
        return self._ranges[text]

    def load(self, stored: StoredText) -> str | None:
        if stored is None:
            return None
        text = stored if isinstance(stored, str) else "".join(self._load_chunks(*keys) for keys in stored)
        return self._texts.setdefault(text, text)

    def _save_chunk(self, chunk: str) -> int:
        body = chunk.encode("utf-8", "surrogatepass")
        digest = blake2b(body, digest_size=16).digest()
        known: int | None = self._rows.value("SELECT key FROM chunks WHERE session = ? AND digest = ?", digest)
        insert = "INSERT INTO chunks (session, digest, body) VALUES (?, ?, ?)"
        return known or self._rows.run(insert, digest, body).lastrowid or 0

    def _load_chunks(self, first: int, last: int) -> str:
        # The plus makes SQLite go by the keys, and not through all of the session's chunks.
        query = "SELECT body FROM chunks WHERE +session = ? AND key BETWEEN ? AND ? ORDER BY key"
        bodies = [body for (body,) in self._rows.run(query, first, last) if isinstance(body, bytes)]
        if len(bodies) != last - first + 1:
            raise DamagedRecord("a part of a file's text is missing")
        return b"".join(bodies).decode("utf-8", "surrogatepass")


def _cut(text: str) -> Iterator[str]:
    start = end = 0
    for part in _parts(text):
        end += len(part)
        if end - start >= _MIN_CHUNK:
            is_boundary = zlib.crc32(part.encode("utf-8", "surrogatepass")) % _PARTS_PER_CHUNK == 0
            if is_boundary or end - start >= _MAX_CHUNK:
                yield text[start:end]
                start = end
    if start < end:
        yield text[start:]


def _parts(text: str) -> Iterator[str]:
    """Lines, and the words of a very long line such as minified code."""
    for line in text.splitlines(keepends=True):
        yield from [line] if len(line) <= _MAX_CHUNK else re.split(r"(?<=[ ,;>/])", line)


def encode(record: Record, texts: Texts) -> bytes:
    return pack(_save(record, texts))


def decode(body: bytes, texts: Texts | None) -> Any:
    """A Record. Without `texts`, file changes are left out."""
    try:
        return _load(unpack(body), texts)
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedRecord("a record is incomplete") from error


def _save(value: object, texts: Texts) -> Json:
    kind = next(kind for kind, (cls, _) in _TYPES.items() if isinstance(value, cls))
    data: Json = {"type": kind} | _save_fields(value, _TYPES[kind][1], texts)
    if isinstance(value, ToolMessage):
        data |= _save_fields(value.result, _RESULT, texts)
        if data["proposal"] and data["changes"] == data["proposal"]["changes"]:  # they are nearly always equal
            data["changes"] = None
    return data


def _load(data: Json, texts: Texts | None) -> Any:
    cls, keys = _TYPES[data["type"]]
    fields = _load_fields(data, keys, texts)
    if cls is ToolMessage:
        result = _load_fields(data, _RESULT, texts)
        if result["changes"] is None:
            result["changes"] = fields["proposal"].changes if fields["proposal"] else ()
        fields["result"] = ToolResult(**result)
    return cls(**fields)


def _save_fields(owner: object, keys: tuple[str, ...], texts: Texts) -> Json:
    data = {key: getattr(owner, key) for key in keys}
    for key, value in data.items():
        match key:
            case "content":
                data[key] = [_save(block, texts) for block in value]
            case "call":
                data[key] = _save(value, texts)
            case "proposal" if value:
                data[key] = _save_fields(value, _PROPOSAL, texts)
            case "changes" | "observed":
                data[key] = [[each.path, texts.save(each.old), texts.save(each.new)] for each in value]
            case "usage" if value:
                data[key] = [value.input, value.output, value.cache_read, value.cache_write]
            case _ if key in _TABLES:
                data[key] = [[getattr(each, column) for column in _TABLES[key][1]] for each in value]
    return data


def _load_fields(data: Json, keys: tuple[str, ...], texts: Texts | None) -> Json:
    fields = {key: data[key] for key in keys if key in data}
    for key in _NESTED.intersection(fields):
        if (value := fields[key]) is None:
            continue
        match key:
            case "content":
                fields[key] = tuple(_load(block, texts) for block in value)
            case "call":
                fields[key] = _load(value, texts)
            case "proposal":
                fields[key] = Proposal(**_load_fields(value, _PROPOSAL, texts))
            case "changes" | "observed":
                fields[key] = tuple(FileChange(path, *map(texts.load, both)) for path, *both in value) if texts else ()
            case "usage":
                fields[key] = messages.Usage(*value)
            case "as_sent":
                fields[key] = tuple(value)
            case _:
                fields[key] = tuple(_TABLES[key][0](*row) for row in value)
    return fields
