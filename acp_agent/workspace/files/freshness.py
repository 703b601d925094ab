"""When an editor's buffer and the disk differ, decides which of them moved.

The protocol does not say whether a buffer has unsaved text or has yet to be reloaded. So we keep the text that each
buffer last started from, and the times at which commands ran. In doubt the answer is a conflict, which loses nothing.
"""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from acp_agent.workspace.text.diffs import changed_runs, merge

Freshness: TypeAlias = Literal[
    "clean",  # the buffer holds what the disk does
    "unsaved",  # the buffer is ahead
    "stale",  # the disk is ahead
    "conflict",  # each has something that the other lacks
]

MAX_REMEMBERED_CHARACTERS = 16_000_000
MAX_REMEMBERED_COMMANDS = 1000
CLOCK_LAG_SECONDS = 0.01  # file times come from a coarser clock


@dataclass(slots=True)
class _Origin:
    text: str
    superseded: set[int] = field(default_factory=set)  # hashes of later texts that the disk has also left behind


class BufferHistory:
    def __init__(self) -> None:
        self._origins: dict[Path, _Origin] = {}
        self._characters = 0
        self._commands: deque[list[float]] = deque(maxlen=MAX_REMEMBERED_COMMANDS)

    @contextmanager
    def command_running(self) -> Iterator[None]:
        period = [time.time() - CLOCK_LAG_SECONDS, math.inf]
        self._commands.append(period)
        try:
            yield
        finally:
            period[1] = time.time()

    def during_command(self, moment: float) -> bool:
        return any(start <= moment <= end for start, end in tuple(self._commands))

    def record(self, path: Path, disk: str, verdict: Freshness) -> None:
        if verdict in ("clean", "unsaved"):
            self.starts_from(path, disk)
        elif origin := self._origins.get(path):
            origin.superseded.add(hash(disk))

    def starts_from(self, path: Path, text: str) -> None:
        """Both the buffer and the disk hold this text or descend from it."""
        self._forget(path)
        self._origins[path] = _Origin(text)
        self._characters += len(text)
        while self._characters > MAX_REMEMBERED_CHARACTERS:
            self._forget(next(iter(self._origins)))

    def supersede(self, path: Path, text: str) -> None:
        """We replaced this text on the disk, so a buffer that shows it is merely behind."""
        if path not in self._origins:
            self.starts_from(path, text)
        if origin := self._origins.get(path):
            origin.superseded.add(hash(text))

    def _forget(self, path: Path) -> None:
        if origin := self._origins.pop(path, None):
            self._characters -= len(origin.text)

    def judge(self, path: Path, buffer: str, disk: str, changed_at: float) -> Freshness:
        """Changes nothing, so it may run in a thread."""
        if buffer == disk:
            return "clean"
        origin, by_command = self._origins.get(path), self.during_command(changed_at)
        if origin is None:
            return "conflict" if by_command else "unsaved"
        if buffer == origin.text or hash(buffer) in origin.superseded:
            return "stale"
        if disk == origin.text:
            return "unsaved"
        if merge(origin.text, buffer, disk) == disk:
            return "stale"
        if _has_every_change(origin.text, buffer, disk):
            return "unsaved"
        # A user who saves and then types on in the same lines is in no conflict with anyone.
        return "conflict" if by_command or _lacks_a_change(origin.text, buffer, disk) else "unsaved"


def _has_every_change(origin: str, buffer: str, disk: str) -> bool:
    """Whether the buffer keeps all the lines that the disk gained, and has none back that the disk lost."""
    changes, typed = changed_runs(origin, disk), changed_runs(disk, buffer)
    gained = {index for run in changes for index in range(run.new_start, run.new_end)}
    lost = {line for run in changes for line in run.old}
    return all(gained.isdisjoint(range(run.old_start, run.old_end)) and lost.isdisjoint(run.new) for run in typed)


def _lacks_a_change(origin: str, buffer: str, disk: str) -> bool:
    """Whether the disk changed in a place that the buffer has left as it was."""
    typed = {line for run in changed_runs(origin, buffer) for line in _places(run.old_start, run.old_end)}
    return any(typed.isdisjoint(_places(run.old_start, run.old_end)) for run in changed_runs(origin, disk))


def _places(start: int, end: int) -> range:
    """Lines have odd numbers here, and the gaps between them even ones."""
    return range(2 * start, 2 * end + 1)
