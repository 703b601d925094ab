"""Runs one language server: starts it on first use, stops it when idle, and backs off after it fails.

The errors that an edit introduced are found by comparing the server's diagnostics before and after it.
"""

import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from math import inf
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import anyio

from acp_agent.extensions.lsp.catalogue import ServerSpec, plan_launch
from acp_agent.extensions.lsp.connection import STOPPED, LspConnection, OpenDocument
from acp_agent.extensions.lsp.diagnostics import Diagnostic, Findings, ServerError, introduced
from acp_agent.extensions.lsp.manager import LanguageServers, joined
from acp_agent.loop.events import Notice
from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.text.diffs import with_renames

log = logging.getLogger(__name__)

BACKOFF_SECONDS = (5, 30, 120, 600)  # after each failure in a row; the last one repeats
STABLE_SECONDS = 300  # a server that ran this long resets its back-off
LOAD_SECONDS = 300  # an edit is checked in the background, so it can wait for a large project to load
MAX_FILES = 30
MAX_KEPT_OPEN = 8


class _CheckedFile(NamedTuple):
    """A document's diagnostics from before the edit, kept to compare with those that arrive later."""

    document: OpenDocument
    old: str
    before: list[Diagnostic] | None
    reported: set[Diagnostic]


class LanguageServer:
    def __init__(self, spec: ServerSpec, servers: LanguageServers) -> None:
        self.spec = spec
        self._servers = servers
        self._workspace = servers.workspace
        self._lock = anyio.Lock()
        self._connection: LspConnection | None = None
        self._process: anyio.TaskHandle[None]
        self._failures = 0
        self._failure = ""
        self._retry_at = -inf
        self._check: anyio.TaskHandle[None] | None = None  # of the latest edit
        self._is_behind = False  # an edit gave up waiting for a check
        self._changes: dict[Path, FileChange] = {}  # those whose errors nobody has taken yet
        self._baselines: dict[Path, list[Diagnostic] | None] = {}  # from before those changes
        self._checked: dict[Path, _CheckedFile] = {}

    @property
    def is_backing_off(self) -> bool:
        return monotonic() < self._retry_at

    @asynccontextmanager
    async def connected(self, seconds: float, except_for: Collection[Path] = ()) -> AsyncIterator[LspConnection]:
        """The running server, brought up to date with the files, for one caller at a time. Raises ServerError.

        `seconds` limits the wait for earlier callers, for loading and for a build. `except_for` names the documents
        whose text the caller will set itself.
        """
        with anyio.move_on_after(seconds) as waiting:
            await self._lock.acquire()
        if waiting.cancelled_caught:
            raise ServerError("is still busy with the project")
        try:
            connection = await self._connect()
            connection.deadline = waiting.deadline
            for path in list(connection.documents)[:-MAX_KEPT_OPEN]:
                connection.set_text(path, None)
            await connection.send_disk_changes()
            # An open document hides the file on disk, which the user or a command may have changed since.
            for path in [path for path in connection.documents if path not in except_for]:
                connection.set_text(path, await self._servers.text_of(path))
            with connection.pace.hurried():
                yield connection
        finally:
            if self._connection:
                self._connection.lifetime.deadline = anyio.current_time() + self._servers.settings.idle_seconds
            self._lock.release()

    async def aclose(self) -> None:
        self._retry_at, self._failure = inf, STOPPED
        if self._check:
            self._check.cancel()
        await self._stop()

    def start_check(self, changes: Collection[FileChange]) -> None:
        """It cancels an older check and takes over its files, so that no stale error is reported."""
        if self._check:
            self._check.cancel()
        self._changes, self._checked = dict(list(joined(self._changes, changes).items())[-MAX_FILES:]), {}
        self._check = self._servers.tasks.start_soon(self._run_check)

    async def wait_for_check(self) -> None:
        """A slow server delays only one edit: after a wait that was cut short, the next returns at once."""
        if self._check and not self._is_behind:
            self._is_behind = True
            await self._check.wait()
            self._is_behind = False
            if self._connection:
                await self._connection.wait_for(self._connection.activity.built_at, inf)

    async def take_new_errors(self) -> list[Findings]:
        """The errors not reported yet, including those published after the check ended."""
        if not self._check or self._check.status is not anyio.TaskHandle.Status.FINISHED:
            return []
        self._changes, self._baselines = {}, {}
        found = await self._take_build_errors(self._connection) if self._connection else []
        for path, (document, old, before, reported) in self._checked.items():
            if not self._connection or self._connection.documents.get(path, document) is document:
                errors = introduced(before, document.diagnostics or [], old, document.text)
                found.append(Findings(path, document.text, [each for each in errors if each not in reported]))
                reported.update(errors)
        return [each for each in found if each.errors]

    async def _take_build_errors(self, connection: LspConnection) -> list[Findings]:
        """The new errors of a build that an edit started, without those that the server found by itself."""
        activity, found = connection.activity, []
        if not activity.has_new_build or await connection.has_source_changed():
            return []
        texts = {path: await self._servers.text_of(path) or "" for path in activity.failing_files()[:MAX_FILES]}
        for path, errors in activity.take_build_errors(texts).items():
            own = document.diagnostics if (document := connection.documents.get(path)) else None
            positions = {each.at for each in own or () if each.is_error}
            found.append(Findings(path, texts[path], [each for each in errors if each.at not in positions]))
        return found

    async def _run_check(self) -> None:
        """Runs in the session's task group, so it never raises."""
        try:
            async with self.connected(LOAD_SECONDS, except_for=self._changes) as connection:
                self._checked = await self._compare(connection, self._changes)
        except ServerError as error:
            log.debug("No diagnostics: %s %s", self.spec.name, error)
        except Exception:
            log.exception("Checking an edit with %s failed", self.spec.name)
        self._is_behind = False

    async def _compare(self, connection: LspConnection, changes: dict[Path, FileChange]) -> dict[Path, _CheckedFile]:
        """Recently used files are still open and are checked too, since an edit elsewhere may break them."""
        edited = [path for path, change in changes.items() if change.new is not None]
        paths = edited + [path for path in connection.documents if path not in changes]
        # A moved file is compared with where it came from, so that its old errors do not count as new.
        origins = {Path(each.path): Path(each.source) for each in with_renames(changes.values()) if each.source}
        self._baselines |= {path: [] for path, each in changes.items() if each.old is None and path not in origins}
        if missing := [path for path in paths if path not in self._baselines]:
            for path, change in changes.items():
                connection.set_text(path, change.old, saved=False)
            for path in missing:
                diagnostics = await connection.diagnose(origins.get(path, path))
                self._baselines[path] = None if connection.activity.is_loading else diagnostics
        for path, change in changes.items():
            connection.set_text(path, change.new)
        if edited:
            connection.request_build(edited[0], after_edit=True)
        checked = {}
        for path in paths:
            await connection.diagnose(path)
            document = connection.documents[path]
            old = changes[origins.get(path, path)].old if path in changes else document.text
            checked[path] = _CheckedFile(document, old or "", self._baselines[path], set())
        return checked

    async def _connect(self) -> LspConnection:
        spec = await in_thread(plan_launch, self.spec, await self._workspace.environment.get(), self._workspace)
        if self._connection and (self._connection.spec != spec or self._connection.lifetime.cancel_called):
            await self._stop()
        if self.is_backing_off:
            raise ServerError(f"{self._failure}, and is not started again yet")
        if not (connection := self._connection):
            seconds = self._servers.settings.request_seconds
            connection = self._connection = LspConnection(spec, self._workspace.roots, seconds)
            self._process = self._servers.tasks.start_soon(self._run, connection)
        connection.lifetime.deadline = inf
        await connection.until(lambda: connection.is_ready)
        return connection

    async def _stop(self) -> None:
        if self._connection:
            self._connection.lifetime.cancel()
            await self._process.wait()

    async def _run(self, connection: LspConnection) -> None:
        """Runs in the session's task group, so it never raises."""
        started_at = monotonic()
        try:
            await connection.serve(self._workspace.children, self._lock)
        except Exception as error:
            log.debug("The language server %s failed", self.spec.name, exc_info=True)
            connection.fail(f"could not be run ({error})")
        finally:
            connection.close()
            self._connection = None
        if (failure := connection.failure) == STOPPED:
            return
        self._failures = 1 if monotonic() - started_at >= STABLE_SECONDS else self._failures + 1
        pause = BACKOFF_SECONDS[min(self._failures, len(BACKOFF_SECONDS)) - 1]
        self._failure, self._retry_at = failure, max(self._retry_at, monotonic() + pause)
        if self._failures == 1:
            what = f"The language server {self.spec.name} {failure}{connection.last_words(self._workspace.masker.mask)}"
            advice = f"Check `{' '.join(self.spec.argv)}`, or list it in `disabled_servers` under [lsp]."
            text = f"{what}. Work goes on without it, and it will be tried again later. {advice}"
            with suppress(Exception):
                await self._servers.emit(Notice(text, "warning"))
