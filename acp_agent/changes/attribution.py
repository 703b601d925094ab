"""Turns the differences between two snapshots into facts: who changed each file, and what undo must spare.

A snapshot shows that a file changed while a command ran, and not who wrote it. The command is taken for the writer only
where a mistake can cost nothing, or where its line names the file as written. Everything here blocks.
"""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from acp_agent.changes.journal import Fact, Loss
from acp_agent.changes.record import CommandFacts, FileStep, FolderStep, LeftAlone, as_path, same_content
from acp_agent.changes.snapshot import Relisted
from acp_agent.changes.store import ContentStore
from acp_agent.changes.walk import Tree
from acp_agent.workspace.files.freshness import CLOCK_LAG_SECONDS
from acp_agent.workspace.text.merge import revert

_MAX_WATCHED_ENTRIES = 20  # in a folder; one that goes missing is enough

_CHANGED = "a command changed it, and it has no checkpoint, being very large or unreadable"
_OUTGROWN = "a command made it too large for a checkpoint; `/restore` has it as it was before"
_REMOVED = "a command removed it, and it has no checkpoint"
_REMOVED_REPOSITORY = "a command removed this repository, and its history cannot be brought back"
_NEW_REPOSITORY = "a command made this repository"
_MOVED_HERE = "a command may have moved it here from a place that has no checkpoint, so it may be the only copy"
CHECKED_OUT = "git changed it when it moved HEAD, so taking it back would leave the branch incomplete"
SAVED = "you saved it while a command ran"
_MAYBE_SAVED = "it had unsaved text, which you may have saved while a command ran"


class Circumstances(NamedTuple):
    """What else is known about the time between the two snapshots."""

    started: float
    command: CommandFacts  # with real paths
    in_background: bool
    checked_out: Mapping[Path, str]  # by git, each with its id in the commit that HEAD left
    unsaved: Mapping[Path, bytes]  # what the editor's buffers held
    saved: Path | None  # as the editor reported
    others: Mapping[Path, Sequence[FileStep]]  # of other sessions


def changed_files(found: Iterable[Relisted]) -> Iterator[FileStep]:
    """Their versions may be borrowed, or have no copy."""
    for path, old, new in found:
        differing = (old.files.items() ^ new.files.items()) | (old.blobs.items() ^ new.blobs.items())
        for name in sorted({name for name, _ in differing}):
            real = as_path(os.path.join(path, name))
            stamp = new.files[name][0] if name in new.files and name not in new.fresh else 0
            yield FileStep(real, real, old.version(name), new.version(name), stamp=stamp)


def covered(changed: Sequence[FileStep], tree: Tree, written: Collection[Path], store: ContentStore) -> list[FileStep]:
    """The real changes of which both versions have a copy."""
    steps = [step for step in changed if step.before != step.after and all(each.blob for each in step.versions)]
    ignored = tree.ignored(str(step.real) for step in steps)

    def is_growing_log(step: FileStep) -> bool:
        """That of a test run or a server should not make each prompt one that changed files."""
        if not (step.is_ignored and step.real.suffix == ".log" and step.after) or step.real in written:
            return False
        return store.get(step.after.blob).startswith(store.get(step.before.blob) if step.before else b"")

    marked = (step._replace(is_ignored=True) if str(step.real) in ignored else step for step in steps)
    return [step for step in marked if not is_growing_log(step)]


def attributed(
    steps: Sequence[FileStep], found: Sequence[Relisted], known: Circumstances, store: ContentStore
) -> list[FileStep]:
    """Each step with its writer and its risk, less what the user or another session is known to have done."""
    replaced = {step.before.blob for step in steps if step.before}
    removed = {step.before.blob for step in steps if step.before and not step.after}
    new_folders = {Path(path) for path, old, _ in found if old.mode is None} & known.command.written
    words = set(re.findall(r"[^\s'\"`/\\;&|<>(),=]+", known.command.text))

    def is_named(step: FileStep) -> bool:
        if step.real in known.command.written:
            return True
        # The line spells the name of a file that did not exist, or writes to a folder that did not.
        return step.before is None and (step.real.name in words or any(map(step.real.is_relative_to, new_folders)))

    def with_writer(step: FileStep) -> FileStep:
        has_new_content = step.after and step.after.blob not in removed and not same_content(step.before, step.after)
        if is_named(step) or not (has_new_content or known.in_background):
            return step._replace(writer="command", risk=risk(step))
        return step._replace(writer="background" if known.in_background else "unknown", risk=risk(step))

    def risk(step: FileStep) -> str:
        if step.real == known.saved:
            return SAVED
        if (committed := known.checked_out.get(step.real)) and _replaces_git_object(store, step, committed):
            return CHECKED_OUT  # otherwise git overwrote uncommitted work
        if step.after and step.after.blob not in replaced and _is_older(step.real, known.started):
            return _MOVED_HERE
        return _MAYBE_SAVED if _may_hold_typing(store, step, known.unsaved.get(step.real)) else ""

    own: list[FileStep] = []
    for whole in steps:
        if whole.real in known.unsaved and whole.after and store.get(whole.after.blob) == known.unsaved[whole.real]:
            continue  # the user saved the buffer
        # A line that names the file outweighs another session's command that names it too.
        others = [each for each in known.others.get(whole.real, ()) if each.writer == "tool" or not is_named(whole)]
        own += map(with_writer, _without(whole, others))
    return own


