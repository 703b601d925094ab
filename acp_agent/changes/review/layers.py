"""What is pending in one file. Everything here blocks.

Theory of operation
-------------------

The review stores what the agent did, and never what is pending. Each recorded step becomes a layer: the version that
the agent left, and the edits that led to it. To list a file, `peel` starts from the text that the user sees and takes
the layers out of it, the newest first. What remains is the base, and the hunks are its differences from that text.

So nothing has to follow the user. An edit whose text is not in the file is not found, and it is found again when an
undo, a redo or `git stash pop` brings the text back. Reject only changes the file. Keep and a commit forget edits.

A step that has no lines to compare is a whole layer, with one edit that is found only in the very version that the
agent left. A move is a deletion and a creation that name each other. While the old path is free, peeling goes on from
the creation into the old path's layers.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from acp_agent.changes.record import Version, same_content
from acp_agent.changes.review.edits import Found, LineEdit, carry, find
from acp_agent.shortening import short_hash
from acp_agent.workspace.text.charsets import BOM, decode
from acp_agent.workspace.text.diffs import blocks_between, spliced, split_lines
from acp_agent.workspace.text.notebooks import Notebook, parse_notebook

_CELL_BREAK = "\x1e"  # stands for a line break inside a cell
MAX_GONE_LAYERS = 30  # each costs a diff at every listing

_Content = Callable[[Version | None], "FileLines"]
_FreePath = Callable[[Path], "LayeredFile | None"]  # gives what is tracked at a path, if there is no file there now


class FileLines(NamedTuple):
    """Lines keep their endings and the BOM, so that taking a change out gives exact bytes. A cell is one line."""

    version: Version | None = None  # None: there is no file. It gives the mode, while `lines` may have moved on
    kind: Literal["text", "notebook", "binary"] = "binary"
    lines: Sequence[str] = ()
    codec: str = "utf-8"  # also for legacy encodings, since two versions of a file may be guessed differently
    encoding: str = "utf-8"  # in which the lines are shown
    notebook: Notebook | None = None

    @classmethod
    def of(cls, path: PurePath, version: Version, data: bytes) -> "FileLines":
        if (decoded := decode(data)) is None:
            return cls(version)
        if notebook := parse_notebook(path, decoded.text):
            cells = [f"{kind} {source.replace(chr(10), _CELL_BREAK)}\n" for kind, source in notebook.cells]
            return cls(version, "notebook", cells, notebook=notebook)
        codec, encoding = decoded.charset.line_codec, decoded.charset.encoding
        return cls(version, "text", split_lines(data.decode(codec, "surrogateescape")), codec, encoding)

    def encode(self, earlier: Iterable["FileLines"] = ()) -> bytes:
        """A cell that comes back has the outputs that it had in an `earlier` version."""
        text = "".join(self.lines)
        if self.notebook:
            others = [each.notebook for each in earlier if each.notebook]
            text = self.notebook.with_cells(list(map(_cell, self.lines)), others)
        return text.encode(self.codec, "surrogateescape")

    def shown(self, lines: Sequence[str]) -> str:
        """Some of its lines, as an editor has them."""
        if self.notebook:
            return "\n".join(_cell(line)[1] for line in lines)
        text = "".join(lines).encode(self.codec, "surrogateescape").decode(self.encoding, "replace")
        return text.removeprefix(BOM).replace("\r\n", "\n")


def _cell(line: str) -> tuple[str, str]:
    kind, _, source = line.removesuffix("\n").partition(" ")
    return kind, source.replace(_CELL_BREAK, "\n")


@dataclass(eq=False)
class Layer:
    before: Version | None
    after: Version | None
    edits: list[LineEdit]
    head: str  # the commit on which it was made
    is_whole: bool = False
    partner: str = ""  # the real path at the other end of a move
    folders: Sequence[str] = ()  # that were made for the file

    def may_be_committed(self, real: Path, changed: Collection[tuple[str, Path]]) -> bool:
        """`changed` has each commit with the files in which HEAD differs. A move's old name may be unknown to git."""
        paths = [real, Path(self.partner)] if self.partner and not self.after else [real]
        return not self.head or any((self.head, path) in changed for path in paths)


