"""Removes old checkpoints and unused contents, and follows a moved project. Everything here blocks."""

import json
import logging
import math
import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from acp_agent.changes import journal
from acp_agent.changes.record import KEPT_DAYS, CheckpointError
from acp_agent.changes.snapshot import saved_entries
from acp_agent.changes.store import ContentStore, locked
from acp_agent.workspace.files.disk import write_atomically
from acp_agent.workspace.roots import real_path

log = logging.getLogger(__name__)

MAX_AGE_DAYS = 14
MAX_TOTAL_BYTES = 2 * 2**30  # twice what one snapshot may hold
_RECENT, _HOUR, _DAY = 600, 3600, 86_400
_BLOB = re.compile(rb'"([0-9a-f]{64})"')


def claim_snapshot(store: ContentStore, folder: Path) -> None:
    """For the next minutes, no process removes the snapshot of the session in this folder, or what that refers to."""
    if _age(folder / "claimed", math.inf) > _RECENT / 10:
        store.make_folder(folder)
        with locked(folder / "lock"):
            (folder / "claimed").touch()


def is_due(store: ContentStore) -> bool:
    """Once an hour, whichever process gets there first, and sooner after much has been stored."""
    return _age(store.folder / "pruned", math.inf) > _HOUR or store.bytes_added > MAX_TOTAL_BYTES // 4


def prune_if_due(store: ContentStore) -> None:
    try:
        if store.folder.exists() and is_due(store):
            (store.folder / "pruned").touch()
            store.bytes_added = 0
            for file in (*store.kept.glob("*"), *store.sessions.glob("*/*.tmp")):
                if _age(file) > (KEPT_DAYS if file.parent == store.kept else 1) * _DAY:
                    file.unlink(missing_ok=True)
            sizes = _sizes(store)
            in_use = _blobs_in_use(store, sizes)
            _remove(store, sizes.keys() - in_use, time.time() - _RECENT)  # a recent one may be about to be named
    except (CheckpointError, OSError) as error:
        log.info("Checkpoints were not pruned: %s", error)


def delete_checkpoints(data_dir: Path, session_id: str) -> None:
    """Remove a deleted session's records, and the contents that only they used. What undo set aside stays."""
    store = ContentStore(data_dir)
    folder = store.session_folder(session_id)
    try:
        own = _named_in(folder.glob("*.*"))
        last_used = max((each.stat().st_ctime for each in folder.glob("*")), default=0)
        shutil.rmtree(folder, ignore_errors=True)
        if own:
            _remove(store, own - _blobs_in_use(store, {}), last_used)
    except (CheckpointError, OSError) as error:
        shutil.rmtree(folder, ignore_errors=True)
        log.info("A deleted session's checkpoints are left for the next pruning: %s", error)


def move_checkpoints(data_dir: Path, session_id: str, old: Path, new: Path) -> None:
    """The project's folder has been moved. The session's records and what undo set aside there follow it."""
    store = ContentStore(data_dir)
    # Each as it starts a JSON string, so without the closing quote.
    names = {json.dumps(str(form(old)))[:-1]: json.dumps(str(form(new)))[:-1] for form in (real_path, Path)}
    pattern = re.compile(f'({"|".join(map(re.escape, names))})(?=["/\\\\])')
    try:
        for file in (*store.session_folder(session_id).glob("*.jsonl"), *store.kept.glob("*.jsonl")):
            status, text = file.stat(), file.read_text("utf-8")
            if (moved := pattern.sub(lambda match: names[match[0]], text)) != text:
                write_atomically(file, moved.encode())
                os.utime(file, (status.st_atime, status.st_mtime))
    except OSError as error:
        log.warning("Checkpoints still name the old folder: %s", error)


def _blobs_in_use(store: ContentStore, sizes: dict[str, int]) -> set[str]:
    """Also drops the records and snapshots that are too old, and the oldest once the newer ones fill the total."""
    # Each kind is read before the next: a content leaves a snapshot only once the journal names it.
    users = [(_age(file), file, _named_in([file])) for file in store.sessions.glob("*/*.snapshot")]
    for files in map(journal.files_in, store.sessions.glob("*")):
        ages = accumulate(map(_age, files), max)  # each is as old as the next one, though undo updates its time
        users += [(age, file, _named_in([file])) for age, file in zip(ages, files, strict=True)]
    in_use, total, names = set[str](), 0, set[str]()
    for age, user, blobs in sorted(users, key=lambda user: user[0]):
        is_record = user.suffix == ".jsonl"
        # A project's newest snapshot saves the next one much reading. Any other only finds a command's changes.
        is_spare = not is_record and user.name in names and age > _HOUR
        total += 0 if is_spare else sum(sizes.get(blob, 0) for blob in blobs - in_use)
        is_wanted = not is_spare and (total <= MAX_TOTAL_BYTES or not names or age < _RECENT)
        names.add(user.name)
        records = map(journal.read, [user] if is_record else journal.files_in(user.parent))
        if age < MAX_AGE_DAYS * _DAY and (is_wanted or any(record.running for record in records)):
            in_use |= blobs
        elif is_record:
            journal.prune(user)
        else:
            with locked(user.with_name("lock")):
                if _age(user.with_name("claimed"), math.inf) < _RECENT:
                    in_use |= blobs
                    continue
                user.unlink(missing_ok=True)
                if not any(user.parent.glob("*.snapshot")):
                    shutil.rmtree(user.with_name("borrowed"), ignore_errors=True)
    return in_use | _named_in([*store.kept.glob("*"), *store.projects.glob("*/*")])


def _named_in(files: Iterable[Path]) -> set[str]:
    blobs: set[str] = set()
    for file in files:
        with suppress(FileNotFoundError):
            if file.suffix == ".snapshot":
                blobs.update(blob for copies, _ in saved_entries(file).values() for blob in copies.split())
            else:
                blobs.update(map(bytes.decode, _BLOB.findall(file.read_bytes())))
    return blobs


def _sizes(store: ContentStore) -> dict[str, int]:
    sizes = {}
    for file in store.contents.glob("??/*"):
        with suppress(FileNotFoundError):
            sizes[file.parent.name + file.name] = file.stat().st_size
    return sizes


def _remove(store: ContentStore, blobs: Iterable[str], older_than: float) -> None:
    for path in map(store.path_of, blobs):
        with suppress(OSError):
            if os.stat(path).st_mtime <= older_than:
                os.unlink(path)


def _age(path: Path, if_missing: float = 0) -> float:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime
    return if_missing
