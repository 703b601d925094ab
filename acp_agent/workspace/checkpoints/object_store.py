"""The private git directory, which holds file contents by their hash. Everything here blocks.

Objects are read and written here directly, so undo needs no git for our own edits. An edit of a large
file is stored as a delta: the changed lines, and the hash of the version that they apply to. Git never reads those.
"""

import hashlib
import json
import os
import zlib
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from acp_agent.workspace.checkpoints import packs
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.text.diffs import changed_blocks, split_lines

_FILES = {
    # These override every .gitattributes in a project, so bytes are stored as they are.
    "info/attributes": "* -text -eol -filter -ident -working-tree-encoding\n",
    "info/exclude": "node_modules/\n__pycache__/\n.hg/\n.jj/\n.svn/\n.DS_Store\n.acp-agent-*.tmp\n",
    "HEAD": "ref: refs/heads/unused\n",
}
_MIN_BYTES_FOR_DELTA = 16 * 1024  # a smaller file compresses to about one disk block anyway
_MAX_DELTA_DEPTH = 50  # reading a version applies every delta below it


class _Delta(NamedTuple):
    base: str
    splices: list[tuple[int, int, str]]  # a range of the base's bytes, and the Latin-1 text that replaces it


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
        self.deltas = self.folder / "deltas"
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

    def put(self, data: bytes, *, like: bytes | None = None) -> str:
        """`like` is a stored content from which `data` probably differs little."""
        blob = blob_id(data)
        for path in (self._path(blob), self.deltas / blob):
            with suppress(OSError):
                if path.stat().st_size:  # a power cut can leave an empty one
                    os.utime(path)  # pruning skips recent files
                    return blob
        self.prepare()
        delta = self._delta(like, data) if like and len(data) >= _MIN_BYTES_FOR_DELTA else None
        path = self.deltas / blob if delta else self._path(blob)
        path.parent.mkdir(exist_ok=True)
        replace_file(path, delta or zlib.compress(_header(data) + data, 1))
        return blob

    def get(self, blob: str) -> bytes:
        with suppress(OSError, zlib.error), open(f"{self.objects}/{blob[:2]}/{blob[2:]}", "rb", buffering=0) as file:
            data = zlib.decompress(file.read()).partition(b"\0")[2]
            if blob_id(data) == blob:
                return data
        for index in packs.indexes_in(self.objects):
            if (packed := packs.read(index, blob)) is not None and blob_id(packed) == blob:
                return packed
        if (delta := self._read_delta(blob)) and blob_id(data := _apply(delta, self.get(delta.base))) == blob:
            return data
        raise CheckpointError("its saved copy is missing or damaged")

    def bases_of(self, blob: str) -> list[str]:
        """The blobs that are needed to read this one."""
        bases = [blob]
        while len(bases) <= _MAX_DELTA_DEPTH and (delta := self._read_delta(bases[-1])):
            bases.append(delta.base)
        return bases[1:]

    def _delta(self, like: bytes, data: bytes) -> bytes | None:
        """None where the whole content is the better thing to store."""
        base, old = blob_id(like), like.decode("latin-1")
        if len(self.bases_of(base)) >= _MAX_DELTA_DEPTH:
            return None
        offsets = list(accumulate(map(len, split_lines(old)), initial=0))
        blocks = changed_blocks(old, data.decode("latin-1"))
        splices = [(offsets[block.old_start], offsets[block.old_end], "".join(block.new)) for block in blocks]
        encoded = json.dumps([base, splices]).encode()
        return encoded if len(encoded) < len(data) // 8 else None

    def _read_delta(self, blob: str) -> _Delta | None:
        with suppress(OSError, ValueError, TypeError):
            return _Delta(*json.loads((self.deltas / blob).read_bytes()))
        return None

    def _path(self, blob: str) -> Path:
        return self.objects / blob[:2] / blob[2:]


def _apply(delta: _Delta, base: bytes) -> bytes:
    pieces, position = [], 0
    for start, end, text in delta.splices:
        pieces += [base[position:start], text.encode("latin-1")]
        position = end
    return b"".join([*pieces, base[position:]])


def _header(data: bytes) -> bytes:
    return b"blob %d\0" % len(data)
