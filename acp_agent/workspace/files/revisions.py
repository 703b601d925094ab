"""Changes to files that were planned earlier, made now: on top of what was typed meanwhile, and all or none."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from acp_agent.workspace.files.disk import is_read_only, stamp
from acp_agent.workspace.files.errors import FileError, explaining
from acp_agent.workspace.files.reader import MAX_FILE_BYTES, FileReader, Snapshot, compute
from acp_agent.workspace.files.writer import FileWriter
from acp_agent.workspace.text.diffs import merge
from acp_agent.workspace.text.document import Document

GRACE_SECONDS = 0.5  # after a cancel, for an editor to finish a write that must be mended or taken back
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
class Attempt:
    revision: Revision  # as it was carried out, so with any typing merged in
    new_folders: list[Path]
    result: Snapshot | None = None  # None while the outcome is unknown

    def left_no_mark(self) -> bool:
        before = self.revision.before
        return self.result is None and stamp(before.path) == (before.disk.stamp if before.disk else None)


def check(revision: Revision, name: str) -> None:
    """Refuse what cannot be written, or not without loss."""
    before = revision.before
    if before.freshness == "conflict":
        raise conflict(before, name)
    with explaining("write", name):
        if before.disk and is_read_only(before.real):
            raise FileError(f"{name} is read-only. Ask the user whether it may be made writable.")
        if revision.after and len(revision.after.encode()) > MAX_FILE_BYTES:
            raise FileError(f"{name} would be larger than {MAX_FILE_BYTES:,} bytes. Make it with a command.")


def conflict(seen: Snapshot, name: str) -> FileError:
    if seen.buffer and seen.buffer.reading.damaged:
        cause = "has unsaved text in lines whose encoding the editor misreads"
    else:
        cause = "changed on disk, and the editor's buffer holds other text, so both may have changed"
    return FileError(f"{name} {cause}. Nothing was written. Ask the user to save or reload it in the editor.")


class Transaction:
    def __init__(self, viewer: FileReader, saver: FileWriter) -> None:
        self._viewer = viewer
        self._saver = saver
        self.attempts: list[Attempt] = []  # those that stand, or may

    async def commit(self, revisions: Sequence[Revision]) -> None:
        if len(revisions) == 1:
            return await self._carry_out(revisions[0], alone=True)
        for revision in revisions:
            await self._bring_up_to_date(revision)
        try:
            # Deletions come last, so that even a crash leaves a moved file somewhere.
            for revision in sorted(revisions, key=lambda revision: revision.after is None):
                await self._carry_out(revision, alone=False)
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                await self._roll_back()
            if isinstance(error, FileError):
                stuck = ", ".join(self._name(attempt.revision) for attempt in self.attempts)
                outcome = f"These files could not be put back: {stuck}." if stuck else "No file was changed."
                raise FileError(f"{error} {outcome}") from error
            raise

    async def _carry_out(self, planned: Revision, *, alone: bool) -> None:
        revision = await self._bring_up_to_date(planned)
        attempt = Attempt(revision, [folder for folder in revision.before.real.parents if not folder.exists()])

        async def save() -> None:
            attempt.result = await self._saver.save(revision.before, revision.after, revision.mode)

        await anyio.lowlevel.checkpoint_if_cancelled()
        self.attempts.append(attempt)
        needs_no_care = alone and (revision.after is None or revision.after.is_plain)
        try:
            await (save() if needs_no_care else with_grace(save))
        except FileError:
            if attempt.left_no_mark():
                self._drop(attempt)
            raise

    async def _bring_up_to_date(self, revision: Revision) -> Revision:
        name, then = self._name(revision), revision.before
        now = await self._viewer.load(then.path, to_write=True)
        current = replace(revision, before=now)
        if now.real != then.real or (now.disk is None) != (then.disk is None):
            what = "was deleted" if now.disk is None else "was replaced" if then.disk else "was created"
            raise FileError(f"{name} {what} while the change waited for approval. Nothing was written.")
        if now.document != then.document and now.freshness != "conflict":
            merged = await compute(len(now.text or ""), partial(_merged, revision, now))
            if merged is None:
                raise FileError(
                    f"{name} was changed in the same lines while the change waited for approval. "
                    "Nothing was written. Read it again."
                )
            current = replace(current, after=merged)
        await compute(len(current.text or ""), partial(check, current, name))
        return current

    async def _roll_back(self) -> None:
        deadline = anyio.current_time() + ROLLBACK_SECONDS
        for attempt in self.attempts[::-1]:
            with suppress(FileError):
                if not attempt.left_no_mark():
                    await self._take_back(attempt.revision.before, deadline)
                self._drop(attempt)

    async def _take_back(self, before: Snapshot, deadline: float) -> None:
        mode = before.disk.mode if before.disk else None
        # The editor first, so that its buffer follows; the disk has the last word.
        with anyio.CancelScope(deadline=deadline), suppress(FileError):
            await self._saver.save(await self._viewer.look(before.path), before.document, mode)
        await self._saver.ensure_on_disk(before.path, before.encode(), mode)

    def _drop(self, attempt: Attempt) -> None:
        self.attempts.remove(attempt)
        for folder in attempt.new_folders:
            with suppress(OSError):  # it is not empty, or was never made
                folder.rmdir()

    def _name(self, revision: Revision) -> str:
        return self._viewer.roots.display(revision.before.path)


def _merged(revision: Revision, now: Snapshot) -> Document | None:
    if revision.before.text is None or revision.text is None or now.document is None:
        return None
    text = merge(revision.before.text, revision.text, now.document.text)
    return None if text is None else now.document.rewritten(text)


async def with_grace(work: Callable[[], Awaitable[object]]) -> None:
    """Run work that a cancel interrupts only if it has not finished soon after."""
    shield = anyio.CancelScope(shield=True)

    async def start_the_clock_on_cancel() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            shield.deadline = anyio.current_time() + GRACE_SECONDS

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(start_the_clock_on_cancel)
            with shield:
                await work()
            tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    await anyio.lowlevel.checkpoint_if_cancelled()
