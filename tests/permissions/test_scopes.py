import pytest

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
def test_always_allow_is_not_offered(shared_project, command):
    assert shared_project.judge(bash(command)).grants == ()
