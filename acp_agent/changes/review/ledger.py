"""A project's tracked files, stored as one file each, and shared by all its sessions. Everything here blocks."""

import logging
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from acp_agent.changes.attribution import CHECKED_OUT, SAVED
from acp_agent.changes.disk import saved_version, status_of
from acp_agent.changes.journal import CallRecord
from acp_agent.changes.record import KEPT_DAYS, CheckpointError, FileStep, Version, same_content
from acp_agent.changes.repositories import Heads, Repositories
from acp_agent.changes.review.edits import LineEdit
from acp_agent.changes.review.layers import FileLines, Layer, LayeredFile, Pending, PendingHunk, peel
from acp_agent.changes.store import ContentStore, blob_id, locked, read_lines, replace_lines
from acp_agent.changes.text import as_text
from acp_agent.git.repository import git_folders, repository_root
from acp_agent.git.runner import GitError, read_objects
from acp_agent.shortening import short_hash
from acp_agent.workspace.files.disk import stamp
from acp_agent.workspace.files.reader import MAX_FILE_BYTES
from acp_agent.workspace.search.ignores import first_entries
from acp_agent.workspace.text.diffs import with_renames

log = logging.getLogger(__name__)

_MAX_SEARCHED_FILES = 500_000  # for one that the user has renamed
_SEARCH_SECONDS = 3.0
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\n")  # the id is also the store's


