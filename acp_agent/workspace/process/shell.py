"""Where commands run. LocalShell implements Shell here, and `acp/` does for an editor's terminal."""

import base64
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.output import Output

_MAX_ARGUMENT = 8_000 if sys.platform == "win32" else 100_000  # bytes; a longer command is read from a file


class ShellError(Exception):
    """The command could not be started."""


class ShellProcess(Protocol):
    @property
    def terminal_id(self) -> str | None:
        """The editor's terminal that shows it."""

    @property
    def exit_code(self) -> int | None:
        """None while it runs; 128 + N after signal N."""

    @property
    def left_running(self) -> bool:
        """Whether a process that it started still had its stdout open when it exited."""

    async def wait(self) -> int:
        """Wait until it has exited and its Output is complete."""

    def kill(self) -> None:
        """Kill it and its descendants. Never waits, so it is safe during a cancel."""


class Shell(Protocol):
    async def start(self, command: str, output: Output) -> ShellProcess:
        """Raises ShellError. A cancel leaves nothing running."""


def find_shell(environ: Mapping[str, str]) -> Path:
    """Prefer bash to the user's own shell, because models write bash and the permission policy parses it."""
    path = environ.get("PATH", os.defpath)
    if sys.platform != "win32":
        return Path(shutil.which("bash", path=path) or shutil.which("bash", path=os.defpath) or "/bin/sh")
    # The `bash` on a Windows PATH is usually WSL's, which sees other paths. Git brings one that sees ours.
    git = shutil.which("git", path=path)
    homes = [*(Path(git).parents[:3] if git else ()), Path(environ.get("PROGRAMFILES", "C:/Program Files"), "Git")]
    bash = next(filter(Path.is_file, (home / "bin/bash.exe" for home in homes)), None)
    return bash or Path(shutil.which("pwsh", path=path) or "powershell.exe")


def shell_arguments(command: str, environ: Mapping[str, str], children: Children) -> list[str]:
    shell = find_shell(environ)
    powershell = shell.stem.lower() in ("pwsh", "powershell")
    if len(command.encode()) > _MAX_ARGUMENT:
        script = children.folder() / f"command-{os.urandom(4).hex()}{'.ps1' if powershell else '.sh'}"
        script.write_bytes(command.encode("utf-8-sig" if powershell else "utf-8"))
        if not powershell:
            return [str(shell), str(script)]
        command = "& '" + str(script).replace("'", "''") + "'; exit $LASTEXITCODE"
    if not powershell:
        return [str(shell), "-c", command]
    in_utf8 = f"[Console]::OutputEncoding = [Text.UTF8Encoding]::new(); {command}"
    encoded = base64.b64encode(in_utf8.encode("utf-16-le")).decode()  # the one form that no quoting can damage
    return [str(shell), "-NoProfile", "-NonInteractive", "-OutputFormat", "Text", "-EncodedCommand", encoded]
