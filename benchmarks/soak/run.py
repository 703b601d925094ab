"""A whole soak: rounds of turns in all sessions at once, with a rest after each in which leaks are looked for."""

import os
import re
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.soak.desk import Desk
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.leaks import Leaks
from benchmarks.soak.link import Link
from benchmarks.soak.model import KEY_VARIABLE, Model
from benchmarks.soak.schema import Schema
from benchmarks.soak.station import Station
from benchmarks.soak.user import User
from fakes.editor import AGENT, Refused, text
from fakes.provider import APIS, KEY, FakeProvider

_SETTINGS = """\
context_window = 20000
lsp.enabled = false
compaction.cooldown_seconds = 1
retry = { tries = 3, first_wait = 0.01, last_wait = 0.05, idle_timeout = 1 }
"""
_LOGGED_ERROR = re.compile(r"^\S+ \S+ \d+ (?:ERROR|CRITICAL) .*(?:\n(?!\d{4}-).*)*", re.MULTILINE)


@dataclass(frozen=True)
class Options:
    seed: int = 1
    turns: int = 10_000
    sessions: int = 20
    processes: int = 4
    kills: int = 25
    rounds: int = 10
    minutes: float = 60
    formats: Sequence[str] = APIS
    schema: Path | None = None
    agent: Sequence[str] = tuple(AGENT)
    settle_seconds: float = 20  # for what is ending by itself


SHORT = Options(turns=60, sessions=4, processes=2, kills=1, rounds=2, minutes=10)


class Soak:
    def __init__(self, options: Options, scratch: Path, say: Callable[[str], None] = print) -> None:
        self.options = options
        self.findings = Findings(say)
        self._home, self._temporary, self._projects = scratch / "home", scratch / "tmp", scratch / "projects"
        self.leaks = Leaks(scratch, self._temporary, self.findings, options.settle_seconds)
        self._say = say
        self._deadline = time.monotonic() + options.minutes * 60
        self._given_up = threading.Event()
        self._kills = set(Random(options.seed).sample(range(options.turns), options.kills))

    @property
    def passed(self) -> bool:
        return not self.findings.failures and self.findings.tally["turns"] == self.options.turns

    def run(self) -> None:
        with FakeProvider(record=False) as provider, ExitStack() as running:
            model = Model(provider, self.findings, self.options.formats)
            stations = self._set_up(model)
            for station in stations:
                running.callback(station.close)
            self._guarded(self._play_rounds, stations, model)
        self.leaks.check([], [])
        for reason in provider.refused:
            self.findings.fail(Check.REQUESTS, reason)
        for log in self._home.glob("logs/*"):
            for record in _LOGGED_ERROR.findall(log.read_text(errors="replace")):
                lines = record.strip().splitlines()
                self.findings.fail(Check.CRASHES, " ... ".join(lines[:1] + lines[1:][-1:]))

    def _set_up(self, model: Model) -> list[Station]:
        for folder in (self._home, self._temporary, self._projects):
            folder.mkdir()
        (self._home / "config.toml").write_text(_SETTINGS + model.settings())
        environ = {"PATH": os.environ["PATH"], "TMPDIR": str(self._temporary), KEY_VARIABLE: KEY}
        environ |= {"HOME": str(self._home), "ACP_AGENT_HOME": str(self._home)}
        start = partial(Link, self.options.agent, environ, Schema(self.options.schema), self.findings)
        return [Station(number, start) for number in range(self.options.processes)]

    def _play_rounds(self, stations: list[Station], model: Model) -> None:
        options = self.options
        users = [
            User(number, options.seed, self._desk(number), stations, model, self.findings)
            for number in range(options.sessions)
        ]
        with ThreadPoolExecutor(options.sessions + options.processes) as pool:
            try:
                list(pool.map(partial(self._load_every_sdk, model), (each for each in stations if each.is_lasting)))
                for number in range(options.rounds):
                    turns = range(*(options.turns * end // options.rounds for end in (number, number + 1)))
                    shares = [turns[first :: len(users)] for first in range(len(users))]
                    list(pool.map(partial(self._guarded, self._play), users, shares))
                    if self._is_over:
                        return
                    self._rest(stations)
            finally:
                self._given_up.set()  # or Ctrl-C would wait for the round to end

    def _desk(self, number: int) -> Desk:
        return Desk(self._projects / str(number // 2), number, self.findings)  # two sessions share a project

    def _load_every_sdk(self, model: Model, station: Station) -> None:
        """So that a later import is not taken for a leak."""
        link = station.link()
        session = {"sessionId": link.ask("session/new", cwd=str(self._projects), mcpServers=[])["sessionId"]}
        for model_id in model.ids:
            link.ask("session/set_config_option", **session, configId="model", value=model_id)
            link.ask("session/prompt", **session, prompt=[text(Model.GREETING)])
        link.ask("session/close", **session)

    def _play(self, user: User, turns: range) -> None:
        for number in turns:
            if self._is_over:
                return
            user.play(number, kill=number in self._kills)
        user.leave()

    def _rest(self, stations: list[Station]) -> None:
        links = [station.link() for station in stations]
        self.leaks.check(links, [station.link() for station in stations if station.is_lasting])
        self._say(f"{self.findings.tally['turns']:,} turns, {self.findings.failures.total():,} failures")

    @property
    def _is_over(self) -> bool:
        return self._given_up.is_set() or time.monotonic() > self._deadline

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        """After one of these failures the soak no longer knows the state of the session."""
        try:
            work(*arguments)
        except (TimeoutError, Refused, EOFError) as error:
            self._given_up.set()
            steps = " > ".join(frame.name for frame in traceback.extract_tb(error.__traceback__)[1:])
            self.findings.fail(Check.ANSWERS, f"stopped, since a request got no proper answer: {error!r} in {steps}")
