"""One task, given to the real server in a scratch project and a scratch home."""

import os
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from acp_agent.config.home import Home
from acp_agent.config.loading import load_config
from acp_agent.loop.events import MessageEnd
from acp_agent.loop.messages import AssistantMessage
from acp_agent.session.session import make_providers, require_key
from acp_agent.store.store import Store
from benchmarks.evaluation.task import Task, write_files
from fakes.editor import SECONDS, Editor, Refused, Thread

_AUTH_REQUIRED = -32000
_ABOUT_MODELS = {"providers", "retry", "thinking", "thinking_budgets", "context_window"}
_ALWAYS = {
    "ACP_AGENT_MODE": "full-access",
    "ACP_AGENT_PERMISSIONS_CONTINUE_AFTER_REJECTION": "true",
    "ACP_AGENT_GENERATE_TITLES": "false",
    "ACP_AGENT_LSP_ENABLED": "false",  # which servers there are depends on the machine
}


class KeyRefused(Exception):
    """No task can succeed."""


@dataclass(frozen=True)
class Result:
    task: str
    gates: bool
    failure: str | None  # of the hidden check
    ending: str  # the stop reason, or what went wrong
    input_tokens: int
    output_tokens: int
    cost: float | None  # in US dollars; None if the model has no known price
    seconds: float


class Subject:
    """The model under test, reached as the user's own agent would reach it. Their other settings stay out."""

    def __init__(self, model: str, environ: Mapping[str, str]) -> None:
        """Raises ValueError, NoKey or SetupError, each with advice."""
        self.model = model
        self._environ = {**environ, "ACP_AGENT_MODEL": model}
        home = Home(environ)
        config = load_config(home, None, self._environ)
        providers = make_providers(config, home, self._environ)
        providers.check(model)
        require_key(providers)
        if key := providers.api_key(model.partition("/")[0]):
            self._environ["ACP_AGENT_API_KEY"] = key
        self._settings = tomlkit.dumps({key: value for key, value in config.given.items() if key in _ABOUT_MODELS})

    def attempt(self, task: Task, *, gates: bool, seconds: float) -> Result:
        with tempfile.TemporaryDirectory(prefix="eval-", ignore_cleanup_errors=True) as scratch:
            project, home = Path(scratch).resolve() / "project", Path(scratch).resolve() / "home"
            write_files(project, task.files)
            write_files(home, {"config.toml": self._settings})
            with closing(Editor(project, self._environment(home, gates))) as editor:
                editor.choice = "reject"  # what even full access asks about
                editor.ask("initialize", protocolVersion=1, clientCapabilities={})
                thread, started = editor.open(), time.monotonic()
                ending = _ending(thread, task.prompt, seconds)
                took = time.monotonic() - started
            return Result(task.name, gates, task.failure_in(project), ending, *_spending(home, thread.id), took)

    def _environment(self, home: Path, gates: bool) -> dict[str, str]:
        path = os.pathsep.join([str(Path(sys.executable).parent), self._environ.get("PATH", os.defpath)])
        places = {"HOME": str(home), "ACP_AGENT_HOME": str(home), "PATH": path, "PYTHONPATH": ""}
        return self._environ | places | _ALWAYS | {
            "ACP_AGENT_CRITIC_MODEL": self.model if gates else "",
            "ACP_AGENT_CODE_REVIEW": "blocking" if gates else "off",
            "ACP_AGENT_GATES_VERIFIER_NUDGES": "" if gates else "0",
            "ACP_AGENT_GATES_TODO_NUDGES": "" if gates else "0",
            "ACP_AGENT_GATES_TIERED_VERIFICATION": "off",
        }  # fmt: skip


def _ending(thread: Thread, prompt: str, seconds: float) -> str:
    answer = thread.begin(prompt)
    try:
        return str(answer.result(seconds)["stopReason"])
    except TimeoutError:
        thread.cancel()
        answer.exception(SECONDS)
        return "out of time"
    except (Refused, EOFError) as error:
        if isinstance(error, Refused) and error.code == _AUTH_REQUIRED:
            raise KeyRefused(str(error)) from None
        return f"error: {error}"


def _spending(home: Path, session_id: str) -> tuple[int, int, float | None]:
    """ACP reports no totals of tokens, so these come from the store."""
    with closing(Store(home / "sessions.db")) as store:
        messages = [event.message for event in store.transcript(session_id) if isinstance(event, MessageEnd)]
        cost = store.get(session_id).cost
    usages = [message.usage for message in messages if isinstance(message, AssistantMessage) and message.usage]
    return sum(usage.input for usage in usages), sum(usage.output for usage in usages), cost
