"""Changes as text, for people and reviewers to read."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.object_store import ObjectStore, blob_id
from acp_agent.workspace.checkpoints.steps import Version
from acp_agent.workspace.secrets import is_secret
from acp_agent.workspace.text.document import Document

MAX_SHOWN_BYTES = 2**20
MAX_TOTAL_BYTES = 32 * 2**20


class Change(NamedTuple):
    """A file's whole text before and after, with LF endings. None means that there is no file."""

    path: str  # absolute
    old: str | None
    new: str | None


class Texts:
    """Turns contents into text, within one budget. What cannot be shown becomes a line that says so."""

    def __init__(self) -> None:
        self._room = MAX_TOTAL_BYTES

    def change(self, path: Path, old: bytes | None, new: bytes | None) -> Change:
        sizes = len(old or b""), len(new or b"")
        if is_secret(path):
            return _described(path, old, new, lambda data: _stand_in("likely a secret", data))
        if max(sizes) > MAX_SHOWN_BYTES or sum(sizes) > self._room:
            return _described(path, old, new, lambda data: _stand_in("too much to show", data))
        self._room -= sum(sizes)
        return _described(path, old, new, _text)

    def between(self, vault: ObjectStore, path: Path, old: Version | None, new: Version | None) -> Change:
        return self.change(path, _content(vault, old), _content(vault, new))


def link_text(target: bytes) -> bytes:
    return b"(a link to %s)\n" % target


def _content(vault: ObjectStore, version: Version | None) -> bytes | None:
    if version is None:
        return None
    try:
        data = vault.get(version.blob)
    except CheckpointError as error:
        return f"({error})\n".encode()
    return link_text(data) if version.is_link else data


def _described(path: Path, old: bytes | None, new: bytes | None, describe: Callable[[bytes], str]) -> Change:
    return Change(str(path), None if old is None else describe(old), None if new is None else describe(new))


def _text(data: bytes) -> str:
    document = Document.decode(data)
    return document.text if document else _stand_in("binary", data)


def _stand_in(why: str, data: bytes) -> str:
    # Enough of the hash to tell two versions apart, and too little to confirm a guess at a secret.
    return f"({why}: {len(data):,} bytes, version {blob_id(data)[:4]})\n"
