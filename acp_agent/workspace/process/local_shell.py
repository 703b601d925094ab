"""Runs commands as children of the agent."""

import subprocess
from pathlib import Path

import anyio

from acp_agent.workspace.process.children import DETACHED, Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.process.output import Output
from acp_agent.workspace.process.running import OutputPipe, RunningCommand
from acp_agent.workspace.process.shell import ShellError, ShellProcess, shell_arguments


class LocalShell:
    def __init__(self, cwd: Path, environment: Environment, children: Children) -> None:
        self.cwd = cwd
        self.environment = environment
        self.children = children

    async def start(self, command: str, output: Output) -> ShellProcess:
        env = await self.environment.get() | {"PWD": str(self.cwd)}  # PWD keeps a linked folder's own name
        await anyio.lowlevel.checkpoint_if_cancelled()
        pipe = OutputPipe(output.add)
        try:
            child = self.children.new_child(env)
            process = subprocess.Popen(
                shell_arguments(command, env, self.children),
                cwd=self.cwd,
                env=child.env,
                stdin=subprocess.DEVNULL,
                stdout=pipe.write_end,
                stderr=pipe.write_end,
                **DETACHED,
            )
        except (OSError, ValueError) as error:
            pipe.abandon()
            reason = error if self.cwd.is_dir() else f"the working directory {self.cwd} no longer exists"
            raise ShellError(f"The command could not be started: {reason}") from error
        child.started(process.pid)
        return RunningCommand(child, process.wait, pipe)
