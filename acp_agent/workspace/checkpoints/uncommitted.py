"""The uncommitted changes in the user's repository, which is never written to."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import anyio

from acp_agent.workspace.checkpoints.changes import MAX_SHOWN_BYTES, Change, ChangeRenderer, link_text
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.git import Git, find_git
from acp_agent.workspace.checkpoints.on_disk import status_of
from acp_agent.workspace.roots import real_path

MAX_FILES = 2000

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_ABSENT, _LINK, _SUBMODULE = "000000", "120000", "160000"


async def uncommitted_changes(cwd: Path, environ: Mapping[str, str]) -> list[Change]:
    """From HEAD to the disk, under `cwd`: staged, unstaged and new files. Raises CheckpointError."""
    return await anyio.to_thread.run_sync(_changes, cwd, environ, abandon_on_cancel=True)


def _changes(cwd: Path, environ: Mapping[str, str]) -> list[Change]:
    env = {name: value for name, value in environ.items() if name not in _REPOSITORY_VARIABLES}
    env |= {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}  # without the first, `git status` rewrites the index
    git = Git(find_git(environ), cwd, env, ("core.fsmonitor=false",))
    try:
        prefix = os.fsdecode(git.run("rev-parse", "--show-prefix")).rstrip("\r\n")
    except CheckpointError as error:
        if "not a git repository" in str(error):
            raise CheckpointError(f"{cwd} is not in a git repository") from None
        raise
    committed = _committed_versions(git)
    if len(committed) > MAX_FILES:
        raise CheckpointError(f"more than {MAX_FILES:,} files are uncommitted; commit or ignore some of them")
    blobs = _read_blobs(git, [version[1] for version in committed.values() if version])
    renderer, real, changes = ChangeRenderer(), real_path(cwd), []
    for name, version in sorted(committed.items()):
        old = None if version is None else link_text(blobs[version[1]]) if version[0] == _LINK else blobs[version[1]]
        with suppress(OSError):
            inside = name.removeprefix(prefix)
            changes.append(renderer.change(cwd / inside, old, _on_disk(real / inside)))
    return [change for change in changes if change.old != change.new]


def _committed_versions(git: Git) -> dict[str, tuple[str, str] | None]:
    """The mode and blob in HEAD of each file that differs from it."""
    options = ("--porcelain=v2", "--untracked-files=all", "--no-renames", "--ignore-submodules=all")
    found: dict[str, tuple[str, str] | None] = {}
    for record in git.records("status", *options, "--", "."):
        if record.startswith("1 "):
            _, _, _, mode, _, _, blob, _, name = record.split(" ", 8)
        elif record.startswith("u "):
            _, _, _, _, mode, _, _, _, blob, _, name = record.split(" ", 10)
        else:
            if record.startswith("? ") and not record.endswith("/"):
                found.setdefault(record[2:], None)
            continue
        if mode != _SUBMODULE:
            found[name] = None if mode == _ABSENT else (mode, blob)
    return found


def _read_blobs(git: Git, blobs: list[str]) -> dict[str, bytes]:
    listing = git.run("cat-file", "--batch-check=%(objectsize)", stdin="\n".join(blobs).encode()).splitlines()
    sizes = {blob: int(size) for blob, size in zip(blobs, listing, strict=True) if size.isdigit()}
    small = [blob for blob, size in sizes.items() if size <= MAX_SHOWN_BYTES]
    output, position = git.run("cat-file", "--batch", stdin="\n".join(small).encode()), 0
    contents = {blob: _too_large(sizes.get(blob, 0)) for blob in blobs}
    for blob in small:
        start = output.index(b"\n", position) + 1
        contents[blob] = output[start : start + sizes[blob]]
        position = start + sizes[blob] + 1
    return contents


def _on_disk(real: Path) -> bytes | None:
    status = status_of(real)
    if status is None:
        return None
    if real.is_symlink():
        return link_text(os.fsencode(os.readlink(real)))
    return real.read_bytes() if status.st_size <= MAX_SHOWN_BYTES else _too_large(status.st_size)


def _too_large(size: int) -> bytes:
    return f"(too large to show: {size:,} bytes)\n".encode()
