"""Writes what our tools and commands change into the journal. Everything here blocks, and runs on one thread."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from acp_agent.workspace.checkpoints import journal
from acp_agent.workspace.checkpoints.errors import CheckpointError, TooMuch
from acp_agent.workspace.checkpoints.journal import Entry, Journal
from acp_agent.workspace.checkpoints.object_store import ObjectStore
from acp_agent.workspace.checkpoints.on_disk import mode_of, outermost_missing_folder, place_of, saved_version
from acp_agent.workspace.checkpoints.scope import Scope
from acp_agent.workspace.checkpoints.steps import FileStep, LeftAlone, NewFolder, Version
from acp_agent.workspace.checkpoints.tree_watch import TreeWatch
from acp_agent.workspace.roots import Roots, real_path


class Recorder:
    def __init__(
        self,
        vault: ObjectStore,
        record: Journal,
        roots: Roots,
        environ: Mapping[str, str],
        warn: Callable[[str, str], object],
    ) -> None:
        """`warn` is given a topic and a text."""
        self._vault = vault
        self._journal = record
        self._roots = roots
        self._environ = environ
        self._warn = warn
        self._scopes: dict[Path, Scope] = {}
        self._too_large: set[Path] = set()
        self._label = ""
        self._file: Path | None = None
        self._ours: dict[Path, Path] = {}  # this turn's edited files: the editor's name by the real one
        self._missing_folders: dict[Path, Path | None] = {}
        self._commands = 0
        self._any_ran = False
        self._watches: list[TreeWatch] = []
        self._ours_before: dict[Path, Version | None] = {}

    def begin_turn(self, label: str) -> None:
        self._label, self._file, self._ours, self._missing_folders = label, None, {}, {}

    def steps(self) -> list[FileStep]:
        return journal.read(self._file).steps if self._file and self._file.exists() else []

    def add(self, entries: Sequence[Entry]) -> None:
        if entries:
            if self._file is None or not self._file.exists():
                self._vault.prepare()
                self._file = self._journal.start(self._label)
            journal.append(self._file, entries)

    def before_write(self, path: Path) -> None:
        if self._commands:  # what a running command has done so far belongs ahead of this write
            self._end_watching(None, ran=True)
            self._start_watching()
        self._missing_folders[path] = outermost_missing_folder(real_path(path))

    def wrote(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        with self._saving():
            real, folder = real_path(path), self._missing_folders.pop(path, None)
            old = None if before is None else Version(self._vault.put(before), mode)
            new = None if after is None else Version(self._vault.put(after), mode_of(real))
            step = FileStep(path, real, old, new)
            self._ours[real] = path
            self.add([step, NewFolder(folder)] if folder else [step])

    def command_starts(self) -> None:
        """Commands that overlap share one checkpoint."""
        self._commands += 1
        if self._commands == 1:
            self._start_watching()

    def command_ends(self, stopped: float | None, *, ran: bool) -> bool:
        """Whether a file was seen to change."""
        self._commands -= 1
        self._any_ran |= ran
        return not self._commands and self._end_watching(stopped, ran=self._any_ran)

    def _start_watching(self) -> None:
        self._any_ran = False
        for root in self._roots.all:
            if root not in self._too_large:
                with self._covering(root):
                    self._watches.append(self._watch(root))
        self._ours_before = self._saved_versions(list(self._ours))

    def _end_watching(self, stopped: float | None, *, ran: bool) -> bool:
        watches, self._watches = self._watches, []
        found: list[Entry] = []
        try:
            if ran:
                with self._saving():
                    self.add(found := self._changes(watches, stopped))
        finally:
            for watch in watches:  # only now, since pruning keeps just what an index or the journal names
                watch.close()
        return any(isinstance(entry, FileStep) for entry in found)

    def _watch(self, root: Path) -> TreeWatch:
        if root in self._scopes:
            self._vault.prepare()
            return TreeWatch(self._scopes[root], ())
        scope = self._scopes[root] = Scope(root, self._vault, self._environ)
        return TreeWatch(scope, scope.tracked_though_ignored())

    def _changes(self, watches: Sequence[TreeWatch], stopped: float | None) -> list[Entry]:
        found: list[FileStep | LeftAlone | NewFolder] = []
        for watch in watches:
            seen = None
            with self._covering(watch.scope.root):
                seen = watch.changes(stopped)
            found += [LeftAlone(watch.scope.root, "a command's changes were not recorded")] if seen is None else seen
        # A file that we edited is covered even if git ignores it, or there is no git.
        known = {entry.real for entry in found if isinstance(entry, FileStep)}
        after = self._saved_versions([real for real in self._ours_before if real not in known], stopped)
        ours = [FileStep(self._ours[real], real, self._ours_before[real], new) for real, new in after.items()]
        others = [entry for entry in found if not isinstance(entry, LeftAlone) or place_of(entry.path) not in after]
        return [*others, *(step for step in ours if step.before != step.after)]

    def _saved_versions(self, files: Sequence[Path], not_after: float | None = None) -> dict[Path, Version | None]:
        versions = {}
        for real in files:
            with suppress(OSError):
                version = saved_version(self._vault, real)
                if version is None or not_after is None or real.lstat().st_mtime <= not_after:
                    versions[real] = version
        return versions

    @contextmanager
    def _covering(self, root: Path) -> Iterator[None]:
        try:
            yield
        except (CheckpointError, OSError) as error:
            if isinstance(error, TooMuch):
                self._too_large.add(root)
            self._warn(
                str(root), f"/undo covers the agent's own edits in {root}, but not what commands change there: {error}."
            )

    @contextmanager
    def _saving(self) -> Iterator[None]:
        """A checkpoint that cannot be saved never fails the work itself."""
        try:
            yield
        except (CheckpointError, OSError) as error:
            self._warn("saving", f"A checkpoint could not be saved, so /undo may miss some changes: {error}.")
