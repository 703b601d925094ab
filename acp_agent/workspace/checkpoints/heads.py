"""Follows the HEAD of the user's repositories, which undo never moves. Everything here blocks."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.git import PrivateGit
from acp_agent.workspace.checkpoints.steps import Head
from acp_agent.workspace.files.disk import Stamp, stamp
from acp_agent.workspace.repository import git_folders


class HeadPosition(NamedTuple):
    head: Head
    log_size: int  # of the reflog, which tells how HEAD moves on from here


class Heads:
    def __init__(self, git: PrivateGit) -> None:
        self._git = git
        self._known: dict[Path, tuple[list[Stamp | None], Head]] = {}

    def position(self, top: Path) -> HeadPosition | None:
        """None if there is no repository. Git is asked only when one of the files that place HEAD has changed."""
        own, shared = git_folders(top)
        files = (own / "HEAD", own / "logs/HEAD", shared / "refs/heads", shared / "reftable/tables.list")
        stamps = [stamp(file) for file in files]
        if stamps[0] is None:
            return None
        if top not in self._known or self._known[top][0] != stamps:
            branch = self._ask(top, "symbolic-ref", "--short", "HEAD").strip()
            self._known[top] = stamps, Head(top, branch, self._ask(top, "rev-parse", "--verify", "HEAD").strip())
        return HeadPosition(self._known[top][1], stamps[1][1] if stamps[1] else 0)

    def checked_out(self, old: HeadPosition, new: Head) -> dict[Path, str]:
        """The files that git itself replaced as it moved HEAD, with their old blobs. A new commit replaces none."""
        with suppress(OSError), (git_folders(new.top)[0] / "logs/HEAD").open("rb") as log:
            log.seek(old.log_size)
            if (moves := log.readlines()) and all(b"\tcommit" in move for move in moves):
                return {}
        tree = old.head.commit or self._ask(new.top, "hash-object", "-t", "tree", "--stdin").strip()
        records = self._ask(new.top, "diff-tree", "-z", "-r", "--no-renames", tree, new.commit).split("\0")[:-1]
        return {new.top / name: details.split()[2] for details, name in zip(records[::2], records[1::2], strict=True)}

    def _ask(self, top: Path, *arguments: str) -> str:
        with suppress(CheckpointError):
            return os.fsdecode(self._git.at(git_folders(top)[0], top).run(*arguments))
        return ""
