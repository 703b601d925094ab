import os

import pytest

from acp_agent.loop.proposals import Allow
from acp_agent.permissions.grants import Grant, Grants
from acp_agent.permissions.paths import make_scratch_folder, scratch_folder
from tests.permissions.project import bash


@pytest.mark.parametrize(
    ("command", "label", "covered", "not_covered"),
    [
        ("mkdir -p out", "`mkdir …`", "cd src && mkdir new", "mkdir -p out && rm a.txt"),
        ("mkdir out", "`mkdir …`", "mkdir a b", "mkdir ../outside/new"),
        ("touch a", "`touch …`", "touch b", "touch .git/hooks/pre-commit"),
        ("pytest -q | tail", "`pytest …`", "pytest src -k x", "pytest --basetemp=/tmp/x"),
        ("pytest", "`pytest …`", "pytest 2>&1", "X=1 pytest"),
        ("pytest", "`pytest …`", "pytest >/dev/null", "pytest > a.txt"),
        ("git commit -m one", "`git commit …`", "git commit -am two", 'git commit -m "$(rm a.txt)"'),
        ("git add a.txt", "`git add …`", "git add .", "git add .env"),
        ("git push", "`git push …`", "git push origin main", "git push --force"),
        ("git push", "`git push …`", "git push -u origin x", "git push origin +main"),
        ("git fetch", "`git fetch …`", "git fetch origin", "git fetch --upload-pack=./x"),
        ("npm run build", "`npm run build …`", "npm run build -- --watch", "npm run deploy"),
        ("cargo test", "`cargo test …`", "cargo test parser", "cargo publish"),
        ("make test", "`make test …`", "make test -j2", "make test SHELL=./x"),
        ("uv run pytest", "`uv run pytest …`", "uv run pytest -x", "uv run python -c pass"),
        ("python -m pytest", "`python -m pytest …`", "python -m pytest -x", "python -m pip install x"),
        ("python src/main.py", "`python src/main.py …`", "python src/main.py -v", "python -c pass"),
        ("bash check.sh", "`bash check.sh …`", "bash check.sh all", "cd src && bash check.sh"),
        ("rm a.txt", "exactly `rm a.txt`", "rm 'a.txt'", "rm a.txt b.txt"),
        ("rm a.txt", "exactly `rm a.txt`", "ls && rm a.txt", "cd src && rm a.txt"),
        ("rm '*.txt'", "exactly `rm '*.txt'`", r"rm \*.txt", "rm *.txt"),
        ("sort -o a.txt b.txt", "exactly `sort -o a.txt b.txt`", "sort -o a.txt b.txt", "sort -o b.txt a.txt"),
        ("git reset --hard", "exactly `git reset --hard`", "git reset --hard", "git reset --hard HEAD~9"),
        ("timeout 9 pytest", "`pytest …`", "set -o pipefail; pytest | tail; echo $?", "timeout 9 rm a.txt"),
        ("docker volume ls", "`docker volume ls …`", "docker volume ls --format json", "docker volume prune -af"),
        ("docker volume --help", "`docker volume …`", "docker volume -h", "docker volume -D prune"),
        ("npm cache verify", "`npm cache verify …`", "npm cache verify -s", "npm cache clean"),
        ("npm audit", "`npm audit …`", "npm audit --json", "npm audit fix"),
        ("gh repo deploy-key list", "`gh repo deploy-key list …`", "gh repo deploy-key list", "gh repo deploy-key rm"),
        ("cargo sqlx migrate info", "`cargo sqlx migrate info …`", "cargo sqlx migrate info", "cargo sqlx migrate run"),
        ("make test", "`make test …`", "make test -j 4", "make test deploy"),
        ("mise run test", "`mise run test …`", "mise run test -- -run X", "mise run test ::: deploy"),
        ("golangci-lint run", "`golangci-lint run …`", "golangci-lint run --new ./x", "golangci-lint custom"),
        ("git checkout -b a", "`git checkout -b …`", "git checkout -b b main", "git checkout -b b -f"),
        ("git add a.txt", "`git add …`", "git -C . add b.txt", "git -C bare add b.txt"),
        (
            "gh api repos/a/b/issues/1/comments -f body=x",
            "gh comments in a/b",
            "gh api repos/a/b/pulls/2/comments/3/replies -f body=y",
            "gh api repos/a/c/issues/1/comments -f body=x",
        ),
        ("uv pip install x", "`uv pip install …`", "uv pip install y", "uv pip uninstall x"),
    ],
)
def test_always_allow_is_narrow(project, command, label, covered, not_covered):
    [grant] = project.judge(bash(command)).grants
    assert grant.label == label
    project.grants.add(grant)
    assert [project.verdict(bash(line)) for line in (command, covered, not_covered)] == ["allow", "allow", "ask"]
    assert project.verdict(bash(command), "read-only") == "deny"


