"""Where the policy sends a command when there is a sandbox. No sandbox is started."""

import pytest

from acp_agent.loop.proposals import Access, Allow, Deny, Proposal
from acp_agent.permissions.grants import Grant
from acp_agent.permissions.policy import Ask
from tests.permissions.project import bash

EVERYTHING = {"allow": ["*"]}


def auto(project, call, restriction=None, **options):
    return project.judge(call, "auto", restriction, has_sandbox=True, **options)


def connect(*hosts):
    return "bash", Proposal("Connect", "fetch", access=Access(hosts=hosts))


@pytest.mark.parametrize(
    "command",
    [
        "ls", "python -c 'print(1)'", "source .venv/bin/activate && pytest", "x=$(cat a.txt); echo $x > b.txt",
        "cat /etc/hostname .env", "git status", "git branch --contains HEAD", "git stash show", "command -v git",
        "cd /tmp && git commit",
    ],
)  # fmt: skip
def test_in_auto_a_command_runs_inside_whatever_is_granted(shared_project, command):
    assert auto(shared_project, bash(command)) == Allow(sandbox="project")
    assert auto(shared_project, bash(command), **EVERYTHING) == Allow(sandbox="project")


def test_without_the_sandbox_auto_is_accept_edits(shared_project):
    for call in (bash("ls"), bash("pytest"), shared_project.edit("a.txt"), shared_project.edit(".env")):
        assert shared_project.judge(call, "auto") == shared_project.judge(call, "accept-edits")


@pytest.mark.parametrize("mode", ["ask", "accept-edits", "full-access"])
def test_the_other_modes_use_no_sandbox(shared_project, mode):
    for call in (bash("ls"), bash("pytest"), bash("pytest", access=Access(outside=True))):
        assert shared_project.judge(call, mode, has_sandbox=True) == shared_project.judge(call, mode)


def test_rules_come_first(shared_project):
    assert isinstance(auto(shared_project, bash("rm a.txt"), deny=["bash(rm)"]), Deny)
    assert auto(shared_project, bash("rm a.txt"), ask=["bash(rm)"]) == Ask("your rule bash(rm) asks", (), "project")
    wants = Access(read=(str(shared_project.base / "outside"),))
    assert isinstance(auto(shared_project, bash("make", access=wants), deny=["read(../outside/**)"]), Deny)


def test_a_line_of_git_asks_to_run_outside_and_takes_grants(project):
    ask = auto(project, bash("git add a.txt && git commit -m /fix && git status"))
    assert (ask.grants, ask.sandbox) == ((Grant("prefix", "git add"), Grant("prefix", "git commit")), "git-outside")
    assert "outside the sandbox" in ask.why
    for grant in (*ask.grants, Grant("prefix", "pytest")):
        project.grants.add(grant)
    assert auto(project, bash("git commit -am two")) == Allow(sandbox="git-outside")
    assert isinstance(auto(project, bash("git commit -am two; cat .env")), Ask)
    assert isinstance(auto(project, bash("git mv a.txt docs/a.txt"), deny=["edit(docs/**)"]), Deny)


@pytest.mark.parametrize(
    ("place", "commands"),
    [
        ("git-outside", [
            "git switch x 2>&1 | tail -3", "git stash pop stash@{0}", "timeout 9 git push -u origin x", "gh pr list",
            "git clone . ../copy", "git clone git@a.example:b/c", "git remote add up a", "git config user.name Me",
            "GIT_EDITOR=true git rebase --continue", "git -c user.name=t commit -m 'Drop the --exec option'",
            "git -C src submodule update --init", "git checkout --conflict=merge a.txt",
        ]),
        ("git", [
            "pytest && git commit -m x", 'git commit -m "$(cat a.txt)"', "git -c a=b commit", "GIT_DIR=x git add .",
            "git --git-dir=bare commit", "git add . && git lol", "git commit > log", "cd /tmp/no-such; git commit",
            "git add . && git grep -Ovim x",
        ]),
        ("project", [
            "git clone https://a.example/b", "git clone . /tmp/no-such", "git init", "git config user.name",
            "git -C /tmp/no-such commit", "git remote -v", "gh --version", "git submodule status",
        ]),
        (None, [
            "git switch x && make", "git stash; pytest; git stash pop", "git rebase -ix make main",
            "git rebase --exe=x",
            "git bisect run make", "git push --receive-pack=./x", "git -c core.sshCommand=./x push", "sh -c 'git pull'",
            "git fetch '--upload-pack=sh x' .", "git rebase '-xsh x' main",
            "git submodule update; git submodule foreach make",
        ]),
    ],
)  # fmt: skip
def test_where_git_runs(shared_project, place, commands):
    """None: it is refused, since it could stop half-way inside and could run anything outside."""
    for command in commands:
        assert getattr(auto(shared_project, bash(command)), "sandbox", None) == place, command
        assert isinstance(auto(shared_project, bash(command)), Deny) == (place is None)


