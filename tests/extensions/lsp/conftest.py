import json
import os
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from acp_agent.extensions.lsp import server
from acp_agent.extensions.lsp.manager import EditErrors, LanguageServers
from acp_agent.extensions.lsp.settings import LspSettings
from acp_agent.extensions.lsp.tool import lsp_tool
from acp_agent.loop.messages import Text, ToolResult
from acp_agent.loop.proposals import FileChange
from acp_agent.loop.tools import Tool
from acp_agent.settings_schema import validate
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.masking.masker import Masker
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.secrets import is_secret
from tests.support.scripted import ScriptedModel, call, limited, play, use


class Project:
    def __init__(self, root):
        self.root = root
        self.notices = []
        self.now = 0
        self.limit = 12_000
        self.programs = root.parent / "bin"

    def install(self, name):
        """Put the stand-in for a known server on PATH."""
        self.programs.mkdir(exist_ok=True)
        script = Path(__file__).with_name("building_server.py")
        (self.programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{script}" "$@"\n')
        (self.programs / name).chmod(0o755)

    def shorten_waits(self):
        """For loading and building. A server that is running keeps its time limit for requests."""
        vars(self.servers.settings)["request_seconds"] = 0.5

    @asynccontextmanager
    async def serving(self, *real, fake=None, answers=(), trusted=False, **settings):
        """`real` names the installed servers to use; `fake` holds the flags of one for `.x` files."""

        async def notify(notice):
            self.notices.append(notice.text)

        if fake is not None:
            command = [sys.executable, "-S", str(Path(__file__).with_name("fake_server.py")), *fake.split()]
            table = {"command": command, "extensions": [".x"], "runs_project_code": False}
            settings["servers"] = {"fake": table | {"env": {"ANSWERS": json.dumps(answers)}}}
        unused = {"basedpyright", "pyright", "ty", "ruff"} - set(real)
        settings = validate(LspSettings, {"wait_seconds": 60, "disabled_servers": unused, **settings})
        roots, children = Roots(self.root), Children()
        environ = {
            "PATH": f"{self.programs}{os.pathsep}{os.path.dirname(sys.executable)}",
            "HOME": str(self.root.parent),
        }
        environment = Environment(environ, (), children)
        async with anyio.create_task_group() as tasks:
            self.workspace = SimpleNamespace(
                roots=roots,
                files=Files(roots),
                children=children,
                environment=environment,
                masker=Masker(),
                policy=SimpleNamespace(hides=is_secret),
                trusted=trusted,
                mode="ask",
            )
            self.servers = LanguageServers(settings, self.workspace, tasks, notify, None)
            try:
                yield
            finally:
                await self.servers.aclose()
                await children.aclose()

    def put(self, name, text):
        path = self.root / name
        old = path.read_text() if path.exists() else None
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)
        return FileChange(str(path), old, text)

    async def play(self, *steps):
        async def change(files):
            return ToolResult((Text("Edited."),), changes=tuple(self.put(*item) for item in files.items()))

        async def settle(_):
            await self.settled()
            return "Settled."

        async def command(files):
            return ToolResult((Text("Ran."),), observed=tuple(self.put(*item) for item in files.items()))

        tools = [Tool.from_function(each.__name__, "", {"type": "object"}, each) for each in (change, command, settle)]
        tools = [replace(tool, sequential=True) for tool in tools]
        self.model = ScriptedModel(*steps)
        return await play(self.model, EditErrors(self.servers), tools=tools)

    async def edit(self, files):
        """The errors that the result lists."""
        return (await self.play(call("change", **files))).results[0].text.splitlines()[2:]

    async def ask(self, action, **arguments):
        return (await use(limited(lsp_tool(self.servers), self.limit), action=action, **arguments)).text

    async def settled(self):
        """Let a slow server go on, and wait until the checks ahead of this question are done."""
        (self.root / ".gate").touch()
        self.put("other.x", "")
        await self.ask("hover", path="other.x", line=1, column=1)

    @property
    def log(self):
        path = self.root / ".server-log"
        return path.read_text().splitlines() if path.exists() else []

    @property
    def pids(self):
        return [int(line.split()[1]) for line in self.log if line.startswith("pid ")]

    async def until(self, condition):
        with anyio.fail_after(60):
            while not condition():
                await anyio.sleep(0.005)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (root := tmp_path / "my prøject").mkdir()
    project = Project(root)
    monkeypatch.setattr(server, "monotonic", lambda: project.now)
    return project
