"""The session's folders as they were last seen, with a stored content for each file. Everything here blocks.

`refresh` brings the snapshot up to date and says what has changed. It reads a file only if its stamp has changed. It
skips a folder if the watcher has heard nothing, except after a wait so long that nobody would notice a walk. Where git
does not hold every file it still compares stamps, since the watcher is deaf to memory maps. The snapshot is also saved
in a file, one entry for each listing, so that a later process can still find what a command did after a kill.
"""

import errno
import marshal
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from acp_agent.changes.disk import may_be_mapped, store_content
from acp_agent.changes.repositories import BORROWED, Loan, Repositories, git_name
from acp_agent.changes.store import BLOCK_BYTES, ContentStore
from acp_agent.changes.walk import NO_FOLDER, Folder, Tree
from acp_agent.git.repository import exclude_file, git_folders, is_large_repository, repository_root
from acp_agent.shortening import short_hash
from acp_agent.workspace.files.disk import Stamp, stamp, write_atomically
from acp_agent.workspace.roots import real_path

BUDGET_BYTES = 2**30  # for all that has to be copied
LARGE_FILE_BYTES = 2**20  # such files may fill three quarters of the budget, so that source files still fit
MIN_BORROWED_BYTES = 2**20  # less is copied sooner than git would answer
WALK_SECONDS = 60.0  # the watcher is believed for at most this long after a walk
_SECONDS_PER_FILE = 4e-6  # of a walk; a folder costs as much as eight files
_FIELDS = attrgetter("mode", "inode", "files", "blobs", "fresh", "folders", "skipped")

# A changed folder's path, old listing and new listing. A borrowed content in the old may yet equal that in the new.
Relisted = tuple[str, Folder, Folder]


