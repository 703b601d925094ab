"""The user of one session, who prompts, interrupts, rejects and moves about at random."""

import itertools
import json
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random

from benchmarks.soak.answers import CANCELLED, FINISHED, KILLED, Exchange
from benchmarks.soak.calls import ENDLESS_COMMAND, LEDGER, OUTSIDE, SECRET_FILE
from benchmarks.soak.connection import Connection
from benchmarks.soak.features import Feature
from benchmarks.soak.files import SessionFolder
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.history import History
from benchmarks.soak.model import Model
from benchmarks.soak.moves import TOURS, Move, draw, random_move
from benchmarks.soak.projects import Project
from benchmarks.soak.review import decide_a_hunk
from benchmarks.soak.scripts import SAID, Script, Situation
from benchmarks.soak.session import PATIENCE_SECONDS, EditorSession
from benchmarks.soak.terminals import Json
from benchmarks.soak.transcript import Transcript, View
from benchmarks.soak.window import Window
from benchmarks.soak.work import SAVED, UsersWork
from fakes.editor import Refused, text

_INTERRUPTIONS = {"cancel": 8, "steer": 6, "cancel and prompt": 3, "steering method": 2, "cancel by id": 1, "close": 1}
_DECISIONS = {"allow": 30, "reject": 6, "dismiss": 1, "nonsense": 1, "cancel, no answer": 1, "cancel, then allow": 1}
_PLAN_OPTIONS = {"allow": "approve", "reject": "cancel"}


