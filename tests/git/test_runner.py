"""Wherever the agent runs git unasked, no program that the repository names is run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from acp_agent.changes.repositories import Heads, Repositories
from acp_agent.changes.store import ContentStore
from acp_agent.commands.printed_files import GitListing
from acp_agent.git.changes import repository_changes
from acp_agent.git.runner import Git
from acp_agent.session.prefix import describe_project
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.sandbox.git import GitQueries

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the repository's programs are shell scripts")

GIT = Path(shutil.which("git"))
SETTINGS = (
    "core.fsmonitor", "core.pager", "gpg.program", "diff.external", "diff.x.textconv", "filter.x.clean",
    "filter.a=b.clean",
)  # fmt: skip


def overview(top, environ):
    return "M a.txt" in describe_project(Roots(top), environ, lambda path: False)


def permissions(top, environ):
    return top / "a.txt" in GitListing("printed", top, ("diff",)).files(Git(GIT, top, environ))


def review(top, environ):
    return [new for _, _, new in repository_changes(Git(GIT, top, environ)).files] == [b"newer\n"]


def undo(top, environ):
    git = Repositories(ContentStore(top.parent), top.parent / "checkpoints/session", environ, Roots(top))
    is_ignored = git.ignored(str(top), [f"{top}/a.txt"]) or git.untracked(str(top), [f"{top}/a.txt"])
    _, sizes = git.borrow(str(top))
    return Heads(git).head(top).branch == "main" and sizes.keys() == {".gitattributes"} and not is_ignored


def sandbox(top, environ):
    index = GitQueries(GIT, environ, top.parent).index_assuming_unchanged(top, [top / "a.txt"])
    return index.read_bytes() != (top / ".git/index").read_bytes()


@pytest.mark.parametrize("gives_right_answer", [overview, permissions, review, undo, sandbox])
def test_no_program_of_the_repository_runs_and_its_index_stays(tmp_path, gives_right_answer):
    top, ran, program = tmp_path / "project", tmp_path / "ran", tmp_path / "program"
    environ = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}

    def git(*words):
        subprocess.run([GIT, *words], cwd=top, env=environ, check=True, capture_output=True)

    top.mkdir()
    program.write_text(f"#!/bin/sh\n: > {ran}\nexit 1\n")
    program.chmod(0o755)
    for name in ("a.txt", "b.txt", "c.md"):
        (top / name).write_text("old\n")
    (top / ".gitattributes").write_text("*.txt filter=x diff=x\n*.md filter=a=b\n")
    git("init", "-b", "main")
    git("add", ".")
    git("-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "one")
    for name in SETTINGS:
        git("config", name, str(program))
    (top / ".git/hooks").mkdir(exist_ok=True)
    shutil.copy(program, top / ".git/hooks/post-index-change")
    (top / "a.txt").write_text("newer\n")
    os.utime(top / ".git/index", (1, 1))  # git reads every file that is newer than its index
    index = (top / ".git/index").read_bytes()

    assert gives_right_answer(top, environ)
    assert not ran.exists()
    assert (top / ".git/index").read_bytes() == index
    git("status")
    assert ran.exists()
