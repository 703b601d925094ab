"""Finds the repository that holds a folder, without running git."""

import os
from collections.abc import Mapping
from pathlib import Path


def repository_root(folder: Path, *, git_only: bool = False) -> Path | None:
    """The nearest folder, from this one upwards, that is the top of a git, Mercurial or Jujutsu repository."""
    marks = (".git",) if git_only else (".git", ".hg", ".jj")
    return next((top for top in (folder, *folder.parents) if any(os.path.exists(top / mark) for mark in marks)), None)


def home_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or environ.get("USERPROFILE") or os.path.expanduser("~"))


def project_root(cwd: Path, home: Path | None = None) -> Path:
    """The repository's root, else the cwd. A repository of dotfiles at `home` holds every download, so it is none."""
    root = repository_root(cwd) or cwd
    real_home = Path(os.path.realpath(home or os.path.expanduser("~")))
    return cwd if real_home.is_relative_to(os.path.realpath(root)) else root


def project_folders(cwd: Path, home: Path | None = None) -> list[Path]:
    """From the cwd up to the project's root."""
    root = project_root(cwd, home)
    return [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(root)]


def git_folders(root: Path) -> tuple[Path, Path]:
    """A checkout's own git folder, and the one that it shares with other worktrees. `.git` may point to them."""
    git_dir = _follow(root / ".git", "gitdir:") or root / ".git"
    return git_dir, _follow(git_dir / "commondir") or git_dir


def is_large_repository(root: Path) -> bool:
    """Whether it tracks more than a few thousand files, going by the size of its index."""
    try:
        return (git_folders(root)[0] / "index").stat().st_size > 2**18
    except OSError:
        return False


def exclude_file(root: Path) -> Path:
    return git_folders(root)[1] / "info" / "exclude"


def _follow(pointer: Path, prefix: str = "") -> Path | None:
    if not os.path.isfile(pointer):
        return None
    try:
        with pointer.open("rb") as file:
            line = os.fsdecode(file.readline(4096))
    except OSError:
        return None
    return pointer.parent / line.removeprefix(prefix).strip() if line.startswith(prefix) and "\0" not in line else None
