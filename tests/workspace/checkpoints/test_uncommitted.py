import os

import pytest

from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.uncommitted import uncommitted_changes


async def changes(project, folder="."):
    found = await uncommitted_changes(project.dir / folder, project.environ)
    return {os.path.relpath(path, project.dir): (old, new) for path, old, new in found}


async def test_staged_unstaged_and_new_files_are_compared_with_head_and_the_index_is_only_read(project):
    project.sh("git init -q; mkdir sub; for f in staged 'sub/a b' gone same uncached; do echo old > \"$f\"; done")
    project.sh("echo ignored > .gitignore; git add .; git commit -qm one; git rm -q --cached uncached")
    project.sh("echo mid > staged; git add staged; echo new > staged; echo new > 'sub/a b'; rm gone")
    project.sh("echo new > sub/fresh; touch ignored; touch -t 202001010000 same; git init -q nested")
    before = project.tree(project.dir / ".git")
    in_sub = {"sub/a b": ("old\n", "new\n"), "sub/fresh": (None, "new\n")}
    assert await changes(project) == {"staged": ("old\n", "new\n"), "gone": ("old\n", None), **in_sub}
    assert await changes(project, "sub") == in_sub
    assert project.tree(project.dir / ".git") == before


async def test_a_repository_without_commits_is_all_new(project):
    project.sh("git init -q; echo a > a; git add a; echo b > b")
    assert await changes(project) == {"a": (None, "a\n"), "b": (None, "b\n")}


async def test_a_conflict_is_compared_with_our_side(project):
    project.sh("git init -qb main; echo base > a; git add a; git commit -qm a; git checkout -qb side; echo theirs > a")
    project.sh("git commit -qam b; git checkout -q main; echo edited > a; git commit -qam c; git merge side || true")
    old, new = (await changes(project))["a"]
    assert old == "edited\n" and "<<<<<<<" in new


async def test_a_folder_that_is_no_repository_is_refused(project):
    project.environ["GIT_CEILING_DIRECTORIES"] = str(project.dir.parent)
    with pytest.raises(CheckpointError, match="not in a git repository"):
        await changes(project)
