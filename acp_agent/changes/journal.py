"""A session's record of changes: one append-only file of JSON lines for each prompt. Everything here blocks.

Theory of operation
-------------------

A prompt's file lists what its calls changed, in order, and then what undo and redo have done about that. Nothing is
ever rewritten, and nothing is cached, since another process may answer the session's next prompt.

The agent can be killed at any moment, so whatever can be cut short is written down before it starts:

    FileStep   A tool is about to change a file. `Withdrawn` follows if it then did not, or not in that way.
               Undo writes its own changes down in the same way, marked as its own. Redo takes those back.
    Running    A command is about to run. What it changed follows, and then `Running` again, to say that it has ended.
               If that is missing, the next process compares the folders with the snapshot, and adds what it finds.

A step that was announced and never happened does no harm, because undo looks at the file and finds nothing to do.

A prompt is in one of five states, and `_TRANSITIONS` has every way between them. It starts as APPLIED. An undo or a
redo first makes it PARTLY_UNDONE, and there it stays if the work is cancelled, blocked or killed, or if only some files
or hunks were asked for: the next `/undo` then finishes the job, and `/redo` reverses as much as was done. A finished
undo leaves it UNDONE, or HELD_BACK if it spared files that `/undo force` would take. When a later prompt changes a
file, nothing earlier can be redone any more: an undone prompt becomes FINAL, and a partly undone one APPLIED again.
"""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from acp_agent.changes.record import CheckpointError, FileStep, FolderStep, LeftAlone, Version, as_path, by_file, chains
from acp_agent.changes.store import append_lines, read_lines, replace_lines

FORMAT = 4
UNRELEASED_FORMAT = 3  # its lines look like ours and mean something else, so its records count as empty
MAX_PROMPTS = 100
_PRUNED = "pruned"  # an empty file beside the records of a session that has lost its oldest

State: TypeAlias = Literal["APPLIED", "PARTLY_UNDONE", "HELD_BACK", "UNDONE", "FINAL"]
Event: TypeAlias = Literal["started", "picked", "undone", "held back", "redone", "superseded"]

# An event that a state does not list leaves it as it is.
_TRANSITIONS: dict[State, dict[Event, State]] = {
    "APPLIED": {"started": "PARTLY_UNDONE", "picked": "PARTLY_UNDONE"},
    "PARTLY_UNDONE": {"undone": "UNDONE", "held back": "HELD_BACK", "redone": "APPLIED", "superseded": "APPLIED"},
    "HELD_BACK": {"started": "PARTLY_UNDONE", "superseded": "FINAL"},
    "UNDONE": {"started": "PARTLY_UNDONE", "superseded": "FINAL"},
    "FINAL": {},
}


class Loss(NamedTuple):
    """A command destroyed something that has no checkpoint, so what was written before may be its only copy."""

    path: Path


class Remark(NamedTuple):
    text: str  # a sentence about something that undo cannot take back


class Head(NamedTuple):
    """Where the HEAD of the repository at `top` is. Either part is empty if there is none."""

    top: Path
    branch: str
    commit: str

    def __str__(self) -> str:
        commit = f"commit {self.commit[:7]}" if self.commit else "no commit"
        return f"{commit} on branch {self.branch}" if self.branch else commit


class Withdrawn(NamedTuple):
    real: Path  # the last step that was written down for this file did not happen


class Running(NamedTuple):
    command: str
    is_running: bool


Fact: TypeAlias = FileStep | FolderStep | LeftAlone | Loss | Remark | Head
Entry: TypeAlias = Fact | Withdrawn | Running | Event

# The line for one of these is its tag, whether undo wrote it, and then its fields in their order.
_TAGS = {
    FileStep: "step", Withdrawn: "withdrawn", LeftAlone: "uncovered", FolderStep: "folder", Loss: "loss",
    Remark: "remark", Head: "head", Running: "running",
}  # fmt: skip


class CallRecord(NamedTuple):
    """What one call has changed."""

    call: str
    prompt: str  # the start of the prompt's text
    steps: list[FileStep]
    new_folders: frozenset[Path]  # that its prompt has made
    moved_head: bool


