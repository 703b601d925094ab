"""Puts one command in the sandbox, and asks the user about the hosts and protected files that come up as it runs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from acp_agent.commands.analysis import Analysis
from acp_agent.loop.messages import ToolResult
from acp_agent.loop.proposals import Access, Allow, Decision, Deny, Location, Proposal, SandboxProfile
from acp_agent.loop.tools import Invocation
from acp_agent.markdown import fenced
from acp_agent.workspace.process.shell import ShellCommand
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.sandbox.command import SandboxRequest
from acp_agent.workspace.sandbox.sandbox import Sandbox, not_run
from acp_agent.workspace.text.invisible import visible

_MAX_PREVIEW_BYTES = 1500
_MAX_PREVIEW_FILES = 8
_TMP_FILE = re.compile(r"(?<=[ =])/tmp/[\w./-]+(?= |$|;)")
_ALWAYS_ASK = Access(outside=True)  # what such a file says happens outside the sandbox


def sandbox_request(
    profile: SandboxProfile, cwd: Path, analysis: Analysis, access: Access, background: bool
) -> SandboxRequest:
    git, for_git = analysis.git, profile in ("git", "git-outside")
    return SandboxRequest(
        cwd=real_path(cwd),
        read_only=profile == "read-only",
        only_reads=profile == "read-only" or analysis.is_read_only,
        writes_git=for_git,
        checks_out=for_git and git.checks_out,
        makes_repository=for_git and git.makes_repository,
        git_outside=set(map(real_path, git.folders)) if profile == "git-outside" else (),
        background=background,
        read=list(map(Path, access.read)),
        write=list(map(Path, access.write)),
        ports=access.ports,
        hosts=access.hosts,
        written=set(map(real_path, analysis.writes)),
        named=set(map(real_path, analysis.reads | analysis.writes | analysis.mentions)),
    )


class SandboxedCall:
    """Whatever happens, call its command's `end_call` at the end."""

    def __init__(self, sandbox: Sandbox, request: SandboxRequest) -> None:
        self._sandbox = sandbox
        self._display = sandbox.context.roots.display
        self.command = sandbox.new_command(request)

    async def confine(self, line: ShellCommand, invocation: Invocation) -> ShellCommand:
        """The line to give to a shell. Raises ShellError."""
        await self._sandbox.set_up(self.command)
        if files := self.command.doubtful:
            opening = "A command may have written these git settings or steps. Git would use them outside the sandbox."
            if not isinstance(await self._ask(invocation, "Trust", opening, files), Allow):
                raise not_run(f"the user does not trust the git settings in {', '.join(map(self._display, files))}.")
            self._sandbox.layout.guard.unconfirmed(remove=files)
        # Only the roots are there under their linked names too.
        cwd = line.cwd if any(map(line.cwd.is_relative_to, self._sandbox.context.roots.all)) else real_path(line.cwd)
        text = _TMP_FILE.sub(self._real_name, line.text) if self.command.outside else line.text
        return line._replace(text=text, cwd=cwd, confine=self.command.confine)

    async def ask_about_hosts(self, invocation: Invocation) -> None:
        gate = self.command.gate
        for host in list(gate.waiting):
            detail = f"The command is waiting to connect to {host}. It could send your project's files there."
            decision = await invocation.ask(
                Proposal(f"Connect to {host}", "fetch", access=Access(hosts=(host,)), detail=detail)
            )
            allowed = isinstance(decision, Allow)
            if allowed and self.command.ended.is_set():
                self._sandbox.allowed_next.add(host)
            gate.answer(host, allowed=allowed, by_user=isinstance(decision, Deny) and decision.by_user)

    async def finish(self, line: str, result: ToolResult, invocation: Invocation) -> ToolResult:
        """Ask about the protected files that have appeared, and add what the model should know to the result."""
        notes = await self._sandbox.notes(self.command, line, result.text, failed=result.is_error)
        request, files = self.command.request, await self._sandbox.new_files(self.command)
        if request.background:  # the user works while a job runs
            notes += [self._sandbox.report(path, request.written) for path in files]
        elif files:
            opening = "This appeared while a command ran. If you say no, it is moved out of the project."
            try:
                decision = await self._ask(invocation, "Keep", opening, files)
            except BaseException:
                for path in files:
                    self._sandbox.report(path)
                raise
            notes += [await self._settle(path, decision) for path in files if os.path.lexists(path)]
            if isinstance(decision, Deny) and decision.ends_run:
                result = replace(result, status="rejected", terminate=True)
        return result.with_remark(f"[In the sandbox: {' '.join(notes)}]") if notes else result

    def _real_name(self, found: re.Match[str]) -> str:
        """Outside the sandbox, a message or a patch that was written to the private /tmp has another name."""
        private = self._sandbox.in_private_tmp(Path(found[0]))
        return str(private) if os.path.isfile(private) else found[0]

    async def _settle(self, path: Path, decision: Decision) -> str:
        name = self._display(path)
        if isinstance(decision, Allow):
            self._sandbox.layout.guard.unconfirmed(remove=[path])
            return f"The user kept {name}; commands can now only read it."
        if isinstance(decision, Deny) and decision.by_user:
            with suppress(OSError):
                place = await anyio.to_thread.run_sync(self._sandbox.layout.guard.discard, path)
                self._sandbox.context.warn(f"{name} was moved out of the project, to {place}.")
                return f"The user did not want {name}, so it was removed."
        return self._sandbox.report(path, [path])  # since nobody is there who could have made it

    async def _ask(self, invocation: Invocation, verb: str, opening: str, files: Sequence[Path]) -> Decision:
        previews = await anyio.to_thread.run_sync(lambda: [text for file in files for text in self._previews(file)])
        if (left_out := len(previews) - _MAX_PREVIEW_FILES) > 0:
            previews[_MAX_PREVIEW_FILES:] = [f"{left_out} more files are not shown."]
        title, detail = f"{verb} {', '.join(map(self._display, files))}", "\n\n".join([opening, *previews])
        locations = tuple(Location(str(file)) for file in files)
        decision = await invocation.ask(Proposal(title, "edit", locations=locations, access=_ALWAYS_ASK, detail=detail))
        await invocation.show()  # the question took the card's place
        return decision

    def _previews(self, top: Path) -> Iterator[str]:
        """Of a new repository, only the files that name programs."""
        inside = [top / "config", *top.glob("hooks/*")] if (top / "HEAD").exists() else sorted(top.rglob("*"))
        for path in [top] if top.is_symlink() or not top.is_dir() else inside:
            name = self._display(path)
            if path.is_symlink():
                yield fenced(f"{name} is a link to {self._display(path.readlink())}")
            elif path.is_file() and path.suffix != ".sample" and os.access(path, os.R_OK):
                with path.open("rb") as opened:
                    data = opened.read(_MAX_PREVIEW_BYTES + 1)
                text = visible(data[:_MAX_PREVIEW_BYTES].decode(errors="replace"))
                text += "\n[… cut here]" if len(data) > _MAX_PREVIEW_BYTES else ""
                yield fenced(f"{name}:\n{text}")
