"""The `bash` tool."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

import anyio

from acp_agent.loop.messages import Json, Text, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.permissions.read_only_commands import as_read_only
from acp_agent.prompts import prompt
from acp_agent.tools.job import MAX_SECONDS, ChangeTracker, command_title, follow, job_result, output_with_status
from acp_agent.workspace.bash.parser import parse
from acp_agent.workspace.process.children import KILL_WAIT_SECONDS
from acp_agent.workspace.process.jobs import Jobs
from acp_agent.workspace.process.output import Logs, Output
from acp_agent.workspace.process.shell import Shell, ShellCommand, ShellError, ShellProcess
from acp_agent.workspace.roots import Roots

DEFAULT_SECONDS = 120
_JOB_START_SECONDS = 0.3  # long enough for a background job to fail on a typo

_PARAMETERS = {
    "type": "object",
    "properties": {
        "command": {"type": "string"},
        "workdir": {"type": "string"},
        "timeout": {"type": "number", "description": f"Seconds; default {DEFAULT_SECONDS}, max {MAX_SECONDS}"},
        "background": {"type": "boolean"},
    },
    "required": ["command"],
}


def bash_tool(
    roots: Roots, shell: Shell, jobs: Jobs, logs: Logs, limit: Callable[[], int], *, around: ChangeTracker = nullcontext
) -> Tool:
    """`around` is entered for each command that may change files; for a job, until its first result."""
    bash = _Bash(roots, shell, jobs, logs, limit, around)
    return Tool("bash", prompt("tools/bash"), _PARAMETERS, bash.propose, kind="execute", sequential=True)


@dataclass(frozen=True)
class _Bash:
    roots: Roots
    shell: Shell
    jobs: Jobs
    logs: Logs
    limit: Callable[[], int]
    around: ChangeTracker

    async def propose(self, arguments: Json) -> Action:
        command, background = arguments["command"], arguments.get("background", False)
        if not command.strip():
            raise ToolError("The command is empty.")
        if "\0" in command or command.encode(errors="replace").decode() != command:
            raise ToolError("A command cannot contain a NUL or an unpaired surrogate. Write such bytes with printf.")
        cwd = self._workdir(arguments.get("workdir", ""))
        seconds = arguments.get("timeout", 0)
        seconds = min(seconds, MAX_SECONDS) if seconds > 0 else DEFAULT_SECONDS

        async def run(invocation: Invocation) -> ToolResult:
            try:
                line = ShellCommand(command, cwd or self.roots.cwd)
                return await (self._start_job(line) if background else self._run(line, seconds, invocation))
            except ShellError as error:
                raise ToolError(str(error)) from error

        title, details = command_title(command), []
        if cwd:
            title += f" (in {self.roots.display(cwd)})"
            details.append(f"Runs in the folder {cwd}.")
        if background:
            details.append("Runs in the background until it is stopped or the session ends.")
        folder = str(cwd) if cwd else None
        return Action(Proposal(title, "execute", command=command, cwd=folder, detail=" ".join(details)), run)

    def _workdir(self, name: str) -> Path | None:
        """None for the session's own folder."""
        if not name.isprintable():
            raise ToolError("`workdir` cannot contain control characters.")
        if not name or (folder := self.roots.resolve(name)) == self.roots.cwd:
            return None
        if not os.path.isdir(folder):
            raise ToolError(f"`workdir` must be an existing folder, and {folder} is not. Nothing was run.")
        return folder

    async def _start_job(self, command: ShellCommand) -> ToolResult:
        with ExitStack() as unless_reported:
            async with self.around():
                job = await self.jobs.start(command)
                unless_reported.callback(job.stop)  # the model would never learn its id
                with anyio.move_on_after(_JOB_START_SECONDS):
                    await job.process.wait()
            unless_reported.pop_all()
        return job_result(job, self.limit())

    async def _run(self, command: ShellCommand, seconds: float, invocation: Invocation) -> ToolResult:
        read_only = await anyio.to_thread.run_sync(_is_read_only, command.text, abandon_on_cancel=True)
        with closing(self.logs.new_output()) as output:
            async with nullcontext() if read_only else self.around():
                process = await self.shell.start(command, output)
                code = await _wait_or_kill(process, output, seconds, invocation)
            if code is None:
                status = prompt("tools/bash_timeout", seconds=f"{seconds:g}")
                return ToolResult.of(output_with_status(output, status, self.limit()), "timeout")
            notes = [f"Exit code {code}."] if code else []
            if process.left_running:
                notes.append(prompt("tools/bash_left_running"))
            text = output_with_status(output, " ".join(notes), self.limit()) or "[No output. Exit code 0.]"
            return ToolResult((Text(text),), "error" if code else "ok", exit_code=code)


async def _wait_or_kill(process: ShellProcess, output: Output, seconds: float, invocation: Invocation) -> int | None:
    """The exit code, or None if time ran out."""
    try:
        await follow(process, output, seconds, invocation)
    finally:
        if (code := process.exit_code) is None:
            process.kill()
    if code is None:
        with anyio.move_on_after(KILL_WAIT_SECONDS):
            await process.wait()  # to collect its last output
    return code


def _is_read_only(line: str) -> bool:
    """Only the text is checked, so a word that the shell would expand makes the answer False."""
    script = parse(line)
    return script.understood and all(
        command.words
        and all(word.is_literal for word in (*command.words, *(redirect.target for redirect in command.redirects)))
        and not (command.assignments or any(redirect.writes for redirect in command.redirects))
        and as_read_only(command.argv)
        for command in script.commands
    )
