"""A session's record of changes: one append-only file of JSON lines for each prompt. Everything here blocks.

Whatever can be cut short is written down before it starts, and settled by a later line:

    ["step", ...]      A file is about to change. ["withdrawn", file] follows if it then did not, or not in that way.
    ["reverted", ...]  The same for a change that undo makes. ["not reverted", file] withdraws it.
    ["command"]        A command is about to run. Its steps follow, and then ["command ended"].

So a record is true after a kill at any point. Format 1 has a subset of the lines of format 2, and is read as it is.
Nothing is cached, since another process may answer the session's next prompt.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, assert_never

from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.steps import (
    FileStep,
    FolderStep,
    Head,
    LeftAlone,
    Loss,
    NewFolder,
    Remark,
    Version,
    by_file,
)

FORMAT = 2
MAX_PROMPTS = 100
_PRUNED = "pruned"  # an empty file beside the records of a session that has lost its oldest


@dataclass(frozen=True, slots=True)
class Reverted:
    """A change that undo made. Redo takes these back."""

    step: FileStep


@dataclass(frozen=True, slots=True)
class Withdrawn:
    """The last step that was written down for this file did not happen."""

    real: Path
    by_undo: bool = False


Marker: TypeAlias = Literal["command", "command ended", "undone", "held back", "forcing", "redoing", "redone", "final"]
Entry: TypeAlias = FileStep | FolderStep | NewFolder | LeftAlone | Loss | Remark | Head | Reverted | Withdrawn | Marker


@dataclass(slots=True)
class PromptRecord:
    file: Path
    label: str = ""
    started: float = 0.0  # when its first change was about to be made
    steps: list[FileStep] = field(default_factory=list)
    new_folders: list[Path] = field(default_factory=list)
    folder_steps: list[FolderStep] = field(default_factory=list)
    uncovered: dict[Path, LeftAlone] = field(default_factory=dict)
    losses: list[tuple[Path, int]] = field(default_factory=list)  # each with the number of steps up to it
    remarks: list[str] = field(default_factory=list)
    heads: dict[Path, Head] = field(default_factory=dict)  # as the prompt left them
    open_commands: int = 0
    reverted: list[FileStep] = field(default_factory=list)
    undone: bool = False
    held_back: bool = False  # its undo skipped risky steps
    final: bool = False  # it cannot be redone any more

    @property
    def changed_anything(self) -> bool:
        if self.uncovered or self.remarks or self.folder_steps or self.open_commands:
            return True
        return bool(by_file(self.steps)) or any(map(os.path.isdir, self.new_folders))


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def start(self, label: str) -> Path:
        """The file for a new prompt."""
        self._folder.mkdir(parents=True, exist_ok=True)
        files = files_in(self._folder)
        file = self._folder / f"{int(files[0].stem) + 1 if files else 1}.jsonl"
        file.write_text(json.dumps({"format": FORMAT, "label": label, "time": time.time()}), encoding="ascii")
        return file

    def close_earlier(self) -> None:
        """The newest prompt has changed something, so earlier ones can no longer be redone."""
        for record in map(read, files_in(self._folder)[1:MAX_PROMPTS]):
            if record.final:
                continue
            if record.undone or record.reverted:
                append(record.file, ["final" if record.undone else "redone"])
            elif record.changed_anything:
                break
        for file in files_in(self._folder)[MAX_PROMPTS:]:
            prune(file)

    def newest_first(self) -> Iterator[PromptRecord]:
        return map(read, files_in(self._folder))

    def covers(self, since: float) -> bool:
        files = files_in(self._folder)
        return not (self._folder / _PRUNED).exists() or (bool(files) and read(files[-1]).started <= since)

    def to_undo(self, *, force: bool = False) -> tuple[PromptRecord | None, list[PromptRecord]]:
        """The latest prompt that is not undone, and the undone ones after it. `force` returns to what was held back."""
        later: list[PromptRecord] = []
        found = None
        for record in self.newest_first():
            if record.undone:
                later.append(record)
            elif record.changed_anything:
                found = record
                break
        last = next((each for each in reversed(later) if not each.final), None)
        if force and last and last.held_back and not (found and found.reverted):
            return last, later[: later.index(last)]
        return found, later

    def to_redo(self) -> PromptRecord | None:
        record, later = self.to_undo()
        if record and record.reverted:  # it is partly undone
            return record
        return next((each for each in reversed(later) if not each.final), None)

    def steps_of_others(self, since: float) -> list[FileStep]:
        """What other sessions have changed since this time, undo included, in order."""
        found: list[tuple[float, FileStep]] = []
        for folder in _changed_since(self._folder.parent, since):
            for file in _changed_since(folder, since) if folder != self._folder else ():
                with suppress(OSError):
                    found += [each for each in _timed_steps(file) if each[0] >= since]
        return [step for _, step in sorted(found, key=lambda each: each[0])]


def files_in(folder: Path) -> list[Path]:
    """A session's records, the newest first."""
    files = (file for file in folder.glob("*.jsonl") if file.stem.isdecimal())
    return sorted(files, key=lambda file: int(file.stem), reverse=True)


