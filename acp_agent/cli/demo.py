"""`acp-agent demo`: the real server answers one prompt over real stdio, with a scripted model."""

import json
import os
import shutil
import signal
import site
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory
from typing import Any

from acp_agent.cli import demo_model
from acp_agent.cli.exit_status import STOP_SIGNALS, Ending, Exit
from acp_agent.cli.keyboard import Keyboard
from acp_agent.cli.screen import Screen
from acp_agent.loop.messages import Json
from acp_agent.loop.proposals import FileChange

_PROMPT = "A test fails. Fix it."
# What Python needs in order to start. No setting, key or proxy of the user's reaches the demo's agent.
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LANG", "SYSTEMROOT", "PROGRAMFILES", "PATHEXT")


def perform(arguments: Namespace) -> Exit:
    screen = Screen(sys.stdout)
    screen.line("This is the real agent, spoken to over ACP as an editor would, in a scratch project.", "cyan")
    screen.line("The model is scripted, so it needs no key. The edit and the test runs are real.", "cyan")
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)  # like Ctrl-C, each leaves no scratch project behind
    with TemporaryDirectory(prefix="acp-agent-demo-") as folder:
        project = Path(folder).resolve() / "project"
        command, environ = [sys.executable, "-P", "-m", "acp_agent"], _set_up(project)
        # In a session of its own, Ctrl-C does not reach it. It tidies up and exits once its stdin is closed.
        with Popen(command, env=environ, stdin=PIPE, stdout=PIPE, start_new_session=True) as agent:
            try:
                code, message = DemoEditor(agent, screen, project, asks=not arguments.yes).converse()
            finally:
                agent.communicate()
    screen.line(f"\n{message}", "green" if code == Exit.DONE else "yellow")
    return code


def _set_up(project: Path) -> dict[str, str]:
    """Make the project, with a home beside it. Returns the agent's environment."""
    scratch, plugins = project.parent, project.parent / "settings" / "plugins"
    plugins.mkdir(parents=True)
    shutil.copyfile(demo_model.__file__, plugins / "demo.py")
    project.mkdir()
    for name, text in demo_model.PROJECT.items():
        (project / name).write_text(text, encoding="utf-8")
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), str(scratch)),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]),
        "PYTHONUSERBASE": site.getuserbase(),  # where `pip install --user` put us
        "ACP_AGENT_HOME": str(plugins.parent),
        "ACP_AGENT_MODEL": "demo/scripted",
        "ACP_AGENT_PERMISSIONS_ALLOW": f"bash({demo_model.TEST_COMMAND})",
        "ACP_AGENT_GENERATE_TITLES": "false",
        "ACP_AGENT_LSP_ENABLED": "false",
    }


class DemoEditor:
    """A small client of ACP, which knows only what reaches it over the agent's stdout."""

    def __init__(self, agent: Popen[bytes], screen: Screen, project: Path, *, asks: bool) -> None:
        assert agent.stdin and agent.stdout
        self._to_agent, self._from_agent = agent.stdin, agent.stdout
        self._screen = screen
        self._project = project
        self._asks = asks
        self._cards: dict[str, Json] = {}
        self._was_rejected = False

    def converse(self) -> Ending:
        self._screen.line(f"\n> {_PROMPT}", "bold")
        try:
            self._request("initialize", protocolVersion=1, clientCapabilities={})
            session = self._request("session/new", cwd=str(self._project), mcpServers=[])
            prompt = [{"type": "text", "text": _PROMPT}]
            self._request("session/prompt", sessionId=session["sessionId"], prompt=prompt)
        except ChildProcessError as error:
            return Ending(Exit.FAILED, f"The agent failed: {error}")
        if self._was_rejected:
            return Ending(Exit.DENIED, "The fix was not allowed, so the test still fails. `--yes` allows it unasked.")
        calls = [(card["kind"], card["status"]) for card in self._cards.values()]
        if calls[-2:] == [("edit", "completed"), ("execute", "completed")]:
            onward = "For a real model run `acp-agent setup`; for your editor, `acp-agent config zed|neovim|vscode`."
            return Ending(Exit.DONE, f"The tests pass, and the scratch project is gone.\n{onward}")
        return Ending(Exit.FAILED, "The demo did not get the tests to pass. `acp-agent doctor` checks this machine.")

    def _request(self, method: str, **params: Any) -> Any:
        """Serves the agent until it has answered."""
        self._send(id=method, method=method, params=params)
        for line in self._from_agent:
            match json.loads(line):
                case {"method": "session/update", "params": {"update": update}}:
                    self._show(update)
                case {"method": "session/request_permission", "id": number, "params": {"toolCall": card}}:
                    outcome = {"outcome": "selected", "optionId": self._decide(card)}
                    self._send(id=number, result={"outcome": outcome})
                case {"error": {"message": message}}:
                    raise ChildProcessError(message)
                case {"result": result}:
                    return result
        raise ChildProcessError("it ended before it had answered.")

    def _send(self, **members: Any) -> None:
        with suppress(OSError):  # the next read notices that the agent is gone
            os.write(self._to_agent.fileno(), json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n")

    def _show(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}:
                self._screen.line(f"\n{text.strip()}")  # the scripted model sends each message whole
            case {"toolCallId": call_id}:
                card = self._cards[call_id] = self._cards.get(call_id, {}) | update
                if "rawInput" in update:
                    self._screen.line(f"* {card['title']}", "bold")
                if card["kind"] == "execute" and card["status"] in ("completed", "failed"):
                    fenced = card["content"][0]["content"]["text"]
                    self._screen.output("\n".join(fenced.splitlines()[1:-1]))

    def _decide(self, card: Json) -> str:
        for part in card["content"]:
            if part["type"] == "diff":
                self._screen.diff([FileChange(part["path"], part["oldText"], part["newText"])], self._project)
        if self._asks:
            answer = Keyboard(self._screen).choose("Allow?", {"y": "Yes", "n": "No"})
            self._was_rejected = answer == "n"
        else:
            self._screen.line("Allowed by --yes.", "cyan")
        return "reject" if self._was_rejected else "allow"
