"""What git would print and run, judged against a real repository. Rules name the keys here."""

import subprocess

import pytest

from tests.permissions.project import Project, bash

DENY = {"deny": ["read(docs/**)"]}
ASK = {"ask": ["read(*.pem)", "read(.env)"]}


def git(project, *words):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *who, *words], cwd=project.dir, check=True, capture_output=True, text=True).stdout


def repository(base):
    """The first commit holds a key and a denied file, the second neither, and a.txt has changed since."""
    project = Project(base)
    (project.dir / ".git/HEAD").unlink()
    git(project, "init", "-q")
    git(project, "add", "-f", "a.txt", "b.txt", "src", "certs", "docs")
    git(project, "commit", "-qm", "one")
    (project.dir / "b.txt").write_text("second\n")
    git(project, "commit", "-qam", "two")
    (project.dir / "a.txt").write_text("third\n")
    return project


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return repository(tmp_path_factory.mktemp("history"))


@pytest.mark.parametrize(
    "command",
    [
        "git diff", "git diff HEAD~1", "git show", "git log -p -1", "git log --stat", "git show --stat HEAD~1",
        "git log -p -- src", "git log -p -- . ':!certs' ':!docs'", "git show HEAD:a.txt", "git grep second",
        "git diff no-such-branch", "git log -L1,1:a.txt",
    ],
)  # fmt: skip
def test_a_tracked_key_does_not_make_git_ask_while_it_stays_out_of_the_output(history, command):
    assert history.verdict(bash(command), **DENY) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "git show HEAD~1", "git log -p", "git log --oneline --graph --stat -p", "git log -U1 --format=%h",
        "git -C src log -up", "git grep text", "git grep -n text HEAD", "git show HEAD:a.txt HEAD~1",
        "git log -p -- '*.[pm]*'", "timeout 5 git show -s -p HEAD~1", "git log '-Gtext|n' -p", "git log -G text -p",
    ],
)  # fmt: skip
def test_rules_hold_for_the_files_in_the_output(history, command):
    assert history.verdict(bash(command)) == "allow"  # without a rule, masking the output is enough
    assert "your rule" in history.judge(bash(command), "auto", has_sandbox=True, **ASK).why
    assert "docs/guide.md" in history.judge(bash(command), "full-access", **DENY).reason


def test_a_blob_that_is_named_by_its_id_asks(history):
    blob = git(history, "rev-parse", "HEAD:certs/server.pem").strip()
    assert history.verdict(bash(f"git show --stat {blob[:8]}"), **ASK) == "ask"
    assert history.verdict(bash(f"git show {git(history, 'rev-parse', 'HEAD').strip()}"), **ASK) == "allow"


def test_a_changed_key_makes_a_bare_diff_ask_and_judging_runs_nothing_of_the_repositorys(tmp_path):
    project = repository(tmp_path)
    (project.dir / "certs/server.pem").write_text("news\n")
    (project.dir / ".gitattributes").write_text("* filter=x diff=x\n")
    for key in ("filter.x.clean", "diff.x.textconv", "diff.external", "core.fsmonitor"):
        git(project, "config", key, f"touch {tmp_path}/ran; cat")
    assert "your rule" in project.judge(bash("git diff"), **ASK).why
    assert project.verdict(bash("git diff --cached"), trusted=True, **ASK) == "allow"
    assert not (tmp_path / "ran").exists()


def test_an_unlisted_option_does_not_bring_a_key_past_an_allow_rule(history):
    rules = {"allow": ["bash(git)"], **ASK}
    for command in ("git -c a.b=c show --patience HEAD~1", "git log --color-words", "git diff --no-index src certs"):
        assert "your rule" in history.judge(bash(command), **rules).why
    for command in ("git diff --patience", "git log --topo-order", "git commit -m show HEAD~1"):
        assert history.verdict(bash(command), **rules) == "allow"


