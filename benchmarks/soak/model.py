"""The model behind the fake provider: it follows each prompt's script, and checks the history that it is sent."""

import itertools
import json
import re
from collections.abc import Sequence

from acp_agent.prompts import prompt
from benchmarks.soak.calls import PASSWORD, TOKEN
from benchmarks.soak.features import Feature
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.scripts import ASKED, EXPLORER, JOB, MAIN, PLANNER, REVIEWER, SAID, Script, serial_of
from fakes.provider import APIS, MODELS, FakeProvider, Reply, Request

KEY_VARIABLE = "SOAK_KEY"
FALLBACK_SUFFIX = "-fallback"
JUDGES_OBJECT = "The judges object."  # in a prompt or a goal, this gets an objection the first time

_SUMMARY_SENTENCE = "The user asked for small things, and they were done."
_SUMMARY = "\n\n".join(f"## {heading}\n{_SUMMARY_SENTENCE}" for heading in ("Active Task", "Done So Far"))
_HOVER = "lsp", {"action": "hover", "path": "long.txt", "line": 1, "column": 1}  # its client takes 24 MB to import
_TRANSPORTS = ("http", "sdk")
_SIDE_FAILS_EVERY = 23
_OBJECTS_EVERY = 5
_COMPACTION_MARK = "[CONTEXT COMPACTION"
_PIECES_OF_SECRETS = [piece for each in (PASSWORD, TOKEN) for piece in (each[:12], each[-12:])]  # a text may be cut


def _opening(file: str) -> str:
    """The first words of one of the agent's own prompts."""
    return prompt(file, format="")[:60]


_PLAN_ROLES = {role: _opening(f"plan/{role}") for role in (EXPLORER, PLANNER, REVIEWER)}
_JUDGES = {
    "critic": _opening("gates/critic_system"),
    "goal": _opening("gates/goal_system"),
    "review": _opening("gates/review_system"),
    "title": _opening("session/title"),
}
# What shows, in the messages since the model's last reply, that a feature has done its work.
_EFFECTS = {
    Feature.PLAN_FIXED: r"\[plan-review\] ",
    Feature.PLAN_REVISED: "<earlier_plan>",
    Feature.BUILT_IN_SUBAGENT: "^The built-in sub-agent has done",
    Feature.CUSTOM_SUBAGENT: "^The user-defined sub-agent has done",
    Feature.MCP_RESULT: "The MCP server took put-",
    Feature.MCP_CRASH: "MCP server .* crashing on purpose",
    Feature.LSP_ERRORS: "error: The language server dislikes put-",
    Feature.LSP_ANSWER: "The language server knows this line",
    Feature.CRITIC: r"\[critic\] ",
    Feature.GOAL: r"\[goal\] The user's goal is not met",
    Feature.BLOCKING_REVIEW: r"\[code-review\] A review of your changes",
    Feature.REVIEW_REPORT: r"\[code-review\] The user was shown",
    Feature.PLUGIN_TOOL: "The plugin stamped put-",
    Feature.PLUGIN_BLOCK: "The plugin forbids this",
    Feature.PLUGIN_GATE: "The plugin wants more",
    Feature.HOOK_CONTEXT: "The hook has read the prompt",
    Feature.HOOK_BLOCK: "The hook forbids this",
    Feature.HOOK_STOP: "The hook wants more",
    Feature.OUTSIDE_COMMAND: "^tried 2 write for put-",
    Feature.MASKED: r"logged in with \[masked:",
    Feature.CONTINUATION: r"\[connection-lost\] ",
}


