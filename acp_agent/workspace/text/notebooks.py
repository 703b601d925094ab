"""Shows a Jupyter notebook as text with a marker line for each cell, and turns edits of that text back into JSON.

Only the JSON of what changed is rewritten. Every other byte stays, so outputs and metadata are kept.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from acp_agent.workspace.text.diffs import split_lines
from acp_agent.workspace.text.matching import Mismatch, most_similar

MAX_OUTPUT_CHARACTERS = 1500  # for each cell
EMPTY_NOTEBOOK = '{\n "cells": [],\n "metadata": {},\n "nbformat": 4,\n "nbformat_minor": 5\n}\n'

_MARKER = re.compile(r"^# %% \[(?:cell (\d{1,9})|new cell)\] (code|markdown|raw|output)$\n?", re.MULTILINE)
_BROKEN_MARKER = re.compile(r"# %% \[(?:new )?cell\b")
_BASE64 = re.compile(r"(?<=base64,)[A-Za-z0-9+/=]{100,}|[A-Za-z0-9+/]{400,}=*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_SEPARATORS = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()
_MIN_SIMILARITY = 60  # percent, for a renumbered cell to count as an edit of an old one
_SET_ASIDE = "acp_agent_set_aside"  # in a cell's metadata: what its present type cannot hold


class _Value(NamedTuple):
    """A JSON value, and where it stands in the text."""

    value: Any
    start: int
    end: int


def parse_notebook(path: PurePath, text: str | None) -> "Notebook | None":
    """None unless this is a valid notebook in format 4."""
    if path.suffix.lower() != ".ipynb" or text is None:
        return None
    try:
        return Notebook(text)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


class Notebook:
    def __init__(self, text: str) -> None:
        self._text = text
        top = json.loads(text)
        self._has_ids = (top["nbformat"], top.get("nbformat_minor", 0)) >= (4, 5)
        self._list = _member(text, text.index("{"), "cells")
        if not (isinstance(self._list.value, list) and all(map(_is_cell, self._list.value))):
            raise TypeError("These are not the cells of a notebook.")
        self._cells = list(_children(text, self._list.start))
        self.cells = [(cell.value["cell_type"], "".join(cell.value["source"])) for cell in self._cells]
        _, line_break, line = text[: self._list.start].rpartition("\n")
        self._step = line.removesuffix(line.lstrip(" \t")) if line_break else None  # None: the JSON is on one line

    def sources(self) -> str:
        """The text that edits are made in."""
        return "".join(_section(number, *source) for number, source in enumerate(self.cells, start=1))

    def with_outputs(self) -> str:
        """The text that is read."""
        sections = []
        for number, (cell, source) in enumerate(zip(self._cells, self.cells, strict=True), start=1):
            sections.append(_section(number, *source))
            if output := _outputs(cell.value.get("outputs")):
                sections.append(_section(number, "output", output))
        return _BASE64.sub("[base64 left out]", "".join(sections))

    def rewritten(self, sources: str) -> str:
        """The JSON for an edited `sources()`. Raises Mismatch."""
        if any(_BROKEN_MARKER.search(source) for _, source in self.cells):
            raise Mismatch("a cell contains text that looks like a cell marker. Change this notebook with a command.")
        before, *parts = _MARKER.split(sources)
        if before.strip() or any(map(_BROKEN_MARKER.search, parts[2::3])):
            raise Mismatch("each cell must start with a line of its own, like `# %% [new cell] code` (or markdown).")
        if "output" in parts[1::3]:
            raise Mismatch("outputs cannot be edited. Run the notebook to change them.")
        kinds, bodies = parts[1::3], [body.removesuffix("\n") for body in parts[2::3]]
        claims = {at: int(number) - 1 for at, number in enumerate(parts[::3]) if number}
        origins = _origins(claims, bodies, [_as_shown(source) for _, source in self.cells])
        return self._with([self._cell(origins.get(at), kinds[at], body) for at, body in enumerate(bodies)])

    def with_cells(self, wanted: Iterable[tuple[str, str]], earlier: Iterable["Notebook"]) -> str:
        """The JSON for these kinds and sources. A cell keeps the outputs that it has here, or had `earlier`."""
        known: dict[tuple[str, str], list[str]] = {}
        for notebook in (self, *earlier):
            taken = Counter(text for texts in known.values() for text in texts)  # an id must not come twice
            for key, cell in zip(notebook.cells, notebook._cells, strict=True):
                text = notebook._text[cell.start : cell.end]
                taken[text] -= 1
                if taken[text] < 0:
                    known.setdefault(key, []).append(text)
        return self._with([known[key].pop(0) if known.get(key) else self._new_cell(*key) for key in wanted])

    def _with(self, cells: list[str]) -> str:
        """The white space around and between the cells stays as the file has it."""
        text, old, start, end = self._text, self._cells, self._list.start + 1, self._list.end - 1
        first = text[start : old[0].start] if old else self._line_break(2)
        last = text[old[-1].end : end] if old else self._line_break(1)
        between = text[old[0].end : old[1].start] if old[1:] else f",{first}"
        return text[:start] + (first + between.join(cells) + last if cells else "") + text[end:]

    def _cell(self, origin: int | None, kind: str, source: str) -> str:
        if origin is None:
            return self._new_cell(kind, source)
        cell, (old_kind, old_source) = self._cells[origin], self.cells[origin]
        if kind != old_kind:
            return self._dump(_retyped(cell.value, kind) | {"source": split_lines(source)}, depth=2)
        if source == _as_shown(old_source):
            return self._text[cell.start : cell.end]
        old = _member(self._text, cell.start, "source")
        new = self._dump(source if isinstance(old.value, str) else split_lines(source), depth=3)
        return self._text[cell.start : old.start] + new + self._text[old.end : cell.end]

    def _new_cell(self, kind: str, source: str) -> str:
        cell = _retyped({"source": split_lines(source)}, kind)
        if self._has_ids:
            cell["id"] = os.urandom(4).hex()
        return self._dump(cell, depth=2)

    def _dump(self, value: Any, depth: int) -> str:
        text = json.dumps(value, indent=self._step, ensure_ascii=False, sort_keys=True)
        # Half of a surrogate pair can be written only as an escape.
        return text.replace("\n", self._line_break(depth)).encode(errors="backslashreplace").decode()

    def _line_break(self, depth: int) -> str:
        return "" if self._step is None else "\n" + self._step * depth


def _is_cell(value: Any) -> bool:
    match value:
        case {"cell_type": "code" | "markdown" | "raw"}:
            metadata = value.get("metadata") or {}
            return isinstance(metadata, dict) and isinstance(metadata.get(_SET_ASIDE, {}), dict)
    return False


def _origins(claims: dict[int, int], new: list[str], old: list[str]) -> dict[int, int]:
    """Which old cell each new one is, by their indexes. `claims` has what the markers say.

    Models renumber cells, and then only the text can tell.
    """
    unclaimed, left = dict(enumerate(old)), dict(enumerate(new))
    kept = {at: index for at, index in claims.items() if unclaimed.get(index) == left[at]}
    gone = {old[index] for index in unclaimed.keys() - kept.values() if old[index].strip()}
    has_moved = any(left[at] in gone for at in left.keys() - kept.keys())
    if not has_moved and len(unclaimed.keys() & claims.values()) == len(claims):
        return claims
    origins = {}
    for least in (100, _MIN_SIMILARITY):
        for index, source in list(unclaimed.items()):
            if (at := most_similar(source, left, least)) is not None:
                origins[at] = index
                del left[at], unclaimed[index]
    if unclaimed and left.keys() & claims.keys():
        raise Mismatch("it is unclear which cell is which. Keep each cell's number, and mark a new one `[new cell]`.")
    return origins


def _retyped(old: dict[str, Any], kind: str) -> dict[str, Any]:
    """Only code may have outputs, and only other cells attachments. The rest waits for a change back."""
    metadata = dict(old.get("metadata") or {})
    cell = {**metadata.pop(_SET_ASIDE, {}), **old, "cell_type": kind, "metadata": metadata}
    unfit = ("attachments",) if kind == "code" else ("execution_count", "outputs")
    if set_aside := {name: value for name in unfit if (value := cell.pop(name, None))}:
        metadata[_SET_ASIDE] = set_aside
    return {"execution_count": None, "outputs": [], **cell} if kind == "code" else cell


def _children(text: str, start: int) -> Iterator[_Value]:
    """The items of the array that opens at `start`; for an object, its keys and values in turn."""
    position = start + 1
    while (gap := _SEPARATORS.match(text, position)) and text[gap.end()] not in "]}":
        value, position = _DECODER.raw_decode(text, gap.end())
        yield _Value(value, gap.end(), position)


def _member(text: str, start: int, name: str) -> _Value:
    children = _children(text, start)
    return {key.value: value for key, value in zip(children, children, strict=True)}[name]


def _section(number: int, kind: str, text: str) -> str:
    return f"# %% [cell {number}] {kind}\n{_as_shown(text)}\n"


def _as_shown(source: str) -> str:
    """Edits are matched against LF text, and half of a surrogate pair cannot be written."""
    return source.replace("\r\n", "\n").encode(errors="replace").decode()


def _outputs(outputs: Any) -> str:
    texts = map(_output, outputs if isinstance(outputs, list) else ())
    text = _COLOUR.sub("", "\n".join(each.removesuffix("\n") for each in texts if each))
    text, half = _BASE64.sub("[base64 left out]", text), MAX_OUTPUT_CHARACTERS // 2
    if len(text) > MAX_OUTPUT_CHARACTERS:
        return f"{text[:half]}\n[{len(text) - 2 * half:,} characters of output left out]\n{text[-half:]}"
    return text


def _output(output: Any) -> str:
    match output:
        case {"text": str() | list() as text}:
            return "".join(map(str, text))
        case {"ename": name, "evalue": value}:
            traceback = output.get("traceback")
            return "\n".join(map(str, traceback)) if traceback and isinstance(traceback, list) else f"{name}: {value}"
        case {"data": dict(data)}:
            others = "".join(f" [{kind} left out]" for kind in data if kind != "text/plain")
            return (_output({"text": data.get("text/plain")}) + others).strip(" ")
    return ""
