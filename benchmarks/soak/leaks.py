"""What the agent still holds once every session is closed."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.link import Link

SPARE_DESCRIPTORS = 2
SPARE_THREADS = 40  # anyio's pool, which keeps the workers of a burst until it is next used
SPARE_MEGABYTES = 25


class Holdings(NamedTuple):
    descriptors: int
    threads: int
    megabytes: float

    @classmethod
    def of(cls, pid: int) -> "Holdings":
        process = psutil.Process(pid)
        return cls(process.num_fds(), process.num_threads(), process.memory_info().rss / 2**20)


class Leaks:
    def __init__(self, scratch: Path, temporary: Path, findings: Findings, settle_seconds: float) -> None:
        self.history: dict[int, list[Holdings]] = {}  # of each lasting process, at each rest
        self._scratch = str(scratch)
        self._temporary = temporary
        self._findings = findings
        self._settle_seconds = settle_seconds

    def check(self, links: Sequence[Link], lasting: Sequence[Link]) -> None:
        """The first rest is the measure for the later ones."""
        for check, detail in self._once_settled(lambda: [*self._leftovers(links), *self._growth(lasting)]):
            self._findings.fail(check, detail)
        for link in lasting:
            self.history.setdefault(link.process.pid, []).append(Holdings.of(link.process.pid))

    def _once_settled(self, look: Callable[[], list[tuple[Check, str]]]) -> list[tuple[Check, str]]:
        deadline = time.monotonic() + self._settle_seconds
        while (leaks := look()) and time.monotonic() < deadline:
            time.sleep(0.1)
        return leaks

    def _leftovers(self, links: Sequence[Link]) -> Iterator[tuple[Check, str]]:
        agents = {link.process.pid for link in links}
        # A child of a killed agent has lost its parent, but it still works in the scratch folder or names it.
        for process in psutil.process_iter(["ppid", "cwd", "cmdline", "status"]):
            info = process.info
            command = " ".join(info["cmdline"] or ())
            is_ours = info["ppid"] in agents or f"{self._scratch}/" in f"{info['cwd']} {command}"
            if is_ours and process.pid not in (*agents, os.getpid()):
                yield Check.PROCESSES, f"process {process.pid} is {info['status']}: {command}"
        for link in links:
            yield from ((Check.PROCESSES, f"{name} was never released") for name in list(link.terminals.open))
        yield from ((Check.PROCESSES, f"{path} is left") for path in self._temporary.iterdir())

    def _growth(self, lasting: Sequence[Link]) -> Iterator[tuple[Check, str]]:
        for pid in (link.process.pid for link in lasting):
            with suppress(KeyError):
                first, now = self.history[pid][0], Holdings.of(pid)
                if now.descriptors > first.descriptors + SPARE_DESCRIPTORS:
                    yield Check.DESCRIPTORS, f"{first.descriptors} descriptors became {now.descriptors}"
                if now.threads > first.threads + SPARE_THREADS:
                    yield Check.DESCRIPTORS, f"{first.threads} threads became {now.threads}"
                if now.megabytes > first.megabytes + SPARE_MEGABYTES:
                    yield Check.MEMORY, f"{first.megabytes:.0f} MB became {now.megabytes:.0f}"
