"""A whole soak: rounds of prompts in all sessions at once, and a search for leaks after each."""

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

from benchmarks.soak.calls import OUTSIDE
from benchmarks.soak.connection import Connection
from benchmarks.soak.features import Feature
from benchmarks.soak.files import Outside
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.leaks import Leaks
from benchmarks.soak.model import KEY_VARIABLE, Model
from benchmarks.soak.projects import Project, make_project
from benchmarks.soak.schema import Schema
from benchmarks.soak.session import PATIENCE_SECONDS
from benchmarks.soak.user import User
from benchmarks.soak.window import Window
from fakes.editor import AGENT, text
from fakes.provider import APIS, KEY, FakeProvider

DIARY = "diary.log"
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
    prompts: int = 10_000
    sessions: int = 20
    processes: int = 4
    kills: int = 25
    rounds: int = 10
    only_round: int | None = None  # its prompts then go to new sessions
    minutes: float = 60
    formats: Sequence[str] = APIS
    schema: Path | None = None
    agent: Sequence[str] = tuple(AGENT)
    settle_seconds: float = 20  # for what is ending by itself

    @property
    def is_full(self) -> bool:
        """A run of this size must exercise every feature."""
        return self.prompts >= Options.prompts and not self.only_round

    @property
    def played(self) -> dict[int, range]:
        """The numbers of the prompts of each round. The first round is 1."""
        ends = [self.prompts * number // self.rounds for number in range(self.rounds + 1)]
        numbers = [self.only_round] if self.only_round else range(1, self.rounds + 1)
        return {number: range(ends[number - 1], ends[number]) for number in numbers}


SHORT = Options(prompts=60, sessions=4, processes=2, kills=1, rounds=2, minutes=10)


class Soak:
    def __init__(self, options: Options, scratch: Path, say: Callable[[str], None] = print) -> None:
        self.options = options
        self.findings = Findings(say)
        self._home, self._temporary, self._projects = scratch / "home", scratch / "tmp", scratch / "projects"
        self.leaks = Leaks(scratch, self._temporary, self.findings, options.settle_seconds)
        self._outside = Outside(scratch / OUTSIDE, self.findings)
        self._environ = {"PATH": os.environ["PATH"], "TMPDIR": str(self._temporary), KEY_VARIABLE: KEY}
        self._environ |= {"HOME": str(self._outside.path), "ACP_AGENT_HOME": str(self._home)}
        self._say = say
        self._diary = scratch / DIARY
        self._deadline = time.monotonic() + options.minutes * 60
        self._given_up = threading.Event()
        self._kills = set(Random(options.seed).sample(range(options.prompts), options.kills))

    @property
    def unused_features(self) -> list[Feature]:
        return [feature for feature in Feature if not self.findings.tally[feature]]

    @property
    def passed(self) -> bool:
        is_complete = self.findings.tally["prompts"] == sum(map(len, self.options.played.values()))
        return is_complete and not self.findings.failures and not (self.options.is_full and self.unused_features)

    def run(self) -> None:
        with self._diary.open("w", buffering=1, encoding="utf-8", errors="replace") as diary:
            self.findings.diary = diary.write
            self._run()

    def _run(self) -> None:
        with FakeProvider(record=False) as provider, ExitStack() as running:
            model = Model(provider, self.findings, self.options.formats)
            windows = self._set_up(model)
            for window in windows:
                running.callback(window.close)
            self._guarded(self._play_rounds, windows, model)
        self.leaks.check([], [])
        self._outside.inspect()
        for reason in provider.refused:
            self.findings.fail(Check.REQUESTS, reason)
        for log in self._home.glob("logs/*"):
            for record in _LOGGED_ERROR.findall(log.read_text(errors="replace")):
                lines = record.strip().splitlines()
                self.findings.fail(Check.CRASHES, " ... ".join(lines[:1] + lines[1:][-1:]))

    def _set_up(self, model: Model) -> list[Window]:
        for folder in (self._home, self._temporary, self._projects):
            folder.mkdir()
        (self._home / "config.toml").write_text(_SETTINGS + model.settings())
        start = partial(Connection, self.options.agent, self._environ, Schema(self.options.schema), self.findings)
        return [Window(number, start) for number in range(self.options.processes)]

    def _play_rounds(self, windows: list[Window], model: Model) -> None:
        options = self.options
        projects = [
            make_project(self._projects / str(number), number, self._outside.path, model.ids, self._environ)
            for number in range((options.sessions + 1) // 2)  # two sessions share a project
        ]
        users = [
            User(number, options.seed, projects[number // 2], windows, model, self.findings)
            for number in range(options.sessions)
        ]
        for user in users if 1 in options.played else ():
            user.take_tour()
        with ThreadPoolExecutor(options.sessions + options.processes) as pool:
            try:
                long_lived = [window for window in windows if window.is_long_lived]
                list(pool.map(partial(self._load_every_library, model, projects[0]), long_lived))
                for number, prompts in options.played.items():
                    self.findings.round = number
                    shares = [prompts[first :: len(users)] for first in range(len(users))]
                    list(pool.map(partial(self._guarded, self._play), users, shares))
                    if self._is_over:
                        if not self._given_up.is_set():
                            self._say(f"Stopped in round {number}, after {options.minutes:g} minutes. Raise --minutes.")
                        return
                    self._check_for_leaks(windows)
            finally:
                self._given_up.set()  # or Ctrl-C would wait for the round to end

    def _load_every_library(self, model: Model, project: Project, window: Window) -> None:
        """So that a later import is not taken for a leak."""
        connection = window.connection()
        session = {"sessionId": connection.ask("session/new", cwd=str(project.path), mcpServers=[])["sessionId"]}
        names = {model_id: f"{connection.process.pid}:{model_id}" for model_id in model.ids}
        waiting, deadline = model.ids, time.monotonic() + PATIENCE_SECONDS
        while waiting:
            for model_id in waiting:
                connection.ask("session/set_config_option", **session, configId="model", value=model_id)
                connection.ask("session/prompt", **session, prompt=[text(f"{Model.GREETING} {names[model_id]}")])
            if waiting := [each for each in model.sdk_ids if names[each] not in model.greeted_by_sdk]:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"no request for {waiting} came through an SDK")
                time.sleep(Model.SDK_PAUSE_SECONDS)
        connection.ask("session/close", **session)

    def _play(self, user: User, prompts: range) -> None:
        for number in prompts:
            if self._is_over:
                return
            user.play(number, kill=number in self._kills)
            self._outside.inspect()
        user.leave()

    def _check_for_leaks(self, windows: list[Window]) -> None:
        connections = [window.connection() for window in windows]
        self.leaks.check(connections, [window.connection() for window in windows if window.is_long_lived])
        prompts, failures = self.findings.tally["prompts"], self.findings.failures.total()
        self._say(f"After round {self.findings.round}: {prompts:,} prompts, {failures:,} failures")

    @property
    def _is_over(self) -> bool:
        return self._given_up.is_set() or time.monotonic() > self._deadline

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        """After one of these failures the soak no longer knows the state of the session."""
        try:
            work(*arguments)
        except Exception as error:  # a request got no proper answer, or the soak itself is at fault
            self._given_up.set()
            frames = traceback.extract_tb(error.__traceback__)[1:]
            steps = " > ".join(f"{frame.name}:{frame.lineno}" for frame in frames)
            doing = "".join(f", {each.describe()}" for each in arguments if isinstance(each, User))
            self.findings.fail(Check.ANSWERS, f"stopped by {error!r} in {steps}{doing}")
