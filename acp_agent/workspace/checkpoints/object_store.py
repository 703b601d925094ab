"""The private git directory, which holds file contents by their hash. Everything here blocks.

Objects are read and written here directly, so undo needs no git for our own edits.
"""

import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path

from acp_agent.workspace.checkpoints import packs
from acp_agent.workspace.checkpoints.errors import CheckpointError

_FILES = {
    # These override every .gitattributes in a project, so bytes are stored as they are.
    "info/attributes": "* -text -eol -filter -ident -working-tree-encoding\n",
    "info/exclude": "node_modules/\n__pycache__/\n.hg/\n.jj/\n.svn/\n.DS_Store\n.acp-agent-*.tmp\n",
    "HEAD": "ref: refs/heads/unused\n",
}


def blob_id(data: bytes) -> str:
    return hashlib.sha1(_header(data) + data, usedforsecurity=False).hexdigest()


def replace_file(path: Path, data: bytes) -> None:
    """Readers in other processes see all of the old or all of the new."""
    draft = path.with_name(f"draft-{os.urandom(8).hex()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class ObjectStore:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir.absolute()
        self.folder = self.data_dir / "checkpoints"
        self.git_dir = self.folder / "git"
        self.objects = self.git_dir / "objects"
        self.indexes = self.folder / "indexes"
        self.journals = self.folder / "sessions"

    def prepare(self) -> None:
        if (self.git_dir / "HEAD").exists():  # written last
            return
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        for folder in (self.objects, self.git_dir / "refs", self.git_dir / "info"):
            folder.mkdir(parents=True, exist_ok=True)
        for name, text in _FILES.items():
            replace_file(self.git_dir / name, text.encode())

    def journal_of(self, session_id: str) -> Path:
        return self.journals / hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:32]

    def put(self, data: bytes) -> str:
        blob = blob_id(data)
        path = self._path(blob)
        with suppress(OSError):
            if path.stat().st_size:  # a power cut can leave an empty one
                os.utime(path)  # pruning skips recent files
                return blob
        self.prepare()
        path.parent.mkdir(exist_ok=True)
        replace_file(path, zlib.compress(_header(data) + data, 1))
        return blob

    def get(self, blob: str) -> bytes:
        with suppress(OSError, zlib.error):
            data = zlib.decompress(self._path(blob).read_bytes()).partition(b"\0")[2]
            if blob_id(data) == blob:
                return data
        for index in packs.indexes_in(self.objects):
            if (packed := packs.read(index, blob)) is not None and blob_id(packed) == blob:
                return packed
        raise CheckpointError("its saved copy is missing or damaged")

    def _path(self, blob: str) -> Path:
        return self.objects / blob[:2] / blob[2:]


def _header(data: bytes) -> bytes:
    return b"blob %d\0" % len(data)
