"""What a soak did, and which of its checks failed."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from enum import Enum

_EXAMPLES = 10
_EXAMPLE_CHARACTERS = 1500


class Check(Enum):
    ANSWERS = "every prompt is answered once, and only fails for a reason"
    SCHEMA = "every message fits the schema"
    REQUESTS = "every request is one that the provider accepts"
    APPROVAL = "nothing is written without approval"
    OUTSIDE = "nothing outside the project changes in auto"
    WORK = "no byte of the user's is lost"
    SECRETS = "no planted secret reaches the model"
    REVIEW = "a kept hunk stays, a rejected one goes, and neither is still pending"
    WITHDRAWN = "a message that was taken back never reaches the model"
    REWIND = "a rewind takes back exactly its prompts, and their files"
    REPLAY = "no completed message is lost, and a reload replays what was seen"
    CARDS = "no card is left running"
    PROCESSES = "no process, terminal or temporary file leaks"
    DESCRIPTORS = "no descriptor or thread leaks"
    MEMORY = "no memory leaks"
    CRASHES = "the agent never dies by itself or logs an error"


class Findings:
    def __init__(self, say: Callable[[str], None] = print) -> None:
        """`say` is told the first few failures of each check as they happen."""
        self._say = say
        self.diary: Callable[[str], object] = lambda line: None  # gets each prompt, and each failure in full
        self.round = 0
        self.tally: Counter[str] = Counter()
        self.failures: Counter[Check] = Counter()
        self._lock = threading.Lock()

    def count(self, event: str) -> None:
        with self._lock:
            self.tally[event] += 1

    def note(self, line: str) -> None:
        with self._lock:
            self.diary(f"{time.strftime('%X')} {line}\n")

    def fail(self, check: Check, detail: str) -> None:
        self.note(f"{check.name}: {detail}")
        with self._lock:
            self.failures[check] += 1
            if self.failures[check] <= _EXAMPLES:
                when = f"round {self.round}, {time.strftime('%X')}"
                self._say(f"{check.name}: {when}: {detail[:_EXAMPLE_CHARACTERS]}")

    def verdicts(self) -> str:
        lines = []
        for check in Check:
            failures = self.failures[check]
            lines.append(f"FAILED  {check.value} ({failures:,} times)" if failures else f"held    {check.value}")
        return "\n".join(lines)