@pytest.mark.parametrize(
    "command",
    [
        "bash", "bash -c pytest", "python", "python3.12 -c pass", "node -e 1", "echo pass | python -", "uv run python",
        "env sh", "sudo make install", "ls | xargs rm", "eval pytest", "source env.sh", "export PATH=src",
        "pytest $ARGS", "pytest > a.txt", "(pytest)", "pytest ../outside", "awk -f x.awk",
    ],
)  # fmt: skip
def test_any_other_line_is_granted_only_as_it_is_and_for_the_session(project, command):
    [grant] = project.judge(bash(command)).grants
    project.grants.add(grant)
    assert project.verdict(bash(command)) == "allow"
    assert project.verdict(bash(f"{command} x")) == project.verdict(bash(command, cwd="src")) == "ask"
    assert project.verdict(bash(command), ask=["bash"]) == "ask"
    assert Grants(project.base / "data", project.dir).all() == []
    project.grants.revoke(*project.grants.all())
    assert project.verdict(bash(command)) == "ask"


@pytest.mark.parametrize("line", ["cat .env", "cat ../outside/notes.txt ../data/keys.json", "cp a.txt .git/hooks/x"])
def test_a_line_with_a_secret_or_a_protected_file_is_never_granted(shared_project, line):
    assert shared_project.judge(bash(line)).grants == ()


def test_a_line_granted_in_the_sandbox_does_not_run_outside_it(project):
    call = bash("make > log && git add log")
    project.grants.add(*project.judge(call, "auto", has_sandbox=True).grants)
    assert project.judge(call, "auto", has_sandbox=True) == Allow(sandbox="git")
    assert project.verdict(call, "accept-edits") == "ask"


@pytest.mark.parametrize("mode", ["accept-edits", "auto"])
def test_one_grant_covers_reading_with_gh_and_never_writing(project, mode):
    def asks(line):
        return project.verdict(bash(f"gh {line}"), mode, has_sandbox=True) == "ask"

    project.grants.add(*project.judge(bash("gh pr view 1"), mode, has_sandbox=True).grants)
    reads = [
        "run list -L 5", "pr diff 2 -R a/b", "api repos/{owner}/{repo}/pulls --paginate --jq '.[].id'",
        "api -X GET search/issues -f q=x", "api graphql -f query='{viewer{login}}'",
    ]  # fmt: skip
    others = [
        "pr merge 1", "pr view 1 --web", "auth token", "api user -X DELETE", "api user -XPATCH", "api user -f name=x",
        "api user --method=PUT", "api user -X GET -X DELETE", "api user --input a.txt", "api -X GET user -F a=@a.txt",
        "api graphql -f query='mutation{x}'", "api graphql -F query=@a.txt", "api https://example.test/x",
        "api user --hostname example.test", "pr list -R example.test/a/b", "pr view https://example.test/a/b/pull/1",
        "api user --jq env.GH_TOKEN", "api user -H 'X-HTTP-Method-Override: DELETE'",
        "api repos/a/b/issues/1/comments -f body=x",
    ]  # fmt: skip
    assert [line for line in (*reads, *others) if asks(line)] == others


def test_a_stored_grant_for_one_gh_subcommand_holds_and_does_not_widen(project):
    project.grants.add(Grant("prefix", "gh pr view"))
    project.grants.add(Grant("login", "gh pr view …"))
    for mode in ("ask", "auto"):
        verdicts = [project.verdict(bash(f"gh pr {name} 1"), mode, has_sandbox=True) for name in ("view", "diff")]
        assert verdicts == ["allow", "ask"]


