"""A session's record of changes: one append-only file of JSON lines for each prompt. Everything here blocks.

Nothing is cached, since another process may answer the session's next prompt.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, assert_never

from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.steps import FileStep, LeftAlone, NewFolder, Version, by_file

FORMAT = 1
MAX_PROMPTS = 100


@dataclass(frozen=True, slots=True)
class Reverted:
    """A change that undo made. Redo takes these back."""

    step: FileStep


Entry: TypeAlias = FileStep | LeftAlone | NewFolder | Reverted | Literal["undone", "redone"]


@dataclass(slots=True)
class PromptRecord:
    file: Path
    label: str = ""
    steps: list[FileStep] = field(default_factory=list)
    uncovered: dict[Path, LeftAlone] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)
    reverted: list[FileStep] = field(default_factory=list)
    undone: bool = False

    @property
    def changed_anything(self) -> bool:
        return bool(by_file(self.steps) or self.uncovered or any(folder.is_dir() for folder in self.folders))


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def start(self, label: str) -> Path:
        """The file for a new prompt. Prompts that were undone can no longer be redone."""
        self._folder.mkdir(parents=True, exist_ok=True)
        files = self._newest_first()
        for file in [*self._undone(), *files[MAX_PROMPTS - 1 :]]:
            file.unlink(missing_ok=True)
        file = self._folder / f"{int(files[0].stem) + 1 if files else 1}.jsonl"
        file.write_text(json.dumps({"format": FORMAT, "label": label}), encoding="ascii")
        return file

    def last_done(self) -> PromptRecord | None:
        prompts = map(read, self._newest_first())
        return next((prompt for prompt in prompts if not prompt.undone and prompt.changed_anything), None)

    def last_undone(self) -> PromptRecord | None:
        if (prompt := self.last_done()) and prompt.reverted:  # its undo was stopped part of the way
            return prompt
        files = self._undone()
        return read(files[-1]) if files else None

    def _undone(self) -> list[Path]:
        files = []
        for prompt in map(read, self._newest_first()):
            if prompt.undone:
                files.append(prompt.file)
            elif prompt.changed_anything:
                break
        return files

    def _newest_first(self) -> list[Path]:
        files = (file for file in self._folder.glob("*.jsonl") if file.stem.isdecimal())
        return sorted(files, key=lambda file: int(file.stem), reverse=True)


def append(file: Path, entries: Iterable[Entry]) -> None:
    # The line break comes first, so a line that a crash cut short cannot spoil the next.
    with file.open("a", encoding="ascii") as stream:
        stream.write("".join(f"\n{json.dumps(_encode(entry))}" for entry in entries))


def read(file: Path) -> PromptRecord:
    prompt = PromptRecord(file)
    for record in _records(file):
        match record:
            case {"format": int(version)} if version > FORMAT:
                raise CheckpointError("this session's checkpoints were made by a newer acp-agent; upgrade this one")
            case {"label": str(label)}:
                prompt.label = label
            case ["step", path, real, before, after]:
                prompt.steps.append(_step(path, real, before, after))
            case ["reverted", path, real, before, after]:
                prompt.reverted.append(_step(path, real, before, after))
            case ["uncovered", path, reason]:
                prompt.uncovered[Path(path)] = LeftAlone(Path(path), reason)
            case ["folder", path]:
                prompt.folders.append(Path(path))
            case ["undone"]:
                prompt.undone = True
            case ["redone"]:
                prompt.undone, prompt.reverted = False, []
    return prompt


def _records(file: Path) -> Iterator[Any]:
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
        case LeftAlone(path, reason):
            return ["uncovered", str(path), reason]
        case NewFolder(path):
            return ["folder", str(path)]
        case "undone" | "redone":
            return [entry]
        case _:
            assert_never(entry)


def _step_json(step: FileStep) -> list[object]:
    versions = [version and [version.blob, version.mode, version.is_link] for version in (step.before, step.after)]
    return [str(step.path), str(step.real), *versions]


def _step(path: str, real: str, before: Any, after: Any) -> FileStep:
    return FileStep(Path(path), Path(real), before and Version(*before), after and Version(*after))
