"""Removes old checkpoints, and the contents that nothing refers to. Everything here blocks."""

import logging
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from acp_agent.workspace.checkpoints import journal, packs
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.git import private_git
from acp_agent.workspace.checkpoints.object_store import ObjectStore

log = logging.getLogger(__name__)

MAX_AGE_DAYS = 14
_DAY = 86_400


def prune_if_due(store: ObjectStore, environ: Mapping[str, str]) -> None:
    """At most once a day, whichever process gets there first."""
    stamp = store.folder / "pruned"
    try:
        if not store.folder.exists() or (stamp.exists() and not _is_older(stamp, 1)):
            return
        stamp.touch()
        _drop_old_records(store)
        # Indexes first: a blob leaves its index only once the journal refers to it.
        referenced = {*_in_indexes(store, environ), *_in_journals(store)}
        for file in list(_unreferenced_files(store, referenced)):
            with suppress(OSError):
                file.chmod(0o600)  # Windows does not delete what git made read-only
                file.unlink()
    except (CheckpointError, OSError) as error:
        log.info("Checkpoints were not pruned: %s", error)


def delete_checkpoints(data_dir: Path, session_id: str) -> None:
    """For a session that was deleted. Its contents go at the next pruning."""
    shutil.rmtree(ObjectStore(data_dir).journal_of(session_id), ignore_errors=True)


def _unreferenced_files(store: ObjectStore, referenced: set[str]) -> Iterator[Path]:
    """Recent files are skipped, as they may belong to a checkpoint that is being taken."""
    for file in store.objects.glob("*/*"):
        if file.suffix == ".pack":
            index = file.with_suffix(".idx")
            if _is_older(file, 1) and (not index.exists() or referenced.isdisjoint(packs.blobs_in(index))):
                yield from (index, file)
        elif file.suffix != ".idx" and file.parent.name + file.name not in referenced and _is_older(file, 1):
            yield file


def _drop_old_records(store: ObjectStore) -> None:
    for file in store.journals.glob("*/*"):
        if _is_older(file, MAX_AGE_DAYS):
            file.unlink(missing_ok=True)
            with suppress(OSError):
                file.parent.rmdir()
    for folder in store.indexes.glob("*"):
        if _is_older(folder, MAX_AGE_DAYS):
            shutil.rmtree(folder, ignore_errors=True)
        for file in folder.glob("*-*"):  # left by a process that was killed; the name starts with its time
            with suppress(ValueError):
                if int(file.name.partition("-")[0]) < time.time() - _DAY:
                    file.unlink(missing_ok=True)


def _in_indexes(store: ObjectStore, environ: Mapping[str, str]) -> Iterator[str]:
    for index in store.indexes.glob("*/*.index"):
        try:
            records = private_git(environ, store.git_dir, store.folder, index).records("ls-files", "--stage")
        except CheckpointError:
            index.unlink(missing_ok=True)  # or it would refer to contents that are gone
        else:
            yield from (record.split(" ", 2)[1] for record in records)


def _in_journals(store: ObjectStore) -> Iterator[str]:
    for file in store.journals.glob("*/*.jsonl"):
        with suppress(FileNotFoundError):
            prompt = journal.read(file)
            for step in (*prompt.steps, *prompt.reverted):
                yield from (version.blob for version in (step.before, step.after) if version)


def _is_older(path: Path, days: int) -> bool:
    try:
        return path.stat().st_mtime < time.time() - days * _DAY
    except FileNotFoundError:
        return False
