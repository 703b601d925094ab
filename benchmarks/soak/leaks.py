"""What the agent still holds once every session is closed."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.soak.connection import Connection
from benchmarks.soak.findings import Check, Findings

SPARE_DESCRIPTORS = 2
SPARE_THREADS = 40  # anyio's pool, which keeps the workers of a burst until it is next used
SPARE_MEGABYTES = 25


class Resources(NamedTuple):
    descriptors: int
    threads: int
    megabytes: float

    @classmethod
    def of(cls, pid: int) -> "Resources":
        process = psutil.Process(pid)
        return cls(process.num_fds(), process.num_threads(), process.memory_info().rss / 2**20)


class Leaks:
    def __init__(self, scratch: Path, temporary: Path, findings: Findings, settle_seconds: float) -> None:
        self.history: dict[int, list[Resources]] = {}  # of each long-lived process, after each round
        self._scratch = str(scratch)
        self._temporary = temporary
        self._findings = findings
        self._settle_seconds = settle_seconds

    def check(self, connections: Sequence[Connection], long_lived: Sequence[Connection]) -> None:
        """The first round is the measure for the later ones."""
        for check, detail in self._once_settled(lambda: [*self._leftovers(connections), *self._growth(long_lived)]):
            self._findings.fail(check, detail)
        for connection in long_lived:
            self.history.setdefault(connection.process.pid, []).append(Resources.of(connection.process.pid))

    def _once_settled(self, look: Callable[[], list[tuple[Check, str]]]) -> list[tuple[Check, str]]:
        deadline = time.monotonic() + self._settle_seconds
        while (leaks := look()) and time.monotonic() < deadline:
            time.sleep(0.1)
        return leaks

    def _leftovers(self, connections: Sequence[Connection]) -> Iterator[tuple[Check, str]]:
        agents = {connection.process.pid for connection in connections}
        # A child of a killed agent has lost its parent, but it still works in the scratch folder or names it.
        for process in psutil.process_iter(["ppid", "cwd", "cmdline", "status"]):
            info = process.info
            command = " ".join(info["cmdline"] or ())
            is_ours = info["ppid"] in agents or f"{self._scratch}/" in f"{info['cwd']} {command}"
            if is_ours and process.pid not in (*agents, os.getpid()):
                yield Check.PROCESSES, f"process {process.pid} is {info['status']}: {command}"
        for connection in connections:
            yield from ((Check.PROCESSES, f"{name} was never released") for name in list(connection.terminals.open))
        yield from ((Check.PROCESSES, f"{path} is left") for path in self._temporary.iterdir())

    def _growth(self, long_lived: Sequence[Connection]) -> Iterator[tuple[Check, str]]:
        for pid in (connection.process.pid for connection in long_lived):
            with suppress(KeyError):
                first, now = self.history[pid][0], Resources.of(pid)
                if now.descriptors > first.descriptors + SPARE_DESCRIPTORS:
                    yield Check.DESCRIPTORS, f"{first.descriptors} descriptors became {now.descriptors}"
                if now.threads > first.threads + SPARE_THREADS:
                    yield Check.DESCRIPTORS, f"{first.threads} threads became {now.threads}"
                if now.megabytes > first.megabytes + SPARE_MEGABYTES:
                    yield Check.MEMORY, f"{first.megabytes:.0f} MB became {now.megabytes:.0f}"
