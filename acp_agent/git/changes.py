"""Reads changes from the user's repository: uncommitted, or those of a commit, a range or a branch."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acp_agent.git.runner import Git, GitError, nul_separated, object_sizes, read_objects

MAX_FILES = 2000
MAX_SHOWN_BYTES = 2**20

_ABSENT, _LINK, _SUBMODULE = "000000", "120000", "160000"
_MAIN_BRANCHES = ("origin/HEAD", "main", "master", "trunk", "develop")
_RECORDED_SIZE = re.compile(r"([^\0]*)\0.*?size: (\d+).*?\n", re.DOTALL)  # an entry of `ls-files --debug -z`
_Blobs = dict[str, "_Blob | None"]  # by the file's name


class UnknownRevision(GitError):
    """The repository has no such commit, range or branch."""


class _Blob(NamedTuple):
    mode: str
    id: str


class RepositoryChanges(NamedTuple):
    description: str  # such as "the uncommitted changes" or "commit 1a2b3c4"
    files: Iterator[tuple[Path, bytes | None, bytes | None]]  # each with its content before and after, if it exists
    filtered: list[str]  # left out, since only their filter could tell whether they have changed


def repository_changes(git: Git, revision: str | None = None, edited: Collection[Path] = ()) -> RepositoryChanges:
    """The changes in and below git's working directory. Raises GitError, or UnknownRevision.

    Without a revision, they lead from HEAD to the disk, and include staged, unstaged and new files.
    `edited` has the real paths of files that are known to have changed, which git may be unable to tell.
    """
    if b"not a git repository" in git.attempt("rev-parse").stderr:
        raise GitError(f"{git.cwd} is not in a git repository")
    if revision is None:
        old, unstaged = _uncommitted(git.without_filters())
        unsure = [name for name in unstaged if git.cwd.resolve() / name not in edited]
        description, new, filtered = "the uncommitted changes", None, possibly_unchanged(git, unsure)
    else:
        description, base, tip = _resolve(git, revision)
        (old, new), filtered = _blobs_between(git, base, tip), set()
    old = {name: blob for name, blob in old.items() if name not in filtered}
    if len(old) > MAX_FILES:
        advice = "name a smaller range" if revision else "commit or ignore some of them"
        raise GitError(f"more than {MAX_FILES:,} files differ in {description}; {advice}")
    return RepositoryChanges(description, _contents(git, old, new), sorted(filtered))


def possibly_unchanged(git: Git, names: Collection[str]) -> set[str]:
    """Of the files that git calls modified with its filters off, those that may only have been touched.

    Git stores some files through a filter, as with LFS and git-crypt, so their bytes on disk never equal their blob.
    Without running the filter, the only proof of a change is a size other than the one that the index recorded.
    """
    records = git.records("check-attr", "--stdin", "filter", stdin=nul_separated(names)) if names else []
    filters = {name: value for name, value in zip(records[::3], records[2::3], strict=True) if value != "unspecified"}
    if not filters:
        return set()
    configured = {setting.rpartition(".")[0] for setting in git.records("config", "--name-only", "--list")}
    sizes = dict(_RECORDED_SIZE.findall(os.fsdecode(git.run("ls-files", "--debug", "-z"))))
    found = set()
    for name, driver in filters.items():
        with suppress(OSError):
            # The index holds 32 bits of a size, and 0 where git does not know it.
            size, recorded = os.lstat(git.cwd / name).st_size % 2**32, int(sizes.get(name, 0))
            if f"filter.{driver}" in configured and recorded in (0, size):
                found.add(name)
    return found


def link_text(target: bytes) -> bytes:
    return b"(a link to %s)\n" % target


def _resolve(git: Git, revision: str) -> tuple[str, str, str]:
    """A description such as "commit 1a2b3c4", the base and the tip. Raises GitError, or UnknownRevision.

    A commit is compared with its first parent. `A..B` and `A...B` give what B has added since it left A. A branch gives
    what it has added since it left the main branch, and the main branch itself gives what HEAD has added to it.
    """
    if revision.strip(".") and (ends := re.fullmatch(r"(.*?)\.{2,3}(.*)", revision)):
        base, tip = (_commit(git, end or "HEAD") for end in ends.groups())
        return f"the range {revision}", git.ask("merge-base", base, tip) or base, tip
    tip = _commit(git, revision)
    full_name = git.ask("rev-parse", "--symbolic-full-name", revision) if revision not in ("HEAD", "@") else ""
    if full_name.startswith(("refs/heads/", "refs/remotes/")):
        head = _commit(git, "HEAD")
        is_main = re.sub(r"^refs/(heads|remotes/[^/]+)/", "", full_name) in _MAIN_BRANCHES
        # Of the pairs that differ, the first is the likeliest meaning.
        pairs = [(revision, "HEAD")] if is_main else [(main, revision) for main in _MAIN_BRANCHES]
        for base, other in [*pairs, (f"{revision}@{{upstream}}", revision), ("HEAD", revision), (revision, "HEAD")]:
            end = head if other == "HEAD" else tip
            if (start := git.ask("merge-base", base, end)) and start != end:
                return f"the commits of {other} that are not in {base}", start, end
        raise GitError(f"the branch {revision} has no commits of its own; name a commit or a range")
    parent = git.ask("rev-parse", "--verify", f"{tip}^") or git.ask("hash-object", "-t", "tree", "--stdin")
    return f"commit {tip[:7]}", parent, tip


def _commit(git: Git, name: str) -> str:
    if not name.startswith(("-", "^")) and (found := git.ask("rev-parse", "--verify", f"{name}^{{commit}}")):
        return found
    raise UnknownRevision(f"`{name}` is not a commit, a range or a branch of this repository")


def _blob(mode: str, blob_id: str) -> _Blob | None:
    return None if mode in (_ABSENT, _SUBMODULE) else _Blob(mode, blob_id)


def _blobs_between(git: Git, base: str, tip: str) -> tuple[_Blobs, _Blobs]:
    records = git.records("diff-tree", "-r", "--no-renames", "--relative", base, tip)
    old, new = {}, {}
    for details, name in zip(records[::2], records[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = details[1:].split()
        old[name], new[name] = _blob(old_mode, old_id), _blob(new_mode, new_id)
    return old, new


def _uncommitted(git: Git) -> tuple[_Blobs, list[str]]:
    """The blob in HEAD of each file that differs from it, and those of the files that have no new content staged."""
    prefix = os.fsdecode(git.run("rev-parse", "--show-prefix")).rstrip("\r\n")
    options = ("--porcelain=v2", "--untracked-files=all", "--no-renames", "--ignore-submodules=all")
    committed: _Blobs = {}
    staged = {}
    for record in git.records("status", *options, "--", "."):
        if record.startswith("1 "):
            _, _, _, mode, staged_mode, _, blob_id, staged_id, name = record.split(" ", 8)
            staged[name] = blob_id if staged_mode == _ABSENT else staged_id
            committed[name] = _blob(mode, blob_id)
        elif record.startswith("u "):  # a conflict is compared with our side
            _, _, _, _, mode, _, _, _, blob_id, _, name = record.split(" ", 10)
            committed[name] = _blob(mode, blob_id)
        elif record.startswith("? ") and not record.endswith("/"):
            committed.setdefault(record[2:], None)
    known = {blob.id for blob in committed.values() if blob}  # under any name, since a file may have been moved
    unstaged = [name.removeprefix(prefix) for name, blob_id in staged.items() if blob_id in known]
    return {name.removeprefix(prefix): blob for name, blob in committed.items()}, unstaged


def _contents(git: Git, old: _Blobs, new: _Blobs | None) -> Iterator[tuple[Path, bytes | None, bytes | None]]:
    """Without `new`, the later content is read from the disk."""
    ids = {blob.id for blob in (*old.values(), *(new or {}).values()) if blob}
    sizes = {each: int(size) for each, size in zip(ids, object_sizes(git, ids), strict=True) if size.isdigit()}
    small = dict(read_objects(git, ids, MAX_SHOWN_BYTES))

    def stored(blob: _Blob) -> bytes:
        data = small.get(blob.id, _too_large(sizes.get(blob.id, 0)))
        return link_text(data) if blob.mode == _LINK else data

    for name, before in sorted(old.items()):
        with suppress(OSError):
            after = _on_disk(git.cwd.resolve() / name) if new is None else (blob := new[name]) and stored(blob)
            yield git.cwd / name, before and stored(before), after


def _on_disk(path: Path) -> bytes | None:
    if os.path.realpath(path.parent) != str(path.parent):  # its folder has been replaced by a link
        return None
    if path.is_symlink():
        return link_text(os.fsencode(os.readlink(path)))
    if not path.is_file():
        return None
    return path.read_bytes() if (size := path.stat().st_size) <= MAX_SHOWN_BYTES else _too_large(size)


def _too_large(size: int) -> bytes:
    return f"(too large to show: {size:,} bytes)\n".encode()
