"""One write through the editor: whether it is safe, what to send, and what the editor made of it."""

import anyio

from acp_agent.workspace.files.disk import FileError
from acp_agent.workspace.files.editor import EditorError, EditorFiles
from acp_agent.workspace.files.editor_text import as_shown, restore_format
from acp_agent.workspace.files.reader import MAX_EDITOR_BYTES, FileReader, Snapshot, offload
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.text.charsets import BOM
from acp_agent.workspace.text.document import Document

EDITOR_WRITE_SECONDS = 60.0  # it may run a formatter
RETRY_SECONDS = 0.1


class EditorWrite:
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
        raise FileError(
            f"The editor did not answer a write to {self._before.name} in {EDITOR_WRITE_SECONDS:g} s. "
            "Read the file to see whether it was written."
        )
