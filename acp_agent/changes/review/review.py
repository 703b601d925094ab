"""Lists what is pending in the files as the user sees them, and carries out decisions."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import anyio
from anyio.to_thread import run_sync

from acp_agent.changes.disk import real_forms, saved_version, status_of
from acp_agent.changes.history import ChangeHistory
from acp_agent.changes.record import FileStep, FolderStep, Version
from acp_agent.changes.repositories import Repositories
from acp_agent.changes.restorer import Restorer
from acp_agent.changes.review.layers import FileLines, Pending, PendingHunk
from acp_agent.changes.review.ledger import Ledger
from acp_agent.changes.store import blob_id
from acp_agent.git.repository import home_folder, project_root
from acp_agent.loop.messages import Note
from acp_agent.prompts import prompt
from acp_agent.workspace.files.disk import FileError
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.reader import offload
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.text.diffs import short_diff

Decision: TypeAlias = Literal["keep", "reject", "change"]
Chosen: TypeAlias = dict[Pending, list[PendingHunk]]
_Ids: TypeAlias = Collection[str] | None  # of hunks
_Paths: TypeAlias = Collection[Path] | None

MAX_QUOTED_LINES = 200  # of each file
MAX_QUOTED_WIDTH = 1000
MAX_QUOTED_CHARACTERS = 8000  # once the hunks have used this up, further files are only named
MAX_NAMED_FILES = 50

_NOT_PENDING = "That change is no longer pending."
_MIXED = "This may hold work of yours, which cannot be told apart from the agent's change."


class Left(NamedTuple):
    """What a decision did not do."""

    reason: str
    path: Path | None = None
    hunk: str | None = None
    mixed: bool | None = None


class ProjectReview:
    def __init__(
        self, history: ChangeHistory, files: Files, environ: Mapping[str, str], tell_model: Callable[[Note], None]
    ) -> None:
        self._history = history
        self._files = files
        self._tell_model = tell_model
        self._deciding = anyio.Lock()
        self._listed: dict[str, Path] = {}  # the file of each hunk, so that deciding one reads no other file
        project = real_path(project_root(files.roots.cwd, home_folder(environ)))
        self.ledger = Ledger(history.store, project, Repositories(history.store, project, environ, files.roots))
        history.listen(self.ledger.record, self.ledger.disown)

    async def pending(self, paths: _Paths = None, texts: Mapping[Path, str] | None = None) -> list[Pending]:
        """With `texts`, those are the only unsaved buffers, and the editor is not asked."""
        listed = await run_sync(self.ledger.look, await self._seen(paths, texts))
        if paths is None:
            self._listed.clear()
        self._listed.update((hunk.id, each.file.real) for each in listed for hunk in each.hunks)
        return listed if paths is None else _at(listed, paths)

    async def affected(self, ids: _Ids, paths: _Paths) -> list[Path] | None:
        """The files whose hunks such a decision may change, with the other ends of moves. None stands for all."""
        named = self._named(ids, paths)
        return None if named is None else list((await run_sync(self.ledger.paths, _reals(named))).values())

    async def decide(
        self, decision: Decision, ids: _Ids = None, paths: _Paths = None, *, comment: str = "", force: bool = False
    ) -> list[Left]:
        """With neither `ids` nor `paths`, about everything."""
        async with self._deciding:
            seen = await self._seen(self._named(ids, paths), None)
            listed = await run_sync(self.ledger.look, seen)
            whole, wanted = set(listed if ids is None and paths is None else _at(listed, paths or ())), set(ids or ())
            whole.update(each for each in listed if each.status == "moved" and each.hunks[0].id in wanted)
            chosen = {each: [h for h in each.hunks if each in whole or h.id in wanted] for each in listed}
            found = {hunk.id for hunks in chosen.values() for hunk in hunks}
            left = [Left(_NOT_PENDING, hunk=each) for each in sorted(wanted - found)]
            folders = (path for path in paths or () if path.is_dir() and not _at(listed, [path]))
            left += [Left("It is a folder. Name the files in it.", path) for path in folders]
            if decision == "keep" and found:
                await run_sync(self.ledger.keep, seen, found)
            if decision == "reject" and found:
                left += [] if force else _hold_back_mixed(chosen)
                await run_sync(self.ledger.will_reject, seen, {h.id for hunks in chosen.values() for h in hunks})
                left += await self._reject({each: hunks for each, hunks in chosen.items() if hunks})
            failed = {each.path for each in left if not each.mixed}
            chosen = {each: hunks for each, hunks in chosen.items() if hunks and each.path not in failed}
            if chosen and (comment or decision != "keep"):
                self._tell_model(await run_sync(self._note, decision, chosen, comment))
            return left

    def _named(self, ids: _Ids, paths: _Paths) -> _Paths:
        if ids is None:
            return paths
        return {*(self._listed[each] for each in ids), *(paths or ())} if self._listed.keys() >= set(ids) else None

    async def _reject(self, chosen: Chosen) -> list[Left]:
        steps = await run_sync(lambda: [step for each in chosen.items() for step in self._steps(*each)])
        folders = [FolderStep(Path(it), None, 0) for each in chosen for layer in each.layers for it in layer.folders]
        report = await Restorer(self._history).take_back(steps, "Reject", folders)
        await run_sync(self.ledger.announce)
        return [Left(f"It was not rejected: {each.reason}.", each.path) for each in report.left_alone]

    def _steps(self, pending: Pending, hunks: Sequence[PendingHunk]) -> Iterator[FileStep]:
        """The hunks as steps that the agent might have made just now."""
        file, before = pending.file, self.ledger.stored(pending.without(hunks), pending)
        if pending.sources and (hunks[0].note or pending.status == "deleted"):
            yield FileStep(pending.sources[-1].path, pending.sources[-1].real, before, None)
            before = None
        yield FileStep(file.path, file.real, before, self.ledger.stored(pending.now))

    async def _seen(self, paths: _Paths, texts: Mapping[Path, str] | None) -> dict[Path, FileLines]:
        async def read(real: Path, path: Path) -> None:
            seen[real] = await self._read(real, path if real_path(path) == real else real, given)

        seen, given = dict[Path, FileLines](), texts and {real_path(path): text for path, text in texts.items()}
        async with anyio.create_task_group() as tasks:
            for real, path in (await run_sync(self.ledger.paths, None if paths is None else _reals(paths))).items():
                tasks.start_soon(read, real, path)
                await anyio.lowlevel.checkpoint()  # small files are read without a thread, and there may be thousands
        return seen

    async def _read(self, real: Path, path: Path, texts: Mapping[Path, str] | None) -> FileLines:
        with suppress(FileError, UnicodeError):
            seen = await (self._files.look(path) if texts is None else self._files.as_reported(path, texts.get(real)))
            if seen.disk and seen.document and not real.is_symlink():
                data = seen.document.encode()
                return await offload(len(data), FileLines.of, path, Version(blob_id(data), seen.disk.mode), data)
        with suppress(OSError):
            version = await run_sync(saved_version, self._history.store, real, status_of(real))
            return await run_sync(self.ledger.content, path, version)
        return FileLines()

    def _note(self, decision: Decision, chosen: Chosen, comment: str) -> Note:
        parts, budget = [prompt(f"review/{decision}")], MAX_QUOTED_CHARACTERS
        files = self._files
        files.masker.refresh()
        for pending, hunks in list(chosen.items())[:MAX_NAMED_FILES]:
            name = files.roots.display(pending.path)
            parts.append(f"{name} ({hunks[0].note or pending.status}): {len(hunks)} of {len(pending.hunks)}")
            if budget > 0 and not files.is_private(pending.path):  # the model may change a file that it may not read
                old, new = (files.masker.mask_all(it.shown(it.lines)) for it in (pending.without(hunks), pending.now))
                diff = short_diff(name, old, new, max_lines=MAX_QUOTED_LINES, max_width=MAX_QUOTED_WIDTH)
                parts.append(diff[:MAX_QUOTED_CHARACTERS])
                budget -= len(diff)
        if len(chosen) > MAX_NAMED_FILES:
            parts.append(f"And {len(chosen) - MAX_NAMED_FILES} more files.")
        return Note("review", "\n\n".join(parts + [prompt("review/comment", comment=comment)] * bool(comment)))


def _reals(paths: Collection[Path]) -> set[Path]:
    return {real for path in paths for real in real_forms(path)}


def _at(listed: Sequence[Pending], paths: Collection[Path]) -> list[Pending]:
    reals = _reals(paths)
    return [each for each in listed if any(file.real in reals for file in (each.file, *each.sources))]


def _hold_back_mixed(chosen: Chosen) -> Iterator[Left]:
    for pending, hunks in chosen.items():
        yield from (Left(_MIXED, pending.path, hunk.id, mixed=True) for hunk in hunks if hunk.is_mixed)
        chosen[pending] = [hunk for hunk in hunks if not hunk.is_mixed]
