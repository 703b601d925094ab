"""Reverts recorded steps one file at a time, unless that would lose someone else's work."""

import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from anyio.to_thread import run_sync

from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.object_store import ObjectStore
from acp_agent.workspace.checkpoints.on_disk import mode_of, real_location, remove_if_empty, saved_version
from acp_agent.workspace.checkpoints.steps import FileStep, LeftAlone, Version, by_file, earliest_safe_version
from acp_agent.workspace.files.errors import FileError
from acp_agent.workspace.roots import real_path

_CHANGED_SINCE = "it has been changed since, and that work is kept"
_CHANGED_BETWEEN = "it was also changed during the prompt, so only what came after that was taken back"


class RestorableFiles(Protocol):
    async def current_bytes(self, path: Path) -> bytes | None: ...

    async def restore(self, path: Path, data: bytes | None, mode: int | None = None) -> None: ...


@dataclass(slots=True)
class UndoReport:
    label: str = ""  # of the prompt
    restored: list[Path] = field(default_factory=list)  # rewritten or brought back
    removed: list[Path] = field(default_factory=list)
    left_alone: list[LeftAlone] = field(default_factory=list)


class FileRestorer:
    def __init__(self, store: ObjectStore, files: RestorableFiles) -> None:
        self._store = store
        self._files = files

    async def preview(self, steps: Sequence[FileStep]) -> list[FileStep]:
        """The changes that `revert` would make now."""
        planned = []
        for chain in by_file(steps):
            try:
                planned.append((await self._plan(chain))[0])
            except (FileError, OSError):
                continue
        return [step for step in planned if step.before != step.after]

    async def revert(self, steps: Sequence[FileStep], record: Callable[[FileStep], Awaitable[None]]) -> UndoReport:
        """Each change is given to `record` before it is made, so that it too can be taken back."""
        report = UndoReport()
        for chain in by_file(steps):
            try:
                step, is_whole = await self._plan(chain)
                if step.before != step.after:
                    data = await run_sync(self._store.get, step.after.blob) if step.after else None
                    await record(step)
                    await self._put(step, data)
                    (report.restored if step.after else report.removed).append(step.path)
                if not is_whole:
                    reason = _CHANGED_SINCE if step.before == step.after else _CHANGED_BETWEEN
                    report.left_alone.append(LeftAlone(step.path, reason))
            except (FileError, CheckpointError, OSError) as error:
                report.left_alone.append(LeftAlone(chain[-1].path, str(error).rstrip(".")))
        return report

    async def _plan(self, chain: Sequence[FileStep]) -> tuple[FileStep, bool]:
        real = chain[0].real
        path, mode = await run_sync(_name_and_mode, chain)
        if mode is None:
            current = await run_sync(saved_version, self._store, real)
        else:
            data = await self._files.current_bytes(path)
            current = None if data is None else Version(await run_sync(self._store.put, data), mode)
        target, is_whole = earliest_safe_version(chain, current)
        return FileStep(path, real, current, target), is_whole

    async def _put(self, step: FileStep, data: bytes | None) -> None:
        if step.after and step.after.is_link:
            assert data is not None
            await run_sync(_link, step.real, os.fsdecode(data))
        elif step.after:
            await run_sync(_clear_path, step.real)
            await self._files.restore(step.path, data, step.after.mode)
        elif step.before and step.before.is_link:
            await run_sync(step.real.unlink)
        else:
            await self._files.restore(step.real if step.path.is_symlink() else step.path, None)


def _name_and_mode(chain: Sequence[FileStep]) -> tuple[Path, int | None]:
    """The editor's name for the file, if that still leads to it. The mode is None unless a regular file is there."""
    path, real = chain[-1].path, chain[-1].real
    return path if real in (real_path(path), real_location(path)) else real, mode_of(real)


def _clear_path(real: Path) -> None:
    if real_location(real) != real:
        raise CheckpointError("its folder has been replaced by a link")
    if real.is_symlink():
        real.unlink()
    elif real.is_dir() and not remove_if_empty(real):
        raise CheckpointError("a folder with other files is in its place")


def _link(real: Path, target: str) -> None:
    _clear_path(real)
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".acp-agent-{os.urandom(6).hex()}.tmp")
    draft.symlink_to(target)
    draft.replace(real)
