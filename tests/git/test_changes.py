import os
import shutil
from pathlib import Path

import pytest

from acp_agent.git.changes import UnknownRevision, repository_changes
from acp_agent.git.runner import Git, GitError
from acp_agent.session.prefix import describe_project
from acp_agent.workspace.roots import Roots
from tests.changes.conftest import Project

VAULT = """
    git init -q; git config filter.vault.clean 'touch "$HOME/ran"; tr a-z n-za-m'
    echo '*.dat filter=vault' > .gitattributes
    mkdir sub; echo private > sub/a.dat; touch -t 201901010000 sub/a.dat; git add .; git commit -qm one
"""


@pytest.fixture
async def project(tmp_path):
    return Project(tmp_path)


def read(project, folder=".", revision=None):
    return repository_changes(Git(Path(shutil.which("git")), project.dir / folder, project.environ), revision)


def changes(project, folder=".", revision=None):
    return {
        os.path.relpath(path, project.dir): (old and old.decode(), new and new.decode())
        for path, old, new in read(project, folder, revision).files
        if old != new
    }


async def test_staged_unstaged_and_new_files_are_compared_with_head_and_the_index_is_only_read(project):
    project.sh("git init -q; mkdir sub; for f in staged 'sub/a b' gone same uncached; do echo old > \"$f\"; done")
    project.sh("echo ignored > .gitignore; git add .; git commit -qm one; git rm -q --cached uncached")
    project.sh("echo mid > staged; git add staged; echo new > staged; echo new > 'sub/a b'; rm gone")
    project.sh("echo new > sub/fresh; touch ignored; touch -t 202001010000 same; git init -q nested")
    before = project.tree(project.dir / ".git")
    in_sub = {"sub/a b": ("old\n", "new\n"), "sub/fresh": (None, "new\n")}
    assert changes(project) == {"staged": ("old\n", "new\n"), "gone": ("old\n", None), **in_sub}
    assert changes(project, "sub") == in_sub
    assert project.tree(project.dir / ".git") == before


async def test_a_repository_without_commits_is_all_new(project):
    project.sh("git init -q; echo a > a; git add a; echo b > b")
    assert changes(project) == {"a": (None, "a\n"), "b": (None, "b\n")}


async def test_a_conflict_is_compared_with_our_side(project):
    project.sh("git init -qb main; echo base > a; git add a; git commit -qm a; git checkout -qb side; echo theirs > a")
    project.sh("git commit -qam b; git checkout -q main; echo edited > a; git commit -qam c; git merge side || true")
    old, new = changes(project)["a"]
    assert old == "edited\n" and "<<<<<<<" in new


async def test_a_folder_that_is_no_repository_is_refused(project):
    project.environ["GIT_CEILING_DIRECTORIES"] = str(project.dir.parent)
    with pytest.raises(GitError, match="not in a git repository"):
        changes(project)


async def test_a_commit_a_range_or_a_branch_gives_its_own_changes(project):
    commit = "add() { mkdir -p sub; echo $1 > sub/$1; git add .; git commit -qm $1; };"
    project.sh(f"{commit} git init -qb main; add a; git switch -qc topic; add b; add c; git switch -q main; add d")
    project.sh("git switch -q topic; echo dirty > sub/c")
    expected = {"HEAD": "c", "HEAD~2": "a", "HEAD~1..HEAD": "c", "main..": "bc", "topic...main": "d"}
    for revision, names in (expected | {"topic": "bc", "main": "bc"}).items():
        assert changes(project, "sub", revision) == {f"sub/{name}": (None, f"{name}\n") for name in names}
    for revision in ("nowhere", "HEAD~9", "main..nowhere", "--all", "..", "^main", "a\0", "HEAD:sub/a"):
        with pytest.raises(UnknownRevision, match="not a commit"):
            changes(project, ".", revision)


async def test_a_folder_that_became_a_link_is_not_followed(project):
    project.sh("git init -q; mkdir sub; echo old > sub/a; git add .; git commit -qm a")
    project.sh('rm -r sub; echo outside > "$HOME/a"; ln -s "$HOME" sub')
    assert changes(project)["sub/a"] == ("old\n", None)


@pytest.mark.parametrize("action", [":", "chmod +x a.dat", "git rm -q --cached a.dat", "git mv a.dat b.dat"])
@pytest.mark.parametrize("folder", [".", "sub"])
async def test_an_unchanged_file_that_is_stored_through_a_filter_is_left_out(project, action, folder):
    project.sh(f'{VAULT} cd sub; {action}; touch -t 202001010000 *.dat; rm "$HOME/ran"')
    assert "private" not in str(changes(project, folder)) and len(read(project, folder).filtered) == 1
    assert not (project.home / "ran").exists()


@pytest.mark.parametrize("action", ["echo longer words > sub/a.dat", "echo changed > sub/a.dat; git add ."])
async def test_such_a_file_is_shown_once_it_has_surely_changed(project, action):
    project.sh(f"{VAULT} {action}")
    assert changes(project)["sub/a.dat"][1] == (project.dir / "sub/a.dat").read_text()


async def test_an_edit_of_the_same_size_is_shown_if_it_is_known(project):
    project.sh(f"{VAULT} echo PRIVATE > sub/a.dat")
    found = repository_changes(
        Git(Path(shutil.which("git")), project.dir, project.environ), None, [project.dir / "sub/a.dat"]
    )
    assert [new for _, _, new in found.files] == [b"PRIVATE\n"] and not found.filtered


async def test_a_filter_that_is_not_set_up_hides_nothing(project):
    project.sh("git init -q; echo '* filter=x' > .gitattributes; echo old > a; git add .; git commit -qm a")
    project.sh("echo new > a")
    assert changes(project) == {"a": ("old\n", "new\n")}


async def test_the_overview_does_not_call_such_a_file_uncommitted(project):
    project.sh(f"{VAULT} touch -t 202001010000 sub/a.dat")
    assert "uncommitted files: none" in describe_project(Roots(project.dir), project.environ, lambda path: False)
