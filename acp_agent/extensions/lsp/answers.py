"""A server's answers, in their several allowed shapes, as plain values. A malformed one raises what Python raises."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acp_agent.extensions.lsp.connection import path_of
from acp_agent.loop.messages import Json

MAX_SYMBOL_DEPTH = 8
_START = {"line": 0, "character": 0}


@dataclass(frozen=True, slots=True)
class SourceLocation:
    file: Path | str  # a URI where it is no file, such as a library inside the server
    start: Json  # in the server's units
    label: str = ""  # empty shows the line of source
    depth: int = 0

    def __post_init__(self) -> None:
        if not all(isinstance(self.start[key], int) for key in _START):
            raise TypeError("A position is made of integers.")


def locations(answer: Any) -> list[SourceLocation]:
    places = []
    for item in [answer] if isinstance(answer, dict) else answer or ():
        if "targetUri" in item:
            places.append(SourceLocation(_file(item["targetUri"]), item["targetSelectionRange"]["start"]))
        else:
            places.append(SourceLocation(_file(item["uri"]), item["range"]["start"]))
    return places


def symbols(answer: Any, path: Path, depth: int = 0) -> Iterator[SourceLocation]:
    from lsprotocol.types import SymbolKind  # loaded by now

    kinds = {kind.value: kind.name.lower() for kind in SymbolKind}
    for item in answer or ():
        label = f"{kinds.get(item.get('kind'), 'symbol')} {item['name']}"
        if location := item.get("location"):
            label += f" in {item['containerName']}" if item.get("containerName") else ""
            yield SourceLocation(
                _file(location["uri"]), location["range"]["start"] if "range" in location else _START, label
            )
        else:
            yield SourceLocation(path, item["selectionRange"]["start"], label, depth)
            if item.get("children") and depth < MAX_SYMBOL_DEPTH:
                yield from symbols(item["children"], path, depth + 1)


def hover_text(answer: Any) -> str:
    contents = answer["contents"] if answer else []
    parts = contents if isinstance(contents, list) else [contents]
    return "\n\n".join(part if isinstance(part, str) else part["value"] for part in parts).strip()


def _file(uri: str) -> Path | str:
    return path_of(uri) or uri
