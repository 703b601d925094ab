"""The state of one root before a command, and what the command changed. Everything here blocks."""

import os
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from acp_agent.workspace.checkpoints.errors import CheckpointError, TooLarge
from acp_agent.workspace.checkpoints.heads import Heads
from acp_agent.workspace.checkpoints.index import Index, IndexDiff, folders_of
from acp_agent.workspace.checkpoints.journal import Entry
from acp_agent.workspace.checkpoints.on_disk import has_no_files
from acp_agent.workspace.checkpoints.scope import Scope
from acp_agent.workspace.checkpoints.steps import FileStep, LeftAlone, Loss, NewFolder, Remark, Version
from acp_agent.workspace.checkpoints.survey import Survey, is_cache
from acp_agent.workspace.files.disk import change_time
from acp_agent.workspace.files.freshness import CLOCK_LAG_SECONDS

MAX_REPOSITORIES = 50  # whose HEAD is followed; each costs three runs of git in a session
_MAX_NAMED_REFS = 20

_CHANGED = "a command changed it, and checkpoints leave out what is ignored or very large"
_REMOVED = "a command removed it, and checkpoints leave out what is ignored or very large"
_REMOVED_REPOSITORY = "a command removed this repository, and its history cannot be brought back"
_NEW_REPOSITORY = "a command made this repository"
_AFTER_THE_STOP = "it changed after the command was stopped"
_MOVED_HERE = "a command may have moved it here from a place that has no checkpoint, so it may be the only copy"
_CHECKED_OUT = "git changed it when it moved HEAD, so taking it back would leave the branch incomplete"
_SHARED = "a command of another session was running too, and may have made this change"


