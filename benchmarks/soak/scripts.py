"""What the model will do about one prompt, drawn at random.

Prompts, sub-agents' jobs, streamed words and written lines each carry a unique mark (`ask-3-17`, `job-3-17-1`,
`said-3-17-2`, `put-3-17-5`), by which the checks follow them through the wire, the store and the disk.
"""

import itertools
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.soak import calls
from benchmarks.soak.calls import Call
from fakes.provider import Reply

ASKED = re.compile(r"ask-(\d+)-(\d+)")
JOB = re.compile(r"job-(\d+-\d+)-\d+")
SAID = re.compile(r"said-\d+-\d+-\d+")
BY_SUBAGENT = "-by-a-sub-agent"
PUT = re.compile(rf"put-\d+-\d+-\d+(?:{BY_SUBAGENT})?")

MAIN, EXPLORER, PLANNER, REVIEWER = "main", "explorer", "planner", "reviewer"  # a job's mark is a role too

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
_REVIEWERS_CALLS = {"read": 3, "redirect": 1, "command": 1}


@dataclass(frozen=True)
class Situation:
    """Where a script is played, and what the model must remember by then."""

    session: int
    mode: str = "ask"
    has_extensions: bool = False
    outside: Path = Path()
    earlier_answers: Sequence[str] = ()
    rewound: Sequence[range] = ()  # the serial numbers of the prompts that the model must have forgotten


