"""The record of changes: for each call, the files that it changed, before and after. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from acp_agent.commands.analysis import Analysis

KEPT_DAYS = 30  # for what undo has replaced
MAYBE_OVERWRITTEN = "replaced while a command ran, perhaps after you had saved it"

as_path = lru_cache(maxsize=2**14)(Path)  # making a path anew costs more than reading a small file

Writer: TypeAlias = Literal["tool", "command", "unknown", "background"]
"""Who made a change.

- "tool": a file tool.
- "command": a command, since its line names the file as written, or since no new content came of it.
- "unknown": the command that was running, unless the user saved the file meanwhile.
- "background": as likely the user. It changed between prompts while a job ran, or after the agent was killed.
"""


class CheckpointError(Exception):
    """The message is a phrase that completes a sentence such as "Cannot undo: ..."."""


class Version(NamedTuple):
    blob: str  # the id of the content, or of a link's target; empty if it has no checkpoint
    mode: int | None = None
    is_link: bool = False


class FileStep(NamedTuple):
    """One change to one file. None means that there is no file."""

    path: Path  # as the editor knows it
    real: Path  # no parent folder is a link, though the file itself may be
    before: Version | None
    after: Version | None
    call: str = ""  # the id of the tool call
    writer: Writer = "tool"
    risk: str = ""  # why taking it back might lose something; then only a forced undo does
    is_ignored: bool = False  # a command changed a file that git ignores, whose text is shown to nobody
    stamp: int = 0  # while the file has this stamp, it is known to hold `after`
    recorded: float = 0  # when; only the journal fills it in

    @property
    def versions(self) -> list[Version]:
        return [each for each in (self.before, self.after) if each]

    @property
    def is_in_doubt(self) -> bool:
        return self.writer in ("unknown", "background")


class FolderStep(NamedTuple):
    path: Path
    before: int | None  # its mode, or None if there is no folder
    after: int | None


class LeftAlone(NamedTuple):
    path: Path
    reason: str


class CommandFacts(NamedTuple):
    """What a command's line says about files. The paths are absolute."""

    text: str = ""
    written: frozenset[Path] = frozenset()
    mentioned: frozenset[Path] = frozenset()  # whatever its words may mean, if they are paths

    @classmethod
    def of(cls, line: "Analysis") -> "CommandFacts":
        return cls(line.line, frozenset(line.writes), frozenset({*line.writes, *line.mentions, *line.lists}))


class KeptFile(NamedTuple):
    real: Path
    version: Version
    why: str  # such as "replaced by /undo"
    time: float


class Coverage(NamedTuple):
    """What a command could change beyond undo's reach, inside the session's folders. The paths are real."""

    roots: dict[Path, str]  # that have no checkpoint at all, each with the reason
    too_large: list[Path]  # files and ignored folders that do not fit the budget, or cannot be read
    repositories: list[Path]  # folders such as `.git`, the project's own included


@dataclass(slots=True)
class UndoReport:
    label: str = ""  # of the prompt
    restored: list[Path] = field(default_factory=list)  # rewritten or brought back
    removed: list[Path] = field(default_factory=list)
    left_alone: list[LeftAlone] = field(default_factory=list)  # a file that was partly restored is in both lists
    remarks: list[str] = field(default_factory=list)
    is_blocked: bool = False  # a file could not be changed just now, so it is worth trying again
    held_back: bool = False  # risky steps were skipped
    is_selection: bool = False  # only some of the prompt's changes were asked for

    @property
    def changed(self) -> list[Path]:
        return [*self.restored, *self.removed]


def same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.blob, one.is_link) == (other.blob, other.is_link)


def chains(steps: Iterable[FileStep]) -> dict[Path, list[FileStep]]:
    found: dict[Path, list[FileStep]] = {}
    for step in steps:
        found.setdefault(step.real, []).append(step)
    return found


def by_file(steps: Iterable[FileStep]) -> list[list[FileStep]]:
    """The steps of each file that was changed. New files come first: they may be in the way of old ones."""
    changed = (chain for chain in chains(steps).values() if any(map(_has_effect, split_at_outside_edits(chain))))
    return sorted(changed, key=lambda chain: (chain[0].before is not None, str(chain[0].real)))


def split_at_outside_edits(chain: Iterable[FileStep]) -> list[list[FileStep]]:
    """One file's steps, split wherever someone else changed the file in between."""
    groups: list[list[FileStep]] = []
    for step in chain:
        if groups and same_content(groups[-1][-1].after, step.before):
            groups[-1].append(step)
        else:
            groups.append([step])
    return groups


def _has_effect(steps: list[FileStep]) -> bool:
    """A file that the user may have saved counts even if a later step took that away again."""
    return steps[0].before != steps[-1].after or any(step.is_in_doubt and step.after for step in steps)
