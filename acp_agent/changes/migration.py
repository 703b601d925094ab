"""Converts the checkpoints of journal formats 1 and 2. Everything here blocks.

Their contents were in a private git folder, loose or packed, or in `deltas/` as changes to another content. Each record
is replaced in one step once its contents are in the store, and the old folders go last. So the work can be cut short,
or be done by two processes at once.
"""

import json
import logging
import os
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp_agent.changes import journal
from acp_agent.changes.journal import Entry, Head, Loss, Remark, Withdrawn
from acp_agent.changes.record import FileStep, FolderStep, LeftAlone, Version, Writer
from acp_agent.changes.repositories import Repositories
from acp_agent.changes.store import ContentStore, read_lines, replace_lines
from acp_agent.git.runner import Git, GitError, read_objects

log = logging.getLogger(__name__)

_KILLED = "A command of this prompt was cut short, and its changes were not recorded. Check the files that it changed."
_UNCHANGED: dict[str, Callable[..., Entry]] = {
    "withdrawn": Withdrawn, "not reverted": Withdrawn, "uncovered": LeftAlone, "loss": Loss, "remark": Remark,
    "head": Head, "folder mode": FolderStep,
}  # fmt: skip


def migrate(store: ContentStore, repositories: Repositories) -> None:
    if not (git_dir := store.folder / "git").exists():
        return
    try:
        for file in store.sessions.glob("*/*.jsonl"):
            with suppress(FileNotFoundError):
                _convert(file, store, repositories.git(store.folder, git_dir))
        for name in ("deltas", "indexes", "git"):
            shutil.rmtree(store.folder / name, ignore_errors=True)
    except (GitError, OSError) as error:
        log.warning("Earlier checkpoints are not converted yet: %s", error)


def _convert(file: Path, store: ContentStore, git: Git) -> None:
    status, lines = file.stat(), list(read_lines(file))
    if not lines or not isinstance(header := lines.pop(0), dict) or header["format"] >= journal.UNRELEASED_FORMAT:
        return
    versions = [each for line in lines if line[0] in ("step", "reverted") for each in line[3:5] if each]
    blobs = {old: store.put(data) for old, data in _contents(store, git, {blob for blob, *_ in versions})}
    for version in versions:
        version[0] = blobs.get(version[0], version[0])
    converted = [journal.line_of(each, by_undo="reverted" in line[0]) for line in lines for each in _entries(line)]
    if lines.count(["command"]) > lines.count(["command ended"]):
        converted.append(journal.line_of(Remark(_KILLED)))
    if next(read_lines(file)) == header:  # or another process was quicker
        undone = (line for line in lines if line[0] == "reverted")  # only redo could bring these back
        kept = ((real, before and Version(*before), "replaced by /undo") for _, _, real, before, *_ in undone)
        ContentStore(store.data_dir).keep(kept)  # without our roots, since the record may be another project's
        replace_lines(file, [journal.header(header["label"], header.get("time", 0)), *converted])
        os.utime(file, (status.st_atime, status.st_mtime))


def _entries(line: list[Any]) -> Sequence[Entry]:
    match line:
        case ["step" | "reverted" as kind, path, real, before, after, *rest]:
            # Format 1 does not say who made a step, so we assume a command, which undo treats with more care.
            details: dict[str, Any] = rest[0] if rest else {"command": True}
            writer: Writer = "command" if details.get("command") else "tool"
            step = FileStep(path, real, before, after, writer=writer, risk=details.get("risk", ""))
            return [step] if kind == "step" else ["picked", step]
        case ["folder", path]:  # only the outermost new folder was noted
            inner = (Path(folder) for folder, _, _ in os.walk(path))
            return [FolderStep(folder, None, 0o755) for folder in dict.fromkeys([Path(path), *inner])]
        case [tag, *values] if tag in _UNCHANGED:
            return [_UNCHANGED[tag](*values)]
        case ["undone" | "held back" | "redone" as event, *_]:
            return ["started", event]
        case ["forcing" | "redoing", *_]:
            return ["started"]
    return ["superseded"] if line[0] == "final" else []


def _contents(store: ContentStore, git: Git, wanted: set[str]) -> Iterator[tuple[str, bytes]]:
    """Those that are whole. Git is needed only for packs, which it wrote."""
    packed = []
    for blob in wanted:
        try:
            yield blob, _unpacked(store, git, blob)
        except FileNotFoundError:
            packed.append(blob)
        except (zlib.error, ValueError):
            continue
    if packed and git.program:
        yield from read_objects(git, packed)


def _unpacked(store: ContentStore, git: Git, blob: str) -> bytes:
    with suppress(FileNotFoundError):
        return zlib.decompress((store.folder / "git/objects" / blob[:2] / blob[2:]).read_bytes()).partition(b"\0")[2]
    base_id, splices = json.loads((store.folder / "deltas" / blob).read_bytes())
    ((_, base),) = _contents(store, git, {base_id})
    pieces, position = [], 0
    for start, end, text in splices:  # a range of the base's bytes, and the Latin-1 text that replaces it
        pieces += [base[position:start], text.encode("latin-1")]
        position = end
    return b"".join([*pieces, base[position:]])
