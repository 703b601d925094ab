import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import anyio

from acp_agent.extensions.mcp import manager
from acp_agent.extensions.mcp.listing import tool_name
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.process.output import Logs
from acp_agent.workspace.roots import Roots

HERE = Path(__file__).parent
LIMIT = 50_000


def odd(*habits, **settings):
    return McpServerSettings(command=sys.executable, args=("-S", str(HERE / "odd_server.py"), *habits), **settings)


def scripted(folder, script, **settings):
    (path := folder / "script.json").write_text(json.dumps(script))
    args = ("-S", str(HERE / "scripted_server.py"), str(path))
    return McpServerSettings(command=sys.executable, args=args, **settings)


class FakeElicitor:
    def __init__(self, answer, modes=("form", "url")):
        self.answer, self.modes = answer, modes
        self.requests, self.completed = [], []

    async def elicit(self, request):
        self.requests.append(request)
        return await self.answer(request)

    def complete(self, elicitation_id):
        self.completed.append(elicitation_id)


class Rig:
    def __init__(self, servers, cwd, elicitor):
        self.notices = []
        self.watched = 0
        self.children = Children()
        environ = {"HOME": str(cwd), "PATH": f"{cwd}{os.pathsep}{os.defpath}", "MODEL_KEY": "k", "OTHER": "o"}
        workspace = SimpleNamespace(
            roots=Roots(cwd),
            children=self.children,
            environment=Environment(environ, {"MODEL_KEY"}, self.children),
            logs=Logs(self.children),
            policy=SimpleNamespace(own_names={}),
            track_changes=self.watch,
        )
        self.servers = manager.McpServers(workspace, cwd, elicitor, self.notices.append)
        self.servers.found.servers = servers

    @asynccontextmanager
    async def watch(self):
        self.watched += 1
        yield

    def tool(self, name):
        return next((tool for tool in self.servers.tools() if tool.name == tool_name("s", name)), None)

    def told(self, words):
        return [notice for notice in self.notices if words in notice]


@asynccontextmanager
async def connected(cwd, elicitor=None, **servers):
    rig = Rig(servers, cwd, elicitor)
    async with anyio.create_task_group() as tasks:
        rig.servers.start(tasks)
        try:
            await rig.servers.prepare()
            yield rig
        finally:
            await rig.servers.aclose()
            await rig.children.aclose()


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.01)