@pytest.mark.parametrize(
    ("text", "after", "verdict"),
    [
        ('Fix it (see `a`)\n\nIt\'s "$(done)"', "", "allow"),
        ('a)"; rm a.txt; "', "", "ask"),
        ("'(' )", "", "ask"),
        ("it's", """ -m ')"; rm a.txt #'""", "ask"),
        ("a\nEOF\nrm a.txt", "", "ask"),
        ("a", " && rm a.txt", "ask"),
    ],
)
def test_a_quoted_heredoc_is_a_plain_message_unless_some_shell_ends_it_elsewhere(project, text, after, verdict):
    project.grants.add(Grant("prefix", "git commit"))
    line = f"git commit -m \"$(cat <<'EOF'\n{text}\nEOF\n)\"{after}"
    assert project.verdict(bash(line)) == verdict
    assert project.verdict(bash(line.replace("'EOF'", "EOF"))) == "ask"


def test_the_scratch_folder_needs_no_question_but_is_no_way_to_run_unreviewed_code(project):
    project.roots.scratch = scratch = scratch_folder(project.base / "data", project.dir)
    old = scratch.with_name("old")
    old.mkdir(parents=True)
    os.utime(old, (0, 0))
    make_scratch_folder(scratch)
    assert list(scratch.parent.iterdir()) == [scratch]
    (scratch / "link").symlink_to(project.dir / "a.txt")
    project.grants.add(Grant("prefix", "pytest"))
    free = [project.edit(scratch / "t.py"), project.read(scratch / "t.py"), bash(f"pytest > {scratch}/log")]
    assert {project.verdict(call) for call in (*free, bash(f"git diff > {scratch}/d; cat {scratch}/d"))} == {"allow"}
    others = [f"echo > {scratch}/link", f"echo > {scratch}/../x", f"pytest {scratch}/t.py", f"cd {scratch} && pytest"]
    assert {project.verdict(call) for call in (*map(bash, others), project.edit(scratch / "link"))} == {"ask"}
    assert project.verdict(bash(f"pytest {scratch}/t.py"), "accept-edits") == "allow"


def test_loops_substitutions_and_xargs_ask_unless_they_only_read(shared_project):
    reads = [
        'for f in src/*.py a.txt; do echo "== $f"; head -3 "${f}"; done | wc -l', "find src -name '*.py' | xargs wc -l",
        "cd src && for f in *.py\ndo\n  cat $f\ndone", 'echo "on $(git branch --show-current)"', "node --version",
        "find docs -type f -print0 | xargs -0 grep -n x", "go version", "bash -n a.txt",
        "git log --oneline $(git merge-base main HEAD)..HEAD", "git branch -a --contains HEAD", "printf '%s\\n' a",
    ]  # fmt: skip
    others = [
        "for f in a.txt .env; do cat $f; done", "for f in links/*; do cat $f; done", "for f in a.txt; do rm $f; done",
        "for f in -delete; do find . $f; done", "for PATH in src; do ls; done", "for path in src; do ls; done",
        "for f in a.txt; do echo > $f; done", "for f in $(cat a); do cat $f; done", "for f in a; do ls; done; ls $f",
        "cd links; for f in *.txt; do cat $f; done", "echo $(rm a.txt)", "echo $(cat .env)", "cat $(echo .env)",
        "echo a > $(echo b.txt)", "$(echo rm) a.txt", "find . $(echo -delete)", "echo .env | xargs cat",
        "find links | xargs cat", "find . -name .env | xargs cat", "find src | xargs rm", "find src | xargs sort",
        "find src -name a -o -printf .env | xargs cat", "find ../outside | xargs cat", "cat a.txt | xargs cat",
        "find src | xargs grep -f .env", "./tool --version", "deploy --version", "yarn --version", "bash -n +n a.txt",
        "node --version -e 1", "git branch --list -D x", "git tag --sort=x v1",
        "git branch --format --list x", "printf -v PATH src", "printf %n PATH",
    ]  # fmt: skip
    assert [line for line in (*reads, *others) if shared_project.verdict(bash(line)) == "ask"] == others
    assert shared_project.verdict(bash(reads[1]), deny=["bash(xargs)"]) == "deny"
    assert shared_project.verdict(bash(reads[1]), deny=["read(util.py)"]) == "deny"