class Ledger:
    def __init__(self, store: ContentStore, project: Path, repositories: Repositories) -> None:
        self._store = store
        self._project = project
        self._folder = store.projects / short_hash(str(project))
        self._git = repositories.git
        self._heads = Heads(repositories)
        self._open: dict[Path, LayeredFile] = {}  # while the lock is held
        self._stored: dict[Path, list[Any]] = {}  # how those were found
        self._free: dict[Path, LayeredFile] = {}  # what is tracked at the paths where `_look` last saw no file
        self._unpaired: list[FileStep] = []  # what the latest call has created and deleted, which may become moves
        self.content = lru_cache(16)(self._content)

    def record(self, record: CallRecord) -> None:
        steps = [step for step in record.steps if step.risk not in (SAVED, CHECKED_OUT)]
        steps = [step for step in steps if not (step.is_ignored or step.writer == "background")]
        try:
            with self._locked(announce=True):
                for step in steps:
                    file = self._file(step.real)
                    head, file.stashes = self._heads.commit_and_stashes(step.real.parent)
                    file.path, file.identity, file.is_renamed = step.path, _identity(step.real), False
                    folders = [str(folder) for folder in step.real.parents if folder in record.new_folders]
                    layer = Layer(step.before, step.after, [], "" if record.moved_head else head, folders=folders)
                    self._add(step, layer, record)
                self._pair_moves(steps, record)
        except (CheckpointError, OSError) as error:
            log.warning("A change could not be added to the review: %s", error)

    def disown(self, real: Path, call: str) -> None:
        """What was recorded for that call was the user's save."""
        with self._locked(announce=True):
            file = self._file(real)
            file.forget({edit for edit in file.edits if edit.call == call})

    def paths(self, chosen: Collection[Path] | None) -> dict[Path, Path]:
        """The editor's name for each tracked file, by its real path. The other ends of moves are included."""
        if not self._folder.exists():
            return {}
        with self._locked():
            firsts = (line for file in self._folder.glob("*.jsonl") for line in islice(read_lines(file), 1))
            reals = [Path(first["real"]) for first in firsts] if chosen is None else list(chosen)
            reals += self._follow_renames(map(self._file, reals))
            found = {}
            for real in reals:
                if real not in found and (file := self._file(real)).layers:
                    found[real] = file.path
                    reals += [Path(layer.partner) for layer in file.layers if layer.partner]
            return found

    def look(self, seen: Mapping[Path, FileLines]) -> list[Pending]:
        """What is pending in these files, which are given by their real paths."""
        if not seen:
            return []
        with self._locked():
            return self._look(seen)

    def keep(self, seen: Mapping[Path, FileLines], ids: Collection[str]) -> None:
        with self._locked(announce=True):
            for pending in self._look(seen):
                if kept := [hunk for hunk in pending.hunks if hunk.id in ids]:
                    pending.forget(kept)
                    if rest := [hunk for hunk in pending.hunks if not (hunk.id in ids or hunk.note)]:
                        self._make_sure(pending, pending.now, pending.without(rest), [rest])

    def will_reject(self, seen: Mapping[Path, FileLines], ids: Collection[str]) -> None:
        with self._locked():
            for pending in self._look(seen):
                rejected = [hunk for hunk in pending.hunks if hunk.id in ids]
                for edit in (edit for hunk in rejected for edit in hunk.edits):
                    edit.is_gone = True
                if rejected and pending.sources and (rejected[0].note or not pending.now.version):
                    # It comes back under its first name, and is not missed under those that it has left.
                    for file in pending.sources[:-1] + [pending.file] * (not pending.now.version):
                        file.layers = []
                if rejected and pending.now.version and pending.base.version and not rejected[0].note:
                    rest = [hunk for hunk in pending.hunks if not (hunk.id in ids or hunk.note)]
                    self._make_sure(pending, pending.without(rejected), pending.base, [rejected, rest])

    def stored(self, content: FileLines, pending: Pending | None = None) -> Version | None:
        """Put it in the store. `pending` has the earlier versions of a notebook."""
        if content.version is None or content.kind == "binary":
            return content.version
        earlier = []
        if pending and content.notebook:
            earlier = [self.content(pending.file.path, layer.before) for layer in pending.layers]
            exact = next((each.version for each in earlier[::-1] if each.lines == content.lines), None)
            if exact and pending.now.version in (layer.after for layer in pending.layers):  # nobody else has changed it
                return exact._replace(mode=content.version.mode)
        return content.version._replace(blob=self._store.put(content.encode(earlier)))

    def announce(self) -> None:
        """Have every window list again."""
        (self._folder / "changed").write_bytes(os.urandom(8))

    def signature(self) -> object:
        """It differs after a change or a decision in any window, and after HEAD has moved."""
        own = git_folders(self._project)[0]
        return [stamp(path) for path in (self._folder / "changed", own / "HEAD", own / "logs/HEAD")]

    def _make_sure(self, pending: Pending, text: FileLines, base: FileLines, parts: list[list[PendingHunk]]) -> None:
        """After a decision, peeling `text` must give `base`. If it would not, each part of the hunks becomes a layer.

        That happens where one edit shows as several hunks, and among lines that repeat.
        """
        if list(self._peel(pending.file, text).base.lines) == list(base.lines):
            return
        pending.forget([hunk for part in parts for hunk in part])
        before, edits = self.stored(pending.base, pending), list[LineEdit]()
        head, _ = self._heads.commit_and_stashes(pending.file.real.parent)
        for part in filter(None, parts):
            others = [hunk for other in parts if other is not part for hunk in other]
            version = self.stored(pending.without(others) if others else pending.now, pending)
            edits = [hunk.as_edit(others) for hunk in part]
            pending.file.layers.append(Layer(before, version, edits, head))
        rest = set(edits if parts[-1] else ())  # only the last part stays pending. No other edit may claim lines
        while stray := [
            each
            for each in self._peel(pending.file, text).found
            if (each.lines or each.end > each.start) and rest.isdisjoint(each.edits)
        ]:
            pending.forget(stray)

    def _peel(self, file: LayeredFile, now: FileLines) -> Pending:
        return peel(file, now, partial(self.content, file.path), self._free.get)

    def _look(self, seen: Mapping[Path, FileLines]) -> list[Pending]:
        def is_left_behind(real: Path) -> bool:
            return real in self._free and any(each.partner and not each.after for each in self._file(real).layers)

        self._note_commits(map(self._file, seen))
        self._free = {real: self._file(real) for real, content in seen.items() if not content.version}
        listed, moved = [], set[LayeredFile]()
        for real in sorted(seen, key=is_left_behind):  # a move's old path is listed as part of its new one
            if (file := self._file(real)) in moved:
                continue
            pending = self._peel(file, seen[real])
            moved.update(pending.sources)
            typed = {edit: each.typed for each in pending.found for edit in each.edits}
            for edit in (edit for layer in pending.layers for edit in layer.edits):
                edit.is_gone, edit.last_seen = edit not in typed, typed.get(edit, edit.last_seen)
            file.identity = _identity(real) if pending.hunks else []
            if pending.hunks:
                listed.append(pending)
            elif _lines_of(file) == self._stored[real] and self._is_old(real):
                file.layers = []
        bases = {**seen, **{pending.file.real: pending.base for pending in listed}}
        for pending in (each for each in listed if each.status == "created"):
            pending.hunks[0].is_mixed |= any(self._is_only_copy(layer, bases) for layer in pending.layers)
        return sorted(listed, key=lambda pending: pending.path)

    def _is_only_copy(self, layer: Layer, bases: Mapping[Path, FileLines]) -> bool:
        """Whether the layer moved a file here, and the user has since put something else under its old name."""
        there = bases.get(old := Path(layer.partner), FileLines())
        if not (layer.after and there.version) or same_content(there.version, layer.after):
            return False
        lines = set(self.content(old, layer.after).lines)
        gone = {edit.id for edit in self._file(old).edits if edit.is_gone}
        return layer.edits[0].id in gone and len(lines.intersection(there.lines)) * 2 <= len(lines)

    def _add(self, step: FileStep, layer: Layer, record: CallRecord) -> None:
        file = self._file(step.real)
        if not (file.layers and layer.head):
            file.checked = layer.head
        edit = partial(LineEdit, prompt=record.prompt, call=record.call, is_mixed=bool(step.risk))
        file.add(layer, partial(self.content, file.path), edit)

    def _pair_moves(self, steps: Sequence[FileStep], record: CallRecord) -> None:
        """A tool reports the two halves of a move one after the other."""
        halves = [step for step in (*self._unpaired, *steps) if step.call == record.call]
        self._unpaired = halves = [step for step in halves if not (step.before and step.after)]
        if len({step.after is None for step in halves}) < 2:
            return
        by_path = {str(step.path): step for step in halves}
        for change in with_renames(as_text(self._store, by_path.values())):
            if not change.source:
                continue
            old, new = by_path.pop(change.source), by_path.pop(change.path)
            left, arrived = self._file(old.real).layers, self._file(new.real).layers
            is_name_taken = self._peel(replace(self._file(new.real), layers=arrived[:-1]), FileLines()).edits
            if left and arrived and left[-1].after is None and arrived[-1].before is None and not is_name_taken:
                created = arrived.pop()
                self._add(new, moved := replace(created, after=old.before, partner=str(old.real)), record)
                left[-1].partner, left[-1].edits[0].id = str(new.real), moved.edits[0].id
                if old.before != new.after:
                    self._add(new, replace(created, before=old.before), record)
        self._unpaired = list(by_path.values())

    def _follow_renames(self, files: Iterable[LayeredFile]) -> list[Path]:
        """Search once for the files that the user has taken away, and return their new paths.

        The layers also stay at the old path while that is free, since the move may turn out to be a running command's.
        """
        missing = {tuple(file.identity): file for file in files if file.identity and not os.path.lexists(file.real)}
        renamed = []
        for real in first_entries(self._project, _MAX_SEARCHED_FILES, _SEARCH_SECONDS) if missing else ():
            old = missing.get(tuple(_identity(real)))
            if old and not real.is_symlink():
                new = self._file(real)
                new.layers, new.checked, new.stashes = deepcopy(old.layers), old.checked, old.stashes
                old.is_renamed = True
                renamed.append(real)
                self.announce()
        for file in missing.values():
            file.identity = []
        return renamed

    def _note_commits(self, files: Iterable[LayeredFile]) -> None:
        """Search HEAD for the edits of each file that it has changed since they were made."""
        by_top: dict[Path, list[LayeredFile]] = {}
        for file in files:
            if (top := repository_root(file.real.parent, git_only=True)) and "\n" not in str(file.real):
                by_top.setdefault(top, []).append(file)
        for top, inside in by_top.items():
            git, (head, stashes) = self._git(top), self._heads.commit_and_stashes(top)
            due = (file for file in inside if (file.checked, file.stashes) != (head, stashes))
            names = {file: file.real.relative_to(top).as_posix() for file in due}
            if not (head and names):
                continue
            with suppress(GitError):
                blobs = dict(read_objects(git, [f"{head}:{name}" for name in names.values()]))
                dirty = set(git.without_filters().records("diff-index", "--name-only", "--ignore-submodules", head))
                bases = {layer.head for file in names for layer in file.layers if layer.head}
                ancestors = {"", *(each for each in bases if git.ask("merge-base", each, head) == each)}
                pairs = dict.fromkeys(bases, head) | {each: f"{each}^" for each in stashes}
                listings = {one: git.ask("diff-tree", "-z", "-r", "--name-only", one, to) for one, to in pairs.items()}
                changed = {(each, top / name) for each, listing in listings.items() for name in listing.split("\0")}
                for file, name in names.items():
                    new = set(stashes).difference(file.stashes)
                    is_stashed = name not in dirty and any((each, file.real) in changed for each in new)
                    layers = [each for each in file.layers if is_stashed or each.may_be_committed(file.real, changed)]
                    data = blobs.get(f"{head}:{name}")
                    committed = self._committed(file, layers, data, is_clean=name not in dirty)
                    # A commit on top of an edit keeps it. Another branch that has the same text only hides it,
                    # and so does a stash. That is looked at again each time, since `git stash apply` moves no ref.
                    for edit in file.edits:
                        edit.is_committed = False
                    for edit in peel(replace(file, layers=layers), committed, partial(self.content, file.path)).edits:
                        edit.is_committed = True
                    if not is_stashed:
                        kept = (edit for each in layers if each.head in ancestors for edit in each.edits)
                        file.forget({edit for edit in kept if edit.is_committed})
                    is_hidden = is_stashed and any(edit.is_committed for edit in file.edits)
                    file.checked, file.stashes = ("", file.stashes) if is_hidden else (head, stashes)

    def _committed(self, file: LayeredFile, layers: list[Layer], data: bytes | None, *, is_clean: bool) -> FileLines:
        """HEAD's `data` as it would be on the disk. Filters are the repository's programs, so none is run."""
        if data is None or not layers:
            return FileLines()
        latest = next((layer.after for layer in reversed(layers) if layer.after), Version(""))
        if pointer := _LFS_POINTER.match(data):
            return self.content(file.path, latest._replace(blob=pointer[1].decode()))
        with suppress(OSError):
            if is_clean:
                return self.content(file.path, saved_version(self._store, file.real, status_of(file.real)))
        lines = self.content(file.path, latest).lines if latest.blob else ()
        if lines and lines[0].endswith("\r\n") and b"\r" not in data:  # git has converted them
            data = data.replace(b"\n", b"\r\n")
        version = latest._replace(blob=blob_id(data))
        return FileLines(version) if version.is_link else FileLines.of(file.path, version, data)

    def _content(self, path: Path, version: Version | None) -> FileLines:
        if version and not version.is_link and self._store.size(version.blob) <= MAX_FILE_BYTES:
            with suppress(CheckpointError):  # one damaged copy must not hide the other files
                return FileLines.of(path, version, self._store.get(version.blob))
        return FileLines(version)

    @contextmanager
    def _locked(self, *, announce: bool = False) -> Iterator[None]:
        """The files that are changed in this block are stored at its end."""
        self._store.make_folder(self._folder)
        with locked(self._folder.with_suffix(".lock")):
            self._open, self._stored = {}, {}
            yield
            for real, file in self._open.items():
                file.forget(set())
                if not file.layers:
                    self._place(real).unlink(missing_ok=True)
                elif (lines := _lines_of(file)) != self._stored[real]:
                    replace_lines(self._place(real), lines)
            if announce:
                self.announce()

    def _file(self, real: Path) -> LayeredFile:
        if real not in self._open:
            self._open[real] = LayeredFile(real, real)
            with suppress(FileNotFoundError, ValueError):
                first, *layers = read_lines(self._place(real))
                first |= {"path": Path(first["path"]), "real": real}
                file = LayeredFile(**first, layers=list(map(_layer, layers)))
                if not (file.is_renamed and os.path.lexists(real)):
                    self._open[real] = file
            self._stored[real] = _lines_of(self._open[real])
        return self._open[real]

    def _place(self, real: Path) -> Path:
        return self._folder / f"{blob_id(os.fsencode(real))[:32]}.jsonl"

    def _is_old(self, real: Path) -> bool:
        return not self._file(real).layers or time.time() - self._place(real).stat().st_mtime > KEPT_DAYS * 86_400


def _identity(real: Path) -> list[int]:
    """The inode, the size and the time of the last write. An inode alone may be given to another file."""
    return list(found[:3]) if (found := stamp(real)) else []


def _lines_of(file: LayeredFile) -> list[Any]:
    layers = (vars(layer) | {"edits": [dict(vars(edit)) for edit in layer.edits]} for layer in file.layers)
    return [{name: value for name, value in vars(file).items() if name != "layers"}, *layers]


def _layer(stored: dict[str, Any]) -> Layer:
    before, after = (version and Version(*version) for version in (stored.pop("before"), stored.pop("after")))
    return Layer(before, after, [LineEdit(**edit) for edit in stored.pop("edits")], **stored)