def test_a_diff_after_an_add_is_checked_against_all_that_could_be_added(tmp_path):
    project, rules = repository(tmp_path), {"allow": ["bash(git)"], "ask": ["read(.env)"]}
    assert project.verdict(bash("git diff; git add -A"), **rules) == "allow"
    for command in ("git add -A && git diff --cached", "git -C src add :/ && git commit -m x && git show"):
        assert "your rule" in project.judge(bash(command), **rules).why, command  # .env is not ignored
    (project.dir / ".gitignore").write_text(".env\n")
    assert project.verdict(bash("git add -A && git diff --cached"), **rules) == "allow"


def test_other_ways_to_print_a_key_ask_in_the_sandbox(tmp_path):
    project = repository(tmp_path)
    (project.dir / "certs/server.pem").write_text("stashed\n")
    git(project, "stash")
    (project.dir / "certs/server.pem").write_text("new\n")
    for command in (
        "git diff $(git merge-base HEAD HEAD~1)", "/usr/bin/git diff", "git stash show -p", "git status -vv",
        "git cat-file -p HEAD:certs/server.pem",
    ):  # fmt: skip
        assert "your rule" in project.judge(bash(command), "auto", has_sandbox=True, **ASK).why, command
    for command in ('git diff --stat "$BASE"', "git stash show", "git diff --raw"):
        assert project.verdict(bash(command), "auto", has_sandbox=True, **ASK) == "allow", command


@pytest.fixture(scope="module")
def removed_key(tmp_path_factory):
    """Only the history has the key: HEAD is on a new branch that never did."""
    project = repository(tmp_path_factory.mktemp("removed"))
    git(project, "tag", "old")
    git(project, "checkout", "-q", "--orphan", "fresh")
    git(project, "rm", "-rq", "--cached", "certs", "docs")
    git(project, "commit", "-qm", "fresh")
    return project


@pytest.mark.parametrize(
    "command",
    [
        "git diff-tree -p old HEAD", "git diff-index -U1 old", "git format-patch --stdout --root old", "git reflog -p",
        "git whatchanged -p old", "git log -p --branches", "git log -g -U2", "git log -p --committer t old",
        "git -C src fast-export --all", "git archive old",
    ],
)  # fmt: skip
def test_a_rarer_command_that_prints_a_key_asks(removed_key, command):
    assert "server.pem" in git(removed_key, *command.split()[1:])
    assert "your rule" in removed_key.judge(bash(command), "auto", has_sandbox=True, **ASK).why
    assert "your rule" in removed_key.judge(bash(command), allow=["bash(git)"], **ASK).why


def test_a_rarer_command_that_names_a_key_asks(history):
    blob = git(history, "rev-parse", "HEAD:certs/server.pem").strip()
    for command in (
        f"git cat-file -p {blob}", f"echo {blob} | git cat-file --batch", "git blame -p certs/server.pem",
        "git annotate certs/server.pem",
    ):  # fmt: skip
        assert "your rule" in history.judge(bash(command), "auto", has_sandbox=True, **ASK).why, command


def test_a_rarer_command_does_not_ask_if_it_prints_no_file_or_no_key_was_ever_stored(removed_key, tmp_path):
    for command in ("git diff-tree -r --name-only old", "git log --branches", "git cat-file -p old", "git log -p"):
        assert removed_key.verdict(bash(command), "auto", has_sandbox=True, **ASK) == "allow", command
    project = Project(tmp_path)
    (project.dir / ".git/HEAD").unlink()
    git(project, "init", "-q")
    git(project, "add", "a.txt")
    git(project, "commit", "-qm", "one")
    for command in ("git format-patch -1 --stdout", "git stash list -p"):
        assert project.verdict(bash(command), "auto", has_sandbox=True, **ASK) == "allow", command
    git(project, "stash", "-u")  # .env is not ignored
    for command in ("git format-patch -1 --stdout", "git stash list -p", "git stash show -p --include-untracked"):
        assert "your rule" in project.judge(bash(command), "auto", has_sandbox=True, **ASK).why, command


