"""Applies planned file changes, all or none, on top of what the user has typed since they were planned."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from acp_agent.workspace.files.disk import FileError, as_file_error, is_read_only, stamp
from acp_agent.workspace.files.reader import MAX_FILE_BYTES, FileReader, Snapshot, offload
from acp_agent.workspace.files.writer import FileWriter
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.merge import merge

GRACE_SECONDS = 0.5  # how long after a cancel an editor may finish a write that we must correct or revert
ROLLBACK_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Revision:
    before: Snapshot
    after: Document | None  # None deletes the file
    mode: int | None = None  # None keeps it

    @property
    def text(self) -> str | None:
        return self.after.text if self.after else None


@dataclass(slots=True)
class WriteAttempt:
    revision: Revision  # with the user's typing merged in
    new_folders: list[Path]
    result: Snapshot | None = None  # None while the outcome is unknown

    def left_file_unchanged(self) -> bool:
        before = self.revision.before
        return self.result is None and stamp(before.path) == (before.disk.stamp if before.disk else None)


def check_writable(revision: Revision, name: str) -> None:
    """Raise FileError if the revision cannot be written, or would lose text."""
    before = revision.before
    if before.freshness == "conflict":
        raise conflict_error(before, name)
    with as_file_error("write", name):
        if before.disk and is_read_only(before.real):
            raise FileError(f"{name} is read-only. Ask the user whether it may be made writable.")
        if revision.after and len(revision.after.encode()) > MAX_FILE_BYTES:
            raise FileError(f"{name} would be larger than {MAX_FILE_BYTES:,} bytes. Make it with a command.")


def conflict_error(seen: Snapshot, name: str) -> FileError:
    if seen.buffer and seen.buffer.content.typed_in_garbled_lines:
        cause = "has unsaved text in lines whose encoding the editor misreads"
    else:
        cause = "changed on disk, and the editor's buffer has different text, so both may have changed"
    return FileError(f"{name} {cause}. Nothing was written. Ask the user to save or reload it in the editor.")


class Transaction:
    def __init__(self, reader: FileReader, writer: FileWriter) -> None:
        self._reader = reader
        self._writer = writer
        self.attempts: list[WriteAttempt] = []  # the writes that took effect, or may have

    async def commit(self, revisions: Sequence[Revision]) -> None:
        if len(revisions) == 1:
            return await self._write(revisions[0], alone=True)
        for revision in revisions:
            await self._rebase(revision)
        try:
            # Deletions come last, so that even a crash leaves a moved file somewhere.
            for revision in sorted(revisions, key=lambda revision: revision.after is None):
                await self._write(revision, alone=False)
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                await self._roll_back()
            if isinstance(error, FileError):
                stuck = ", ".join(self._name(attempt.revision) for attempt in self.attempts)
                outcome = f"These files could not be put back: {stuck}." if stuck else "No file was changed."
                raise FileError(f"{error} {outcome}") from error
            raise

    async def _write(self, planned: Revision, *, alone: bool) -> None:
        revision = await self._rebase(planned)
        attempt = WriteAttempt(revision, [folder for folder in revision.before.real.parents if not folder.exists()])

        async def save() -> None:
            attempt.result = await self._writer.save(revision.before, revision.after, revision.mode)

        await anyio.lowlevel.checkpoint_if_cancelled()
        self.attempts.append(attempt)
        is_interruptible = alone and (revision.after is None or revision.after.is_plain)
        try:
            await (save() if is_interruptible else with_grace_period(save))
        except FileError:
            if attempt.left_file_unchanged():
                self._drop(attempt)
            raise

    async def _rebase(self, revision: Revision) -> Revision:
        name, then = self._name(revision), revision.before
        now = await self._reader.load(then.path, to_write=True)
        current = replace(revision, before=now)
        if now.real != then.real or (now.disk is None) != (then.disk is None):
            what = "was deleted" if now.disk is None else "was replaced" if then.disk else "was created"
            raise FileError(f"{name} {what} while the change waited for approval. Nothing was written.")
        if now.document != then.document and now.freshness != "conflict":
            merged = await offload(len(now.text or ""), partial(_merged, revision, now))
            if merged is None:
                raise FileError(
                    f"{name} was changed in the same lines while the change waited for approval. "
                    "Nothing was written. Read it again."
                )
            current = replace(current, after=merged)
        await offload(len(current.text or ""), partial(check_writable, current, name))
        return current

    async def _roll_back(self) -> None:
        deadline = anyio.current_time() + ROLLBACK_SECONDS
        for attempt in self.attempts[::-1]:
            with suppress(FileError):
                if not attempt.left_file_unchanged():
                    await self._revert(attempt.revision.before, deadline)
                self._drop(attempt)

    async def _revert(self, before: Snapshot, deadline: float) -> None:
        mode = before.disk.mode if before.disk else None
        # Going through the editor updates its buffer. The disk is then corrected in any case.
        with anyio.CancelScope(deadline=deadline), suppress(FileError):
            await self._writer.save(await self._reader.snapshot(before.path), before.document, mode)
        await self._writer.ensure_on_disk(before.path, before.encode(), mode)

    def _drop(self, attempt: WriteAttempt) -> None:
        self.attempts.remove(attempt)
        for folder in attempt.new_folders:
            with suppress(OSError):  # it is not empty, or was never made
                folder.rmdir()

    def _name(self, revision: Revision) -> str:
        return self._reader.roots.display(revision.before.path)


def _merged(revision: Revision, now: Snapshot) -> Document | None:
    if revision.before.text is None or revision.text is None or now.document is None:
        return None
    text, is_clean = merge(revision.before.text, revision.text, now.document.text)
    return now.document.rewritten(text) if is_clean else None


async def with_grace_period(work: Callable[[], Awaitable[object]]) -> None:
    """Run `work`, and let it go on for GRACE_SECONDS after a cancel."""
    shield = anyio.CancelScope(shield=True)

    async def set_deadline_on_cancel() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            shield.deadline = anyio.current_time() + GRACE_SECONDS

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(set_deadline_on_cancel)
            with shield:
                await work()
            tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    await anyio.lowlevel.checkpoint_if_cancelled()
