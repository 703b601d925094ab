"""A scratch home with a project in it, and the `bash` and `job` tools on a real sandbox."""

import os
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, aclosing, suppress
from functools import cache

import anyio
import psutil
import pytest

from acp_agent import Agent
from acp_agent.loop.events import ToolEnd
from acp_agent.loop.messages import ToolCall
from acp_agent.loop.proposals import Allow, Deny
from acp_agent.loop.tools import Invocation
from acp_agent.settings_schema import validate
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.sandbox.holder import Holder, SandboxUnavailable
from acp_agent.workspace.sandbox.settings import SandboxSettings
from acp_agent.workspace.secrets import PathRules
from tests.support.commands import workbench
from tests.support.scripted import ScriptedModel, call

CANARY = "canary-7f3a"
NO = Deny("no", by_user=True)


@cache
def sandbox_problem():
    async def probe():
        children = Children()
        try:
            async with aclosing(Holder(children)) as holder:
                await holder.start()
        except SandboxUnavailable as error:
            return str(error)
        finally:
            await children.aclose()

    return anyio.run(probe)


@pytest.fixture(scope="session")
def needs_sandbox():
    if problem := sandbox_problem():
        pytest.skip(f"There is no sandbox: {problem}")


def python(code):
    return f"python3 -I -c {shlex.quote(code)}"


def processes_with(word):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if any(word in part for part in process.info["cmdline"] or ())]


class Scratch:
    def __init__(self, root, stack):
        self.root, self.home = root, root / "home"
        self.project = self.home / "work" / "project"
        self.project.mkdir(parents=True)
        self.environ = {
            "HOME": str(self.home),
            "PATH": f"{os.path.dirname(os.path.realpath(sys.executable))}:/usr/bin:/bin",
        }
        self.asked, self.warnings, self.answer = [], [], NO
        self.bench = None
        self._stack = stack
        self.file("~/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n")

    def file(self, name, text=""):
        path = self.home / name[2:] if name.startswith("~/") else self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def git(self, *arguments, cwd=None):
        argv = ["git", "-c", "protocol.file.allow=always", *arguments]
        return subprocess.run(
            argv, cwd=cwd or self.project, env=self.environ, check=True, capture_output=True, text=True
        ).stdout

    def commit(self, cwd=None):
        for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start", "--allow-empty"]):
            self.git(*arguments, cwd=cwd)

    async def open(self, cwd=None, shell=lambda local: local, settings=None, path_rule=None, granted=(), denied=()):
        data = self.home / ".local/share/acp-agent"
        paths = PathRules(path_rule, [""]) if path_rule else PathRules()
        context = {"path_rules": lambda: paths, "allows_host": granted.__contains__, "denies_host": denied.__contains__}
        context |= {"warn": self.warnings.append}
        context |= {"settings": validate(SandboxSettings, settings or {}), "data_dir": data, "private_folders": [data]}
        bench = workbench(cwd or self.project, shell=shell, environ=self.environ, sandbox=context)
        self.bench = await self._stack.enter_async_context(bench)
        return self.bench

    async def close(self):
        await self._stack.aclose()
        self.bench = None

    async def run(self, command, profile="project", **arguments):
        """The result's text."""
        return (await self.call("bash", profile, command=command, **arguments)).text

    async def call(self, tool, profile=None, **arguments):
        async def ignore(event):
            pass

        async def permit(call, proposal):
            self.asked.append(proposal)
            return await self.answer() if callable(self.answer) else self.answer

        action = await getattr(self.bench or await self.open(), tool).propose(arguments)
        invocation = Invocation(ToolCall(tool, arguments), ignore, permit)
        invocation.allowed = Allow(sandbox=profile)
        return await action.run(invocation)


@pytest.fixture
async def scratch(tmp_path, needs_sandbox):
    async with AsyncExitStack() as stack:
        yield Scratch(tmp_path.resolve(), stack)


class Server:
    """Answers anything with a small HTTP reply, and keeps what it was sent."""

    def __init__(self, listening):
        self.socket, self.requests = listening, []
        self.port = listening.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                with self.socket.accept()[0] as client:
                    self.requests.append(client.recv(65536).decode())
                    client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved")


@pytest.fixture
def serve():
    servers = []

    def serve(address=("127.0.0.1", 0), family=socket.AF_INET):
        servers.append(Server(socket.create_server(address, family=family)))
        return servers[-1]

    yield serve
    for server in servers:
        server.socket.shutdown(socket.SHUT_RDWR)
        server.socket.close()


class Chat:
    def __init__(self, scratch):
        self.scratch, self.asked, self.events, self.answer = scratch, [], [], "allow"

    async def approver(self, request):
        self.asked.append(request.proposal.title)
        return self.answer

    async def play(self, *steps, mode="auto", then=(), **settings):
        """Returns the calls' results."""
        self.events.clear()
        model = ScriptedModel(*(call("bash", command=step) if isinstance(step, str) else step for step in steps))
        settings |= {"lsp": {"enabled": False}, "code_review": "off"}
        options = {"approver": self.approver, "on_event": self.events.append, "home": self.scratch.home / "agent"}
        async with Agent(self.scratch.project, mode=mode, stream=model, settings=settings, **options) as agent:
            for text in ("Do it.", *then):
                await agent.run(text)
        return [event.message.result.text for event in self.events if isinstance(event, ToolEnd)]


@pytest.fixture
def chat(scratch, monkeypatch):
    monkeypatch.setattr(os, "environ", scratch.environ)
    return Chat(scratch)