@dataclass(eq=False)
class PendingHunk:
    start: int
    added: Sequence[str]
    removed: Sequence[str]
    edits: Sequence[LineEdit]  # the newest first
    is_mixed: bool = False
    note: str = ""  # if it is about the file, and not about lines
    id: str = ""

    def as_edit(self, without: Sequence["PendingHunk"]) -> LineEdit:
        start = self.start + sum(len(each.removed) - len(each.added) for each in without if each.start < self.start)
        end = start + len(self.added)
        return replace(self.edits[0], start=start, end=end, removed=self.removed, is_mixed=self.is_mixed, last_seen="")


@dataclass(eq=False)
class LayeredFile:
    path: Path
    real: Path
    layers: list[Layer] = field(default_factory=list)
    checked: str = ""  # the commit that was last searched for its edits
    stashes: Sequence[str] = ()  # that are known not to have taken its edits away
    identity: list[int] = field(default_factory=list)  # by which it is found again if the user renames it
    is_renamed: bool = False  # its layers have gone on to another path

    @property
    def edits(self) -> set[LineEdit]:
        return {edit for layer in self.layers for edit in layer.edits}

    def add(self, layer: Layer, content: _Content, edit: Callable[..., LineEdit]) -> None:
        """Work out the layer's edits, and put it on top. `edit` is given a start, an end and the removed lines."""
        old, new = content(layer.before), content(layer.after)
        # An edit that was taken back and is now made again would still claim its text once the new one is kept.
        if absent := self.edits.difference(peel(self, old, content).edits):
            self.forget(absent.intersection(peel(self, new, content).edits))
        if old.version and self.layers and not self.layers[-1].after:  # the deleted file has come back
            self.layers.pop()
        if old.version and new.version and old.version.mode != new.version.mode and old.kind == new.kind != "binary":
            chmod = replace(layer, after=old.version._replace(mode=new.version.mode), is_whole=True)
            self.layers.append(replace(chmod, edits=[edit(0, 0, ())]))
            if same_content(old.version, new.version):
                return
        blocks = blocks_between(old.lines, new.lines)
        is_comparable = not old.version or (old.kind, old.codec) == (new.kind, new.codec)
        layer.is_whole = new.kind == "binary" or not (is_comparable and blocks)
        edits = [edit(block.new_start, block.new_end, block.old) for block in blocks]
        layer.edits = [edit(0, 0, ())] if layer.is_whole else edits
        top = self.layers[-1] if self.layers else None
        # A layer that this step leaves alone joins it, so that a hundred edits do not cost a hundred diffs. It does so
        # whole or not at all: what stayed behind would no longer meet its own version, and be found only by a guess.
        is_text = top and top.before and not (top.is_whole or layer.is_whole) and old.kind == "text"
        if is_text and top and (top.head, top.after) == (layer.head, layer.before) and carry(top.edits, blocks):
            layer.edits = sorted(edits + self.layers.pop().edits, key=lambda each: each.start)
        self.layers.append(layer)

    def forget(self, edits: set[LineEdit]) -> None:
        for layer in self.layers:
            layer.edits = [edit for edit in layer.edits if edit not in edits]
        gone = [layer for layer in self.layers if layer.edits and all(edit.is_gone for edit in layer.edits)]
        self.layers = [layer for layer in self.layers if layer.edits and layer not in gone[:-MAX_GONE_LAYERS]]


class _Span(NamedTuple):
    """Where some edits are in the text that the user sees, and how many lines taking them out adds."""

    start: int
    end: int
    growth: int
    found: list[Found]


