"""What a server is busy with. Its answers may be incomplete while it loads the project, or until a build has ended.

rust-analyzer finds most of its errors in a build that it runs after a save. A build sees the files on disk, so it
cannot be shown the text from before an edit. Its errors are compared with those of the previous build. They may be in
any file, and are trusted only when no build is due or running.
"""

from math import inf
from pathlib import Path
from typing import Any

import anyio

from acp_agent.extensions.lsp.diagnostics import Diagnostic, introduced, parse_diagnostics

STALLED_SECONDS = 10  # progress that stops reporting is not waited for: gopls leaves one open to show an error
BUILD_START_SECONDS = 5  # a build that has not started by then is turned off, or has nothing to build
BUILD_SETTLE_SECONDS = 0.3  # a second save ends the running build, and a new one starts a moment later
_BUILD_TOKEN = "flycheck"  # part of the progress token of rust-analyzer's `cargo check`


class ServerActivity:
    def __init__(self, *, builds: bool) -> None:
        self.builds = builds  # it is a server that does, and may write
        self.complaint = ""  # what the server says is wrong with the project
        self.build_failure = ""
        self.awaits_build = False  # one was requested and has not started
        self.has_built = False
        self.published: dict[Path, Any] = {}  # the latest build's LSP diagnostics
        self._known: dict[Path, Any] | None = None  # those that are old, or already reported
        self._follows_edit = False
        self._is_quiescent: bool | None = None  # only rust-analyzer says
        self._tasks: dict[object, float] = {}  # when each open progress token last reported
        self._running_builds: set[object] = set()
        self._last_event = -inf

    @property
    def is_loading(self) -> bool:
        return self.loaded_at() > anyio.current_time()

    @property
    def is_building(self) -> bool:
        return self.built_at() > anyio.current_time()

    def loaded_at(self) -> float:
        if self._is_quiescent is None:
            return max(self._tasks.values(), default=-inf) + STALLED_SECONDS
        return -inf if self._is_quiescent else inf

    def built_at(self) -> float:
        if not self.builds:
            return -inf
        pause = BUILD_START_SECONDS if self.awaits_build else BUILD_SETTLE_SECONDS
        return inf if self._running_builds else max(self.loaded_at(), self._last_event + pause)

    def on_progress(self, params: Any) -> None:
        token, kind = params["token"], params["value"].get("kind")
        if kind == "end":
            self._running_builds.discard(token)
            self._tasks.pop(token, None)
        elif _BUILD_TOKEN not in str(token):
            self._tasks[token] = anyio.current_time()
        elif kind == "begin":
            self._running_builds.add(token)
            self.awaits_build, self.has_built = False, True
        self.touch()

    def on_status(self, params: Any) -> None:
        self._is_quiescent = bool(params["quiescent"])
        self.complaint = str(params.get("message") or "") if params.get("health") != "ok" else ""
        self.touch()

    def on_message(self, params: Any) -> None:
        if params["type"] <= 2 and "cargo check" in params["message"].lower():  # an error or a warning
            self.build_failure = params["message"]

    def touch(self) -> None:
        """Restart the waits for a build to start and to settle."""
        self._last_event = anyio.current_time()

    def expect_build(self, *, after_edit: bool) -> None:
        may_be_unreported = self._follows_edit and self.failing_files()
        if self.has_built and not self.is_building and not may_be_unreported:
            self._known = dict(self.published)
        self._follows_edit, self.awaits_build, self.build_failure = after_edit, True, ""
        self.touch()

    @property
    def has_new_build(self) -> bool:
        """Whether a build that an edit started has ended with another result than the one before."""
        return self._follows_edit and not self.is_building and self.published != (self._known or {})

    def failing_files(self) -> list[Path]:
        return [path for path in self.published if any(each.is_error for each in self.built(path, ""))]

    def built(self, path: Path, text: str) -> list[Diagnostic]:
        return parse_diagnostics(self.published.get(path), text, "build")

    def take_build_errors(self, texts: dict[Path, str]) -> dict[Path, list[Diagnostic]]:
        """The new ones in these files."""
        found, remark = {}, " (it may be older than your edits)" if self._known is None else ""
        for path, text in texts.items():
            before = parse_diagnostics((self._known or {}).get(path), text, "build")
            errors = introduced(before, self.built(path, text), text, text)
            found[path] = [each._replace(message=each.message + remark) for each in errors]
        self._known = dict(self.published)
        return found