@pytest.mark.parametrize(
    "settings",
    [
        {"core.fsmonitor": "x"}, {"diff.external": "x"}, {"diff.a.textconv": "x"}, {"diff.a.command": "x"},
        {"filter.lfs.clean": "x"}, {"gpg.program": "x"}, {"include.path": "../more"}, {"core.hooksPath": "scripts"},
        {"remote.a.promisor": "true", "remote.a.uploadpack": "x"},
    ],
    ids=str,
)  # fmt: skip
def test_git_asks_where_an_untrusted_project_names_a_program(tmp_path, settings):
    project = repository(tmp_path)
    (project.dir / "more").write_text("[core]\nfsmonitor = x\n")
    (project.dir / "scripts").mkdir(exist_ok=True)
    (project.dir / "scripts/post-index-change").touch()
    for name, value in settings.items():
        git(project, "config", name, value)
    for command in ("git status", "cd src && git diff", "git log -p"):
        assert "untrusted" in project.judge(bash(command)).why
    assert project.verdict(bash("git status"), "read-only") == "deny"
    assert project.verdict(bash("git status"), trusted=True) == "allow"


def test_usual_settings_do_not_make_git_ask_but_a_submodules_program_does(tmp_path):
    project = repository(tmp_path)
    usual = {"core.hooksPath": ".husky/_", "core.sshCommand": "ssh -i key", "filter.lfs.clean": "git-lfs clean -- %f"}
    for name, value in (usual | {"core.fsmonitor": "false"}).items():
        git(project, "config", name, value)
    git(project, "init", "-q", "lib")
    git(project, "-C", "lib", "commit", "-qm", "one", "--allow-empty")
    git(project, "add", "lib")
    assert project.verdict(bash("git status")) == "allow"
    git(project, "-C", "lib", "config", "core.fsmonitor", "x")
    assert "core.fsmonitor" in project.judge(bash("git status")).why


@pytest.mark.parametrize("command", ["git clone -q . ../copy", 'git clone "$PWD" ../copy', "git worktree add ../copy"])
def test_a_copy_of_a_repository_that_tracks_a_denied_file_asks(history, command):
    assert history.verdict(bash(command), "full-access", **DENY) == "ask"
    assert history.verdict(bash(command), "full-access", deny=["read(.env)"]) == "allow"
    assert history.verdict(bash("git clone https://example.com/a.git"), "full-access", **DENY) == "allow"


@pytest.mark.parametrize("lister", ["git ls-files src", "git diff --name-only", "rg --files", "fd"])
def test_a_list_of_files_leaves_out_a_denied_one_that_git_ignores(history, lister):
    line = bash(f"{lister} | sort | xargs wc -l")
    assert history.verdict(line, "full-access", deny=["read(*.key)"]) == "allow"
    assert history.verdict(line, "full-access", deny=["read(*.pem)"]) == "ask"  # it is ignored, but tracked


@pytest.mark.parametrize("lister", ["git ls-files -o", "rg --files -uu", "fd --no-ignore", "find ."])
def test_a_list_that_has_ignored_files_may_reach_a_denied_one(history, lister):
    assert history.verdict(bash(f"{lister} | sort | xargs cat"), "full-access", deny=["read(*.key)"]) == "ask"


@pytest.mark.parametrize("line", ["git ls-files | xargs wc -l", "cd src && wc -l $(git ls-files '*.py')", "rg -t py x"])
def test_an_everyday_line_is_not_denied_for_a_file_that_it_leaves_out(history, line):
    assert history.verdict(bash(line), "full-access", deny=["read(.env)"]) == "allow"
    assert history.verdict(bash(line), "full-access", deny=["read(util.py)"]) == "deny"


def test_what_git_lists_may_be_read_unasked(history):
    assert history.verdict(bash("wc -l $(git ls-files '*.py')")) == "allow"
    assert history.verdict(bash("git ls-files | xargs cat")) == "ask"  # a key is tracked
