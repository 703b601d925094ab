"""Splits a response into its JSON events. No I/O.

Unlike a strict reader of server-sent events, it also finds what servers write around them: an
`error:` field, or a bare JSON body in place of the stream or in the middle of it.
"""

import json
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from acp_agent.loop.messages import Json
from acp_agent.providers.errors import VendorError

MAX_EVENT = 32 * 1024 * 1024
END_MARKER: Json = {}  # stands for `data: [DONE]`


class EventParser:
    def __init__(self) -> None:
        self._saw_event = False
        self._partial: list[bytes] = []  # the line so far
        self._data: list[bytes] = []  # the lines of an event that is not yet complete
        self._stray: list[bytes] = []
        self._held = 0  # bytes since the last event

    def feed(self, chunk: bytes) -> list[Json]:
        self._held += len(chunk)
        if self._held > MAX_EVENT:
            raise VendorError(f"invalid stream: one event is larger than {MAX_EVENT >> 20} MB")
        self._partial.append(chunk)
        if b"\n" not in chunk:
            return []
        lines = b"".join(self._partial).split(b"\n")
        self._partial = [lines.pop()]
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                event = self._add_data(line[5:].rstrip())
            elif self._data or (line and not line.startswith(b"event:")):
                event = self._other_line(line.rstrip(b"\r"))
            else:
                continue
            if event is not None:
                events.append(event)
        return events

    def check_stray_text(self) -> None:
        """For a stream that did not end properly: raises VendorError if the lines outside its events say why."""
        stray = b"\n".join(self._stray).decode(errors="replace")
        if '"error"' in stray:
            raise VendorError(stray)
        if stray and not self._saw_event:
            raise VendorError(f"invalid answer, not a stream of events; check the base URL. It was: {stray}")

    def _other_line(self, line: bytes) -> Json | None:
        if line.startswith(b"error:"):
            return {"error": _parse(line[6:]) or line[6:].decode(errors="replace")}
        if not line and self._data:  # part of the reply is missing, so the rest cannot be trusted
            return {"error": {"message": "its stream held an event that is not JSON"}}
        if line and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            self._stray.append(line)
        return None

    def _add_data(self, data: bytes) -> Json | None:
        if data.endswith(b"}"):
            event = _parse(b"\n".join([*self._data, data]) if self._data else data)
            if isinstance(event, dict):
                self._data, self._held, self._saw_event = [], 0, True
                return event
        elif not self._data and data.lstrip() in (b"", b"[DONE]", b"null"):
            return END_MARKER if b"DONE" in data else None
        self._data.append(data)
        return None


def _parse(data: bytes) -> Any:
    with suppress(ValueError):
        return from_json(data, cache_strings="keys")
    with suppress(ValueError, RecursionError):  # slower, but it takes broken UTF-8 and half a surrogate pair
        return json.loads(data.decode(errors="replace"))
    return None
