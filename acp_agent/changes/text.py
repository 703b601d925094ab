"""File changes as text, for `/diff`, cards and reviewers. Everything here blocks."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from acp_agent.changes.record import CheckpointError, FileStep, Version, by_file
from acp_agent.changes.store import ContentStore, blob_id
from acp_agent.git.changes import MAX_SHOWN_BYTES, link_text
from acp_agent.loop.proposals import ChangedPath, FileChange
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.secrets import is_secret
from acp_agent.workspace.text.document import Document

MAX_TOTAL_BYTES = 32 * 2**20
MAX_OBSERVED_TEXTS = 100  # of one call

Observed: TypeAlias = tuple[tuple[ChangedPath, ...], tuple[FileChange, ...]]


class ChangeRenderer:
    """Decodes file contents, up to a total size. A secret, binary or oversized file becomes a placeholder line."""

    def __init__(self) -> None:
        self._bytes_left = MAX_TOTAL_BYTES

    def change(self, path: Path, old: bytes | None, new: bytes | None) -> FileChange:
        why = self.reason_to_hide(path, len(old or b""), len(new or b""))

        def describe(data: bytes) -> str:
            return _placeholder(why, len(data), blob_id(data)) if why else _text(data)

        return FileChange(str(path), None if old is None else describe(old), None if new is None else describe(new))

    def reason_to_hide(self, path: Path, *sizes: int) -> str:
        """Empty if the file is to be shown, and then its sizes count towards the total."""
        if is_secret(path):
            return "likely a secret"
        if max(sizes, default=0) > MAX_SHOWN_BYTES or sum(sizes) > self._bytes_left:
            return "too large to show"
        self._bytes_left -= sum(sizes)
        return ""


def as_text(store: ContentStore, steps: Iterable[FileStep]) -> list[FileChange]:
    """One for each step. A secret, binary, ignored or very large file has a placeholder line for its text."""

    def describe(version: Version, why: str) -> str:
        if why:
            return _placeholder(why, store.size(version.blob), version.blob)
        try:
            data = store.get(version.blob)
        except CheckpointError as error:
            return f"({error})\n"
        return _text(link_text(data) if version.is_link else data)

    renderer, changes = ChangeRenderer(), []
    for step in steps:
        sizes = (store.size(each.blob) for each in step.versions)
        why = "ignored by git" if step.is_ignored else renderer.reason_to_hide(step.path, *sizes)
        old, new = (describe(version, why) if version else None for version in (step.before, step.after))
        changes.append(FileChange(str(step.path), old, new))
    return changes


def observed(store: ContentStore, steps: Iterable[FileStep], files: Files) -> Observed:
    """Each file that the steps changed, and the texts of the first ones that can be shown. There is no placeholder."""
    whole = (chain[-1]._replace(before=chain[0].before) for chain in by_file(steps))
    steps = sorted((step for step in whole if step.before != step.after), key=lambda it: (it.is_ignored, it.path.parts))
    # A private file's text stays private when the file is moved.
    removed = (step.before.blob for step in steps if step.before and not step.after and files.is_private(step.path))
    private, renderer = set(removed), ChangeRenderer()

    def as_change(step: FileStep) -> FileChange | None:
        is_hidden = step.is_ignored or files.is_private(step.path)
        if is_hidden or any(each.is_link or each.blob in private for each in step.versions):
            return None
        with suppress(CheckpointError):
            if not renderer.reason_to_hide(step.path, *(store.size(each.blob) for each in step.versions)):
                old, new = (each and Document.decode(store.get(each.blob)) for each in (step.before, step.after))
                texts = old.text if old else None, new.text if new else None
                if len(step.versions) == 2 - texts.count(None) and texts[0] != texts[1]:
                    return FileChange(str(step.path), *texts)
        return None

    def as_path(step: FileStep) -> ChangedPath:
        changed = ChangedPath(str(step.path), files.roots.display(step.path), "changed", step.is_ignored)
        return changed if step.before and step.after else changed._replace(how="created" if step.after else "deleted")

    return tuple(map(as_path, steps)), tuple(islice(filter(None, map(as_change, steps)), MAX_OBSERVED_TEXTS))


def _text(data: bytes) -> str:
    document = Document.decode(data)
    return document.text if document else _placeholder("binary", len(data), blob_id(data))


def _placeholder(why: str, size: int, blob: str) -> str:
    # Enough of the hash to tell two versions apart, and too little to confirm a guess at a secret.
    return f"({why}: {size:,} bytes, version {blob[:4]})\n"
