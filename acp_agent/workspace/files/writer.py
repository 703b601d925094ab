"""Writes planned changes, all or none, on top of what the user has typed since they were planned."""

import os
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import anyio

from acp_agent.workspace.files.disk import FileError, as_file_error, stamp, write_atomically
from acp_agent.workspace.files.editor import EditorError, EditorFiles
from acp_agent.workspace.files.freshness import as_shown, restore_format
from acp_agent.workspace.files.reader import MAX_EDITOR_BYTES, MAX_FILE_BYTES, FileReader, Snapshot, offload
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.text.charsets import BOM
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.merge import merge

GRACE_SECONDS = 0.5  # how long after a cancel an editor may finish a write that we must correct or revert
ROLLBACK_SECONDS = 1.0
EDITOR_WRITE_SECONDS = 60.0  # it may run a formatter
RETRY_SECONDS = 0.1


class Revision(NamedTuple):
    before: Snapshot
    after: Document | None  # None deletes the file
    mode: int | None = None  # None keeps it

    @property
    def text(self) -> str | None:
        return self.after.text if self.after else None

    def encode(self) -> bytes | None:
        with as_file_error("write", self.before.name):
            return self.after.encode() if self.after else None

    def check(self) -> None:
        """Raise FileError if it cannot be written, or would lose text."""
        before = self.before
        before.refuse_conflict()
        # The mode counts too, since root may write anything and a rename needs only the folder to be writable.
        if before.disk and not (before.disk.mode & 0o222 and os.access(before.real, os.W_OK)):
            raise FileError(f"{before.name} is read-only. Ask the user whether it may be made writable.")
        if len(self.encode() or b"") > MAX_FILE_BYTES:
            raise FileError(f"{before.name} would be larger than {MAX_FILE_BYTES:,} bytes. Make it with a command.")


@dataclass(slots=True)
class WriteAttempt:
    revision: Revision  # with the user's typing merged in
    new_folders: list[Path]
    result: Snapshot | None = None  # None while the outcome is unknown

    def left_file_unchanged(self) -> bool:
        before = self.revision.before
        return self.result is None and stamp(before.path) == (before.disk.stamp if before.disk else None)


class FileWriter:
    """One for each set of changes."""

    def __init__(self, reader: FileReader) -> None:
        self._reader = reader
        self.attempts: list[WriteAttempt] = []  # the writes that took effect, or may have

    async def commit(self, revisions: Sequence[Revision]) -> None:
        if len(revisions) == 1:
            return await self._attempt(revisions[0], alone=True)
        for revision in revisions:
            await self._rebased(revision)
        try:
            # Deletions come last, so that even a crash leaves a moved file somewhere.
            for revision in sorted(revisions, key=lambda revision: revision.after is None):
                await self._attempt(revision, alone=False)
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                await self._roll_back()
            if isinstance(error, FileError):
                stuck = ", ".join(attempt.revision.before.name for attempt in self.attempts)
                outcome = f"These files could not be put back: {stuck}." if stuck else "No file was changed."
                raise FileError(f"{error} {outcome}") from error
            raise

    async def save(self, revision: Revision) -> Snapshot:
        """Replace a file that was loaded just now, and return the result."""
        before, after, mode = revision
        data, editor = revision.encode(), self._reader.editor
        if after and editor:
            write = _EditorWrite(self._reader, editor, before, after)
            with as_file_error("write", before.name):
                if (corrected := await write.run()) is not None:
                    await self.ensure_on_disk(before.path, corrected, mode or before.mode)
                    return await write.result()
        await self.put_on_disk(before.path, data, mode)
        self._reader.note_replaced(before)
        return await self._reader.look_on_disk(before.path)

    async def put_on_disk(self, path: Path, data: bytes | None, mode: int | None) -> None:
        with as_file_error("delete" if data is None else "write", self._reader.roots.display(path)):
            if data is None:
                await anyio.Path(path).unlink(missing_ok=True)
            else:
                await anyio.to_thread.run_sync(write_atomically, path, data, mode)

    async def ensure_on_disk(self, path: Path, data: bytes | None, mode: int | None) -> None:
        """Write only if the file differs."""
        saved = await self._reader.look_on_disk(path)
        if saved.encode() != data or (saved.disk and mode not in (None, saved.mode)):
            await self.put_on_disk(path, data, mode)
            self._reader.note_replaced(saved)

    async def _attempt(self, planned: Revision, *, alone: bool) -> None:
        revision = await self._rebased(planned)
        missing = takewhile(lambda folder: not folder.exists(), revision.before.real.parents)
        attempt = WriteAttempt(revision, list(missing))

        async def save() -> None:
            attempt.result = await self.save(revision)

        await anyio.lowlevel.checkpoint_if_cancelled()
        self.attempts.append(attempt)
        is_interruptible = alone and (revision.after is None or revision.after.is_plain)
        try:
            await (save() if is_interruptible else with_grace_period(save()))
        except FileError:
            if attempt.left_file_unchanged():
                self._drop(attempt)
            raise

    async def _rebased(self, planned: Revision) -> Revision:
        """Read the file again, and merge what has changed in it."""
        then, now = planned.before, await self._reader.load(planned.before.path, to_write=True)
        revision, size = planned._replace(before=now), len(now.text or "")
        outcome = "while the change waited for approval. Nothing was written."
        if now.real != then.real or (now.disk is None) != (then.disk is None):
            what = "deleted" if now.disk is None else "replaced" if then.disk else "created"
            raise FileError(f"{now.name} was {what} {outcome}")
        now.refuse_conflict()
        if now.document != then.document:
            if (merged := await offload(size, _merged, then.document, planned.after, now.document)) is None:
                raise FileError(f"{now.name} was changed in the same lines {outcome} Read it again.")
            revision = revision._replace(after=merged)
        await offload(size, revision.check)
        return revision

    async def _roll_back(self) -> None:
        deadline = anyio.current_time() + ROLLBACK_SECONDS
        for attempt in self.attempts[::-1]:
            before = attempt.revision.before
            with suppress(FileError):
                if not attempt.left_file_unchanged():
                    # Going through the editor updates its buffer. The disk is then corrected in any case.
                    with anyio.CancelScope(deadline=deadline), suppress(FileError):
                        now = await self._reader.look(before.path)
                        await self.save(Revision(now, before.document, before.mode))
                    await self.ensure_on_disk(before.path, before.encode(), before.mode)
                self._drop(attempt)

    def _drop(self, attempt: WriteAttempt) -> None:
        self.attempts.remove(attempt)
        for folder in attempt.new_folders:
            with suppress(OSError):  # it is not empty, or was never made
                folder.rmdir()


