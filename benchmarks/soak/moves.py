"""What a user does next: mostly a random move, but at first a fixed tour, so that a short soak meets every feature."""

from collections.abc import Mapping
from random import Random
from typing import NamedTuple

from benchmarks.soak.model import JUDGES_OBJECT
from benchmarks.soak.scripts import Script

_KINDS = {
    "plain": 54,
    "after a pause": 2,
    "interrupted": 24,
    "stuck": 6,
    "command": 9,
    "plan": 2,
    "interrupted plan": 2,
    "flood": 1,
}
_MODES = {"ask": 12, "auto": 4, "accept-edits": 2, "full-access": 2, "read-only": 2}
_COMMANDS = {
    "/undo": 4,
    "/redo": 4,
    "/rewind 1": 3,
    "/rewind 3": 1,
    "/restore": 1,
    "/diff": 2,
    "/compress": 2,
    "/status": 1,
    "/goal Do it well.": 1,
    "/code-review": 1,
    "/mcp": 1,
}


class Move(NamedTuple):
    kind: str
    mode: str = "ask"
    words: str = ""  # a command, or what follows the mark in a prompt
    calls: tuple[str, ...] = ()  # the kinds of call that the model makes on the tour
    cue: str = ""  # what its answer ends with there
    decision: str = ""  # about a pending hunk, before the prompt
    is_tour: bool = False

    @property
    def is_plan(self) -> bool:
        return self.kind.endswith("plan")

    @property
    def moves_in_history(self) -> bool:
        return self.words.startswith(("/rewind", "/redo"))

    def write(self, script: Script) -> None:
        """Give the model its part in this move."""
        match self.kind:
            case "stuck":
                script.get_stuck()
            case "flood":
                script.flood()
            case "broken stream":
                script.break_stream()
            case _ if self.is_tour:
                script.call(self.calls)
                script.cue, script.has_outage = self.cue, self.kind == "outage"
                script.verdicts.append(False)
            case _:
                script.fill()
                if self.is_plan:
                    script.fill_plan()


def _tour(*moves: Move) -> list[Move]:
    return [move._replace(is_tour=True) for move in moves]


# For the two sessions of a project with extensions.
# Only a stuck one is cancelled, and the user allows what may be allowed.
TOURS = (
    _tour(
        Move("plan", calls=("write",)),
        Move("plain", "auto", calls=("redirect", "outside command", "outside request")),
        Move("plain", calls=("task", "custom task", "lsp", "plugin tool")),
        Move("command", words="/rewind 1"),
        Move("command", words="/redo"),
        Move("command", words="/rewind 2"),
        Move("outage", calls=("write",)),
        Move("plain", calls=("leaky file", "write"), decision="keep"),
        Move("plain", decision="reject"),
    ),
    _tour(
        Move("command", words=f"/goal {JUDGES_OBJECT}"),
        Move("plain", words=JUDGES_OBJECT, calls=("write", "mcp write", "mcp crash")),
        Move("after a pause"),
        Move("command", words=f"/code-review {JUDGES_OBJECT}"),
        Move("plain", calls=("hook blocks", "plugin blocks"), cue="The hook objects. The plugin objects."),
        Move("stuck"),
        Move("command", words="/undo"),
        Move("broken stream"),
    ),
)


def random_move(rng: Random, *, before_kill: bool, after_rewind: bool) -> Move:
    kinds = _KINDS | ({"command": 50} if after_rewind else {})  # or a rewind would hardly ever be redone
    kind = draw(rng, {"interrupted": 6, "stuck": 3, "interrupted plan": 1} if before_kill else kinds)
    mode = rng.choice(["ask", "ask", "auto"]) if kind == "stuck" else draw(rng, _MODES)
    words = draw(rng, _COMMANDS) if kind == "command" else ""
    return Move(kind, mode, words, decision=draw(rng, {"": 16, "keep": 1, "reject": 3}))


def draw(rng: Random, weights: Mapping[str, float]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]
