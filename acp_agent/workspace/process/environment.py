"""The environment of commands: the user's own, without model keys, and with pagers and prompts turned off."""

import json
import os
import re
import shlex
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from acp_agent.workspace.masking.known import values_in_variables
from acp_agent.workspace.masking.masker import Masker
from acp_agent.workspace.process.children import Children

LOGIN_SECONDS = 5
_MAX_LOGIN_BYTES = 4 << 20
_NON_INTERACTIVE = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "SYSTEMD_PAGER": "cat",
    "AWS_PAGER": "",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "CDPATH": "",  # or `cd` could go somewhere else than the folder that was judged
    "PYTHONUNBUFFERED": "1",  # or a Python server's output would reach its pipe only when it exits
}
_SYSTEM_FOLDER = re.compile(r"/(?:s?bin|usr|snap|app|etc|run|nix/var|var/lib|opt/homebrew|System|Library)(?:/|$)")
_SHELL_STATE = {"_", "PWD", "OLDPWD", "SHLVL", "PS1"}
_MARKER = "login-environment:"
_PRINT_ENVIRONMENT = f'import json, os; print("{_MARKER}" + json.dumps(dict(os.environ)))'


def command_environment(environ: Mapping[str, str], hidden: Collection[str]) -> dict[str, str]:
    """`hidden` names the variables that hold model keys."""
    keys = {name.upper() for name in (*hidden, "ACP_AGENT_API_KEY")}
    return {name: value for name, value in environ.items() if name.upper() not in keys} | _NON_INTERACTIVE


class Environment:
    """One session's command environment. An editor started from a desktop may pass on very few variables."""

    def __init__(
        self, environ: Mapping[str, str], hidden: Collection[str], children: Children, masker: Masker | None = None
    ) -> None:
        self._masker = masker or Masker()
        self._given = command_environment(environ, hidden)
        self._hidden = hidden
        self._children = children
        self._complete: dict[str, str] | None = None
        self._lock = anyio.Lock(fast_acquire=True)

    async def get(self) -> dict[str, str]:
        async with self._lock:
            if self._complete is None:
                variables = await _with_login_variables(self._given, self._children)
                self._masker.learn(values_in_variables(variables))
                self._complete = command_environment(variables, self._hidden)
        return self._complete

    async def for_terminal(self, terminal: Mapping[str, str]) -> dict[str, str]:
        """For a command in an editor's terminal, whose own variables take precedence."""
        self._masker.learn(values_in_variables(terminal))
        return command_environment(_merge(await self.get(), terminal), self._hidden)


def _path_folders(environ: Mapping[str, str]) -> list[str]:
    return list(filter(None, environ.get("PATH", "").split(os.pathsep)))


def _needs_login_shell(environ: Mapping[str, str]) -> bool:
    """PATH alone cannot tell a desktop from a terminal, since a desktop's may hold any folder."""
    if not environ.get("HOME") or all(map(_SYSTEM_FOLDER.match, _path_folders(environ))):
        return True
    return "SHELL" in environ and environ.get("TERM", "") in ("", "dumb", "linux")


def _merge(base: Mapping[str, str], top: Mapping[str, str]) -> dict[str, str]:
    """`top` wins, but both PATHs are kept. The system folders of `top` go last, so that the user's programs win."""
    chosen = takewhile(lambda folder: not _SYSTEM_FOLDER.match(folder), _path_folders(top))
    folders = dict.fromkeys([*chosen, *_path_folders(base), *_path_folders(top)])
    return {**base, **top, "PATH": os.pathsep.join(folders) or os.defpath}


async def _with_login_variables(given: dict[str, str], children: Children) -> dict[str, str]:
    if sys.platform == "win32":
        return given
    else:  # noqa: RET505 (mypy skips only a whole branch)
        import pwd

        if not _needs_login_shell(given):
            return given
        account = {"SHELL": "/bin/sh"}
        with suppress(KeyError):  # a container may run under a user id that has no account
            user = pwd.getpwuid(os.getuid())
            account = {"HOME": user.pw_dir, "USER": user.pw_name, "SHELL": user.pw_shell or "/bin/sh"}
        known = _merge(account, given | {name: given.get(name) or account[name] for name in account})
        with anyio.move_on_after(LOGIN_SECONDS):
            # Version managers set PATH in the interactive start-up files, which may also refuse to run here.
            for flags in (["-l", "-i"], ["-l"]):
                if login := await _login_variables(flags, known, children):
                    return _merge(login, known)
        return known


async def _login_variables(flags: list[str], environ: dict[str, str], children: Children) -> dict[str, str]:
    command = shlex.join([sys.executable, "-I", "-S", "-c", _PRINT_ENVIRONMENT])
    with suppress(OSError, ValueError, anyio.IncompleteRead, anyio.DelimiterNotFound):
        shell = await children.spawn([environ["SHELL"], *flags, "-c", command], cwd=Path("/"), env=environ)
        try:
            assert shell.stdout
            output = BufferedByteReceiveStream(shell.stdout)
            await output.receive_until(_MARKER.encode() + b"{", _MAX_LOGIN_BYTES)  # a profile may print anything first
            login = json.loads(b"{" + await output.receive_until(b"\n", _MAX_LOGIN_BYTES))
            return {name: value for name, value in login.items() if name not in _SHELL_STATE}
        finally:
            await children.stop(shell)
    return {}
