"""The `bash` tool: checks a call's arguments, describes the command for approval, and runs it."""

from __future__ import annotations

import os
import re
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from acp_agent.changes.record import CommandFacts
from acp_agent.commands import analyze
from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Access, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.markdown import fenced
from acp_agent.prompts import prompt
from acp_agent.tools.arguments import FLAG, STRING, list_of, object_of, resolve_path
from acp_agent.tools.commands import DEFAULT_SECONDS, MAX_SECONDS, Commands, Job, command_title
from acp_agent.workspace.process.output import KEPT_BYTES, StatusReports
from acp_agent.workspace.process.shell import ShellCommand
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.text.invisible import one_line

if TYPE_CHECKING:
    from acp_agent.changes.recorder import Command
    from acp_agent.commands.analysis import Analysis
    from acp_agent.tools.sandboxed import SandboxedCall

_JOB_START_SECONDS = 0.3  # long enough for a background job to fail on a typo
_LAST_OUTPUT_SECONDS = 0.3  # after a timeout
_MAX_REASON = 300

_ACCESS: Json = dict.fromkeys(("read", "write", "hosts"), list_of(STRING))
_ACCESS |= {"ports": list_of({"type": "integer"}), "outside": FLAG, "reason": STRING}
_TIMEOUT = {"type": "number", "description": f"Seconds; default {DEFAULT_SECONDS}, max {MAX_SECONDS}"}


def bash_tool(commands: Commands, *, has_sandbox: bool = True) -> Tool:
    async def propose(arguments: Json) -> Action:
        text, background, roots = arguments["command"], arguments.get("background", False), commands.local.roots
        if not text.strip():
            raise ToolError("The command is empty.")
        if "\0" in text or text.encode(errors="replace").decode() != text:
            raise ToolError("A command cannot contain a NUL or an unpaired surrogate. Write such bytes with printf.")
        cwd, access = _workdir(arguments.get("workdir", ""), roots), _access(arguments.get("access", {}), roots)
        title, details = command_title(text), []
        if cwd:
            title += f" (in {roots.display(cwd)})"
            details.append(f"Runs in the folder:\n{fenced(roots.display(cwd))}")
        if background:
            details.append("Runs in the background until it is stopped or the session ends.")
        if access:
            details.append(_describe(access, roots))
        start, environ = cwd or roots.cwd, await commands.local.environment.get()
        examine = partial(analyze, text, start, roots, environ, commands.check_commands)
        analysis = await anyio.to_thread.run_sync(examine, abandon_on_cancel=True)
        reports = StatusReports(analysis.checks.to_report) if analysis.checks.to_report else None
        line = ShellCommand(text, start, reports=reports)
        call = _BashCall(commands, line, analysis, access or Access(), background, arguments.get("timeout", 0))
        folder, detail = str(cwd) if cwd else None, "\n\n".join(details)
        proposal = Proposal(title, "execute", command=text, cwd=folder, access=access, analysis=analysis, detail=detail)
        return Action(proposal, call.run)

    more = {"access": {"type": "object", "description": "Only if the sandbox blocks it", "properties": _ACCESS}}
    optional: Json = {"workdir": STRING, "timeout": _TIMEOUT, "background": FLAG, **(more if has_sandbox else {})}
    parameters = object_of({"command": STRING}, **optional)
    return Tool("bash", prompt("tools/bash"), parameters, propose, kind="execute", sequential=True)