@dataclass(slots=True)
class PromptRecord:
    file: Path
    label: str = ""
    started: float = 0.0  # when its first change was about to be made
    state: State = "APPLIED"
    steps: list[FileStep] = field(default_factory=list)
    folders: list[FolderStep] = field(default_factory=list)
    uncovered: dict[Path, LeftAlone] = field(default_factory=dict)
    losses: list[tuple[Path, int]] = field(default_factory=list)  # each with the number of steps up to it
    remarks: list[str] = field(default_factory=list)
    heads: dict[Path, Head] = field(default_factory=dict)  # as the prompt left them
    running: list[str] = field(default_factory=list)  # commands
    reverted: list[FileStep] = field(default_factory=list)  # what undo has changed

    @property
    def is_undone(self) -> bool:
        return self.state not in ("APPLIED", "PARTLY_UNDONE")

    @property
    def changed_anything(self) -> bool:
        first = {step.path: step.before for step in reversed(self.folders)}
        last = {step.path: step.after for step in self.folders}
        return bool(self.uncovered or self.remarks or first != last or by_file(self.steps))


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def start(self, label: str) -> Path:
        """The file for a new prompt."""
        files = files_in(self.folder)
        file = self.folder / f"{int(files[0].stem) + 1 if files else 1}.jsonl"
        replace_lines(file, [header(label, time.time())])
        return file

    def supersede_earlier(self) -> None:
        """The newest prompt has changed something, so earlier ones can no longer be redone."""
        for record in map(read, files_in(self.folder)[1:MAX_PROMPTS]):
            if "superseded" in _TRANSITIONS[record.state]:
                append(record.file, ["superseded"])
            elif record.state == "APPLIED" and record.changed_anything:
                break
        for file in files_in(self.folder)[MAX_PROMPTS:]:
            prune(file)

    def newest_first(self) -> Iterator[PromptRecord]:
        return map(read, files_in(self.folder))

    def covers(self, since: float) -> bool:
        files = files_in(self.folder)
        return not (self.folder / _PRUNED).exists() or (bool(files) and read(files[-1]).started <= since)

    def to_undo(self, *, force: bool = False) -> tuple[PromptRecord | None, list[PromptRecord]]:
        """The latest prompt that is not undone, and the undone ones after it. `force` returns to what was held back."""
        later: list[PromptRecord] = []
        found = None
        for record in self.newest_first():
            if record.is_undone:
                later.append(record)
            elif record.changed_anything:
                found = record
                break
        last = _last_undone(found, later)
        if force and last and last.state == "HELD_BACK":
            return last, later[: later.index(last)]
        return found, later

    def to_redo(self) -> PromptRecord | None:
        return _last_undone(*self.to_undo())

    def steps_of_others(self, since: float) -> dict[Path, list[FileStep]]:
        """What other sessions are sure to have changed in each file since this time, undo included, in order."""
        steps: list[FileStep] = []
        for folder in _changed_since(self.folder.parent, since):
            for file in _changed_since(folder, since) if folder != self.folder else ():
                with suppress(OSError, CheckpointError):
                    steps += (record := read(file)).steps + record.reverted if file.suffix == ".jsonl" else ()
        sure = (step for step in steps if step.recorded >= since and not step.is_in_doubt)
        return chains(sorted(sure, key=lambda step: step.recorded))


def files_in(folder: Path) -> list[Path]:
    """A session's records, the newest first."""
    files = (file for file in folder.glob("*.jsonl") if file.stem.isdecimal())
    return sorted(files, key=lambda file: int(file.stem), reverse=True)


def header(label: str, started: float) -> dict[str, object]:
    return {"format": FORMAT, "label": label, "time": started}


def line_of(entry: Entry, *, by_undo: bool = False) -> list[object]:
    if isinstance(entry, FileStep):
        entry = entry._replace(recorded=time.time())
    return [entry] if isinstance(entry, str) else [_TAGS[type(entry)], by_undo, *entry]


def append(file: Path, entries: Iterable[Entry], *, by_undo: bool = False) -> None:
    append_lines(file, (line_of(entry, by_undo=by_undo) for entry in entries))
    os.utime(file.parent)  # so that other sessions need not look into every folder


def prune(file: Path) -> None:
    file.with_name(_PRUNED).touch()
    file.unlink(missing_ok=True)


def read(file: Path) -> PromptRecord:
    record = PromptRecord(file)
    for line in read_lines(file):
        match line:
            case ["step", by_undo, path, real, before, after, *details]:
                versions = before and Version(*before), after and Version(*after)
                step = FileStep(as_path(path), as_path(real), *versions, *details)
                (record.reverted if by_undo else record.steps).append(step)
            case {"format": int(version)} if version > FORMAT:
                raise CheckpointError("this session's checkpoints were made by a newer acp-agent; upgrade this one")
            case {"format": int(version)} if version == UNRELEASED_FORMAT:
                break
            case {"format": int(version)} if version < FORMAT:
                raise CheckpointError("this session's checkpoints could not be converted; the log says why")
            case {"label": label, "time": started}:
                record.label, record.started = label, started
            case ["withdrawn", by_undo, real]:
                _drop_last(record.reverted if by_undo else record.steps, Path(real))
            case ["uncovered", _, path, reason]:
                record.uncovered[Path(path)] = LeftAlone(Path(path), reason)
            case ["folder", _, path, before, after]:
                record.folders.append(FolderStep(Path(path), before, after))
            case ["loss", _, path]:
                record.losses.append((Path(path), len(record.steps)))
            case ["remark", _, text] if text not in record.remarks:
                record.remarks.append(text)
            case ["head", _, top, branch, commit]:
                record.heads[Path(top)] = Head(Path(top), branch, commit)
            case ["running", _, command, is_running]:
                record.running = [each for each in record.running if each != command] + [command] * is_running
            case [event]:
                record.state = _TRANSITIONS[record.state].get(event, record.state)
                if record.state == "APPLIED":
                    record.reverted = []
    return record


def _last_undone(found: PromptRecord | None, later: Sequence[PromptRecord]) -> PromptRecord | None:
    if found and found.state == "PARTLY_UNDONE":
        return found
    return next((each for each in reversed(later) if each.state != "FINAL"), None)


def _drop_last(steps: list[FileStep], real: Path) -> None:
    for index in reversed(range(len(steps))):
        if steps[index].real == real:
            del steps[index]
            return


def _changed_since(folder: Path, since: float) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry) for entry in entries if entry.stat().st_mtime >= since - 2]  # some disks count in 2 s
    return []
