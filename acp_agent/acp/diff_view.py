"""Opens VS Code's own diff view on a proposal, for an extension that shows none."""

import json
import logging
import re
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from acp_agent.workspace.text.renames import TextChange

log = logging.getLogger(__name__)

MAX_VIEWS = 5
OPENING_SECONDS = 5.0
_FOCUS_SECONDS = 0.5  # the command returns before the view has taken the focus
_MAX_NAME = 50


@dataclass(frozen=True, slots=True)
class DiffView:
    command: str  # it takes `--diff OLD NEW`; "" opens nothing
    environ: Mapping[str, str]

    @asynccontextmanager
    async def showing(self, changes: Sequence[TextChange]) -> AsyncIterator[None]:
        """The views open before the body runs, or they would take the keyboard from the question. Never fails."""
        with ExitStack() as cleanup:
            try:
                if changes and self.command and (program := await anyio.to_thread.run_sync(self._program)):
                    folder = tempfile.TemporaryDirectory(prefix="acp-agent-diff-", ignore_cleanup_errors=True)
                    await self._open(program, Path(cleanup.enter_context(folder)), changes[:MAX_VIEWS])
            except (OSError, subprocess.CalledProcessError) as error:  # a timeout is an OSError
                log.warning("The diff view did not open: %r", error)
            yield

    async def _open(self, program: str, folder: Path, changes: Sequence[TextChange]) -> None:
        with anyio.fail_after(OPENING_SECONDS):
            for number, change in enumerate(reversed(changes)):  # so that the first ends up in front
                sides = await anyio.to_thread.run_sync(_write_copies, folder / str(number), change)
                quiet = subprocess.DEVNULL
                argv = [program, "--diff", *sides]
                await anyio.run_process(argv, env=self.environ, stdin=quiet, stdout=quiet, stderr=quiet)
        await anyio.sleep(_FOCUS_SECONDS)

    def _program(self) -> str | None:
        if self.command == "code" and (remote := _remote_command(self.environ)):
            return remote
        return shutil.which(self.command, path=self.environ.get("PATH"))


def _remote_command(environ: Mapping[str, str]) -> str | None:
    """Over SSH or in a browser, `code` is a script of the server's. It may have another name, or be off PATH."""
    if "VSCODE_IPC_HOOK_CLI" in environ:
        with suppress(KeyError, IndexError, TypeError, ValueError):
            server = Path(json.loads(environ["VSCODE_NLS_CONFIG"])["defaultMessagesFile"]).parents[1]
            return next(filter(None, map(shutil.which, map(str, server.glob("bin/remote-cli/*")))), None)
    return None


def _write_copies(folder: Path, change: TextChange) -> list[str]:
    """Both sides are copies, since the old text may be unsaved. The names keep their extension, for highlighting."""
    # On Windows `code` is a batch file, whose arguments pass through a shell.
    name = Path(re.sub(r"[^\w.-]", "_", Path(change.path).name)[-_MAX_NAME:])
    folder.mkdir()
    paths = []
    for side, text in {"now": change.old, "proposed": change.new}.items():
        path = folder / f"{name.stem}.{side}{name.suffix}"
        path.write_bytes((text or "").encode(errors="replace"))
        paths.append(str(path))
    return paths