@dataclass
class _BashCall:
    """Runs one approved command, to its end or as a background job."""

    commands: Commands
    line: ShellCommand
    analysis: Analysis
    access: Access
    background: bool
    timeout: float
    sandboxed: SandboxedCall | None = None
    job: Job | None = None

    async def run(self, invocation: Invocation) -> ToolResult:
        profile, commands, facts = invocation.allowed.sandbox, self.commands, CommandFacts.of(self.analysis)
        is_read_only = (self.analysis.is_read_only and not self.background) or profile == "read-only"
        history = commands.history() if commands.history and not is_read_only else None
        try:
            async with history.command_running(facts) if history else nullcontext() as recorded:
                if profile:
                    from acp_agent.tools.sandboxed import SandboxedCall, sandbox_request

                    request = sandbox_request(profile, self.line.cwd, self.analysis, self.access, self.background)
                    self.sandboxed = SandboxedCall(commands.sandbox(), request)
                    self.line = await self.sandboxed.confine(self.line, invocation)
                result = await (self._start_job if self.background else self._wait)(invocation, recorded)
            if self.sandboxed:
                result = await self.sandboxed.finish(self.line.text, result, invocation)
            self.job = None
        finally:
            if self.job:  # the model would never learn its id
                self.job.stop()
            if self.sandboxed:
                self.sandboxed.command.end_call()
        # In read-only mode, a check may fail only because it cannot write.
        return replace(result, statuses=()) if profile == "read-only" else result

    async def _start_job(self, invocation: Invocation, recorded: Command | None) -> ToolResult:
        job = self.job = await self.commands.start_job(self.line, self.sandboxed, recorded)
        await job.follow(_JOB_START_SECONDS, invocation)
        job.first_output = job.output.latest(KEPT_BYTES)
        result = job.read(invocation.max_bytes)
        return result.with_remark("[`timeout` does not apply to a job.]") if self.timeout and job.running else result

    async def _wait(self, invocation: Invocation, recorded: Command | None) -> ToolResult:
        seconds = min(self.timeout, MAX_SECONDS) if self.timeout > 0 else DEFAULT_SECONDS
        with closing(self.commands.logs.new_output(self.line.reports)) as output:
            job = Job(self.line.text, await self.commands.shell.start(self.line, output), output, self.sandboxed)
            try:
                await job.follow(seconds, invocation)
            except anyio.get_cancelled_exc_class():
                if output.size:  # it may have printed a new secret file
                    with anyio.move_on_after(_LAST_OUTPUT_SECONDS, shield=True):
                        await anyio.to_thread.run_sync(output.masker.refresh, abandon_on_cancel=True)
                    invocation.output_so_far = output.take(invocation.max_bytes)
                raise
            finally:
                if job.running:
                    self.commands.record_until(job.stop(), job, recorded)
            if job.stopped:
                with anyio.move_on_after(_LAST_OUTPUT_SECONDS):
                    await job.process.wait()  # to collect its last output
                status = prompt("tools/bash_timeout", seconds=f"{seconds:g}")
                return replace(job.result(output.take, status, invocation.max_bytes), status="timeout")
            notes = [f"Exit code {job.exit_code}."] if job.exit_code else []
            if await self.sandboxed.command.left_running() if self.sandboxed else job.process.left_running:
                notes.append(prompt("tools/bash_left_running"))
            return job.result(output.take, " ".join(notes), invocation.max_bytes)


def _workdir(name: str, roots: Roots) -> Path | None:
    """None for the session's own folder."""
    if not name or (folder := resolve_path(roots, name)) == roots.cwd:
        return None
    if not os.path.isdir(folder):
        raise ToolError(f"`workdir` must be an existing folder, and {roots.display(folder)} is not. Nothing was run.")
    return folder


def _access(given: Json, roots: Roots) -> Access | None:
    """None if it asks for nothing. Paths are made real now, so that what the user approves cannot be redirected."""
    if unknown := given.keys() - _ACCESS.keys():
        raise ToolError(f"`access` has no `{min(unknown)}`. It takes read, write, hosts, ports, outside and reason.")
    read = tuple(str(real_path(resolve_path(roots, name))) for name in given.get("read", ()))
    write = tuple(str(real_path(resolve_path(roots, name))) for name in given.get("write", ()))
    if missing := [path for path in (*read, *write) if not os.path.exists(path)]:
        raise ToolError(f"`access` names {roots.display(missing[0])}, which does not exist. Name its folder instead.")
    ports = tuple(map(int, given.get("ports", ())))
    hosts = tuple(re.sub(r":(?:80|443)$", "", host.lower()) for host in given.get("hosts", ()))
    if not all(0 < port < 65536 for port in ports):
        raise ToolError("`access.ports` must be between 1 and 65535.")
    if not all(re.fullmatch(r"[a-z0-9_.-]+(:\d+)?", host) for host in hosts):
        raise ToolError('`access.hosts` takes names such as "example.com" or "example.com:8443".')
    access = Access(read, write, ports, hosts, given.get("outside", False))
    reason = one_line(" ".join(given.get("reason", "").split()))
    return None if access == Access() else replace(access, reason=reason[:_MAX_REASON])


def _describe(access: Access, roots: Roots) -> str:
    wishes = [f"read {roots.display(path)}" for path in access.read]
    wishes += [f"write {roots.display(path)}" for path in access.write]
    wishes += [f"connect to {host}" for host in (*access.hosts, *(f"localhost:{port}" for port in access.ports))]
    lines = ["run outside the sandbox, with all of your own access"] if access.outside else wishes
    lines += [f"(the model's reason: {access.reason})"] if access.reason else []
    return "It asks to:\n" + fenced("\n".join(lines))
