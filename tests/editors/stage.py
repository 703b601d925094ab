"""What the checks of real editors share: isolation, a scratch project, the scripted model and the wire.

isolate()
with Stage({"a.py": "x = 1\\n"}) as stage:
    stage.model.script(call("edit", path="a.py", old_text="1", new_text="2"), "Done.")
    stage.start([editor, stage.project])  # configured with stage.snippet("zed.json")
    stage.wire.wait("session/request_permission")
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fakes.editor import AGENT
from fakes.provider import KEY, MODELS, FakeProvider

CONFIGS = Path(__file__).parents[2] / "editor-configs"
PATIENCE_SECONDS = 90
_POLL_SECONDS = 0.1
_ISOLATED = "EDITOR_CHECK_ISOLATED"
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def is_isolated():
    return _ISOLATED in os.environ


def isolate():
    """Start this program again where loopback is the only network, and where all that it starts ends with it."""
    if not is_isolated():
        require("unshare", "ip", "git")
        os.execvpe("unshare", [*_UNSHARE, sys.executable, *sys.orig_argv[1:]], os.environ | {_ISOLATED: "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def require(*programs):
    if missing := [str(program) for program in programs if not shutil.which(program)]:
        sys.exit(f"This check needs {', '.join(missing)}.")


def wait_until(condition, what, seconds=PATIENCE_SECONDS, pause=_POLL_SECONDS):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(pause)
    return value


@contextmanager
def step(name):
    print(f"{name} ... ", end="", flush=True)
    yield
    print("ok", flush=True)


class Wire:
    """The messages between the editor and the agent that it started last."""

    def __init__(self, folder):
        self._folder = folder

    @property
    def from_editor(self):
        return self._messages("editor")

    @property
    def from_agent(self):
        return self._messages("agent")

    def calls(self, method):
        """The requests or notifications of this method, from either side."""
        return [message for message in self.from_editor + self.from_agent if message.get("method") == method]

    def updates(self, kind):
        updates = (message["params"]["update"] for message in self.calls("session/update"))
        return [update for update in updates if update["sessionUpdate"] == kind]

    def wait(self, method, count=1):
        """The count-th call of this method."""
        return wait_until(lambda: self.calls(method)[count - 1 :], f"{method} number {count}")[0]

    def answer(self, request):
        """The response to a request, or None while there is none."""
        replies = self.from_agent if request in self.from_editor else self.from_editor
        return next((reply for reply in replies if "method" not in reply and reply["id"] == request["id"]), None)

    def result(self, request):
        reply = wait_until(lambda: self.answer(request), f"the answer to {request['method']}")
        assert "error" not in reply, f"{request['method']} failed: {reply['error']}"
        return reply["result"]

    def _messages(self, sender):
        files = sorted(self._folder.glob(f"*.{sender}"))
        whole_lines = files[-1].read_bytes().split(b"\n")[:-1] if files else []
        return [json.loads(line.decode(errors="replace")) for line in whole_lines if line.strip()]


class Stage:
    """A git project that holds `files`, an empty home, and `command`: the agent with a tap on its stdin and stdout.

    `environ` is for the editor, which hands it on to the agent. After a failure the folder is kept.
    """

    def __init__(self, files, *, has_model=True):
        self.folder = Path(tempfile.mkdtemp(prefix="editor-check-"))
        self.project = self.folder / "project"
        self.home = self.folder / "home"
        self.command = self.folder / "bin" / "acp-agent"
        self.wire = Wire(self.folder / "wire")
        self.model = FakeProvider()
        self.files, self._has_model = files, has_model
        self._cleanup = ExitStack()

    def __enter__(self):
        self._cleanup.enter_context(self.model)
        for name in ("home", "wire", "logs", "run"):
            (self.folder / name).mkdir(mode=0o700)
        self.environ = (self.model.environ() if self._has_model else {}) | {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "SHELL": "/bin/sh",
            "HOME": str(self.home),
            "XDG_RUNTIME_DIR": str(self.folder / "run"),
            "ACP_AGENT_HOME": str(self.folder / "agent"),
        }
        self._make_project()
        self._make_command()
        return self

    def __exit__(self, kind, *_):
        self._cleanup.close()
        if kind is None:
            shutil.rmtree(self.folder, ignore_errors=True)
        else:
            print(f"FAILED. The project, the logs and the wire are in {self.folder}", flush=True)

    def snippet(self, name):
        """A shipped editor config, with the agent's path filled in as `acp-agent config` does it."""
        return (CONFIGS / name).read_text(encoding="utf-8").replace('"acp-agent"', json.dumps(str(self.command)))

    def set_up_model(self):
        """Run `acp-agent setup`, as a user does in another terminal."""
        argv = [*AGENT, "setup", "--model", MODELS["chat"], "--url", self.model.base_url()]
        subprocess.run(argv, input=f"{KEY}\n".encode(), env=self.environ, capture_output=True, check=True)

    def read(self, name):
        return (self.project / name).read_text(encoding="utf-8")

    def start(self, argv, environ=None, **options):
        """Start a program in the project, with its output in logs/. It is killed when the stage is left."""
        with open(self.folder / "logs" / f"{Path(argv[0]).name}.log", "ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options
            process = subprocess.Popen(argv, cwd=self.project, env=self.environ | (environ or {}), **options)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def start_screen(self, size):
        """Start a virtual X screen, and return the environment that leads to it."""
        reader, writer = os.pipe()
        options = ["-displayfd", str(writer), "-screen", "0", size, "-nolisten", "unix"]  # no socket file
        self.start(["Xvfb", *options], pass_fds=[writer])
        os.close(writer)
        with open(reader) as chosen:
            return {"DISPLAY": f":{chosen.readline().strip()}"}

    def _make_project(self):
        for name, content in self.files.items():
            put(self.project / name, content)
        git = ["git", "-c", "user.name=Check", "-c", "user.email=check@example.com"]
        for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
            subprocess.run(git + arguments, cwd=self.project, env=self.environ, check=True)

    def _make_command(self):
        agent = shlex.quote(str(Path(sys.executable).with_name("acp-agent")))
        put(
            self.command,
            f"#!/bin/sh\ntap={shlex.quote(str(self.folder))}/wire/$(date +%s%N)\n"
            f'tee "$tap.editor" | {agent} "$@" | tee "$tap.agent"\n',
        )
        self.command.chmod(0o755)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
