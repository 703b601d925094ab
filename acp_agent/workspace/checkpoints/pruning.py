"""Removes old checkpoints, and the contents that nothing names any more. Everything here blocks."""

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

KEPT_DAYS = 14
_DAY = 86_400


def prune_if_due(vault: ObjectStore, environ: Mapping[str, str]) -> None:
    """At most once a day, whichever process gets there first."""
    stamp = vault.folder / "pruned"
    try:
        if not vault.folder.exists() or (stamp.exists() and not _is_older(stamp, 1)):
            return
        stamp.touch()
        _drop_old_records(vault)
        # Indexes first: a blob leaves its index only once the journal names it.
        named = {*_in_indexes(vault, environ), *_in_journals(vault)}
        for file in list(_unnamed_files(vault, named)):
            with suppress(OSError):
                file.chmod(0o600)  # Windows does not delete what git made read-only
                file.unlink()
    except (CheckpointError, OSError) as error:
        log.info("Checkpoints were not pruned: %s", error)


def delete_checkpoints(data_dir: Path, session_id: str) -> None:
    """For a session that was deleted. Its contents go at the next pruning."""
    shutil.rmtree(ObjectStore(data_dir).journal_of(session_id), ignore_errors=True)


def _unnamed_files(vault: ObjectStore, named: set[str]) -> Iterator[Path]:
    """Less the recent ones, which may belong to a checkpoint that is being taken."""
    for file in vault.objects.glob("*/*"):
        if file.suffix == ".pack":
            index = file.with_suffix(".idx")
            if _is_older(file, 1) and (not index.exists() or named.isdisjoint(packs.blobs_in(index))):
                yield from (index, file)
        elif file.suffix != ".idx" and file.parent.name + file.name not in named and _is_older(file, 1):
            yield file


def _drop_old_records(vault: ObjectStore) -> None:
    for file in vault.journals.glob("*/*"):
        if _is_older(file, KEPT_DAYS):
            file.unlink(missing_ok=True)
            with suppress(OSError):
                file.parent.rmdir()
    for folder in vault.indexes.glob("*"):
        if _is_older(folder, KEPT_DAYS):
            shutil.rmtree(folder, ignore_errors=True)
        for file in folder.glob("*-*"):  # left by a process that was killed; the name starts with its time
            with suppress(ValueError):
                if int(file.name.partition("-")[0]) < time.time() - _DAY:
                    file.unlink(missing_ok=True)


def _in_indexes(vault: ObjectStore, environ: Mapping[str, str]) -> Iterator[str]:
    for index in vault.indexes.glob("*/*.index"):
        try:
            records = private_git(environ, vault.git_dir, vault.folder, index).records("ls-files", "--stage")
        except CheckpointError:
            index.unlink(missing_ok=True)  # or it would name contents that are gone
        else:
            yield from (record.split(" ", 2)[1] for record in records)


def _in_journals(vault: ObjectStore) -> Iterator[str]:
    for file in vault.journals.glob("*/*.jsonl"):
        with suppress(FileNotFoundError):
            turn = journal.read(file)
            for step in (*turn.steps, *turn.reverted):
                yield from (version.blob for version in (step.before, step.after) if version)


def _is_older(path: Path, days: int) -> bool:
    try:
        return path.stat().st_mtime < time.time() - days * _DAY
    except FileNotFoundError:
        return False
