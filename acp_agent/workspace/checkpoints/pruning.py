"""Removes old checkpoints, and the contents that nothing refers to. Everything here blocks."""

import logging
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from acp_agent.workspace.checkpoints import journal, packs
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.git import PrivateGit
from acp_agent.workspace.checkpoints.object_store import ObjectStore
from acp_agent.workspace.roots import Roots

log = logging.getLogger(__name__)

MAX_AGE_DAYS = 14
MAX_TOTAL_BYTES = 2 * 2**30  # twice what one checkpoint may hold
_HOUR, _DAY = 3600, 86_400


class _StoredFile(NamedTuple):
    """A loose object, a delta or a pack."""

    path: Path
    size: int
    blobs: set[str]


def prune_if_due(store: ObjectStore, git: PrivateGit) -> None:
    """At most once an hour, whichever process gets there first."""
    stamp = store.folder / "pruned"
    try:
        if store.folder.exists() and not (stamp.exists() and _age(stamp) < _HOUR):
            stamp.touch()
            _drop_old_records(store)
            files = list(_stored_files(store))
            # A recent file may belong to a checkpoint that is being taken.
            _remove_unused(store, files, _blobs_in_use(store, git, files), time.time() - _HOUR)
    except (CheckpointError, OSError) as error:
        log.info("Checkpoints were not pruned: %s", error)


def delete_checkpoints(data_dir: Path, session_id: str, environ: Mapping[str, str], roots: Roots) -> None:
    """Remove a deleted session's records, and the contents that only they used."""
    store = ObjectStore(data_dir)
    folder = store.journal_of(session_id)
    try:
        records = list(folder.glob("*.jsonl"))
        own = {blob for record in records for blob in _in_record(record)}
        last_used = max((record.stat().st_mtime for record in records), default=0)
        shutil.rmtree(folder, ignore_errors=True)
        if own:
            files = list(_stored_files(store))
            in_use = _blobs_in_use(store, PrivateGit(environ, roots), files)
            others = {blob for file in files for blob in file.blobs} - own
            _remove_unused(store, files, in_use | others, last_used)
    except (CheckpointError, OSError) as error:
        shutil.rmtree(folder, ignore_errors=True)
        log.info("A deleted session's checkpoints are left for the next pruning: %s", error)


def _blobs_in_use(store: ObjectStore, git: PrivateGit, files: list[_StoredFile]) -> set[str]:
    """Also drops the oldest records and indexes once the newer ones fill MAX_TOTAL_BYTES."""
    # Indexes are read first: a blob leaves its index only once the journal refers to it.
    users = [(_age(index), index, _in_index(store, git, index)) for index in store.indexes.glob("*/*.index")]
    users += [(age, record, _in_record(record)) for age, record in _records(store)]
    holders = {blob: file for file in files for blob in file.blobs}
    in_use: set[str] = set()
    counted: set[Path] = set()
    total = 0
    for position, (age, user, blobs) in enumerate(sorted(users, key=lambda user: user[0])):
        added = {holders[blob].path: holders[blob].size for blob in blobs - in_use if blob in holders}
        total += sum(size for path, size in added.items() if path not in counted)
        counted.update(added)
        if total <= MAX_TOTAL_BYTES or position == 0 or age < _HOUR:
            in_use |= blobs
        elif user.suffix == ".jsonl":
            journal.prune(user)
        else:
            user.unlink(missing_ok=True)
    return in_use


def _records(store: ObjectStore) -> Iterator[tuple[float, Path]]:
    """Each with its age. An undo touches a record, but it must still not outlast a later one of its session."""
    for folder in store.journals.glob("*"):
        files = journal.files_in(folder)
        yield from zip(accumulate(map(_age, files), max), files, strict=True)


def _remove_unused(store: ObjectStore, files: list[_StoredFile], in_use: set[str], older_than: float) -> None:
    deltas = [file.path for file in files if file.path.parent == store.deltas]
    kept = [path.name for path in deltas if path.name in in_use or time.time() - _age(path) > older_than]
    in_use = in_use.union(*map(store.bases_of, kept))
    for file in files:
        with suppress(OSError):
            if in_use.isdisjoint(file.blobs) and file.path.stat().st_mtime <= older_than:
                for path in (file.path.with_suffix(".idx"), file.path) if file.path.suffix == ".pack" else (file.path,):
                    with suppress(FileNotFoundError):
                        path.chmod(0o600)  # Windows does not delete what git made read-only
                        path.unlink()


def _stored_files(store: ObjectStore) -> Iterator[_StoredFile]:
    for path in (*store.objects.glob("*/*"), *store.deltas.glob("*")):
        with suppress(FileNotFoundError):
            status, index = path.stat(), path.with_suffix(".idx")
            if path.suffix == ".pack":
                blobs = packs.blobs_in(index) if index.exists() else set()
            else:
                blobs = {path.name if path.parent == store.deltas else path.parent.name + path.name}
            if path != index:
                yield _StoredFile(path, status.st_size, blobs)


def _drop_old_records(store: ObjectStore) -> None:
    for age, record in list(_records(store)):
        if age > MAX_AGE_DAYS * _DAY:
            journal.prune(record)
    for folder in store.indexes.glob("*"):
        if _age(folder) > MAX_AGE_DAYS * _DAY:
            shutil.rmtree(folder, ignore_errors=True)
        for file in folder.glob("*-*"):  # left by a process that was killed; the name starts with its time
            with suppress(ValueError):
                if int(file.name.partition("-")[0]) < time.time() - _DAY:
                    file.unlink(missing_ok=True)


def _in_index(store: ObjectStore, git: PrivateGit, index: Path) -> set[str]:
    try:
        records = git.at(store.git_dir, store.folder, index).records("ls-files", "--stage")
    except CheckpointError:
        index.unlink(missing_ok=True)  # or it would refer to contents that are gone
        return set()
    return {record.split(" ", 2)[1] for record in records}


def _in_record(file: Path) -> set[str]:
    try:
        record = journal.read(file)
    except FileNotFoundError:
        return set()
    versions = (version for step in (*record.steps, *record.reverted) for version in (step.before, step.after))
    return {version.blob for version in versions if version}


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0
