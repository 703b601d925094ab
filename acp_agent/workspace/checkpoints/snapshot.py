"""The state of one root before a command, and what the command changed. Everything here blocks."""

import os
import time
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from acp_agent.workspace.checkpoints.errors import CheckpointError, TooLarge
from acp_agent.workspace.checkpoints.index import Index, IndexDiff
from acp_agent.workspace.checkpoints.on_disk import has_no_files
from acp_agent.workspace.checkpoints.scope import Scope
from acp_agent.workspace.checkpoints.steps import FileStep, LeftAlone, NewFolder, Version
from acp_agent.workspace.files.disk import change_time
from acp_agent.workspace.files.freshness import CLOCK_LAG_SECONDS

_NOT_COVERED = "a command changed it, but checkpoints leave out what is ignored or very large"
_MAY_BE_ONLY_COPY = "it may be an ignored or very large file that a command moved here"
_AFTER_THE_STOP = "it changed after the command was stopped"
_NEW_REPOSITORY = "a command made this repository"


class TreeSnapshot:
    def __init__(self, scope: Scope, also: Collection[str]) -> None:
        """Take the checkpoint. `also` names files to cover although they are ignored."""
        self.scope = scope
        try:
            self._take(also, rebuild=False)
        except TooLarge:
            raise
        except CheckpointError:  # the latest index may be damaged
            self._take(also, rebuild=True)
        self._started = time.time() - CLOCK_LAG_SECONDS

    def changes(self, stopped: float | None) -> list[FileStep | LeftAlone | NewFolder]:
        """`stopped` is when the command was cancelled, if it was; the user may have gone on working since."""
        diff = self._update_index()
        new = self._index.versions(diff.present)
        vanished = [name for name in sorted(self._uncovered) if not os.path.lexists(self.scope.top / name)]
        found: list[FileStep | LeftAlone | NewFolder] = [self._left(name, _NOT_COVERED) for name in vanished]
        untouchable = self._untouchable(diff, new, stopped, any_vanished=bool(vanished))
        found += [self._left(name, reason) for name, reason in untouchable.items() if reason]
        found += [self._left(f"{name}.git", _NEW_REPOSITORY) for name in self._made(diff.repositories)]
        names = sorted((diff.old.keys() | new.keys()) - untouchable.keys())
        steps = (FileStep(self.scope.path_of(n), self.scope.top / n, diff.old.get(n), new.get(n)) for n in names)
        return [*found, *(step for step in steps if step.before != step.after), *self._new_folders(diff)]

    def close(self) -> None:
        self._index.publish()
        self._index.discard()

    def _take(self, also: Collection[str], *, rebuild: bool) -> None:
        self._index = Index(self.scope)
        try:
            self._index.open(rebuild=rebuild)
            diff = self._update_index(also)
            self._left_out = diff.left_out
            is_out_of_date = diff.old.keys() != diff.present.keys() or diff.repositories
            self._uncovered = self._index.unindexed() if is_out_of_date else diff.unindexed
            self._index.publish()
        except BaseException:
            self._index.discard()
            raise

    def _update_index(self, also: Collection[str] = ()) -> IndexDiff:
        diff = self._index.diff(also)
        try:
            self._index.update(diff)
        except TooLarge:
            raise
        except CheckpointError:  # git gives up on a file that is removed or cut short while it reads
            self._index.update(diff)
        return diff

    def _untouchable(
        self, diff: IndexDiff, new: dict[str, Version], stopped: float | None, *, any_vanished: bool
    ) -> dict[str, str]:
        """The files that undo must not touch, with what to tell the user, if anything."""
        untouchable = dict.fromkeys(self._left_out.keys() - diff.left_out.keys(), _NOT_COVERED)
        for name, status in diff.left_out.items():
            earlier = self._left_out.get(name)
            untouchable[name] = "" if earlier and _stamp(earlier) == _stamp(status) else _NOT_COVERED
        rules_changed = any(PurePosixPath(name).name == ".gitignore" for name in diff.old)
        replaced = {version.blob for version in diff.old.values()}
        for name, version in new.items():
            status = diff.present[name]
            is_touched = change_time(status) >= self._started
            if stopped is not None and change_time(status) > stopped:
                untouchable[name] = _AFTER_THE_STOP
            elif name in self._uncovered or (self._in_uncovered_folder(name) and (rules_changed or not is_touched)):
                untouchable[name] = _NOT_COVERED if is_touched else ""  # it was there all along, but ignored
            elif any_vanished and status.st_mtime < self._started and version.blob not in replaced:
                untouchable[name] = _MAY_BE_ONLY_COPY
        return untouchable

    def _new_folders(self, diff: IndexDiff) -> Iterator[NewFolder]:
        filled = {folder for name in diff.present for folder in _folders_of(name)}
        for name in self._made([name for name in diff.unindexed if name.endswith("/")]):
            if name in filled or has_no_files(self.scope.top / name):  # not a cache, which undo could not empty
                yield NewFolder(self.scope.top / name)

    def _made(self, folders: list[str]) -> list[str]:
        return [name for name in folders if name not in self._uncovered and not self._in_uncovered_folder(name)]

    def _in_uncovered_folder(self, name: str) -> bool:
        return not self._uncovered.isdisjoint(_folders_of(name))

    def _left(self, name: str, reason: str) -> LeftAlone:
        return LeftAlone(self.scope.path_of(name), reason)


def _folders_of(name: str) -> list[str]:
    return [name[: end + 1] for end, character in enumerate(name) if character == "/"]


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
