"""The user of one session, who prompts, interrupts, rejects and moves about at random."""

import itertools
import json
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random

from benchmarks.soak.answers import CANCELLED, FINISHED, KILLED, Turn
from benchmarks.soak.desk import Desk
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.link import Link
from benchmarks.soak.model import Model
from benchmarks.soak.scripts import ENDLESS_COMMAND, SAID, Script
from benchmarks.soak.seat import PATIENCE_SECONDS, Seat
from benchmarks.soak.station import Station
from benchmarks.soak.terminals import Json
from benchmarks.soak.witness import Witness
from fakes.editor import Refused, text

_KINDS = {"plain": 62, "interrupted": 26, "stuck": 6, "command": 5, "flood": 1}
_INTERRUPTIONS = {"cancel": 8, "steer": 6, "cancel and prompt": 3, "steering method": 2, "cancel by id": 1, "close": 1}
_MODES = {"ask": 14, "accept-edits": 2, "full-access": 2, "read-only": 2}
_DECISIONS = {"allow": 30, "reject": 6, "dismiss": 1, "nonsense": 1, "cancel, no answer": 1, "cancel, then allow": 1}
_COMMANDS = ["/undo", "/undo", "/redo", "/diff", "/compress", "/status"]


class User:
    def __init__(
        self, number: int, seed: int, desk: Desk, stations: Sequence[Station], model: Model, findings: Findings
    ) -> None:
        self._number = number
        self._seed = f"{seed}/{number}"
        self._desk = desk
        self._stations = stations
        self._model = model
        self._findings = findings
        self._witness = Witness(f"session {number}", findings)
        self._news = threading.Condition()
        self._updates = 0
        self._serials = itertools.count(1)
        self._answers: list[str] = []  # the last word of each turn that ended well
        self._turn = Turn()
        self._mode, self._model_id = "ask", model.ids[number % len(model.ids)]
        self._seat = Seat(stations[number % len(stations)], desk.project, self, self._witness, findings)

    def play(self, number: int, *, kill: bool) -> None:
        """One turn, which the seed and its number decide."""
        dice = Random(f"{self._seed}/{number}")
        kind = dice.choice(["interrupted", "interrupted", "stuck"]) if kill else _draw(dice, _KINDS)
        self._mode = "ask" if kind == "stuck" else _draw(dice, _MODES)
        self._wander(dice, to_mortal=kill)
        self._despite_kills(self._get_ready)
        self._witness.begin()
        self._turn, self._updates = Turn(), 0
        self._start(kind, dice)
        if kill:
            self._seat.link.kill()
            self._findings.count("kills")
        elif kind in ("interrupted", "stuck") or (kind == "flood" and dice.random() < 0.5):
            self._interrupt(_draw(dice, _INTERRUPTIONS), dice, stuck=kind == "stuck")
        self._finish()
        if kill:
            self._seat.link.ended.wait(PATIENCE_SECONDS)

    def leave(self) -> None:
        """Check the whole thread once more, and close it everywhere."""
        self._despite_kills(lambda: self._seat.sit(reload=True))
        self._seat.close(self._stations)
        self._desk.inspect()

    def hear(self, update: Json) -> None:
        self._witness.now.take(update)
        self._updates += 1
        self._wake()

    def decide(self, link: Link, request: Json) -> object:
        call = json.dumps(request["toolCall"]["rawInput"])
        dice = Random(f"{self._seed}/{self._turn.prompts[:1] and self._turn.prompts[0][0]}/{call}")
        decision = "allow" if ENDLESS_COMMAND in call else _draw(dice, _DECISIONS)
        self._findings.count(f"permission: {decision}")
        with self._news:  # a request that outlived its turn must not cancel the next
            if request["toolCall"]["toolCallId"] not in self._witness.now.cards:
                return {"outcome": {"outcome": "cancelled"}}
            if decision.startswith(("cancel", "dismiss")):
                self._turn.was_cancelled = True
            if decision.startswith("cancel"):
                self._seat.cancel(link)
        if decision == "allow":  # a yes that follows a cancel approves nothing
            self._desk.approve(call)
        option = {"cancel, then allow": "allow"}.get(decision, decision)
        outcome = {"outcome": "cancelled"} if decision == "dismiss" else {"outcome": "selected", "optionId": option}
        return link.NEVER if decision == "cancel, no answer" else {"outcome": outcome}

    def _wander(self, dice: Random, *, to_mortal: bool) -> None:
        moves, closes, switches = dice.random() < 0.04, dice.random() < 0.5, dice.random() < 0.1
        station = dice.choice([each for each in self._stations if not (to_mortal and each.is_lasting)])
        if moves and closes:
            self._seat.close(self._stations)
        if moves or (to_mortal and self._seat.station.is_lasting):
            self._seat.station = station
        if switches:
            self._model_id = dice.choice(self._model.ids)

    def _get_ready(self) -> None:
        self._seat.sit()
        self._seat.choose(mode=self._mode, model=self._model_id)

    def _despite_kills(self, action: Callable[[], None]) -> None:
        for _ in range(20):
            with suppress(EOFError):
                return action()
        raise EOFError("the agent keeps dying")

    def _start(self, kind: str, dice: Random) -> None:
        """Send the prompt, and return at the moment for an interruption."""
        if kind == "command":
            self._findings.count("slash commands")
            return self._send("", dice.choice(_COMMANDS))
        script = self._script(dice if kind in ("plain", "interrupted") else None)
        if kind == "stuck":
            script.get_stuck()
        elif kind == "flood":
            script.flood()
        if kind == "flood" or dice.random() < 0.01:
            self._seat.link.stop_reading(dice.uniform(0.1, 0.6))
            self._findings.count("slow reads")
        self._send(script.mark, f"Please do {script.mark}.")
        if kind == "stuck":
            self._turn.must_be_cancelled = self._wait_until(self._is_command_running)
        elif kind != "plain" and (updates := dice.randrange(12)):
            self._wait_until(lambda: self._updates >= updates)
        return time.sleep(dice.choice([0, 0, 0.002, 0.02]))

    def _interrupt(self, how: str, dice: Random, *, stuck: bool) -> None:
        self._findings.count(f"interruption: {how}")
        self._turn.was_cancelled |= not how.startswith("steer") or stuck
        if self._turn.must_be_cancelled and dice.random() < 0.4:
            self._try_from_another_process(dice)
        if how in ("cancel", "cancel and prompt"):
            self._seat.cancel()
        if how == "steering method" and not stuck:
            script = self._script(dice)
            self._seat.begin("_session/steering", prompt=[text(f"And {script.mark}.")]).exception(PATIENCE_SECONDS)
            self._send(script.mark, "/status")  # waits its turn, so its answer shows that the steering is over
        elif how in ("steer", "steering method", "cancel and prompt"):
            script = self._script(dice)
            self._send(script.mark, f"And {script.mark}.")
        elif how == "cancel by id":
            self._seat.link.send(method="$/cancel_request", params={"requestId": self._turn.prompts[0][1].id})
        elif how == "close":
            self._seat.close([self._seat.station])
        if stuck and how.startswith("steer"):
            self._seat.cancel()

    def _try_from_another_process(self, dice: Random) -> None:
        others = [station for station in self._stations if station is not self._seat.station]
        if not others or not self._seat.station.is_lasting:  # a kill would free the session
            return
        with suppress(EOFError):
            link = dice.choice(others).link()
            if self._seat.id not in link.listeners:
                self._seat.open_in(link, "session/resume")
            try:
                answer = str(self._seat.prompt("/status", link).result(PATIENCE_SECONDS))
            except Refused as error:
                answer = str(error)
            self._findings.count("prompts from a second process")
            if "another" not in answer:
                self._findings.fail(Check.ANSWERS, f"a second process was not told that the session is busy: {answer}")

    def _finish(self) -> None:
        endings = self._turn.endings(self._findings)
        marks = [mark for mark, _ in self._turn.prompts]
        heard = [mark for mark, end in zip(marks, endings, strict=True) if mark and end not in (KILLED, CANCELLED)]
        with self._news:
            seen = self._witness.end_turn(heard, killed=KILLED in endings)
        is_whole = endings == [FINISHED] and not any(script.faults for script in self._turn.scripts)
        if is_whole and seen.output and SAID.fullmatch(seen.output[-1]):
            self._answers.append(seen.output[-1])
        elif is_whole and marks[0] and not any(card["status"] == "failed" for card in seen.cards.values()):
            self._findings.fail(Check.ANSWERS, f"{marks[0]} ended without the model's last word")
        self._turn = Turn()
        self._desk.inspect()
        self._findings.count("turns")

    def _script(self, dice: Random | None) -> Script:
        script = Script(self._number, next(self._serials), self._answers)
        if dice:
            script.fill(dice)
        self._desk.approve_by_mode(script, self._mode)
        self._model.scripts[script.mark] = script
        self._turn.scripts.append(script)
        return script

    def _send(self, mark: str, words: str) -> None:
        answer = self._seat.prompt(words)
        self._turn.prompts.append((mark, answer))
        answer.add_done_callback(lambda _: self._wake())

    def _is_command_running(self) -> bool:
        return any(card["status"] == "in_progress" for card in self._witness.now.running())

    def _wait_until(self, condition: Callable[[], bool]) -> bool:
        """False if the turn ends first."""
        answer = self._turn.prompts[0][1]
        with self._news:
            self._news.wait_for(lambda: answer.done() or condition(), PATIENCE_SECONDS)
        return not answer.done()

    def _wake(self) -> None:
        with self._news:
            self._news.notify_all()


def _draw(dice: Random, weights: dict[str, int]) -> str:
    return dice.choices(list(weights), list(weights.values()))[0]