@dataclass(eq=False)
class Pending:
    """A file as the user sees it, and what peeling found in it."""

    file: LayeredFile
    now: FileLines
    base: FileLines
    layers: list[Layer] = field(default_factory=list)  # that were searched
    found: list[Found] = field(default_factory=list)  # the newest first
    sources: list[LayeredFile] = field(default_factory=list)  # from which it was moved, the first one last
    hunks: list[PendingHunk] = field(default_factory=list)

    @property
    def status(self) -> str:
        if not (self.base.version and self.now.version):
            return "created" if self.now.version else "deleted"
        return "moved" if self.sources else "modified"

    @property
    def path(self) -> Path:
        """A file that was moved and then deleted is missed where it used to be."""
        return (self.sources[-1] if self.sources and not self.now.version else self.file).path

    @property
    def kind(self) -> str:
        kinds = {each.kind for each in (self.base, self.now) if each.version}
        return kinds.pop() if len(kinds) == 1 else "binary"

    @property
    def edits(self) -> list[LineEdit]:
        return [edit for each in self.found for edit in each.edits]

    def forget(self, parts: Sequence[PendingHunk | Found]) -> None:
        for file in (self.file, *self.sources):
            file.forget({edit for each in parts for edit in each.edits})

    def without(self, hunks: Sequence[PendingHunk]) -> FileLines:
        if len(hunks) == len(self.hunks):
            return self.base
        lines = spliced(self.now.lines, ((h.start, h.start + len(h.added), h.removed) for h in hunks))
        return (self.base if hunks[0].note else self.now)._replace(lines=lines)


def peel(file: LayeredFile, now: FileLines, content: _Content, free_path: _FreePath = lambda real: None) -> Pending:
    pending, stack, spans = Pending(file, now, now), list(file.layers), list[_Span]()
    size, is_remnant = len(now.lines), False
    starts, ends = list(range(size + 1)), list(range(1, size + 1))  # where in `now` each line of the base comes from
    while stack:
        pending.layers.append(layer := stack.pop())
        base, found = _take_out(layer, pending.base, content, is_remnant=is_remnant)
        is_remnant = layer.before is None if found else is_remnant
        source = free_path(Path(layer.partner)) if found and layer.partner and layer.after else None
        ids = [each.edits[0].id for each in source.layers] if source else []
        if source and layer.edits[0].id in ids and source not in pending.sources:
            *stack, deletion = source.layers[: ids.index(layer.edits[0].id) + 1]
            pending.sources.append(source)
            is_remnant = False
            pending.found.append(Found(0, 0, (), [*layer.edits, *deletion.edits], found[0].typed))
            continue
        pending.base = base
        pending.found += found
        for each in reversed(found):
            start, end, count = each.start, each.end, len(each.lines)
            if count or end > start:
                last = ends[end - 1] if end > start else starts[start]
                span = _Span(starts[start], last, count - (end - start), [each])
                starts[start:end], ends[start:end] = [span.start] * count, [span.end] * count
                spans.append(span)
    pending.hunks = _hunks(pending, spans)
    return pending


def _take_out(layer: Layer, now: FileLines, content: _Content, *, is_remnant: bool) -> tuple[FileLines, list[Found]]:
    """A remnant is what the user has typed in the agent's new file. It goes below the file that had that name."""
    edits, before, after = [edit for edit in layer.edits if not edit.is_committed], layer.before, layer.after
    if edits and is_remnant and now.version and not after:
        old = content(before)
        if (old.kind, old.codec) != (now.kind, now.codec) or not all(line.endswith("\n") for line in old.lines[-1:]):
            return old, [Found(0, len(now.lines), old.lines, edits, is_mixed=True)]
        return now._replace(lines=[*old.lines, *now.lines]), [Found(0, 0, old.lines, edits)]
    if not edits or (after is None) != (now.version is None):
        return now, []
    if before and after and now.version and same_content(before, after) and layer.is_whole:
        if now.version.mode != after.mode:
            return now, []
        return now._replace(version=now.version._replace(mode=before.mode)), [Found(0, 0, (), edits)]
    written = content(after)
    if layer.is_whole:
        is_comparable = now.kind == written.kind == "text" and now.codec == written.codec
        if not (is_comparable or same_content(now.version, after)) or list(now.lines) != list(written.lines):
            return now, []
        return (old := content(before)), [Found(0, len(now.lines), old.lines, edits)]
    found = list(find(edits, written.lines, now.lines)) if now.kind == written.kind else []
    lines = spliced(now.lines, (each[:3] for each in found))
    if found and before is None and not "".join(lines).strip():
        return FileLines(), [found[0]._replace(start=0, end=len(now.lines), lines=())]
    return now._replace(lines=lines), found


