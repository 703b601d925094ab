"""A session's command and search tools on real processes, and ways to watch those processes."""

import os
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace

import anyio
import psutil

from acp_agent.tools.bash import bash_tool
from acp_agent.tools.commands import Commands
from acp_agent.tools.job import job_tool
from acp_agent.tools.search import search_tools
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.process.output import Logs
from acp_agent.workspace.process.shell import LocalShell
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.sandbox.layout import SandboxContext
from acp_agent.workspace.sandbox.sandbox import Sandbox
from acp_agent.workspace.sandbox.settings import SandboxSettings
from acp_agent.workspace.search.search import FileSearch
from tests.support.scripted import limited


@asynccontextmanager
async def workbench(
    cwd,
    *,
    shell=lambda local: local,
    limit=20_000,
    hidden=lambda path: False,
    environ=None,
    lifetime=nullcontext,
    sandbox=None,
    **options,
):
    """`sandbox` holds the fields of a SandboxContext that differ from the defaults."""
    children = Children()
    environ = environ or {"HOME": str(cwd), "PATH": f"{os.environ['PATH']}:/not-bare", "MODEL_KEY": "sk-agent"}
    environment = Environment(environ, {"MODEL_KEY"}, children)
    local, logs = LocalShell(Roots(cwd), environment, children), Logs(children)
    search = FileSearch(Roots(cwd), environment, children, hidden)
    context = {"settings": SandboxSettings(), "data_dir": cwd.parent / "data"} | (sandbox or {})
    box = Sandbox(SandboxContext(Roots(cwd), environ=environ, environment=environment, children=children, **context))
    commands = Commands(shell(local), local, logs, lambda: box, job_running=lifetime, **options)
    try:
        yield SimpleNamespace(
            bash=limited(bash_tool(commands), limit),
            job=limited(job_tool(commands), limit),
            commands=commands,
            search=search,
            **{tool.name: limited(tool, limit) for tool in search_tools(search)},
        )
    finally:
        commands.close()
        await children.aclose()
        await box.aclose()


async def until(condition):
    with anyio.fail_after(30):
        while not (value := condition()):
            await anyio.sleep(0.005)
    return value


def sleeper(name):
    """A command that ignores TERM and HUP, writes its pid to a file and stays."""
    return f"""sh -c 'trap "" TERM HUP; echo $$ > {name}; exec sleep 100'"""


async def pid_in(path):
    return int(await until(lambda: path.exists() and path.read_text()))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def ended(*pids):
    await until(lambda: not any(map(is_running, pids)))
