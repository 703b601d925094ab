"""What the model believes files to hold, and how they have come to differ from that."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from acp_agent.workspace.files.disk import Stamp, stamp
from acp_agent.workspace.files.reader import Snapshot
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.text.diffs import Hunk, changed_runs

MAX_WATCHED_FILES = 200
MAX_WATCHED_CHARACTERS = 32_000_000
BINARY = "(binary data)\n"


@dataclass(frozen=True, slots=True)
class _OwnWork:
    """The lines, hashed, that the agent has added to a file and removed from it."""

    created: bool
    added: frozenset[int] = frozenset()
    removed: frozenset[int] = frozenset()

    def including(self, runs: list[Hunk]) -> "_OwnWork":
        taken = {hash(line) for run in runs for line in set(run.old).difference(run.new)}
        brought = {hash(line) for run in runs for line in set(run.new).difference(run.old)}
        return _OwnWork(self.created, self.added | brought, self.removed | taken)

    def is_undone_by(self, run: Hunk) -> bool:
        """Lines that the agent removed are back, or lines that it added are simply gone."""
        taken, brought = _telling_lines(run.old), _telling_lines(run.new)
        return bool(brought & self.removed) if brought else taken <= self.added


@dataclass(frozen=True)
class OutsideChange:
    """Someone else changed a file that the agent wrote. None stands for no file."""

    path: Path
    old: str | None
    new: str | None
    _own: _OwnWork

    @cached_property
    def undoes(self) -> bool:
        """Whether it takes back some of the agent's own change."""
        if self.new is None:
            return self._own.created
        return any(map(self._own.is_undone_by, changed_runs(self.old or "", self.new)))


@dataclass(slots=True)
class _TrackedFile:
    path: Path
    text: str | None
    own: _OwnWork
    stamp: Stamp | None = None
    settled: str | None = None  # the digest of a later text than the one written, which needs no report


class FileTracker:
    def __init__(self) -> None:
        self._read: dict[Path, int | None] = {}  # the hash of the text shown; None if that is not known
        self._watched: dict[Path, _TrackedFile] = {}  # the last written comes last
        self.unreported: list[OutsideChange] = []

    def note_read(self, real: Path, text: str | None) -> None:
        self._read[real] = None if text is None else hash(text)

    def was_read(self, real: Path) -> bool:
        return real in self._read

    def is_as_read(self, real: Path, text: str) -> bool:
        return real in self._read and self._read[real] in (None, hash(text))

    def note_write(self, path: Path, old: str | None, new: str | None, runs: list[Hunk]) -> None:
        real = real_path(path)
        if old is None or self.is_as_read(real, old):
            self.note_read(real, new)
        earlier = self._watched.pop(real, None)
        own = earlier.own if earlier else _OwnWork(created=old is None)
        self._watched[real] = _TrackedFile(path, new, own.including(runs))
        while len(self._watched) > MAX_WATCHED_FILES or self._characters() > MAX_WATCHED_CHARACTERS:
            del self._watched[next(iter(self._watched))]

    def watched(self) -> list[Path]:
        return [entry.path for entry in self._watched.values()]

    def touched(self) -> list[Path]:
        """The watched files that may have changed on the disk since they were last compared."""
        return [entry.path for entry in self._watched.values() if entry.stamp != stamp(entry.path)]

    def compare(self, seen: Snapshot) -> None:
        """Note how a watched file has changed, for the next report."""
        entry, text = self._watched.get(seen.real), _text_of(seen)
        if entry and entry.text != text and entry.settled != _digest(text):
            self.unreported.append(OutsideChange(entry.path, entry.text, text, entry.own))
        self.accept(seen)

    def accept(self, seen: Snapshot) -> None:
        """Take a watched file as it is, without a report."""
        if entry := self._watched.get(seen.real):
            if (text := _text_of(seen)) != entry.text:
                entry.settled = _digest(text)
            entry.text, entry.stamp = text, seen.disk.stamp if seen.disk else None

    def settled(self) -> dict[str, str]:
        """What to keep for a reload, since a stored thread shows only what the file tools wrote."""
        untold = {change.path for change in self.unreported}
        entries = self._watched.values()
        return {str(entry.path): entry.settled for entry in entries if entry.settled and entry.path not in untold}

    def recall_settled(self, digests: Mapping[str, str]) -> None:
        for entry in self._watched.values():
            entry.settled = digests.get(str(entry.path))

    def forget(self, path: Path) -> None:
        self._watched.pop(real_path(path), None)
        self.drop_reports(path)

    def drop_reports(self, path: Path) -> None:
        self.unreported = [change for change in self.unreported if change.path != path]

    def _characters(self) -> int:
        return sum(len(entry.text or "") for entry in self._watched.values())


def _text_of(seen: Snapshot) -> str | None:
    return BINARY if seen.disk and not seen.document else seen.text


def _digest(text: str | None) -> str:
    return "no file" if text is None else hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def _telling_lines(lines: tuple[str, ...]) -> set[int]:
    """Blank lines and lone brackets occur everywhere, so they count only where there is nothing else."""
    return set(map(hash, [line for line in lines if any(map(str.isalnum, line))] or lines))
