"""Puts content into one file: through the editor where that is safe, else on the disk. An editor is then checked."""

from functools import partial
from pathlib import Path

import anyio

from acp_agent.workspace.files.disk import write_atomically
from acp_agent.workspace.files.editor import EditorError
from acp_agent.workspace.files.editor_text import BOM, in_own_form
from acp_agent.workspace.files.errors import FileError, explaining
from acp_agent.workspace.files.reader import MAX_EDITOR_BYTES, POLL_SECONDS, FileReader, Snapshot, compute
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.text.document import Document

EDITOR_WRITE_SECONDS = 60.0  # it may run a formatter


class FileWriter:
    def __init__(self, viewer: FileReader) -> None:
        self._viewer = viewer
        self._editor = viewer.editor
        self._roots = viewer.roots

    async def save(self, before: Snapshot, document: Document | None, mode: int | None = None) -> Snapshot:
        """Replace `before`, which was loaded just now, and return what the file then holds. None deletes it."""
        if document is None:
            return await self.save_on_disk(before, None)
        with explaining("write", self._roots.display(before.path)):
            data = document.encode()
        text = self._text_for_editor(before, document)
        if text is None or not await self._send_until_it_shows(before, document, text):
            return await self.save_on_disk(before, data, mode)
        data = await self._mended(before, document, data, text)
        await self.ensure_on_disk(before.path, data, mode or (before.disk.mode if before.disk else None))
        return await self._viewer.look(before.path)

    async def ensure_on_disk(self, path: Path, data: bytes | None, mode: int | None) -> None:
        """Write only if the file differs."""
        saved = await self._viewer.on_disk(path)
        if saved.encode() != data or (saved.disk and mode not in (None, saved.disk.mode)):
            await self.save_on_disk(saved, data, mode)

    async def save_on_disk(self, before: Snapshot, data: bytes | None, mode: int | None = None) -> Snapshot:
        await self.put_on_disk(before.path, data, mode)
        self._left_behind(before)
        return await self._viewer.on_disk(before.path)

    async def put_on_disk(self, path: Path, data: bytes | None, mode: int | None = None) -> None:
        with explaining("delete" if data is None else "write", self._roots.display(path)):
            if data is None:
                await anyio.Path(path).unlink(missing_ok=True)
            else:
                await anyio.to_thread.run_sync(write_atomically, path, data, mode)

    def _text_for_editor(self, before: Snapshot, document: Document) -> str | None:
        """What to send, or None if the disk is the safer way."""
        editor, buffer = self._editor, before.buffer
        if not (editor and editor.can_write and self._viewer.editor_names(before)):
            return None
        if len(document.raw) > MAX_EDITOR_BYTES:
            return None
        if buffer is None:
            # After a failed read, a write might replace unsaved text that we never saw.
            is_blind = before.disk is not None and (editor.can_read or before.document is None)
            return document.text if document.is_plain and not is_blind else None
        if buffer.freshness not in ("clean", "unsaved"):
            return None
        if buffer.reading.verbatim and document.is_utf8 and not editor.habits.plain_only:
            return BOM * bool(document.charset.bom) + document.raw
        is_carried = document.is_plain or (editor.habits.restores_format and document.is_regular)
        # Unsaved text goes through the editor in any case, or its buffer would be left in conflict with the disk.
        is_faithful = is_carried and not buffer.reading.garbled
        return document.text if is_faithful or buffer.freshness == "unsaved" else None

    async def _send_until_it_shows(self, before: Snapshot, document: Document, text: str) -> bool:
        """False if the disk has to be written after all."""
        name = self._roots.display(before.path)
        with explaining("write", name):
            before.real.parent.mkdir(parents=True, exist_ok=True)  # not every editor makes folders
        for pause in (0, POLL_SECONDS):  # Zed drops a write that equals its last read; reading again cures that
            try:
                await self._send(before, text)
            except EditorError as error:
                if not before.real.is_relative_to(real_path(self._roots.cwd)):
                    return False  # an additional root, which the editor need not know
                raise FileError(f"The editor refused to write {name}: {error}") from error
            await anyio.sleep(pause)
            saved = await self._viewer.on_disk(before.path)
            if saved.disk is None:
                return False
            if before.disk is None or saved.disk.data != before.disk.data:
                self._left_behind(before)
                return True
            if document.text == before.text or (await self._viewer.look(before.path)).text != before.text:
                return True
        raise FileError(
            f"The editor reported success, but {name} is unchanged: format on save may have undone the change."
        )

    async def _send(self, before: Snapshot, text: str) -> None:
        assert self._editor is not None
        name = before.buffer.name if before.buffer else self._viewer.editor_names(before)[-1]
        with anyio.move_on_after(EDITOR_WRITE_SECONDS):
            return await self._editor.write_text(name, text)
        raise FileError(
            f"The editor did not answer a write to {self._roots.display(before.path)} in {EDITOR_WRITE_SECONDS:g} s. "
            "Read the file to see whether it landed."
        )

    async def _mended(self, before: Snapshot, document: Document, intended: bytes, sent: str) -> bytes:
        """The bytes that the file should hold now that the editor has had its say."""
        assert self._editor is not None
        saved = await self._viewer.on_disk(before.path)
        if saved.disk is None or saved.disk.data == intended:
            return intended
        if saved.text == f"{document.text}\n":
            if sent.endswith("\n"):  # taken for the start of one more line; sending less corrects the buffer too
                await self._send(before, sent[:-1].removesuffix("\r"))
            if sent.endswith("\n") or self._editor.habits.adds_blank_line:
                return intended
        if before.disk is None or saved.disk.data == before.disk.data:  # no form to keep, or not saved yet
            return saved.disk.data
        return await compute(len(sent), partial(in_own_form, saved.disk.data, document))

    def _left_behind(self, before: Snapshot) -> None:
        if self._editor is None or before.text is None:
            return
        if before.freshness == "unsaved":  # the disk now holds that text too
            self._viewer.history.starts_from(before.real, before.text)
        self._viewer.history.supersede(before.real, before.text)
