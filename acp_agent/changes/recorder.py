"""Writes what tools and commands change into the journal. Everything here blocks, and runs on one thread.

A tool says what it writes. A command does not, so the snapshot is refreshed when one starts and when it ends. What has
changed between two refreshes is recorded for the commands that were running then, and is the user's if none was.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from acp_agent.changes import attribution, disk, journal
from acp_agent.changes.attribution import Circumstances
from acp_agent.changes.journal import CallRecord, Entry, Fact, Head, Journal, Running, Withdrawn
from acp_agent.changes.pruning import claim_snapshot
from acp_agent.changes.record import CheckpointError, CommandFacts, Coverage, FileStep, FolderStep, LeftAlone, Version
from acp_agent.changes.repositories import Heads, Repositories
from acp_agent.changes.saves import SaveCatcher
from acp_agent.changes.snapshot import LARGE_FILE_BYTES, Relisted, TreeSnapshot
from acp_agent.changes.store import ContentStore
from acp_agent.changes.walk import TooLarge, Tree
from acp_agent.git.repository import home_folder, repository_root
from acp_agent.workspace.files.disk import read_file
from acp_agent.workspace.files.reader import MAX_FILE_BYTES
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.text.document import Document

LOOK_SECONDS = 0.05  # from one look for saves to the next
_EDITS_ONLY = "/undo covers the agent's own edits in {root}, but not what commands change there: {reason}."
_NOT_RECORDED = "what commands changed there was not recorded"
_OVERWRITTEN = "saved by you, and replaced while a command ran"
_LATE_SAVE_SECONDS = 5  # the report of a save may arrive after the command has ended
_START_SECONDS = 0.25  # from allowing a command unasked to starting it, with the snapshot that allowing it takes
_NEW_FOLDER_MODE = 0o755


class Command:
    """A command or a job, from before it starts until it has ended."""

    def __init__(self, call: str = "", facts: CommandFacts | None = None) -> None:
        self.call = call
        self.facts = facts or CommandFacts()
        self.is_server = facts is None
        self.is_foreground = True  # a call is waiting for it
        self.key = os.urandom(6).hex()
        self.file: Path | None = None  # the record of the prompt that started it
        self.watched: set[Path] = set()  # outside the snapshot


class Recorder:
    def __init__(self, store: ContentStore, record: Journal, roots: Roots, environ: Mapping[str, str]) -> None:
        self._store = store
        self._journal = record
        self._roots = roots
        self.repositories = Repositories(store, record.folder, environ, roots)
        self.heads = Heads(self.repositories)
        self.warnings: dict[str, str] = {}  # the first on each topic
        self.listeners: list[Callable[[CallRecord], None]] = []
        self.unreported: list[FileStep] = []  # what commands have changed, and the model has not heard of
        self.disown: Callable[[Path, str], None] = lambda real, call: None
        home = real_path(home_folder(environ))
        self._names = {real_path(root): root for root in reversed(roots.all)}  # as the editor knows them
        self._refused = dict.fromkeys(filter(home.is_relative_to, self._names), "it is or contains your home folder")
        self._failure = ""  # of the last refresh
        self._snapshot: TreeSnapshot | None = None
        self._catcher: SaveCatcher | None = None
        self.running: list[Command] = []
        self._has_servers = False  # a server or a plugin has been called, and may write between its calls
        self._ended_at, self._ended_call = 0.0, ""
        self._has_recovered = False
        self._unsaved: dict[Path, bytes] = {}  # what the editor's buffers held when the running commands started
        self._saves: dict[Path, Version | None] = {}  # by the user, while commands ran
        self._ours: set[Path] = set()  # files and folders that a tool or undo is writing
        self.begin_prompt("")

    def begin_prompt(self, label: str) -> None:
        self._edited: dict[Path, Version | None] = {}  # by a tool, outside the snapshot
        if self.running:
            self.catch_up()
        for command in self.running:  # one that was cancelled may still be exiting
            command.is_foreground = False
        self._label = label
        self._fresh_until = 0.0  # a command that starts before then needs no snapshot of its own
        self._prompt_started = time.time()
        self.heads.begin_prompt()
        self._file: Path | None = None
        self._has_changes = False
        self._new_folders: set[Path] = set()
        self._pending: dict[Path, Path] = {}  # writes that have been announced: the editor's path -> real path

    def steps(self) -> list[FileStep]:
        """Of the current prompt."""
        return journal.read(self._file).steps if self._file and self._file.exists() else []

    def catch_up(self) -> None:
        """Record what has changed in the background: by jobs, or by commands during which the agent was killed."""
        self._recover()
        if self.running or self._has_servers:
            self._observe(in_background=not any(command.is_foreground for command in self.running))

    def coverage(self, starts_now: bool = False) -> Coverage:
        self._recover()
        if not any(command.is_foreground for command in self.running):  # its start has just brought a refresh
            self._fresh_until = time.monotonic() + _START_SECONDS if starts_now else 0
            self._observe()
        if self._snapshot is None:
            return Coverage(self._uncovered_roots(), [], [])
        tree = self._snapshot.tree
        too_large = [*tree.without_copy(), *tree.skipped("too large")]
        return Coverage(self._uncovered_roots(), too_large, tree.skipped("repository"))

    def before_write(self, call: str, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        with self._warning_if_unsaved():
            self._recover()
            real = real_path(path)
            step = FileStep(path, real, self._stored(before, mode), self._stored(after, mode), call)
            folders = disk.missing_folders(real.parent)
            self._new_folders.update(folders)
            self.will_write([real, *folders])
            self._append([step, *(FolderStep(folder, None, _NEW_FOLDER_MODE) for folder in folders)])
            self._pending[path] = real

    def wrote(self, call: str, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        with self._warning_if_unsaved():
            announced = [Withdrawn(self._pending.pop(path))] if path in self._pending else []
            if before == after:
                self._append(announced)
                self._drop_if_empty()
            else:
                status = disk.status_of(real := real_path(path))
                self._edited[real] = self._stored(after, disk.permission_bits(status.st_mode) if status else None)
                self.add([*announced, FileStep(path, real, self._stored(before, mode), self._edited[real], call)])
        if not self._pending:
            self.has_written()

    def will_write(self, paths: Collection[Path]) -> None:
        """What happens to these files and folders until `has_written` is not the work of a running command."""
        self._fresh_until = 0
        if paths and (self.running or self._has_servers):
            self._observe(only=paths)
        self._ours.update(paths)
        self.unreported = [step for step in self.unreported if step.real not in self._ours]  # it would be out of date

    def has_written(self) -> None:
        self.will_write(self._ours)
        self._ours = set()

    def user_saved(self, path: Path, text: str | None) -> None:
        """With the text, the save is safe even if a command has overwritten it by now."""
        real = real_path(path)
        self._fresh_until = 0
        if not (self._roots.contains(real) and (self.running or time.time() < self._ended_at + _LATE_SAVE_SECONDS)):
            return
        with self._warning_if_unsaved():
            file = None if text is None else read_file(real, MAX_FILE_BYTES)
            now = file and Document.decode(file.data)
            if text is not None and not (now and now.text == Document(text).text):
                data = text.encode(errors="replace")
                with suppress(UnicodeError):
                    data = now.rewritten(text).encode() if now else data
                self._store.keep([(real, self._stored(data, file.mode if file else None), _OVERWRITTEN)])
                return
            if (status := disk.status_of(real)) and status.st_mtime < self._ended_at:
                self.disown(real, self._ended_call)
            if self.running:
                self._observe(only=[real], saved=real)  # before a command can overwrite it

    def look_for_saves(self, familiar: Collection[Path]) -> float:
        """Returns the seconds until the next look, so that looking costs little."""
        started = time.thread_time()
        if self.running and self._snapshot:
            self._catcher = self._catcher or SaveCatcher(self._snapshot.tree, self._store, familiar)
            self._catcher.look()
        pause = max(LOOK_SECONDS, (time.thread_time() - started) * 30)  # about 3% of a core
        return pause if any(command.is_foreground for command in self.running) else 4 * pause

    def command_starts(self, command: Command, unsaved: Mapping[Path, bytes]) -> None:
        self._recover()
        if time.monotonic() > self._fresh_until:
            self._observe()
        self._fresh_until = 0
        if not self.running:
            self._unsaved, self._saves = {}, {}
        self._unsaved.update(unsaved)
        self._edited = self._versions_outside()
        self.running.append(command)
        text, written, mentioned = command.facts
        self._has_servers |= command.is_server
        reals = frozenset(real for path in written for real in disk.real_forms(path))
        command.facts = CommandFacts(text, reals, frozenset(map(disk.real_location, mentioned)))
        if snapshot := self._snapshot:
            command.watched = attribution.paths_to_watch(command.facts.mentioned, snapshot.tree, self._prompt_started)
        with self._warning_if_unsaved():
            self._append([Running(command.key, is_running=True)])
            command.file = self._file

    def report(self, command: Command, *, has_ended: bool, ran: bool = True) -> None:
        """Record what the command has changed so far. No call waits for it any longer."""
        if command in self.running:
            is_recorded = not ran or self._observe(ending=command)
            if has_ended:
                self._end(command, is_recorded=is_recorded)
        command.is_foreground = False

    def wait_starts(self, job: Command, call: str) -> None:
        job.call, job.is_foreground = call, True

    def add(self, entries: Sequence[Entry]) -> None:
        """Record changes of the current prompt that have happened."""
        if entries:
            tops = () if self._has_changes else {repository_root(real, git_only=True) for real in self._names}
            heads = [self.heads.head(top) for top in tops if top]
            self._append([*filter(None, heads), *entries])
            if not self._has_changes:
                self._has_changes = True
                self._journal.supersede_earlier()
            self._tell(entries, self._label)

    def take_unreported(self, call: str | None) -> list[FileStep]:
        steps = [step for step in self.unreported if call in (None, step.call)]
        self.unreported = [step for step in self.unreported if call not in (None, step.call)]
        return steps

    def close(self) -> None:
        if self._has_servers:
            self.catch_up()
        self._snapshot = self._catcher = None  # and with them the watcher

    def _end(self, command: Command, *, is_recorded: bool) -> None:
        self.running.remove(command)
        self._ended_at, self._ended_call = time.time(), command.call
        with self._warning_if_unsaved():
            if is_recorded and command.file and command.file.exists():
                journal.append(command.file, [Running(command.key, is_running=False)])
                self._drop_if_empty()
            elif not is_recorded and command.file:  # it stays open, so that its changes are looked for again
                self._has_recovered = False
                self._has_changes |= command.file == self._file
                journal.append(command.file, [LeftAlone(root, _NOT_RECORDED) for root in self._names.values()])

    def _recover(self) -> None:
        """Commands that the journal calls running, and that we do not know, were cut short by a kill."""
        if self._has_recovered and not (self._snapshot and self._snapshot.is_outdated()):
            return
        self._has_recovered = True
        with self._warning_if_unsaved():
            ours, lost = {command.key for command in self.running}, []
            for record in self._journal.newest_first():
                for key in set(record.running) - ours:
                    lost.append(command := Command())
                    command.is_foreground, command.key, command.file = False, key, record.file
            self.running += lost[::-1]
            is_recorded = bool(lost) and self._observe(in_background=True)
            for command in lost:
                self._end(command, is_recorded=is_recorded)

    def _observe(
        self,
        *,
        ending: Command | None = None,
        only: Collection[Path] = (),
        saved: Path | None = None,
        in_background: bool = False,
    ) -> bool:
        """Refresh the snapshot, and record what the running commands have changed. Returns whether that was saved."""
        command = ending or max(reversed(self.running), key=lambda each: each.is_foreground, default=None)
        catcher, self._catcher = self._catcher, self._catcher if only else None
        try:
            claim_snapshot(self._store, self._journal.folder)
            if self._snapshot is None or self._snapshot.is_outdated():
                roots = [real for real in self._names if real not in self._refused]
                self._snapshot = TreeSnapshot(roots, self._store, self.repositories)
            tree, since = self._snapshot.tree, self._snapshot.seen_at
            # The command may have linked to a file that it names, and the watcher would not hear of that.
            suspects = ending.facts.mentioned if ending else only
            found = self._snapshot.refresh(suspects, only=bool(only), may_borrow=command is None)
            if catcher:
                catcher.keep_lost(only, saved)
            moves, checked_out = self.heads.moves(tree.repositories(), explain=command is not None)
            if command:
                others = self._journal.steps_of_others(since) if found or self._edited else {}
                known = Circumstances(since, command.facts, in_background, checked_out, self._unsaved, saved, others)
                facts = self._facts(command, tree, found, known) + ([] if in_background else moves)
                if ending or in_background:
                    lacking = self._refused if since else self._names
                    facts += [LeftAlone(self._names[real], _NOT_RECORDED) for real in lacking]
                self._record(command, facts, in_background=in_background)
            elif self._has_servers:
                self._keep_replaced(tree, found)
            self._snapshot.save()
            self._failure = ""
        except (CheckpointError, OSError) as error:
            self._snapshot, self._failure = None, str(error)
            if isinstance(error, TooLarge):
                self._refused = self._uncovered_roots()
        for real, reason in self._uncovered_roots().items():
            self.warnings.setdefault(str(real), _EDITS_ONLY.format(root=self._names[real], reason=reason))
        return self._snapshot is not None

    def _uncovered_roots(self) -> dict[Path, str]:
        return dict.fromkeys(self._names if self._failure else (), self._failure) | self._refused

    def _facts(self, command: Command, tree: Tree, found: list[Relisted], known: Circumstances) -> list[Fact]:
        changed = self.repositories.with_own_copies(self._changed_by_others(found))
        outgrown = (step for step in changed if step.after and not step.after.blob)
        self._store.keep((step.real, step.before, "replaced by a command") for step in outgrown)
        steps = attribution.covered(changed, tree, command.facts.written, self._store) + self._steps_outside()
        for step in steps:
            if step.real == known.saved:
                self._saves[step.real] = step.after
            elif step.real in self._saves:
                self._store.keep([(step.real, self._saves.pop(step.real), _OVERWRITTEN)])
        steps = attribution.attributed(steps, found, known, self._store)
        facts: list[Fact] = [step._replace(path=self._name_of(step.real), call=command.call) for step in steps]
        facts += attribution.uncovered_files(changed)
        facts += (fact for fact in attribution.folder_facts(found, command.facts) if fact.path not in self._ours)
        gone = {path for path in command.watched if not os.path.lexists(path)}
        command.watched -= gone
        return [*facts, *attribution.removed_paths(gone, facts)]

    def _keep_replaced(self, tree: Tree, found: list[Relisted]) -> None:
        """These changes are most likely the user's, so undo leaves them. What was only borrowed is still in git."""
        changed = self._changed_by_others(found)
        small = [step for step in changed if step.before and 0 < self._store.size(step.before.blob) <= LARGE_FILE_BYTES]
        steps = attribution.covered(small, tree, (), self._store)
        self._store.keep((step.real, step.before, "replaced between calls, by you or a server") for step in steps)

    def _changed_by_others(self, found: list[Relisted]) -> list[FileStep]:
        return [step for step in attribution.changed_files(found) if step.real not in self._ours]

    def _steps_outside(self) -> list[FileStep]:
        """A file that a tool has edited is covered against this prompt's commands, wherever it is."""
        before, self._edited = self._edited, self._versions_outside()
        changed = (real for real, now in self._edited.items() if now != before[real] and real not in self._ours)
        return [FileStep(real, real, before[real], self._edited[real]) for real in changed]

    def _versions_outside(self) -> dict[Path, Version | None]:
        versions = {}
        for real in self._edited:
            if not (self._snapshot and self._snapshot.tree.covers(real)):
                with suppress(OSError):
                    versions[real] = disk.saved_version(self._store, real, disk.status_of(real))
        return versions

    def _record(self, command: Command, facts: Sequence[Fact], *, in_background: bool) -> None:
        """What a job does while no call waits for it belongs to the prompt that started it."""
        is_waited_for = command.is_foreground and not in_background
        if is_waited_for or command.file == self._file or not (command.file and command.file.exists()):
            self.add(facts)
        elif facts and (record := journal.read(command.file)).is_undone:  # no /undo will come back to it
            steps = (fact for fact in facts if isinstance(fact, FileStep))
            self._store.keep((step.real, step.before, "replaced while a job ran") for step in steps)
        elif facts:
            journal.append(command.file, facts)
            self._tell(facts, record.label)

    def _tell(self, entries: Sequence[Entry], label: str) -> None:
        self._new_folders.update(each.path for each in entries if isinstance(each, FolderStep) and each.before is None)
        if steps := [entry for entry in entries if isinstance(entry, FileStep)]:
            by_commands = (step for step in steps if step.call and step.writer in ("command", "unknown"))
            self.unreported += (step for step in by_commands if step.risk != attribution.SAVED)
            moved_head = any(isinstance(entry, Head) for entry in entries)
            for listener in self.listeners:
                listener(CallRecord(steps[0].call, label, steps, frozenset(self._new_folders), moved_head))

    def _append(self, entries: Sequence[Entry]) -> None:
        if self._file is None or not self._file.exists():
            self._store.make_folder(self._journal.folder)
            self._file = self._journal.start(self._label)
        journal.append(self._file, entries)

    def _drop_if_empty(self) -> None:
        is_in_use = self._has_changes or self._pending or any(each.file == self._file for each in self.running)
        if self._file and not is_in_use:
            self._file.unlink(missing_ok=True)
            self._file = None

    def _name_of(self, real: Path) -> Path:
        for folder, root in self._names.items():
            if folder != root and real.is_relative_to(folder):
                return root / real.relative_to(folder)
        return real

    def _stored(self, data: bytes | None, mode: int | None) -> Version | None:
        return None if data is None else Version(self._store.put(data), mode)

    @contextmanager
    def _warning_if_unsaved(self) -> Iterator[None]:
        """A checkpoint that cannot be saved never fails the work itself."""
        try:
            yield
        except (CheckpointError, OSError) as error:
            text = f"A checkpoint could not be saved, so /undo may miss some changes: {error}."
            self.warnings.setdefault("saving", text)