def _merged(base: Document | None, ours: Document | None, theirs: Document | None) -> Document | None:
    if not (base and ours and theirs):
        return None
    text, is_clean = merge(base.text, ours.text, theirs.text)
    return theirs.rewritten(text) if is_clean else None


async def with_grace_period(work: Awaitable[object]) -> None:
    """Await `work`, and let it go on for GRACE_SECONDS after a cancel."""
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
                await work
            tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    await anyio.lowlevel.checkpoint_if_cancelled()


class _EditorWrite:
    """One write through the editor: whether it is safe, what to send, and what the editor made of it."""

    def __init__(self, reader: FileReader, editor: EditorFiles, before: Snapshot, after: Document) -> None:
        self._reader = reader
        self._editor = editor
        self._before = before
        self._after = after
        self._paths = reader.editor_paths(before)
        self._formatted: str | None = None  # the editor's answer

    async def run(self) -> bytes | None:
        """The bytes that the file should now have, or None if the caller must write to the disk instead."""
        text = self._text_to_send()
        if text is None or not await self._is_taken(text):
            return None
        before, intended = self._before, self._after.encode()
        # The editor's formatting is kept, and its side effects are undone.
        saved = await self._reader.look_on_disk(before.path)
        if saved.disk is None or saved.disk.data == intended:
            return intended
        if saved.text == f"{self._after.text}\n":
            if text.endswith("\n"):  # the editor made an extra line of it; resending corrects the buffer too
                await self._send(text[:-1].removesuffix("\r"))
            if text.endswith("\n") or self._editor.quirks.adds_blank_line:
                return intended
        if before.disk is None or saved.disk.data == before.disk.data:  # no format to keep, or not saved yet
            return saved.disk.data
        return await offload(len(text), restore_format, saved.disk.data, self._after)

    async def result(self) -> Snapshot:
        """The file without what the user typed during the write, which is not the agent's."""
        now = await self._reader.look(self._before.path)
        if self._formatted is None or self._formatted == now.text or not now.disk:
            return now
        own = self._after.rewritten(as_shown(self._formatted))
        return Snapshot(now.path, now.real, now.name, now.disk._replace(data=own.encode()), own)

    def _text_to_send(self) -> str | None:
        editor, before, after = self._editor, self._before, self._after
        is_outdated = before.freshness in ("stale", "conflict")
        if not (editor.can_write and self._paths) or is_outdated or len(after.raw) > MAX_EDITOR_BYTES:
            return None
        if before.buffer is None:
            # After a failed read, a write might replace unsaved text that we never saw.
            was_not_read = before.disk is not None and (editor.can_read or before.document is None)
            return after.text if after.is_plain and not was_not_read else None
        if before.buffer.verbatim and after.is_utf8 and not editor.quirks.plain_only:
            return BOM * bool(after.charset.bom) + after.raw
        keeps_format = after.is_plain or (editor.quirks.restores_format and after.is_regular)
        is_lossless = keeps_format and not before.buffer.garbled
        # Unsaved text goes through the editor in any case, or its buffer would be left in conflict with the disk.
        return after.text if is_lossless or before.freshness == "unsaved" else None

    async def _is_taken(self, text: str) -> bool:
        reader, before = self._reader, self._before
        before.real.parent.mkdir(parents=True, exist_ok=True)  # not every editor makes folders
        for pause in (0, RETRY_SECONDS):  # Zed drops a write that equals its last read; a new read fixes that
            try:
                await self._send(text, before.buffer.text if before.buffer else None)
            except EditorError as error:
                if self._editor.quirks.spares_typing or before.real.is_relative_to(real_path(reader.roots.cwd)):
                    raise FileError(f"The editor refused to write {before.name}: {error}") from error
                return False  # an additional root, which the editor need not know
            await anyio.sleep(pause)
            saved = await reader.look_on_disk(before.path)
            if saved.disk is None:
                return False
            if before.disk is None or saved.disk.data != before.disk.data:
                reader.note_replaced(before)
                return True
            if self._after.text == before.text or (await reader.look(before.path)).text != before.text:
                return True
        cause = "format on save may have undone the change"
        raise FileError(f"The editor reported success, but {before.name} is unchanged: {cause}.")

    async def _send(self, text: str, base: str | None = None) -> None:
        with anyio.move_on_after(EDITOR_WRITE_SECONDS):
            self._formatted = await self._editor.write_text(self._before.buffer_path or self._paths[-1], text, base)
            return
        problem = f"The editor did not answer a write to {self._before.name} in {EDITOR_WRITE_SECONDS:g} s."
        raise FileError(f"{problem} Read the file to see whether it was written.")