class TreeSnapshot:
    """After an exception, make a new one."""

    def __init__(self, roots: Sequence[Path], store: ContentStore, repositories: Repositories) -> None:
        """The roots are real paths."""
        self._store = store
        self._git = repositories
        self._file = repositories.session_folder / f"{short_hash(str(sorted(map(str, roots))))}.snapshot"
        self._written = stamp(self._file)
        self._entries = 0  # in the file; 0 until this object has written it
        self._walked_at = 0.0
        self._copied: set[str] = set()  # folders with a file that git does not hold
        self._unsaved: set[str] = set()
        self._rules: list[Stamp | None] | None = None  # of the files that say what git ignores and tracks
        self.tree = Tree(dict(map(self._with_top, roots)), str(real_path(store.data_dir)), repositories)
        self.tree.folders = _load(self._file)
        self.seen_at = self._file.stat().st_mtime if self.tree.folders else 0.0  # 0 if there is nothing to compare with

    def is_outdated(self) -> bool:
        """Whether its file has been pruned, and its contents with it, or another process has used the session."""
        return stamp(self._file) != self._written

    def refresh(self, suspects: Collection[Path], *, only: bool, may_borrow: bool) -> list[Relisted]:
        """The folders of the `suspects` are listed whatever the watcher says, and with `only` no others."""
        tree, started, is_new = self.tree, time.time(), not self.seen_at
        dirty, reconsider = set(map(tree.nearest, set(map(os.path.dirname, suspects)))), False
        if not only or self._rules is None:
            changed, rules = tree.watcher.changed(), self._stamps_of_rules()
            if changed is None or self._is_walk_due(suspects, in_command=not may_borrow):
                changed, self._walked_at = set(tree.folders), started
            dirty.update(tree.roots, changed, filter(tree.has_changed_files, self._copied - changed))
            if reconsider := rules != self._rules:
                dirty.update(path for path, folder in tree.folders.items() if folder.skipped)
            self._rules, self.seen_at = rules, started
        with ThreadPoolExecutor(2) as pool:
            # A large repository is asked at once, so that git works while we list.
            early = {top for top in tree.roots.values() if is_new and is_large_repository(Path(top))}
            loans = {top: pool.submit(self._git.borrow, top) for top in early}
            tree.remembered = self._copies_of_another_session() if is_new else {}
            earlier = tree.walk(dirty, started, reconsider=reconsider)
            listed = {path: tree.folders[path] for path in earlier if path in tree.folders}
            if may_borrow or is_new:
                self._borrow(listed, loans, pool)
        self._copy(listed)
        self._copied.difference_update(earlier)
        for path, folder in listed.items():
            if not all(blob.startswith(BORROWED) for blob in set(folder.blobs.values())):
                self._copied.add(path)
        replaced = {path: old for path, old in earlier.items() if old != listed.get(path, NO_FOLDER)}
        self._unsaved.update(replaced)
        return [] if is_new else list(self._relisted(replaced))

    def save(self) -> None:
        """Call it once the differences are in the journal, since it forgets the contents from before them."""
        if self.is_outdated() or not 0 < self._entries < 2 * len(self.tree.folders) + 100:
            self._store.make_folder(self._file.parent)
            write_atomically(self._file, b"".join(map(self._entry, self.tree.folders)), sync=False)
            self._entries = len(self.tree.folders)
        else:
            with self._file.open("ab") as stream:
                stream.writelines(map(self._entry, self._unsaved))
            self._entries += len(self._unsaved)
        os.utime(self._file, (self.seen_at, self.seen_at))
        self._written, self._unsaved = stamp(self._file), set()

    def _is_walk_due(self, suspects: Iterable[Path], *, in_command: bool) -> bool:
        """The watcher is deaf to new hard links. A folder outside may be a copy that `cp -al` has made of them."""
        cost = _SECONDS_PER_FILE * sum(8 + len(folder.files) for folder in self.tree.folders.values())
        if not 0 <= time.time() - self._walked_at < min(WALK_SECONDS, 300 * cost):
            return True
        outside = (path for path in suspects if not self.tree.covers(path / "any"))
        return in_command and (time.time() - self.seen_at > 15 * cost or any(map(os.path.isdir, outside)))

    def _with_top(self, root: Path) -> tuple[str, str]:
        """Its ignore rules start at the top of its repository, unless that ignores the root itself."""
        top = repository_root(root, git_only=True) or root
        return str(root), str(root if top != root and self._git.ignored(str(top), [str(root)]) else top)

    def _entry(self, path: str) -> bytes:
        folder = self.tree.folders.get(path, NO_FOLDER)
        return marshal.dumps((path, " ".join(folder.copies().values()), marshal.dumps(_FIELDS(folder))))

    def _stamps_of_rules(self) -> list[Stamp | None]:
        tops = map(Path, self.tree.roots.values())
        files = ((git_folders(top)[0] / "index", exclude_file(top), top / ".gitignore") for top in tops)
        return [stamp(file) for each in files for file in each]

    def _copies_of_another_session(self) -> dict[str, Folder]:
        """They only save reading those files again."""
        folders = {}
        with suppress(OSError, ValueError):
            newest = max(self._store.sessions.glob(f"*/{self._file.name}"), key=os.path.getmtime)
            folders = _load(newest, with_copies=True)
        for folder in folders.values():
            folder.blobs = {name: blob for name, blob in folder.copies().items() if self._store.has(blob)}
        return folders

    def _borrow(self, listed: Mapping[str, Folder], loans: dict[str, Future[Loan]], pool: ThreadPoolExecutor) -> None:
        """Let git stand in for each unread file, if it holds its bytes."""
        groups = defaultdict(list)
        for path, folder in listed.items():
            if len(folder.blobs) < len(folder.files):
                groups[self.tree.top_of(path)].append((path, folder))
        for top, group in groups.items():
            costs = (_cost(folder.size(name)) for _, folder in group for name in folder.unread() - folder.fresh)
            if top not in loans and sum(costs) >= MIN_BORROWED_BYTES:
                loans[top] = pool.submit(self._git.borrow, top)
        for top, loan in loans.items():
            blob, sizes = loan.result()
            for path, folder in groups[top]:
                prefix, unread = git_name(top, os.path.join(path, "")), folder.unread() - folder.fresh
                for name, (_, _, size) in folder.files.items():
                    if name in unread and sizes.get(prefix + name) == b"%d" % size and not may_be_mapped(size):
                        folder.blobs[name] = blob

    def _copy(self, listed: Mapping[str, Folder]) -> None:
        """The unread files, the smallest first, for as long as the budget lasts."""
        queue = sorted((each.size(name), path, name) for path, each in listed.items() for name in each.unread())
        budget, used = BUDGET_BYTES, 0
        if sum(_cost(size) for size, _, _ in queue) > LARGE_FILE_BYTES:
            for folder in self.tree.folders.values():
                used += sum(_cost(folder.size(name)) for name in folder.copies())
            self._store.make_folder(self._store.contents)
            budget = min(budget, used + shutil.disk_usage(self._store.contents).free // 2)
        for size, path, name in queue:
            folder, cost, file = listed[path], _cost(size), os.path.join(path, name)
            # A large database may change with every command, and pruning waits for the next prompt.
            has_room = used + cost <= budget * 3 // 4 and self._store.bytes_added + cost <= 2 * BUDGET_BYTES
            folder.blobs[name] = ""
            if used + cost <= budget if size <= LARGE_FILE_BYTES else has_room:
                try:
                    folder.blobs[name] = store_content(self._store, file, folder.files[name][1], size)
                except OSError as error:
                    if error.errno in (errno.ENOSPC, errno.EDQUOT):
                        raise
                    if not os.path.lexists(file):
                        del folder.files[name], folder.blobs[name]
                used += cost

    def _relisted(self, replaced: Mapping[str, Folder]) -> Iterator[Relisted]:
        taken_in: set[str] = set()  # folders that were skipped until now, whose files were there all along
        for path, old in sorted(replaced.items()):
            parent, name = os.path.split(path)
            if old is NO_FOLDER and (parent in taken_in or name in replaced.get(parent, NO_FOLDER).skipped):
                taken_in.add(path)
            else:
                yield path, old, self.tree.folders.get(path, NO_FOLDER)


def saved_entries(file: Path) -> dict[str, tuple[str, bytes]]:
    """For each folder, the ids of its copies and its listing. Marshal writes several times faster than JSON."""
    entries = {}
    with suppress(FileNotFoundError, EOFError, ValueError, TypeError), file.open("rb") as stream:
        while True:
            path, copies, listing = marshal.load(stream)
            entries[path] = copies, listing
    return entries


def _load(file: Path, *, with_copies: bool = False) -> dict[str, Folder]:
    entries = ((path, listing) for path, (copies, listing) in saved_entries(file).items() if copies or not with_copies)
    with suppress(EOFError, ValueError, TypeError):
        folders = {path: Folder(*marshal.loads(listing)) for path, listing in entries}
        return {path: folder for path, folder in folders.items() if folder != NO_FOLDER}
    return {}


def _cost(size: int) -> int:
    return max(size, BLOCK_BYTES)
