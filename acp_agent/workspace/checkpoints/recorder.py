"""Writes what our tools and commands change into the journal. Everything here blocks, and runs on one thread."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from acp_agent.workspace.checkpoints import journal
from acp_agent.workspace.checkpoints.errors import CheckpointError, TooLarge
from acp_agent.workspace.checkpoints.journal import Entry, Journal
from acp_agent.workspace.checkpoints.object_store import ObjectStore
from acp_agent.workspace.checkpoints.on_disk import mode_of, outermost_missing_folder, real_location, saved_version
from acp_agent.workspace.checkpoints.scope import Scope
from acp_agent.workspace.checkpoints.snapshot import TreeSnapshot
from acp_agent.workspace.checkpoints.steps import FileStep, LeftAlone, NewFolder, Version
from acp_agent.workspace.roots import Roots, real_path


class Recorder:
    def __init__(
        self,
        store: ObjectStore,
        record: Journal,
        roots: Roots,
        environ: Mapping[str, str],
        warn: Callable[[str, str], object],
    ) -> None:
        """`warn` is given a topic and a text."""
        self._store = store
        self._journal = record
        self._roots = roots
        self._environ = environ
        self._warn = warn
        self._scopes: dict[Path, Scope] = {}
        self._too_large: set[Path] = set()
        self._label = ""
        self._file: Path | None = None
        self._edited: dict[Path, Path] = {}  # this prompt's edited files: real path -> the editor's path
        self._missing_folders: dict[Path, Path | None] = {}
        self._commands = 0
        self._any_ran = False
        self._snapshots: list[TreeSnapshot] = []
        self._edited_before: dict[Path, Version | None] = {}

    def begin_prompt(self, label: str) -> None:
        self._label, self._file, self._edited, self._missing_folders = label, None, {}, {}

    def steps(self) -> list[FileStep]:
        return journal.read(self._file).steps if self._file and self._file.exists() else []

    def add(self, entries: Sequence[Entry]) -> None:
        if entries:
            if self._file is None or not self._file.exists():
                self._store.prepare()
                self._file = self._journal.start(self._label)
            journal.append(self._file, entries)

    def before_write(self, path: Path) -> None:
        if self._commands:  # what a running command has done so far belongs ahead of this write
            self._compare_snapshots(None, ran=True)
            self._take_snapshots()
        self._missing_folders[path] = outermost_missing_folder(real_path(path))

    def wrote(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        with self._warning_if_unsaved():
            real, folder = real_path(path), self._missing_folders.pop(path, None)
            old = None if before is None else Version(self._store.put(before), mode)
            new = None if after is None else Version(self._store.put(after), mode_of(real))
            step = FileStep(path, real, old, new)
            self._edited[real] = path
            self.add([step, NewFolder(folder)] if folder else [step])

    def command_starts(self) -> None:
        """Commands that overlap share one checkpoint."""
        self._commands += 1
        if self._commands == 1:
            self._take_snapshots()

    def command_ends(self, stopped: float | None, *, ran: bool) -> bool:
        """Returns whether a file changed."""
        self._commands -= 1
        self._any_ran |= ran
        return not self._commands and self._compare_snapshots(stopped, ran=self._any_ran)

    def _take_snapshots(self) -> None:
        self._any_ran = False
        for root in self._roots.all:
            if root not in self._too_large:
                with self._warning_if_uncovered(root):
                    self._snapshots.append(self._snapshot(root))
        self._edited_before = self._saved_versions(list(self._edited))

    def _compare_snapshots(self, stopped: float | None, *, ran: bool) -> bool:
        snapshots, self._snapshots = self._snapshots, []
        found: list[Entry] = []
        try:
            if ran:
                with self._warning_if_unsaved():
                    self.add(found := self._changes(snapshots, stopped))
        finally:
            for snapshot in snapshots:  # only now, since pruning keeps just what an index or the journal refers to
                snapshot.close()
        return any(isinstance(entry, FileStep) for entry in found)

    def _snapshot(self, root: Path) -> TreeSnapshot:
        if root in self._scopes:
            self._store.prepare()
            return TreeSnapshot(self._scopes[root], ())
        scope = self._scopes[root] = Scope(root, self._store, self._environ)
        return TreeSnapshot(scope, scope.tracked_but_ignored())

    def _changes(self, snapshots: Sequence[TreeSnapshot], stopped: float | None) -> list[Entry]:
        found: list[FileStep | LeftAlone | NewFolder] = []
        for snapshot in snapshots:
            seen = None
            with self._warning_if_uncovered(snapshot.scope.root):
                seen = snapshot.changes(stopped)
            found += [LeftAlone(snapshot.scope.root, "a command's changes were not recorded")] if seen is None else seen
        # A file that we edited is covered even if git ignores it, or there is no git.
        known = {entry.real for entry in found if isinstance(entry, FileStep)}
        after = self._saved_versions([real for real in self._edited_before if real not in known], stopped)
        edited = [FileStep(self._edited[real], real, self._edited_before[real], new) for real, new in after.items()]
        others = [
            entry for entry in found if not isinstance(entry, LeftAlone) or real_location(entry.path) not in after
        ]
        return [*others, *(step for step in edited if step.before != step.after)]

    def _saved_versions(self, files: Sequence[Path], not_after: float | None = None) -> dict[Path, Version | None]:
        versions = {}
        for real in files:
            with suppress(OSError):
                version = saved_version(self._store, real)
                if version is None or not_after is None or real.lstat().st_mtime <= not_after:
                    versions[real] = version
        return versions

    @contextmanager
    def _warning_if_uncovered(self, root: Path) -> Iterator[None]:
        try:
            yield
        except (CheckpointError, OSError) as error:
            if isinstance(error, TooLarge):
                self._too_large.add(root)
            self._warn(
                str(root), f"/undo covers the agent's own edits in {root}, but not what commands change there: {error}."
            )

    @contextmanager
    def _warning_if_unsaved(self) -> Iterator[None]:
        """A checkpoint that cannot be saved never fails the work itself."""
        try:
            yield
        except (CheckpointError, OSError) as error:
            self._warn("saving", f"A checkpoint could not be saved, so /undo may miss some changes: {error}.")