class TreeSnapshot:
    def __init__(self, scope: Scope, heads: Heads) -> None:
        self.scope = scope
        self._heads = heads
        also = scope.tracked_but_ignored()
        try:
            self._take(also, rebuild=False)
        except TooLarge:
            raise
        except CheckpointError:  # the latest index may be damaged
            self._take(also, rebuild=True)
        self._survey = Survey(scope.top, self._index.folders, self._uncovered)
        tops = dict.fromkeys([scope.top, *(scope.top / name for name in self._survey.repositories[:MAX_REPOSITORIES])])
        self._positions = {top: heads.position(top) for top in tops}
        self._refs = {top: heads.refs(top) for top, position in self._positions.items() if position}
        self._started = time.time() - CLOCK_LAG_SECONDS

    def changes(self, stopped: float | None, command: str | None, named: set[Path]) -> list[Entry]:
        """`stopped` is when the command was cancelled, if it was; the user may have gone on working since.

        `named` are the paths that the prompt's commands have mentioned, and so may have copied.
        """
        diff = self._update_index()
        new = self._index.versions(diff.present)
        untouchable = self._untouchable(diff, new, stopped)
        remarks, checked_out = self._head_moves()
        replaced = {version.blob for version in diff.old.values()}
        others_started = self._index.others_open_since()

        def risk(name: str, old: Version | None, now: Version | None) -> str:
            committed = checked_out.get(self.scope.top / name)
            if committed and (old is None or old.blob == committed):  # otherwise git overwrote uncommitted work
                return _CHECKED_OUT
            status = diff.present.get(name)
            if others_started is not None and (status is None or change_time(status) >= others_started):
                return _SHARED
            is_older = status and now and status.st_mtime < self._started and now.blob not in replaced
            return _MOVED_HERE if is_older and not _only_copies(command) else ""

        found: list[Entry] = [self._left(name, reason) for name, reason in untouchable.items() if reason]
        found += [self._left(f"{name}.git", _NEW_REPOSITORY) for name in self._made(diff.repositories)]
        for name in sorted((diff.old.keys() | new.keys()) - untouchable.keys()):
            if (old := diff.old.get(name)) != (now := new.get(name)):
                path, real = self.scope.path_of(name), self.scope.top / name
                found.append(FileStep(path, real, old, now, by_command=True, risk=risk(name, old, now)))
        found += [*remarks, *self._deleted_refs(), *self._survey.folder_steps(), *self._new_folders(diff)]
        return [*found, *self._losses(diff, command or "", named)]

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

    def _untouchable(self, diff: IndexDiff, new: dict[str, Version], stopped: float | None) -> dict[str, str]:
        """The files that undo must not touch, with what to tell the user, if anything."""
        untouchable = dict.fromkeys(self._left_out.keys() - diff.left_out.keys(), _CHANGED)
        for name, status in diff.left_out.items():
            earlier = self._left_out.get(name)
            untouchable[name] = "" if earlier and _stamp(earlier) == _stamp(status) else _CHANGED
        rules_changed = any(name.rpartition("/")[2] == ".gitignore" for name in diff.old)
        for name in new:
            status = diff.present[name]
            is_touched = change_time(status) >= self._started
            if stopped is not None and change_time(status) > stopped:
                untouchable[name] = _AFTER_THE_STOP
            elif name in self._uncovered or ((rules_changed or not is_touched) and self._in_uncovered_folder(name)):
                untouchable[name] = _CHANGED if is_touched else ""  # it was there all along, but ignored
        return untouchable

    def _losses(self, diff: IndexDiff, command: str, named: set[Path]) -> Iterator[LeftAlone | Loss]:
        """What the command did to files that have no checkpoint."""
        for name in self._survey.removed():
            yield self._left(name, _REMOVED_REPOSITORY if name.rpartition("/")[2] == ".git" else _REMOVED)
            if not is_cache(name):
                yield Loss(self.scope.path_of(name))
        sizes = {status.st_size for status in diff.present.values()}
        for name, old_size, new_size in self._survey.rewritten():
            real = self.scope.top / name
            is_named = not name.endswith(".log") and not named.isdisjoint((real, *real.parents))
            may_have_backup = old_size in sizes or (is_named and ">>" not in command)
            if new_size <= old_size or is_named or may_have_backup:  # a log that has only grown has lost nothing
                yield self._left(name, _CHANGED)
            if new_size < old_size or (old_size and may_have_backup):
                yield Loss(self.scope.path_of(name))

    def _head_moves(self) -> tuple[list[Entry], dict[Path, str]]:
        entries: list[Entry] = []
        checked_out: dict[Path, str] = {}
        for top, old in self._positions.items():
            new = self._heads.position(top)
            if new and old is None:
                entries.append(LeftAlone(top / ".git", _NEW_REPOSITORY))
            elif new and old and new.head != old.head:
                move = f"A command moved HEAD{self._where(top)} from {old.head} to {new.head}"
                entries += [Remark(f"{move}. That stays: commits and branches are not taken back."), new.head]
                checked_out |= self._heads.checked_out(old, new.head)
        return entries, checked_out

    def _deleted_refs(self) -> Iterator[Remark | Loss]:
        for top, old in self._refs.items():
            new = self._heads.refs(top)
            gone = [name for name in old if name not in new] if self._heads.position(top) else []
            if gone:
                names = [name if name.startswith("stash") else f"{name} (at {old[name][:7]})" for name in gone]
                listed = ", ".join(names[:_MAX_NAMED_REFS]) + (" and others" if names[_MAX_NAMED_REFS:] else "")
                yield Remark(f"A command deleted {listed}{self._where(top)}. That is not taken back.")
            if any(name.startswith("stash") for name in gone):  # after `git stash pop`, only the files hold that work
                yield Loss(top / ".git/refs/stash")

    def _where(self, top: Path) -> str:
        return "" if top == self.scope.top else f" in `{self.scope.name_of(top)}`"

    def _new_folders(self, diff: IndexDiff) -> Iterator[NewFolder]:
        filled = folders_of(diff.present)
        for name in self._made([name for name in diff.unindexed if name.endswith("/")]):
            if name in filled or has_no_files(self.scope.top / name):  # not a cache, which undo could not empty
                yield NewFolder(self.scope.top / name)

    def _made(self, folders: list[str]) -> list[str]:
        new = (name for name in folders if name not in self._uncovered and not self._survey.had_folder(name))
        return [name for name in new if not self._in_uncovered_folder(name)]

    def _in_uncovered_folder(self, name: str) -> bool:
        return not self._uncovered.isdisjoint(folders_of([name]))

    def _left(self, name: str, reason: str) -> LeftAlone:
        return LeftAlone(self.scope.path_of(name), reason)


def _only_copies(command: str | None) -> bool:
    """Whether files with old times are best explained by unpacking or copying, which leave the original in place."""
    words = set(re.findall(r"[\w-]+", command or ""))
    removes = not words.isdisjoint({"mv", "rm", "--remove-files", "--remove-source-files"})
    return not removes and not words.isdisjoint({"cp", "rsync", "tar", "unzip", "7z", "curl", "wget", "touch"})


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
