"""What a prompt did to each file, and how far that can be taken back. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Version:
    blob: str  # of the content, or of a link's target
    mode: int | None = None
    is_link: bool = False


@dataclass(frozen=True, slots=True)
class FileStep:
    """One change to one file. None means that there is no file."""

    path: Path  # as the editor knows it
    real: Path  # no parent folder is a link, though the file itself may be
    before: Version | None
    after: Version | None


@dataclass(frozen=True, slots=True)
class LeftAlone:
    path: Path
    reason: str


@dataclass(frozen=True, slots=True)
class NewFolder:
    path: Path


def same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.blob, one.is_link) == (other.blob, other.is_link)


def by_file(steps: Iterable[FileStep]) -> list[list[FileStep]]:
    """The steps of each file that ended up different. New files come first: they may be in the way of old ones."""
    chains: dict[Path, list[FileStep]] = {}
    for step in steps:
        chains.setdefault(step.real, []).append(step)
    changed = (chain for chain in chains.values() if chain[0].before != chain[-1].after)
    return sorted(changed, key=lambda chain: (chain[0].before is not None, chain[0].real))


def earliest_safe_version(chain: Sequence[FileStep], current: Version | None) -> tuple[Version | None, bool]:
    """The earliest version that can be reached without losing another's change, and whether it is the first."""
    reached = current
    for step in reversed(chain):
        if same_content(reached, step.after):
            reached = step.before
        elif not same_content(reached, step.before):
            break
    last = chain[-1].after
    if reached and current and last and not current.is_link and not reached.is_link and current.mode != last.mode:
        reached = Version(reached.blob, current.mode)  # someone else chose this mode
    return reached, same_content(reached, chain[0].before)
