"""Writes one file: through the editor where that is safe, otherwise to the disk. The editor's result is checked."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from acp_agent.workspace.files.disk import FileError, as_file_error, write_atomically
from acp_agent.workspace.files.editor import EditorError
from acp_agent.workspace.files.editor_text import restore_format
from acp_agent.workspace.files.reader import MAX_EDITOR_BYTES, POLL_SECONDS, FileReader, Snapshot, offload
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.text.charsets import BOM
from acp_agent.workspace.text.document import Document

EDITOR_WRITE_SECONDS = 60.0  # it may run a formatter


class FileWriter:
    def __init__(self, reader: FileReader) -> None:
        self._reader = reader
        self._editor = reader.editor
        self._roots = reader.roots
        self._written: dict[Path, str | None] = {}  # the editor's answers to the writes that are under way

    async def save(self, before: Snapshot, document: Document | None, mode: int | None = None) -> Snapshot:
        """Replace `before`, which was loaded just now, and return the resulting file. None deletes it."""
        if document is None:
            return await self.save_on_disk(before, None)
        with as_file_error("write", self._roots.display(before.path)):
            data = document.encode()
        text = self._text_for_editor(before, document)
        if text is None or not await self._write_through_editor(before, document, text):
            return await self.save_on_disk(before, data, mode)
        data = await self._corrected_bytes(before, document, data, text)
        await self.ensure_on_disk(before.path, data, mode or (before.disk.mode if before.disk else None))
        saved, written = await self._reader.snapshot(before.path), self._written.pop(before.path, None)
        if written is None or written == saved.text or not saved.disk:
            return saved
        with as_file_error("write", self._roots.display(before.path)):  # what was typed meanwhile is not the agent's
            own = document.rewritten(written.removeprefix(BOM).replace("\r\n", "\n"))
            return Snapshot(saved.path, saved.real, replace(saved.disk, data=own.encode()), own)

    async def ensure_on_disk(self, path: Path, data: bytes | None, mode: int | None) -> None:
        """Write only if the file differs."""
        saved = await self._reader.disk_snapshot(path)
        if saved.encode() != data or (saved.disk and mode not in (None, saved.disk.mode)):
            await self.save_on_disk(saved, data, mode)

    async def save_on_disk(self, before: Snapshot, data: bytes | None, mode: int | None = None) -> Snapshot:
        await self.put_on_disk(before.path, data, mode)
        self._mark_superseded(before)
        return await self._reader.disk_snapshot(before.path)

    async def put_on_disk(self, path: Path, data: bytes | None, mode: int | None = None) -> None:
        with as_file_error("delete" if data is None else "write", self._roots.display(path)):
            if data is None:
                await anyio.Path(path).unlink(missing_ok=True)
            else:
                await anyio.to_thread.run_sync(write_atomically, path, data, mode)

    def _text_for_editor(self, before: Snapshot, document: Document) -> str | None:
        """What to send, or None if writing to the disk is safer."""
        editor, buffer = self._editor, before.buffer
        if not (editor and editor.can_write and self._reader.editor_names(before)):
            return None
        if len(document.raw) > MAX_EDITOR_BYTES:
            return None
        if buffer is None:
            # After a failed read, a write might replace unsaved text that we never saw.
            was_not_read = before.disk is not None and (editor.can_read or before.document is None)
            return document.text if document.is_plain and not was_not_read else None
        if buffer.freshness not in ("clean", "unsaved"):
            return None
        if buffer.content.verbatim and document.is_utf8 and not editor.quirks.plain_only:
            return BOM * bool(document.charset.bom) + document.raw
        keeps_format = document.is_plain or (editor.quirks.restores_format and document.is_regular)
        # Unsaved text goes through the editor in any case, or its buffer would be left in conflict with the disk.
        is_lossless = keeps_format and not buffer.content.garbled
        return document.text if is_lossless or buffer.freshness == "unsaved" else None

    async def _write_through_editor(self, before: Snapshot, document: Document, text: str) -> bool:
        """Returns False if the caller must write to the disk instead."""
        assert self._editor is not None
        name = self._roots.display(before.path)
        with as_file_error("write", name):
            before.real.parent.mkdir(parents=True, exist_ok=True)  # not every editor makes folders
        for pause in (0, POLL_SECONDS):  # Zed drops a write that equals its last read; a new read fixes that
            try:
                await self._send(before, text, before.buffer.content.text if before.buffer else None)
            except EditorError as error:
                if not (self._editor.quirks.spares_typing or before.real.is_relative_to(real_path(self._roots.cwd))):
                    return False  # an additional root, which the editor need not know
                raise FileError(f"The editor refused to write {name}: {error}") from error
            await anyio.sleep(pause)
            saved = await self._reader.disk_snapshot(before.path)
            if saved.disk is None:
                return False
            if before.disk is None or saved.disk.data != before.disk.data:
                self._mark_superseded(before)
                return True
            if document.text == before.text or (await self._reader.snapshot(before.path)).text != before.text:
                return True
        raise FileError(
            f"The editor reported success, but {name} is unchanged: format on save may have undone the change."
        )

    async def _send(self, before: Snapshot, text: str, base: str | None = None) -> None:
        assert self._editor is not None
        name = before.buffer.name if before.buffer else self._reader.editor_names(before)[-1]
        with anyio.move_on_after(EDITOR_WRITE_SECONDS):
            self._written[before.path] = await self._editor.write_text(name, text, base)
            return
        raise FileError(
            f"The editor did not answer a write to {self._roots.display(before.path)} in {EDITOR_WRITE_SECONDS:g} s. "
            "Read the file to see whether it was written."
        )

    async def _corrected_bytes(self, before: Snapshot, document: Document, intended: bytes, sent: str) -> bytes:
        """The bytes that the file should have: the editor's formatting is kept, and its side effects are undone."""
        assert self._editor is not None
        saved = await self._reader.disk_snapshot(before.path)
        if saved.disk is None or saved.disk.data == intended:
            return intended
        if saved.text == f"{document.text}\n":
            if sent.endswith("\n"):  # the editor made an extra line of it; resending corrects the buffer too
                await self._send(before, sent[:-1].removesuffix("\r"))
            if sent.endswith("\n") or self._editor.quirks.adds_blank_line:
                return intended
        if before.disk is None or saved.disk.data == before.disk.data:  # no format to keep, or not saved yet
            return saved.disk.data
        return await offload(len(sent), partial(restore_format, saved.disk.data, document))

    def _mark_superseded(self, before: Snapshot) -> None:
        if self._editor is None or before.text is None:
            return
        if before.freshness == "unsaved":  # the disk now has that text too
            self._reader.history.set_base(before.real, before.text)
        self._reader.history.supersede(before.real, before.text)
