"""What undo and redo do around the files themselves: judge the risks, and put folders back. Everything here blocks."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from acp_agent.workspace.checkpoints import journal
from acp_agent.workspace.checkpoints.heads import Heads
from acp_agent.workspace.checkpoints.journal import Entry, PromptRecord
from acp_agent.workspace.checkpoints.object_store import blob_id
from acp_agent.workspace.checkpoints.on_disk import make_folders, remove_if_empty
from acp_agent.workspace.checkpoints.restorer import UndoReport
from acp_agent.workspace.checkpoints.steps import FileStep, FolderStep, LeftAlone, same_content
from acp_agent.workspace.roots import Roots, real_path

_KILLED = (
    "A command of this prompt was cut short before its changes could be recorded, so they cannot be taken back. "
    "Check the files that it may have changed."
)


def steps_to_undo(record: PromptRecord, later: Sequence[PromptRecord], roots: Roots, *, force: bool) -> list[FileStep]:
    """The record's steps, with a risk on each that may hold the only copy of something that was destroyed since."""
    if force:
        return [replace(step, risk="") for step in record.steps]
    lost_later = next((path for each in later for path, _ in each.losses), None)
    killed = any(each.open_commands for each in (record, *later))
    if not (record.losses or lost_later or killed):
        return record.steps
    first = {step.real: step for step in reversed(record.steps)}
    created = {real for real, step in first.items() if step.before is None}
    restorable = {blob_id(b""), *(step.before.blob for step in first.values() if step.before)}

    def risk(index: int, step: FileStep) -> str:
        if step.after is None or step.after.is_link or step.after.blob in restorable:
            return ""
        if same_content(step.before, step.after) or not (step.by_command or step.real in created):
            return ""
        lost = next((path for path, count in record.losses if index < count), None)
        # With only a later prompt's loss or a kill to go on, just the files that a command created count.
        if lost is None and not (step.by_command and step.real in created and (lost_later or killed)):
            return ""
        lost = lost or lost_later
        what = f"`{roots.display(lost)}`" if lost else "something that the interrupted command removed"
        return f"it may hold the only copy of {what}"

    return [replace(step, risk=step.risk or risk(index, step)) for index, step in enumerate(record.steps)]


def restore_folder_modes(record: PromptRecord) -> None:
    """Call before the files are restored, since a changed mode may stand in their way."""
    for step, mode in _folders(record):
        if mode is not None and mode == step.after:
            with suppress(OSError):
                step.path.chmod(step.before)


def finish_undo(record: PromptRecord, report: UndoReport, heads: Heads, *, skip: bool) -> None:
    report.label = record.label
    report.left_alone += record.uncovered.values()
    report.removed += [folder for folder in reversed(record.new_folders) if remove_if_empty(folder)]
    _restore_folders(record, report)
    report.remarks = [*record.remarks, *([_KILLED] if record.open_commands else [])]
    for top, head in record.heads.items():
        if (now := heads.position(top)) and now.head != head:
            report.remarks.append(
                f"Since that prompt, HEAD has moved from {head} to {now.head}. Commits stay as they are, "
                "so what was taken back shows as uncommitted changes."
            )
    report.is_blocked &= not skip
    if not report.is_blocked:
        markers: list[Entry] = ["undone", "held back"] if report.held_back else ["undone"]
        journal.append(record.file, markers)


def finish_redo(record: PromptRecord, report: UndoReport) -> None:
    report.label = record.label
    for folder in record.new_folders:
        if folder.parent.is_dir() and real_path(folder) == folder and not folder.exists():
            folder.mkdir()
            report.restored.append(folder)
    for step, mode in reversed(list(_folders(record))):
        if mode == step.before:
            with suppress(OSError):  # a folder that is not empty stays
                step.path.rmdir() if step.after is None else step.path.chmod(step.after)
    if not report.is_blocked:
        journal.append(record.file, ["redone"])


def _restore_folders(record: PromptRecord, report: UndoReport) -> None:
    left = {folder for each in report.left_alone for folder in each.path.parents}
    removed: list[FolderStep] = []
    made: set[Path] = set()
    for step, mode in _folders(record):
        if step.after is None:
            removed.append(step)
            if mode is None and step.path not in left:  # it was empty, or restoring its files would have made it
                with suppress(OSError):
                    make_folders(step.path)
                    made.add(step.path)
        elif mode == step.before:
            report.restored.append(step.path)
        elif mode is not None:
            report.left_alone.append(LeftAlone(step.path, "its mode has been changed since"))
    report.restored += sorted(folder for folder in made if folder.parent not in made)
    for step in reversed(removed):  # inner ones first, since an outer mode may shut us out
        with suppress(OSError):
            if step.path.is_dir():
                step.path.chmod(step.before)


def _folders(record: PromptRecord) -> Iterator[tuple[FolderStep, int | None]]:
    """The net step of each folder, outer ones first, with its mode now. Skips what a file or link has replaced."""
    net: dict[Path, FolderStep] = {}
    for step in record.folder_steps:
        net[step.path] = replace(net.get(step.path, step), after=step.after)
    real: set[Path] = set()  # resolving each path anew would take quadratic time in a deep tree
    for step in sorted(net.values(), key=lambda step: len(str(step.path))):
        if step.path.parent in real or real_path(step.path.parent) == step.path.parent:
            with suppress(OSError):
                mode = step.path.lstat().st_mode if os.path.lexists(step.path) else None
                if mode is None or stat.S_ISDIR(mode):
                    real.add(step.path)
                    if step.before != step.after:
                        yield step, mode and stat.S_IMODE(mode)
