"""Tells the model how the project stands when a session begins: the branch, changed files, commits and top level."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from acp_agent.git.changes import possibly_unchanged
from acp_agent.git.repository import project_root
from acp_agent.git.runner import Git, GitError
from acp_agent.prompts import prompt
from acp_agent.shortening import as_many_as_fit
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots

MAX_LIST_CHARACTERS = 300
COMMITS = 4


def describe_project(roots: Roots, environ: Mapping[str, str], hides: Callable[[Path], bool]) -> str:
    """About a kilobyte. Blocks on git and the disk."""
    lines: list[str] = []
    home = environ.get("HOME")
    top = project_root(roots.cwd, Path(home) if home else None)
    if os.path.exists(top / ".git"):
        env = {name: value for name, value in environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_DIR": str(top / ".git"), "GIT_WORK_TREE": str(top)}
        with suppress(GitError):
            git = Git(find_program("git", environ, roots), top, env).without_filters()
            header, *entries = git.records("status", "--porcelain", "--branch", "--no-renames", "--ignore-submodules")
            touched = possibly_unchanged(git, [entry[3:] for entry in entries if entry.startswith(" M")])
            paths = {top / entry[3:]: entry for entry in entries if entry[3:] not in touched}
            changed = [f"{each[:2].strip()} {roots.display(path)}" for path, each in paths.items() if not hides(path)]
            lines += [f"Branch: {header[3:123]}", f"The user's uncommitted files: {_listing(changed) or 'none'}"]
            if unsure := [roots.display(top / name) for name in sorted(touched) if not hides(top / name)]:
                lines.append(f"Perhaps changed too (git stores them through a filter): {_listing(unsure)}")
            commits = git.records("log", f"-{COMMITS}", "--format=%h %s")
            lines += ["Last commits:", *(f"- {commit[:80]}" for commit in commits)]
    with suppress(OSError), os.scandir(roots.cwd) as found:
        entries = sorted((each.name + "/" * each.is_dir() for each in found), key=lambda name: (name[0] == ".", name))
        if names := [name for name in entries if name != ".git/" and not hides(roots.cwd / name)]:
            lines.append(f"Top level: {_listing(names)}")
    text = "\n".join("".join(each if each.isprintable() else "?" for each in line) for line in lines)
    return prompt("session/overview", overview=text) if text else ""


def _listing(names: list[str]) -> str:
    return as_many_as_fit(names, MAX_LIST_CHARACTERS)