def uncovered_files(changed: Iterable[FileStep]) -> Iterator[Fact]:
    for step in changed:
        if step.before and not step.before.blob:
            yield from (LeftAlone(step.real, _CHANGED if step.after else _REMOVED), Loss(step.real))
        elif step.after and not step.after.blob:
            yield LeftAlone(step.real, _OUTGROWN if step.before else _CHANGED)


def folder_facts(found: Iterable[Relisted], command: CommandFacts) -> Iterator[FolderStep | LeftAlone | Loss]:
    """What happened to the folders themselves, and to those that have no checkpoint."""
    for path, old, new in found:
        if old.mode != new.mode:
            yield FolderStep(Path(path), old.mode, new.mode)
        for name in sorted(old.skipped.keys() - {*new.skipped, *new.folders}):
            folder, kind = Path(path, name), old.skipped[name]
            if kind != "cache" or folder in command.mentioned:
                yield LeftAlone(folder, _REMOVED_REPOSITORY if kind == "repository" else _REMOVED)
            if kind != "cache":
                yield Loss(folder)
        for name, kind in new.skipped.items():
            if kind == "repository" and name not in old.skipped:
                yield LeftAlone(Path(path, name), _NEW_REPOSITORY)


def paths_to_watch(mentioned: Iterable[Path], tree: Tree, older_than: float) -> set[Path]:
    """What a command mentions outside the snapshot, and might remove. Newer files are the agent's own scratch files."""
    if paths := {path for path in mentioned if not tree.covers(path / "any") and os.path.lexists(path)}:
        outputs, unwatched = set(tree.skipped("build output", "too large")), tree.skipped("cache", "repository")
        paths = {path for path in paths if not any(map(path.is_relative_to, unwatched))}
        for folder in [path for path in paths if not outputs.isdisjoint((path, *path.parents))]:
            with suppress(OSError), os.scandir(folder) as entries:  # it may be emptied, or made anew
                paths.update(map(Path, islice(entries, _MAX_WATCHED_ENTRIES)))
    return {path for path in paths if not tree.covers(path) and _holds_work(path, older_than)}


def removed_paths(gone: set[Path], facts: Iterable[Fact]) -> Iterator[Fact]:
    """Of the watched paths that are gone, the outermost ones that the facts do not explain."""
    explained = {fact.path for fact in facts if isinstance(fact, FileStep | LeftAlone)}
    for path in sorted(gone - explained):
        if gone.isdisjoint(path.parents) and explained.isdisjoint(path.parents):
            yield from (LeftAlone(path, _REMOVED), Loss(path))


def _without(step: FileStep, others: Sequence[FileStep]) -> list[FileStep]:
    """What happened to the file before, between and after the steps of other sessions."""
    if not others or same_content(others[-1].after, step.before):  # made before our snapshot, though recorded after it
        return [step]
    starts = [step.before, *(each.after for each in others)]
    gaps = zip(starts, [*(each.before for each in others), step.after], strict=True)
    return [step._replace(before=old, after=new, stamp=0) for old, new in gaps if not same_content(old, new)]


def _replaces_git_object(store: ContentStore, step: FileStep, object_id: str) -> bool:
    if step.before is None:
        return True
    data, kind = store.get(step.before.blob), "sha1" if len(object_id) == 40 else "sha256"
    forms = (b"blob %d\0%b" % (len(each), each) for each in (data, data.replace(b"\r\n", b"\n")))  # for autocrlf
    return any(hashlib.new(kind, form, usedforsecurity=False).hexdigest() == object_id for form in forms)


def _may_hold_typing(store: ContentStore, step: FileStep, typed: bytes | None) -> bool:
    if typed is None or not (step.before and step.after):
        return False
    old, new = store.get(step.before.blob), store.get(step.after.blob)
    merged, is_clean = revert(typed, old, new)
    return typed != old and (merged == new or not is_clean)  # if the typing can still be added, it was not saved


def _is_older(path: Path, moment: float) -> bool:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_mtime < moment - (CLOCK_LAG_SECONDS if status.st_mtime_ns % 10**9 else 2.0)
    return False


def _holds_work(path: Path, older_than: float) -> bool:
    with suppress(OSError):
        status = path.lstat()
        has_content = stat.S_ISDIR(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size > 0)
        return has_content and status.st_mtime < older_than
    return False