class User:
    def __init__(
        self, number: int, seed: int, project: Project, windows: Sequence[Window], model: Model, findings: Findings
    ) -> None:
        self._number = number
        self._seed = f"{seed}/{number}"
        self._project = project
        self._folder = SessionFolder(project.path, number, findings)
        self._work = UsersWork(project.path, number, project.questions_allowed, findings)
        self._windows = windows
        self._model = model
        self._findings = findings
        self._transcript = Transcript(f"session {number}", findings)
        self._history = History(f"session {number}", findings)
        self._news = threading.Condition()
        self._updates = 0
        self._serials = itertools.count(1)
        self._tour: deque[Move] = deque()
        self._rewindable: list[str] = []  # before the move
        self._exchange = Exchange()
        self._move, self._model_id = Move("plain"), model.ids[number % len(model.ids)]
        self._session = EditorSession(windows[number % len(windows)], project.path, self, self._transcript, findings)

    def take_tour(self) -> None:
        self._tour += TOURS[self._number % len(TOURS)] if self._project.has_extensions else ()

    def describe(self) -> str:
        session, move = self._session, self._move
        sent = [mark or "a command" for mark, _ in self._exchange.prompts]
        faults = [fault for script in self._exchange.scripts for fault in script.faults]
        place = f"session {self._number} ({session.id}) in {session.window.name} ({session.connection.process.pid})"
        doing = f"{move.kind} {move.words!r} in {move.mode} with {self._model_id}, sent {sent}, faults {faults}"
        return f"{place}: {doing}, {self._transcript.now.describe()}"

    def play(self, number: int, *, kill: bool) -> None:
        """One prompt and its interruptions, which the seed and its number decide."""
        rng = Random(f"{self._seed}/{number}")
        self._move = move = self._next_move(rng, kill=kill)
        self._wander(rng, to_be_killed=kill)
        self._despite_kills(self._get_ready)
        with suppress(EOFError):
            self._work_by_hand(move, rng)
        if move.moves_in_history:
            self._rewindable = self._session.rewindable()
        if move.kind == "after a pause" and self._model.sdk_ids:
            time.sleep(Model.SDK_PAUSE_SECONDS)
        self._transcript.begin()
        self._exchange, self._updates = Exchange(), 0
        self._start(move, rng)
        if self._exchange.must_be_cancelled:
            with suppress(EOFError):
                self._work_during_command(rng)
        if kill:
            self._session.connection.kill()
            self._findings.count("kills")
        elif move.kind.startswith(("interrupted", "stuck")) or (move.kind == "flood" and rng.random() < 0.5):
            self._interrupt("cancel" if move.is_tour else draw(rng, _INTERRUPTIONS), rng, stuck=move.kind == "stuck")
        self._finish(number)
        if kill:
            self._session.connection.ended.wait(PATIENCE_SECONDS)

    def leave(self) -> None:
        """Check the whole conversation once more, and close it everywhere."""
        self._despite_kills(lambda: self._session.open(reload=True))
        self._session.close(self._windows)
        self._work.inspect()
        self._folder.inspect()

    def on_update(self, update: Json) -> None:
        self._transcript.now.take(update)
        self._updates += 1
        self._wake()

    def decide(self, connection: Connection, request: Json) -> object:
        call, card_id = json.dumps(request["toolCall"].get("rawInput")), request["toolCall"]["toolCallId"]
        is_plan = any(option["optionId"] == "approve" for option in request["options"])
        if (asker := request["toolCall"].get("name")) in ("undo", "rewind"):
            # An editor that shows only a request's title gets the list of files in the chat.
            decision = self._decision_about_saves(json.dumps(request["toolCall"]) + self._transcript.now.text)
        else:
            decision = self._decision(call, is_plan=is_plan)
        self._findings.count(f"permission: {decision}")
        self._findings.note(f"session {self._number}: {decision} to {card_id} {request['toolCall'].get('title')!r}")
        with self._news:  # a request that outlived its prompt must not cancel the next
            if card_id not in self._transcript.now.cards:
                return {"outcome": {"outcome": "cancelled"}}
            self._exchange.was_review_declined |= asker == "plan" and decision != "allow"
            if decision.startswith(("cancel", "dismiss")):
                self._exchange.was_cancelled = True
            if decision.startswith("cancel"):
                self._session.cancel(connection)
        if decision == "allow":  # a yes that follows a cancel approves nothing
            self._folder.approve(call)
        option = {"cancel, then allow": "allow"}.get(decision, decision)
        option = _PLAN_OPTIONS.get(option, option) if is_plan else option
        outcome = {"outcome": "cancelled"} if decision == "dismiss" else {"outcome": "selected", "optionId": option}
        return connection.NEVER if decision == "cancel, no answer" else {"outcome": outcome}

    def _decision(self, call: str, *, is_plan: bool) -> str:
        exchange = self._exchange
        rng = Random(f"{self._seed}/{exchange.prompts[:1] and exchange.prompts[0][0]}/{call}/{exchange.was_revised}")
        if OUTSIDE in call:
            if self._move.mode == "auto":
                self._findings.count(Feature.OUTSIDE_REQUEST)
            return "reject"
        if SECRET_FILE in call:  # a yes would let the model see its values
            return "reject"
        may_revise = is_plan and self._session.window.has_forms and not exchange.was_revised
        if may_revise and (self._move.is_tour or rng.random() < 0.5):
            exchange.was_revised = True
            return "edit"
        return "allow" if ENDLESS_COMMAND in call or self._move.is_tour else draw(rng, _DECISIONS)

    def _decision_about_saves(self, question: str) -> str:
        """A yes may take a saved file, for /restore to bring back, but never the lines that were typed."""
        if SAVED in question:
            self._findings.count(Feature.SAVE_IN_DOUBT)
        if LEDGER in question or (not self._move.is_tour and Random(f"{self._seed}/{question}").random() < 0.3):
            return "reject"
        self._project.questions_allowed.append(question)
        return "allow"

    def _next_move(self, rng: Random, *, kill: bool) -> Move:
        if self._work.set_aside and not kill:
            return Move("command", words=f"/restore {next(iter(self._work.set_aside))}")
        at_random = random_move(rng, before_kill=kill, after_rewind=self._history.may_redo)
        return self._tour.popleft() if self._tour and not kill else at_random

    def _work_by_hand(self, move: Move, rng: Random) -> None:
        if move.is_tour or rng.random() < 0.2:
            self._work.type_a_line()
        if move.decision and "review" in self._session.window.own_methods:
            removed = decide_a_hunk(self._session, self._folder.path, move.decision, rng, self._findings)
            if removed and (move.is_tour or rng.random() < 0.3):
                path, data = removed
                self._work.set_aside[str(path.relative_to(self._project.path))] = data
                self._folder.restored.add(path.stem)

    def _work_during_command(self, rng: Random) -> None:
        """Save a file, and queue messages, of which one may be taken back."""
        session, is_tour = self._session, self._move.is_tour
        path = self._work.save_a_file()
        if "editor" in session.window.own_methods:
            session.connection.send(method="_acp-agent/editor/saved", params={"path": str(path)})
        if is_tour or rng.random() < 0.5:
            mark = self._queue_message(rng)
            session.ask("session/set_title", title="Its answer waits for the store")
            self._transcript.queued.add(mark)
        if "chat" in session.window.own_methods and (is_tour or rng.random() < 0.5):
            mark, self._exchange.was_cancelled = self._queue_message(rng), True
            if session.ask("_acp-agent/chat/withdraw", messageId=mark)["withdrawn"]:
                self._model.withdrawn.add(mark)
                self._findings.count(Feature.WITHDRAWN)

    def _queue_message(self, rng: Random) -> str:
        mark = self._script(rng, Move("plain")).mark
        self._send(mark, f"And {mark}.")
        return mark

    def _wander(self, rng: Random, *, to_be_killed: bool) -> None:
        moves, closes, switches = rng.random() < 0.04, rng.random() < 0.5, rng.random() < 0.1
        # After a kill in the middle of these, nobody could say what the model should remember.
        must_survive = self._move.is_tour or self._move.moves_in_history
        fitting = [each for each in self._windows if each.is_long_lived != to_be_killed]
        windows = fitting if to_be_killed or must_survive else self._windows
        window = rng.choice(windows)
        if moves and closes:
            self._session.close(self._windows)
        if (moves and not self._move.is_tour) or self._session.window not in windows:
            self._session.window = window
        if switches and not self._move.is_tour:
            self._model_id = rng.choice(self._model.ids)
        # A pause loads the SDK only of a model that the session has already used.
        pauses = any(move.kind == "after a pause" for move in (self._move, *self._tour))
        if pauses and self._model.sdk_ids and self._model_id not in self._model.sdk_ids:
            self._model_id = rng.choice(self._model.sdk_ids)
        if not self._session.window.is_long_lived:  # each restart would spend seconds on loading the SDKs
            self._model_id = self._model_id.replace("-sdk/", "-http/")

    def _get_ready(self) -> None:
        self._session.open()
        self._session.choose(mode=self._move.mode, model=self._model_id)

    def _despite_kills(self, action: Callable[[], None]) -> None:
        for _ in range(20):
            with suppress(EOFError):
                return action()
        raise EOFError("the agent keeps dying")

    def _start(self, move: Move, rng: Random) -> None:
        """Send the prompt, and return at the moment for an interruption."""
        if move.kind == "command":
            self._findings.count("slash commands")
            return self._send("", move.words)
        script = self._script(rng, move)
        if move.kind == "flood" or rng.random() < 0.01:
            self._session.connection.stop_reading(rng.uniform(0.1, 0.6))
            self._findings.count("slow reads")
        command = f"/plan{' --confirm' * (move.is_tour or rng.random() < 0.5)} " if move.is_plan else ""
        self._send(script.mark, f"{command}Please do {script.mark}. {move.words}".strip())
        if move.kind == "stuck":
            self._exchange.must_be_cancelled = self._wait_until(self._is_command_running)
        elif move.kind.startswith(("interrupted", "flood")) and (updates := rng.randrange(40 if move.is_plan else 12)):
            self._wait_until(lambda: self._updates >= updates)
        return time.sleep(rng.choice([0, 0, 0.002, 0.02]))

    def _interrupt(self, how: str, rng: Random, *, stuck: bool) -> None:
        self._findings.count(f"interruption: {how}")
        self._findings.note(f"session {self._number}: {how}")
        self._exchange.was_cancelled |= not how.startswith("steer") or stuck
        if self._exchange.must_be_cancelled and rng.random() < 0.4:
            self._try_from_another_process(rng)
        if how in ("cancel", "cancel and prompt"):
            self._session.cancel()
        if how == "steering method" and not stuck:
            script = self._script(rng, Move("plain"))
            self._exchange.steering = script.mark
            steering = self._session.begin("_session/steering", prompt=[text(f"And {script.mark}.")])
            steering.exception(PATIENCE_SECONDS)
            self._send(script.mark, "/diff")  # waits in the queue, so its answer shows that the steering is over
            while self._exchange.last_ending() == CANCELLED:  # a cancel answers it at once, while the run winds down
                self._send("", "/diff")
        elif how in ("steer", "steering method", "cancel and prompt"):
            self._queue_message(rng)
        elif how == "cancel by id":
            request = self._exchange.prompts[0][1]
            self._session.connection.send(method="$/cancel_request", params={"requestId": request.id})
        elif how == "close":
            self._session.close([self._session.window])
        if stuck and how.startswith("steer"):
            self._session.cancel()

    def _try_from_another_process(self, rng: Random) -> None:
        others = [window for window in self._windows if window is not self._session.window]
        if not others or not self._session.window.is_long_lived:  # a kill would free the session
            return
        with suppress(EOFError):
            connection = rng.choice(others).connection()
            if self._session.id not in connection.listeners:
                self._session.open_in(connection, "session/resume")
            try:
                answer = str(self._session.prompt("/status", connection).result(PATIENCE_SECONDS))
            except Refused as error:
                answer = str(error)
            self._findings.count("prompts from a second process")
            if "another" not in answer:
                self._findings.fail(Check.ANSWERS, f"a second process was not told that the session is busy: {answer}")

    def _finish(self, number: int) -> None:
        exchange, move = self._exchange, self._move
        endings = exchange.endings(self._findings)
        heard = exchange.heard(endings)
        self._findings.note(f"prompt {number} ended with {endings}, {self.describe()}")
        with self._news:
            seen = self._transcript.take_view()
        killed = KILLED in endings or (CANCELLED in endings and not self._session.outlasts_its_writes())
        self._transcript.end_exchange(seen, heard, killed=killed)
        self._work.inspect()
        if move.moves_in_history:
            self._check_history(seen.text)
        elif move.words.startswith("/restore ") and endings == [FINISHED]:
            self._work.after_restore(move.words.split()[1], seen.text)
        elif exchange.scripts:
            self._check_work(seen, is_heard=exchange.prompts[0][0] in heard, is_finished=endings == [FINISHED])
        self._folder.inspect()  # last, since it may tidy away what those checks look at
        self._exchange = Exchange()
        self._findings.count("prompts")

    def _check_history(self, report: str) -> None:
        """The outline tells what /rewind or /redo has done."""
        before, after = self._rewindable, self._session.rewindable()
        shorter, longer = (before, after) if self._move.words == "/redo" else (after, before)
        if longer[: len(shorter)] != shorter:
            self._findings.fail(Check.REWIND, f"{self._move.words} made {after[-5:]} of {before[-5:]}: {report}")
        elif self._move.words == "/redo":
            if after != before:
                self._history.after_redo()
        elif after == before and re.search(rf"not rewound.*Left alone `session-(?!{self._number}/)", report, re.DOTALL):
            self._findings.count("rewinds that a neighbour's change at that moment blocked")
        else:
            serials = self._history.after_rewind(int(self._move.words.split()[1]), len(before) - len(after), report)
            self._folder.check_rewound(serials, report)

    def _check_work(self, seen: View, *, is_heard: bool, is_finished: bool) -> None:
        first, *later = scripts = self._exchange.scripts
        is_done = "**Done.**" in seen.text  # a plan that is not carried out never reaches the context
        self._history.add_prompt(first.mark, is_certain=is_done if self._move.is_plan else is_heard)
        for script in later:
            self._history.add_prompt(script.mark, is_certain=False)
        if is_done:
            self._findings.count(Feature.PLAN_DONE)
            if not any(script.reviews[-1:] == [True] for script in scripts):
                self._findings.fail(Check.ANSWERS, f"{first.mark} was called done, but its last review had not passed")
        if not is_finished or first.faults or (self._move.is_plan and not is_done):
            return
        words = [word for word in seen.output if SAID.fullmatch(word)] if is_done else seen.output
        if words and SAID.fullmatch(words[-1]):
            self._history.add_answer(words[-1])
        elif not any(card["status"] == "failed" for card in seen.cards.values()):
            self._findings.fail(Check.ANSWERS, f"{first.mark} ended without the model's last word")

    def _script(self, rng: Random, move: Move) -> Script:
        project, known = self._project, self._history.now
        situation = Situation(
            self._number, self._move.mode, project.has_extensions, project.outside, known.answers, known.rewound
        )
        script = Script(situation, next(self._serials), rng)
        move.write(script)
        self._folder.expect(script)
        self._model.scripts[script.mark] = script
        self._exchange.scripts.append(script)
        return script

    def _send(self, mark: str, words: str) -> None:
        answer = self._session.prompt(words, message_id=mark)
        self._exchange.prompts.append((mark, answer))
        answer.add_done_callback(lambda _: self._wake())

    def _is_command_running(self) -> bool:
        """A sub-agent's card names the command that it runs."""
        running = self._transcript.now.running()
        return any(card["status"] == "in_progress" and "sleep 300" in card["title"] for card in running)

    def _wait_until(self, condition: Callable[[], bool]) -> bool:
        """False if the prompt is answered first."""
        answer = self._exchange.prompts[0][1]
        with self._news:
            self._news.wait_for(lambda: answer.done() or condition(), PATIENCE_SECONDS)
        return not answer.done()

    def _wake(self) -> None:
        with self._news:
            self._news.notify_all()