def test_only_a_grant_of_its_own_lets_git_or_gh_use_the_login(project):
    project.grants.add(Grant("prefix", "git push"))
    for command, scope in [("git push origin main", "git push …"), ("gh pr view 7", "read-only gh")]:
        assert auto(project, bash(command), **EVERYTHING).grants == (Grant("login", scope),)
        project.grants.add(Grant("login", scope))
        assert auto(project, bash(command.replace("main", "next"))) == Allow(sandbox="git-outside")
    for command in ("git push https://a.example/b", "git push --force", "git remote add b c", "git config a.b c"):
        assert isinstance(auto(project, bash(command), **EVERYTHING), Ask), command


def test_access_always_asks_and_says_for_what(project):
    project.grants.add(Grant("prefix", "pytest"))
    ask = auto(project, bash("pytest", access=Access(ports=(5432,), write=("/opt/x",))), **EVERYTHING)
    assert ask == Ask("it asks to write /opt/x and reach your local port 5432", (), "project")
    ask = auto(project, bash("pytest", access=Access(outside=True)), **EVERYTHING)
    assert "outside the sandbox" in ask.why and (ask.grants, ask.sandbox) == ((), None)
    assert auto(project, bash("pytest", access=Access(reason="none"))) == Allow(sandbox="project")


def test_only_a_line_of_listed_commands_leaves_unasked(project, monkeypatch):
    listed = {"outside": ["docker ps"], "trusted": True}
    assert auto(project, bash("docker ps -a | head"), **listed) == Allow()
    assert auto(project, bash("docker ps; make"), **listed) == Allow(sandbox="project")
    assert isinstance(auto(project, bash("docker ps; cat .env"), **listed), Ask)
    assert auto(project, bash("docker ps"), "read-only", **listed) == Allow(sandbox="read-only")
    (project.dir / "src/docker").write_text("")
    monkeypatch.setenv("PATH", str(project.dir / "src"))
    assert auto(project, bash("docker ps"), **listed) == Allow(sandbox="project")


@pytest.mark.parametrize(
    ("mode", "restriction"), [("read-only", None), ("ask", "read-only"), ("full-access", "read-only")]
)
def test_read_only_runs_any_command_confined_and_gives_no_access(shared_project, mode, restriction):
    def judge(call):
        return shared_project.judge(call, mode, restriction, has_sandbox=True)

    assert judge(bash("pytest")) == judge(bash("git commit")) == Allow(sandbox="read-only")
    for call in (bash("pytest", access=Access(outside=True)), connect("a.example"), shared_project.edit("a.txt")):
        assert isinstance(judge(call), Deny)


def test_the_reviewer_keeps_the_sessions_policy(shared_project):
    assert auto(shared_project, bash("cargo build"), "no-edits") == Allow(sandbox="project")
    assert isinstance(auto(shared_project, connect("a.example"), "no-edits"), Ask)


def test_a_host_has_a_grant_of_its_own_and_obeys_fetch_rules(project):
    project.grants.add(Grant("host", "a.example"))
    ask = auto(project, connect("a.example", "b.example:22"), allow=["*", "web_fetch(a.example)"])
    assert ask.grants == (Grant("network", "a.example"), Grant("network", "b.example:22"))
    project.grants.add(ask.grants[0])
    assert auto(project, connect("a.example"), ask=["bash"]) == Allow()
    assert isinstance(auto(project, connect("a.example"), deny=["web_fetch(*.example)"]), Deny)


def test_path_rules_tell_the_sandbox_what_to_cover(shared_project):
    policy = shared_project.policy(deny=["read(docs/**)"], ask=["edit(src/**)"])
    names = ("docs", "docs/guide.md", "src", "a.txt")
    assert [policy.path_rules().judge(shared_project.dir / name) for name in names] == [
        "hidden",
        "hidden",
        "read-only",
        None,
    ]


def test_the_sandbox_learns_of_a_rule_that_is_added_for_one_prompt(shared_project):
    policy, path = shared_project.policy(deny=["read(docs/**)"]), shared_project.dir / "a.txt"
    assert (before := policy.path_rules()).judge(path) is None
    policy.forbid(["read(a.txt)"])
    assert policy.path_rules().judge(path) == "hidden" and policy.path_rules().texts != before.texts


def test_the_sandbox_learns_what_an_ignore_file_hides(project):
    (project.dir / "docs/.cursorignore").write_text("guide.*\n")
    policy = project.policy()
    assert [policy.path_rules().judge(project.dir / name) for name in ("docs/guide.md", "guide.md")] == ["hidden", None]


@pytest.mark.parametrize("line", ["cat docs/guide.md", "grep -r text ."])
def test_the_projects_first_ignore_file_holds_from_the_next_prompt(project, line):
    policy = project.policy()
    assert policy.judge(*bash(line), "full-access") == Allow()
    (project.dir / "docs/.cursorignore").write_text("guide.*\n")
    policy.begin_prompt()
    assert isinstance(policy.judge(*bash(line), "full-access"), Deny)
