"""The `bash` tool: checks a call's arguments, and describes the command for approval."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from acp_agent.loop.messages import Json
from acp_agent.loop.proposals import Access, Proposal
from acp_agent.loop.tools import Action, Tool, ToolError
from acp_agent.markdown import fenced
from acp_agent.prompts import prompt
from acp_agent.tools.commands import DEFAULT_SECONDS, MAX_SECONDS, Commands, command_title
from acp_agent.workspace.process.shell import ShellCommand
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.text.invisible import one_line

_MAX_REASON = 300

_STRINGS = {"type": "array", "items": {"type": "string"}}
_ACCESS = {
    "read": _STRINGS,
    "write": _STRINGS,
    "hosts": _STRINGS,
    "ports": {"type": "array", "items": {"type": "integer"}},
    "outside": {"type": "boolean"},
    "reason": {"type": "string"},
}
_PARAMETERS = {
    "type": "object",
    "properties": {
        "command": {"type": "string"},
        "workdir": {"type": "string"},
        "timeout": {"type": "number", "description": f"Seconds; default {DEFAULT_SECONDS}, max {MAX_SECONDS}"},
        "background": {"type": "boolean"},
        "access": {"type": "object", "description": "Only if the sandbox blocks it", "properties": _ACCESS},
    },
    "required": ["command"],
}


def bash_tool(commands: Commands, limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        from acp_agent.tools.bash_call import BashCall

        text, background, roots = arguments["command"], arguments.get("background", False), commands.roots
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
        folder, detail = str(cwd) if cwd else None, "\n\n".join(details)
        call = BashCall(
            commands, limit, ShellCommand(text, cwd or roots.cwd), access, background, arguments.get("timeout", 0)
        )
        return Action(Proposal(title, "execute", command=text, cwd=folder, access=access, detail=detail), call.run)

    return Tool("bash", prompt("tools/bash"), _PARAMETERS, propose, kind="execute", sequential=True)


def _locate(name: str, roots: Roots, argument: str) -> Path:
    try:
        return roots.locate(name)
    except ValueError as error:
        raise ToolError(f"`{argument}`: {error}") from error


def _workdir(name: str, roots: Roots) -> Path | None:
    """None for the session's own folder."""
    if not name or (folder := _locate(name, roots, "workdir")) == roots.cwd:
        return None
    if not os.path.isdir(folder):
        raise ToolError(f"`workdir` must be an existing folder, and {roots.display(folder)} is not. Nothing was run.")
    return folder


def _access(given: Json, roots: Roots) -> Access | None:
    """None if it asks for nothing. Paths are made real now, so that what the user approves cannot be redirected."""
    if unknown := given.keys() - _ACCESS.keys():
        raise ToolError(f"`access` has no `{min(unknown)}`. It takes read, write, hosts, ports, outside and reason.")
    read, write = (
        tuple(str(real_path(_locate(name, roots, "access"))) for name in given.get(key, ()))
        for key in ("read", "write")
    )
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
