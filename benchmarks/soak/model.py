"""The model behind the fake provider: it follows each prompt's script, and checks the history that it is sent."""

import itertools
from collections.abc import Sequence

from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.scripts import ASKED, SAID, Script
from fakes.provider import APIS, MODELS, FakeProvider, Reply, Request

KEY_VARIABLE = "SOAK_KEY"

_SUMMARY_SENTENCE = "The user asked for small things, and they were done."
_SUMMARY = "\n\n".join(f"## {heading}\n{_SUMMARY_SENTENCE}" for heading in ("Active Task", "Done So Far"))
_SIDE_FAILS_EVERY = 23
_FOLD_MARK = "[CONTEXT COMPACTION"


class Model:
    GREETING = "Hello."  # a prompt that needs no script

    def __init__(self, provider: FakeProvider, findings: Findings, formats: Sequence[str] = APIS) -> None:
        self.ids = [f"soak-{api}/{MODELS[api].partition('/')[2]}" for api in formats]
        self.scripts: dict[str, Script] = {}
        self._provider = provider
        self._findings = findings
        self._side_requests = itertools.count(1)
        self._unsummarized: set[str] = set()  # the sessions whose last summary failed
        provider.default, provider.side = self._reply, self._side_reply

    def settings(self) -> str:
        return f'model = "{self.ids[0]}"\n' + "".join(
            f'[providers.soak-{api}]\napi = "{api}"\nbase_url = "{self._provider.base_url(api)}"\n'
            f'key_env = "{KEY_VARIABLE}"\n'
            for api in APIS
        )

    def _reply(self, request: Request) -> Reply:
        self._findings.count(f"requests: {request.api}")
        asked = ASKED.finditer("\n".join(request.texts("user")))
        latest = max(asked, key=lambda mark: int(mark[2]), default=None)
        if latest is None:
            if self.GREETING not in request.text:
                self._findings.fail(Check.REPLAY, f"the model was sent no prompt: {request.texts('user')}")
            return Reply(self.GREETING)
        script = self.scripts[latest[0]]
        self._check_history(script, request)
        if latest[1] in self._unsummarized:
            script.faults.append("no summary")
        reply, fault = script.next_step()
        if fault:
            self._findings.count(f"fault: {fault}")
        return reply

    def _check_history(self, script: Script, request: Request) -> None:
        """Only a fold may take answers from the model, and it takes the oldest."""
        sent = set(SAID.findall("\n".join(request.texts("assistant"))))
        due = script.earlier_answers
        if _FOLD_MARK in request.text:
            due = tuple(itertools.dropwhile(lambda mark: mark not in sent, due))
        if lost := [mark for mark in due if mark not in sent]:
            self._findings.fail(Check.REPLAY, f"at {script.mark} the model was not sent {lost}")

    def _side_reply(self, request: Request) -> Reply:
        is_summary = "<transcript>" in request.text
        self._findings.count("requests: summaries" if is_summary else "requests: titles")
        sessions = {session for session, _ in ASKED.findall(request.text)} if is_summary else set()
        if next(self._side_requests) % _SIDE_FAILS_EVERY == 0:
            self._unsummarized.update(sessions)
            return Reply(status=400)
        self._unsummarized.difference_update(sessions)
        return Reply(_SUMMARY)
