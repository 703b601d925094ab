"""What the model must remember of one session, and what a rewind has taken from it. No I/O."""

from typing import NamedTuple

from benchmarks.soak.features import Feature
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.scripts import ASKED, serial_of


class _State(NamedTuple):
    # Each prompt's serial number, and whether /rewind must count it. One that was cancelled or killed may never have
    # reached the context, and one that steered another is part of that other.
    prompts: tuple[tuple[int, bool], ...] = ()
    answers: tuple[str, ...] = ()  # the last word of each prompt that ended well
    rewound: tuple[range, ...] = ()


_MAX_PROMPTS = 100  # that the agent can rewind


class History:
    def __init__(self, name: str, findings: Findings) -> None:
        self.now = _State()
        self._name = name
        self._findings = findings
        self._before_rewinds: list[_State] = []  # those that /redo may bring back

    @property
    def may_redo(self) -> bool:
        return bool(self._before_rewinds)

    def add_prompt(self, mark: str, *, is_certain: bool) -> None:
        self.now = self.now._replace(prompts=(*self.now.prompts, (serial_of(mark), is_certain)))
        if is_certain:
            self._before_rewinds.clear()

    def add_answer(self, word: str) -> None:
        self.now = self.now._replace(answers=(*self.now.answers, word))

    def after_rewind(self, count: int, taken: int, report: str) -> range:
        """`/rewind count` has left `taken` prompts fewer in the outline. Returns their serial numbers."""
        prompts = self.now.prompts
        if not taken:
            # The agent forgets the start of a prompt that lies too far back, even if later ones are rewound.
            recent = [is_certain for serial, is_certain in prompts if serial > prompts[-1][0] - _MAX_PROMPTS / 2]
            if sum(recent) >= count:
                self._fail(f"/rewind {count} did not go back: {report}")
            return range(0)
        named = [int(serial) for _, serial in ASKED.findall(report)[-taken:]]  # it ends by quoting them
        first = min(named, default=0)
        candidates = [serial for serial, is_certain in prompts if serial >= first and (is_certain or serial in named)]
        if len(named) != count or named != candidates:
            self._fail(f"/rewind {count} took back {named} of {prompts[-count - 3 :]}: {report}")
            return range(0)
        self._findings.count(Feature.REWIND)
        self._before_rewinds.append(self.now)
        serials = range(first, prompts[-1][0] + 1)
        self.now = _State(
            tuple(each for each in prompts if each[0] not in serials),
            tuple(word for word in self.now.answers if serial_of(word) not in serials),
            (*self.now.rewound, serials),
        )
        return serials

    def after_redo(self) -> None:
        """Call if `/redo` has put prompts back into the outline."""
        if self._before_rewinds:
            self._findings.count(Feature.REWIND_REDONE)
            self.now = self._before_rewinds.pop()
        else:
            self._fail("/redo brought back prompts although the conversation had gone on")

    def _fail(self, detail: str) -> None:
        self._findings.fail(Check.REWIND, f"{self._name}: {detail}")