class Model:
    GREETING = "Hello."  # a prompt that needs no script
    SDK_PAUSE_SECONDS = 2.5  # a session takes up an SDK only once it has been idle for two

    def __init__(self, provider: FakeProvider, findings: Findings, formats: Sequence[str] = APIS) -> None:
        self._providers = {f"soak-{api}-{transport}": (api, transport) for transport in _TRANSPORTS for api in formats}
        self.ids = [f"{name}/{MODELS[api].partition('/')[2]}" for name, (api, _) in self._providers.items()]
        self.sdk_ids = [each for each in self.ids if "-sdk/" in each and "gemini" not in each]  # which has none
        self.greeted_by_sdk: set[str] = set()  # the names in greetings that came through the SDK that they name
        self.scripts: dict[str, Script] = {}
        self.withdrawn: set[str] = set()  # the marks of such prompts
        self._provider = provider
        self._findings = findings
        self._side_requests = itertools.count(1)
        self._unsummarized: set[str] = set()  # the sessions whose last summary failed
        self._counted: set[tuple[object, ...]] = set()  # so that a retry or a judge's second round counts for nothing
        provider.default, provider.side = self._reply, self._side_reply

    def settings(self) -> str:
        return f'model = "{self.ids[0]}"\n' + "".join(
            f'[providers.{name}]\napi = "{api}"\nbase_url = "{self._provider.base_url(api)}"\n'
            f'key_env = "{KEY_VARIABLE}"\ntransport = "{transport}"\n'
            for name, (api, transport) in self._providers.items()
        )

    def _reply(self, request: Request) -> Reply:
        self._findings.count(f"requests: {request.api}")
        is_from_sdk = "x-stainless-lang" in request.headers
        if _judge_of(request):  # the sub-agent of /code-review
            return self._side_reply(request)
        self._check_for_leaks(request)
        script, role = self._script_for(request)
        if script is None:
            if self.GREETING not in request.text:
                self._findings.fail(Check.REPLAY, f"the model was sent no prompt: {request.texts('user')}")
            if is_from_sdk:
                self.greeted_by_sdk.update(word for word in request.text.split() if f"-{request.api}-" in word)
            return Reply(self.GREETING) if request.results else Reply(calls=[_HOVER])
        if is_from_sdk and self._is_first(script.mark, "SDK"):
            self._findings.count(Feature.SDK)
        if role in (MAIN, EXPLORER):  # the others start with an empty history
            self._check_history(script, request)
        history = len(request.items), hash(request.text)
        self._count_effects(script, request, is_new=role != EXPLORER and self._is_first(script.mark, role, history))
        if str(script.situation.session) in self._unsummarized:
            script.faults.append("no summary")
        if script.has_outage and not request.model.endswith(FALLBACK_SUFFIX):
            return Reply(status=503)
        reply, fault = script.next_step(role, history)
        if fault:
            self._findings.count(f"fault: {fault}")
        return reply

    def _script_for(self, request: Request) -> tuple[Script | None, str]:
        said = "\n".join(request.texts("user"))
        role = next((role for role, opening in _PLAN_ROLES.items() if opening in request.system), MAIN)
        if latest := max(ASKED.finditer(said), key=lambda mark: int(mark[2]), default=None):
            return self.scripts[latest[0]], role
        if job := JOB.search(said):
            return self.scripts[f"ask-{job[1]}"], job[0]
        return None, role

    def _check_for_leaks(self, request: Request) -> None:
        sent = request.raw.decode()
        for secret in _PIECES_OF_SECRETS:
            if (place := sent.find(secret)) >= 0:
                around = sent[max(0, place - 300) : place + 100]
                self._findings.fail(Check.SECRETS, f"after {ASKED.findall(sent)[-1:]} the model was sent {around!r}")
                break
        if marks := self.withdrawn.intersection(mark[0] for mark in ASKED.finditer(sent)):
            self._findings.fail(Check.WITHDRAWN, f"the model was sent {sorted(marks)}")

    def _check_history(self, script: Script, request: Request) -> None:
        """Only compaction and a rewind may take answers from the model: one the oldest, the other all that it names."""
        sent = set(SAID.findall("\n".join(request.texts("assistant"))))
        due = script.situation.earlier_answers
        if _COMPACTION_MARK in request.text:
            due = tuple(itertools.dropwhile(lambda mark: mark not in sent, due))
        if lost := [mark for mark in due if mark not in sent]:
            self._findings.fail(Check.REPLAY, f"at {script.mark} the model was not sent {lost}")
        rewound = script.situation.rewound
        if kept := [mark for mark in sent if any(serial_of(mark) in serials for serials in rewound)]:
            self._findings.fail(Check.REWIND, f"at {script.mark} the model was still sent {kept}")

    def _count_effects(self, script: Script, request: Request, *, is_new: bool) -> None:
        if request.model.endswith(FALLBACK_SUFFIX) and self._is_first(script.mark, "fallback"):
            self._findings.count(Feature.FALLBACK)
        if is_new:
            for item in itertools.takewhile(lambda item: item.kind in ("user", "result"), reversed(request.items)):
                for feature, pattern in _EFFECTS.items():
                    if re.search(pattern, item.text, re.MULTILINE):
                        self._findings.count(feature)

    def _is_first(self, *key: object) -> bool:
        is_new = key not in self._counted
        self._counted.add(key)
        return is_new

    def _side_reply(self, request: Request) -> Reply:
        self._check_for_leaks(request)
        kind, number = _judge_of(request) or "summary", next(self._side_requests)
        self._findings.count(f"requests for a {kind}")
        sessions = {session for session, _ in ASKED.findall(request.text)}
        is_cued = JUDGES_OBJECT in request.text and self._is_first(kind, *sessions)
        sessions = sessions if kind == "summary" else set()
        if number % _SIDE_FAILS_EVERY == 0 and not is_cued:
            self._unsummarized.update(sessions)
            return Reply(status=400)
        self._unsummarized.difference_update(sessions)
        return Reply(_side_answer(kind, objects=is_cued or number % _OBJECTS_EVERY == 0))


def _judge_of(request: Request) -> str:
    judge = next((judge for judge, opening in _JUDGES.items() if opening in request.system), "")
    return "review's check" if judge == "review" and "<authors_answer>" in request.text else judge


def _side_answer(kind: str, *, objects: bool) -> str:
    match kind:
        case "critic":
            return json.dumps({"verdict": "INCOMPLETE" if objects else "COMPLETE", "reason": "I looked."})
        case "goal":
            return json.dumps({"verdict": "UNMET" if objects else "MET", "reason": "I looked."})
        case "review" | "review's check":
            finding = {"severity": "high", "place": "long.txt:1", "harm": "It is too long.", "fix": "Cut it."}
            return json.dumps({"findings": [finding] if objects or kind != "review" else []})
    return _SUMMARY