def _hunks(pending: Pending, spans: list[_Span]) -> list[PendingHunk]:
    now, base, edits = pending.now, pending.base, pending.edits
    is_mixed = any(each.is_mixed for each in pending.found) or any(edit.is_mixed for edit in edits)
    if not edits or not (now.version or base.version):
        return []
    if pending.kind == "binary" or not (now.version and base.version):
        is_lines = pending.kind == "text" and (now.lines or base.lines)
        note = "" if is_lines else f"{'Empty file' if pending.kind == 'text' else 'File'} {pending.status}"
        added, removed = (now.lines, base.lines) if is_lines else ((), ())
        is_changed = now.version != base.version or pending.sources
        hunks = [PendingHunk(0, added, removed, edits, is_mixed, note)] if is_changed else []
    else:
        hunks = list(_line_hunks(pending, spans))
        whole = [edit for layer in pending.layers if layer.is_whole for edit in layer.edits if edit in edits]
        if pending.sources:
            hunks.insert(0, PendingHunk(0, (), (), edits, is_mixed, "Moved"))
        elif note := _change_of_format(base, now):
            hunks.insert(0, PendingHunk(0, (), (), whole, note=note))
    counts = Counter[str]()
    for hunk in hunks:
        name = f"{pending.file.real} {hunk.edits[0].id} {hunk.note or ''.join(hunk.removed or hunk.added)}"
        hunk.id = short_hash(f"{name} {counts[name]}", 16)
        counts[name] += 1
    return hunks


def _change_of_format(base: FileLines, now: FileLines) -> str:
    assert base.version and now.version
    if base.version.mode != now.version.mode:
        return f"Mode changed from {base.version.mode or 0:o} to {now.version.mode or 0:o}"
    if base.codec != now.codec:
        return f"Encoding changed from {base.encoding} to {now.encoding}"
    return "Outputs or metadata changed" if base.notebook and base.version != now.version else ""


def _line_hunks(pending: Pending, spans: list[_Span]) -> Iterator[PendingHunk]:
    """Edits that touch each other are compared as one."""
    groups: list[_Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if groups and span.start <= groups[-1].end:
            last = groups.pop()
            span = _Span(last.start, max(last.end, span.end), last.growth + span.growth, last.found + span.found)
        groups.append(span)
    shift, age = 0, {edit: index for index, edit in enumerate(pending.edits)}
    for start, end, growth, found in groups:
        edits = sorted((edit for each in found for edit in each.edits), key=age.__getitem__)
        is_mixed = any(each.is_mixed for each in found) or any(edit.is_mixed for edit in edits)
        old, new = pending.base.lines[start + shift : end + shift + growth], pending.now.lines[start:end]
        for block in blocks_between(old, new):
            cells = max(len(block.old), len(block.new)) if pending.now.notebook else 0
            parts = [slice(cell, cell + 1) for cell in range(cells)] or [slice(0, None)]
            for part in parts:
                at = start + block.new_start + min(part.start, len(block.new))
                yield PendingHunk(at, block.new[part], block.old[part], edits, is_mixed)
        shift += growth
