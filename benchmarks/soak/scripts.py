"""What the model will do about one prompt, drawn at random.

Prompts, streamed words and written lines each carry a unique mark (`ask-3-17`, `said-3-17-2`, `put-3-17-5`), by which
the checks follow them through the wire, the store and the disk.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from fakes.provider import Reply

ASKED = re.compile(r"ask-(\d+)-(\d+)")
SAID = re.compile(r"said-\d+-\d+-\d+")
PUT = re.compile(r"put-\d+-\d+-\d+")
ENDLESS_COMMAND = "sleep 300 & sleep 300"
LEDGER, LEDGER_END = "ledger.txt", "the end"

_FAULT_CHANCE = 0.08
_FLOOD_DELTAS = 8000  # as notifications, more than the agent queues before it waits for the editor
_FAULTS: dict[str, dict[str, Any]] = {
    "429": {"status": 429, "headers": {"Retry-After": "0"}},
    "500": {"status": 500},
    "cut": {"fault": "drop"},
    "early end": {"fault": "end"},
    "stall": {"fault": "stall"},
    "stall in the text": {"fault": "hang"},
    "error in the stream": {"error": "Overloaded"},
    "garbage events": {"raw": [b"data: {]\xff\n\n", b'data: [1]\n\ndata: {"type": 7, "choices": 7}\n\n']},
    "garbage body": {"body": b"<html>\x00Bad gateway"},
    "output limit": {"stop": "length"},
    "refusal": {"stop": "refusal"},
}
_LOOKS: list[tuple[str, Any]] = [
    ("read", {"path": "long.txt", "limit": 60}),
    ("read", {"path": "missing.txt"}),
    ("grep", {"pattern": "line 1[0-9]$"}),
    ("find_files", {"pattern": "*.txt"}),
    ("list_dir", {"path": "."}),
    ("session_search", {"query": "please"}),
    ("todo_write", {"todos": [{"content": "Look", "status": "completed"}]}),
    ("todo_write", {"todos": [{"content": "Finish", "status": "in_progress"}]}),
    ("job", {}),
    ("Read_File", {"file_path": "long.txt", "limit": 3}),
    ("no_such_tool", {}),
    ("read", {"path": ["not", "a", "path"]}),
]
_COMMANDS: list[dict[str, Any]] = [
    {"command": "seq 1 20000"},
    {"command": "printf '\\377\\033[31m'; exit 3"},
    {"command": "sleep 200", "timeout": 0.1},
    {"command": "sleep 200", "background": True},
    {"command": "sleep 200 &"},
]


class Script:
    """Once its steps have run out, the model just answers."""

    def __init__(self, session: int, serial: int, earlier_answers: Sequence[str]) -> None:
        self.mark = f"ask-{session}-{serial}"
        self.earlier_answers = tuple(earlier_answers)
        self.edits: list[str] = []  # the marks that file tools will write
        self.commands: list[str] = []  # and those that commands will
        self.faults: list[str] = []  # served so far
        self._folder = folder_of(session)
        self._suffixes = map(f"{session}-{serial}-{{}}".format, itertools.count(1))
        self._steps: deque[tuple[Reply, str]] = deque()

    def next_step(self) -> tuple[Reply, str]:
        """A reply, and the name of its fault if it has one."""
        reply, fault = self._steps.popleft() if self._steps else (Reply(self._words(2)), "")
        if fault:
            self.faults.append(fault)
        return reply, fault

    def fill(self, dice: Random) -> None:
        for _ in range(dice.choice([0, 0, 0, 1, 1, 1, 2])):
            self._maybe_fault(dice)
            calls = [call for _ in range(dice.choice([1, 1, 1, 2, 3])) for call in self._calls(dice)]
            thinking = dice.choice(["", "Let me think."])
            self._steps.append((Reply(self._words(dice.randrange(3)), calls, thinking=thinking), ""))
        self._maybe_fault(dice)

    def flood(self) -> None:
        self._steps.append((Reply([*self._words(1), *"." * _FLOOD_DELTAS, *self._words(1)]), ""))

    def get_stuck(self) -> None:
        self._steps.append((Reply(calls=[("bash", {"command": ENDLESS_COMMAND, "timeout": 300})]), ""))

    def _maybe_fault(self, dice: Random) -> None:
        if dice.random() < _FAULT_CHANCE:
            name = dice.choice(list(_FAULTS))
            for _ in range(dice.choice([1, 1, 1, 3])):  # three use up the retries
                calls = list(self._calls(dice)) if dice.random() < 0.5 else []
                thinking = dice.choice(["", "Let me think."])
                reply = Reply(self._words(dice.randrange(3)), calls, thinking=thinking, **_FAULTS[name])
                self._steps.append((reply, name))

    def _calls(self, dice: Random) -> Iterator[tuple[str, Any]]:
        [kind] = dice.choices(["look", "write", "edit", "patch", "redirect", "command"], [10, 3, 3, 1, 2, 1])
        mark = f"put-{next(self._suffixes)}"
        path, ledger = f"{self._folder}/{mark}.txt", f"{self._folder}/{LEDGER}"
        (self.commands if kind == "redirect" else self.edits).append(mark)
        match kind:
            case "look":
                yield dice.choice(_LOOKS)
            case "write":
                yield "write", {"path": path, "content": f"{mark}\n"}
            case "edit":
                yield "read", {"path": ledger}
                yield "edit", {"path": ledger, "old_text": LEDGER_END, "new_text": f"{mark}\n{LEDGER_END}"}
            case "patch":
                yield "apply_patch", {"patch": f"*** Begin Patch\n*** Add File: {path}\n+{mark}\n*** End Patch"}
            case "redirect":
                yield "bash", {"command": f"echo {mark} > {path}"}
            case "command":
                yield "bash", dice.choice(_COMMANDS)

    def _words(self, count: int) -> list[str]:
        return [f"said-{next(self._suffixes)} é " for _ in range(count)]


def folder_of(session: int) -> str:
    """The part of a shared project that this session writes in."""
    return f"session-{session}"
