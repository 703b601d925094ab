"""Tracks the files that the agent wrote, and what others have changed in them since."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from acp_agent.shortening import short_hash
from acp_agent.workspace.files.disk import Stamp, stamp
from acp_agent.workspace.files.reader import Snapshot
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.text.diffs import Hunk, changed_blocks

MAX_WATCHED_FILES = 200
MAX_WATCHED_CHARACTERS = 32_000_000
BINARY = "(binary data)\n"


class OutsideChange(NamedTuple):
    """Someone else changed a file that the agent wrote. None means no file."""

    path: Path
    old: str | None
    new: str | None
    undoes: bool  # it reverts some of the agent's own change


class _TrackedFile:
    def __init__(self, path: Path, *, is_new: bool) -> None:
        self.path = path
        self.is_new = is_new
        self.is_edited = False  # by a file tool. Otherwise the model has not seen its text, and hears only of a revert
        self.added: set[int] = set()  # the hashes of the lines that the agent has added
        self.removed: set[int] = set()
        self.text: str | None = None
        self.stamp: Stamp | None = None
        self.accepted: str | None = None  # the digest of a text that followed our write and needs no report

    def is_undone_by(self, block: Hunk) -> bool:
        """Lines that the agent removed are back, or lines that it added are simply gone."""
        removed, added = _significant_lines(block.old), _significant_lines(block.new)
        return bool(added & self.removed) if added else removed <= self.added


class FileTracker:
    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self._watched: dict[Path, _TrackedFile] = {}  # the last written comes last
        self.unreported: list[OutsideChange] = []

    def record_write(self, path: Path, old: str | None, new: str | None, blocks: list[Hunk], *, by_tool: bool) -> None:
        real = real_path(path)
        entry = self._watched[real] = self._watched.pop(real, _TrackedFile(path, is_new=old is None))
        entry.path, entry.text, entry.stamp, entry.accepted = path, new, None, None
        entry.is_edited |= by_tool
        for block in blocks:
            entry.removed.update(map(hash, set(block.old).difference(block.new)))
            entry.added.update(map(hash, set(block.new).difference(block.old)))
        characters = sum(len(each.text or "") for each in self._watched.values())
        while len(self._watched) > MAX_WATCHED_FILES or characters > MAX_WATCHED_CHARACTERS:
            oldest = min(self._watched, key=lambda each: self._watched[each].is_edited)
            characters -= len(self._watched.pop(oldest).text or "")

    def edited(self) -> list[Path]:
        return [entry.path for entry in self._watched.values() if entry.is_edited]

    def touched(self) -> list[Path]:
        """The watched files that may have changed on the disk since they were last compared."""
        return [entry.path for entry in self._watched.values() if entry.stamp != stamp(entry.path)]

    def update(self, seen: Snapshot, *, report: bool) -> None:
        """Take note of a watched file's current text. With `report`, a change is someone else's."""
        if (entry := self._watched.get(seen.real)) is None:
            return
        text = BINARY if seen.disk and not seen.document else seen.text
        if text != entry.text:
            digest = "no file" if text is None else short_hash(text, 16)
            if report and digest != entry.accepted:
                self._report(entry, text)
            entry.accepted = digest
        entry.text, entry.stamp = text, seen.disk.stamp if seen.disk else None

    def accepted_digests(self) -> dict[str, str]:
        """The state to store for a reload, since the stored conversation has only what the file tools wrote."""
        unreported = {change.path for change in self.unreported}
        entries = self._watched.values()
        return {str(entry.path): entry.accepted for entry in entries if entry.accepted and entry.path not in unreported}

    def restore_accepted(self, digests: Mapping[str, str]) -> None:
        for entry in self._watched.values():
            entry.accepted = digests.get(str(entry.path))

    def forget(self, path: Path) -> None:
        self._watched.pop(real_path(path), None)
        self.drop_reports(path)

    def drop_reports(self, path: Path) -> None:
        self.unreported = [change for change in self.unreported if change.path != path]

    def _report(self, entry: _TrackedFile, text: str | None) -> None:
        # After a reload, our write is known only as it was stored, with its secrets masked.
        old, new = (each and self._mask(each) for each in (entry.text, text))
        undoes = entry.is_new if new is None else any(map(entry.is_undone_by, changed_blocks(old or "", new)))
        if old != new and (entry.is_edited or undoes):
            self.unreported.append(OutsideChange(entry.path, old, new, undoes))


def _significant_lines(lines: tuple[str, ...]) -> set[int]:
    """Blank lines and lone brackets occur everywhere, so they count only where there is nothing else."""
    return set(map(hash, [line for line in lines if any(map(str.isalnum, line))] or lines))