def append(file: Path, entries: Iterable[Entry]) -> None:
    # The line break comes first, so a line that a crash cut short cannot spoil the next.
    with file.open("a", encoding="ascii") as stream:
        stream.write("".join(f"\n{json.dumps(_encode(entry))}" for entry in entries))
    os.utime(file.parent)  # so that other sessions need not look into every folder


def prune(file: Path) -> None:
    file.with_name(_PRUNED).touch()
    file.unlink(missing_ok=True)


def read(file: Path) -> PromptRecord:
    record = PromptRecord(file)
    for line in _lines(file):
        match line:
            case {"format": int(version)} if version > FORMAT:
                raise CheckpointError("this session's checkpoints were made by a newer acp-agent; upgrade this one")
            case {"label": str(label)}:
                record.label, record.started = label, line.get("time", 0)
            case ["step", *step]:
                record.steps.append(_step(*step))
            case ["reverted", *step]:
                record.reverted.append(_step(*step))
            case ["withdrawn", real]:
                _drop_last(record.steps, Path(real))
            case ["not reverted", real]:
                _drop_last(record.reverted, Path(real))
            case ["uncovered", path, reason]:
                record.uncovered[Path(path)] = LeftAlone(Path(path), reason)
            case ["folder", path]:
                record.new_folders.append(Path(path))
            case ["folder mode", path, before, after]:
                record.folder_steps.append(FolderStep(Path(path), before, after))
            case ["loss", path]:
                record.losses.append((Path(path), len(record.steps)))
            case ["remark", text] if text not in record.remarks:
                record.remarks.append(text)
            case ["head", top, branch, commit]:
                record.heads[Path(top)] = Head(Path(top), branch, commit)
            case [marker]:
                _mark(record, marker)
    return record


def _mark(record: PromptRecord, marker: Marker) -> None:
    match marker:
        case "command" | "command ended":
            record.open_commands = max(0, record.open_commands + (1 if marker == "command" else -1))
        case "undone":
            record.undone, record.held_back = True, False
        case "held back":
            record.held_back = True
        case "forcing" | "redoing":
            record.undone = False
        case "redone":
            record.undone, record.reverted = False, []
        case "final":
            record.final = True


def _drop_last(steps: list[FileStep], real: Path) -> None:
    for index in reversed(range(len(steps))):
        if steps[index].real == real:
            del steps[index]
            return


def _timed_steps(file: Path) -> list[tuple[float, FileStep]]:
    timed: list[tuple[float, FileStep]] = []
    for line in _lines(file):
        match line:
            case ["step" | "reverted", path, real, before, after, {"time": moment} as details]:
                timed.append((moment, _step(path, real, before, after, details)))
            case ["withdrawn" | "not reverted", real]:
                if found := [each for each in timed if each[1].real == Path(real)]:
                    timed.remove(found[-1])
    return timed


def _changed_since(folder: Path, since: float) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry) for entry in entries if entry.stat().st_mtime >= since - 2]  # some disks count in 2 s
    return []


def _lines(file: Path) -> Iterator[Any]:
    for line in file.read_bytes().splitlines():
        try:
            yield json.loads(line)
        except ValueError:
            continue


def _encode(entry: Entry) -> list[object]:
    match entry:
        case FileStep():
            return ["step", *_step_json(entry)]
        case Reverted(step):
            return ["reverted", *_step_json(step)]
        case Withdrawn(real, by_undo):
            return ["not reverted" if by_undo else "withdrawn", str(real)]
        case LeftAlone(path, reason):
            return ["uncovered", str(path), reason]
        case NewFolder(path):
            return ["folder", str(path)]
        case FolderStep(path, before, after):
            return ["folder mode", str(path), before, after]
        case Loss(path):
            return ["loss", str(path)]
        case Remark(text):
            return ["remark", text]
        case Head(top, branch, commit):
            return ["head", str(top), branch, commit]
        case str():
            return [entry]
        case _:
            assert_never(entry)


def _step_json(step: FileStep) -> list[object]:
    versions = [version and [version.blob, version.mode, version.is_link] for version in (step.before, step.after)]
    details = {"time": time.time(), "command": step.by_command, "risk": step.risk}
    return [str(step.path), str(step.real), *versions, {name: value for name, value in details.items() if value}]


def _step(path: str, real: str, before: Any, after: Any, details: Any = None) -> FileStep:
    location = Path(real)
    versions = before and Version(*before), after and Version(*after)
    # Format 1 does not say who made a step, so we assume a command, which undo treats with more care.
    by_command, risk = (True, "") if details is None else (details.get("command", False), details.get("risk", ""))
    return FileStep(location if path == real else Path(path), location, *versions, by_command=by_command, risk=risk)