@dataclass
class Script:
    """Each role has its own steps. Once they have run out, it just answers."""

    situation: Situation
    serial: int
    rng: Random = field(default_factory=Random)
    cue: str = ""  # words for the end of the answer, to which a hook or a judge reacts
    has_outage: bool = False  # only a fallback model answers
    verdicts: deque[bool] = field(default_factory=deque)  # of a plan's reviews; those after them pass

    def __post_init__(self) -> None:
        self.mark = f"ask-{self.situation.session}-{self.serial}"
        self.writes: dict[str, str] = {}  # each mark's writer
        self.faults: list[str] = []  # served so far, to those whose failure fails the prompt
        self.reviews: list[bool] = []  # served so far
        self._suffixes = map(f"{self.situation.session}-{self.serial}-{{}}".format, itertools.count(1))
        self._steps: dict[str, deque[tuple[Reply, str]]] = defaultdict(deque)
        self._last: dict[str, tuple[object, Reply] | None] = {}
        self._job_answers: dict[str, str] = {}

    def next_step(self, role: str, history: object) -> tuple[Reply, str]:
        """A reply, and the name of its fault if it has one."""
        # On a busy machine the agent may give up on a sound reply before it arrives, and ask again.
        if (last := self._last.get(role)) and last[0] == history and role != REVIEWER:
            return last[1], ""
        reply, fault = self._steps[role].popleft() if self._steps[role] else (self._answer(role), "")
        self._last[role] = None if fault else (history, reply)
        if fault and not JOB.fullmatch(role):
            self.faults.append(fault)
        if role == REVIEWER and fault in ("output limit", "refusal"):
            self.reviews.append(False)
        return reply, fault

    def fill(self) -> None:
        kinds = calls.BASIC | {"task": 1} | self._extra_kinds()
        self._fill(MAIN, kinds | ({"custom task": 1.5} if self.situation.has_extensions else {}))
        self.has_outage = self.situation.has_extensions and self.rng.random() < 0.03
        self.cue = self.rng.choices(["", "The hook objects.", "The plugin objects."], [30, 1, 1])[0]

    def fill_plan(self) -> None:
        self._fill(EXPLORER, calls.BASIC, read_only=True)
        self._fill(PLANNER, calls.BASIC, read_only=True)
        self._fill(REVIEWER, _REVIEWERS_CALLS)
        self.verdicts += [False] * self.rng.choice([0, 0, 0, 1, 1, 3])

    def call(self, kinds: Sequence[str]) -> None:
        """One turn for each kind of call, with no faults."""
        self._steps[MAIN] += [(Reply(calls=list(self._calls(kind, at_random=False))), "") for kind in kinds]

    def break_stream(self) -> None:
        self._steps[MAIN].append((Reply(self._words(2), **_FAULTS["cut"]), "cut"))

    def flood(self) -> None:
        self._steps[MAIN].append((Reply([*self._words(1), *"." * _FLOOD_DELTAS, *self._words(1)]), ""))

    def get_stuck(self) -> None:
        role, command = MAIN, calls.ENDLESS_COMMAND
        if self.situation.has_extensions and self.rng.random() < 0.3:
            role, task = self._job(is_custom=True)
            self._steps[MAIN].append((Reply(calls=[task]), ""))
            command += f" # {BY_SUBAGENT}"
        self._steps[role].append((Reply(calls=[("bash", {"command": command, "timeout": 300})]), ""))

    def _extra_kinds(self) -> dict[str, float]:
        extended = calls.EXTENDED if self.situation.has_extensions else {}
        return {**extended, **(calls.SANDBOXED if self.situation.mode in ("auto", "read-only") else {})}

    def _fill(self, role: str, weights: Mapping[str, float], *, read_only: bool = False) -> None:
        rng = self.rng

        def some_calls(count: int) -> list[Call]:
            kinds = rng.choices(list(weights), list(weights.values()), k=count)
            return [call for kind in kinds for call in self._calls(kind, role, read_only=read_only)]

        def reply(made: list[Call], **fault: Any) -> Reply:
            return Reply(self._words(rng.randrange(3)), made, thinking=rng.choice(["", "Let me think."]), **fault)

        for turns_left in range(rng.choice([0, 0, 0, 1, 1, 1, 2]), -1, -1):
            if rng.random() < _FAULT_CHANCE:
                name = rng.choice(list(_FAULTS))
                for _ in range(rng.choice([1, 1, 1, 3, 6])):  # three use up one model's retries
                    self._steps[role].append((reply(some_calls(rng.randrange(2)), **_FAULTS[name]), name))
            if turns_left:
                self._steps[role].append((reply(some_calls(rng.choice([1, 1, 1, 2, 3]))), ""))

    def _calls(self, kind: str, role: str = MAIN, *, read_only: bool = False, at_random: bool = True) -> Iterator[Call]:
        if kind in ("task", "custom task"):
            job, task = self._job(is_custom=kind != "task")
            if at_random:
                self._fill(job, calls.BASIC | self._extra_kinds(), read_only=kind == "task")
            else:
                self._steps[job].append((Reply(calls=list(self._calls("write", job, read_only=kind == "task"))), ""))
            yield task
            return
        mark, situation = f"put-{next(self._suffixes)}{BY_SUBAGENT * (role != MAIN)}", self.situation
        made, writer = calls.draw_calls(kind, mark, folder_of(situation.session), situation.outside, self.rng)
        self.writes[mark] = "never" if read_only else writer
        yield from made

    def _job(self, *, is_custom: bool) -> tuple[str, Call]:
        job = f"job-{next(self._suffixes)}"
        self._job_answers[job] = f"The {'user-defined' if is_custom else 'built-in'} sub-agent has done {job}."
        return job, ("task", {"question": f"Do {job}.", **({"agent": "worker"} if is_custom else {})})

    def _answer(self, role: str) -> Reply:
        if role == MAIN:
            return Reply([*self._words(2), self.cue])
        if role == REVIEWER:
            self.reviews.append(passes := self.verdicts.popleft() if self.verdicts else True)
            return Reply(json.dumps({"verdict": "DONE" if passes else "NEEDS_FIX", "reason": "I looked."}))
        if role == PLANNER:
            return Reply(f"## Steps\n1. Do it.\n2. Check it.\n\n## Verify\n{self._words(1)[0]}")
        return Reply(self._job_answers.get(role, "I found long.txt."))

    def _words(self, count: int) -> list[str]:
        return [f"said-{next(self._suffixes)} é " for _ in range(count)]


def folder_of(session: int) -> str:
    """The part of a shared project that this session writes in."""
    return f"session-{session}"


def serial_of(mark: str) -> int:
    """The number of the prompt that a mark belongs to."""
    return int(mark.split("-")[2])
