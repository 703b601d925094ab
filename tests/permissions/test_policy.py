import os
import random

import pytest
from pydantic import ValidationError

from acp_agent.commands import analyze, printed_files, words
from acp_agent.loop.proposals import Deny, Proposal
from acp_agent.permissions.grants import Grant
from acp_agent.permissions.policy import Ask
from acp_agent.permissions.settings import PermissionSettings
from acp_agent.settings_schema import validate
from acp_agent.workspace.roots import Roots
from tests.permissions.project import Project, bash, fetch, other

MODES = ("ask", "accept-edits", "read-only", "full-access")


def by_mode(project, call, **options):
    return " ".join(project.verdict(call, mode, **options) for mode in MODES)


@pytest.mark.parametrize("name", ["a.txt", "new/file.py", "links/inside.txt", "../second/b.txt", ".gitignore"])
def test_edits_in_the_project_follow_the_mode(shared_project, name):
    assert by_mode(shared_project, shared_project.edit(name)) == "ask allow deny allow"


UNUSUAL = [
    "../outside/notes.txt", "links/away.txt", "away/new.txt", ".env", "links/secret.txt", ".git/config", ".GIT/config",
    "hooks/hooks/pre-commit", "src/.git", ".acp-agent/config.toml", ".vscode/tasks.json", ".zed/tasks.json",
    ".mcp.json", ".cursor/mcp.json", "../data/logs/1.log", "../project-two/a.txt",
]  # fmt: skip


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_writes_ask_despite_mode_grant_and_wide_rule(project, name):
    project.grants.add(Grant("edits"))
    call = project.edit("a.txt", name)
    assert by_mode(project, call, allow=["edit", "edit(**)"]) == "ask ask deny allow"
    assert project.judge(call).why and not project.judge(call).grants


def test_the_target_of_a_protected_link_is_protected(project):
    (project.dir / ".vscode").symlink_to("docs")
    assert project.verdict(project.edit("docs/tasks.json"), "accept-edits") == "ask"


@pytest.mark.parametrize("parent", [".claude", "data"])
def test_a_project_kept_in_a_protected_folder_is_still_editable(tmp_path, parent):
    project = Project(tmp_path / parent)
    project.base = tmp_path
    assert project.verdict(project.edit("a.txt"), "accept-edits") == "allow"


def test_reads_are_judged_by_where_they_lead(shared_project):
    for name in ("a.txt", ".git/HEAD", ".env.example", "../second/b.txt", "../data/logs/1.log"):
        assert by_mode(shared_project, shared_project.read(name)) == "allow allow allow allow"
    for name in (".env", "links/secret.txt", "links/away.txt", "../data/keys.json"):
        assert by_mode(shared_project, shared_project.read(name)) == "ask ask ask allow"
    assert shared_project.verdict(shared_project.read("away", "grep", "search")) == "ask"


def test_a_readable_folder_that_links_out_of_the_project_opens_nothing(project):
    project.readable.append(project.dir / "away")
    assert project.verdict(project.read("../outside/notes.txt")) == "ask"


def test_thinking_needs_no_permission_unless_a_rule_says_so(shared_project):
    task = other("task", "think")
    assert by_mode(shared_project, task) == "allow allow allow allow"
    assert by_mode(shared_project, task, ask=["task"]) == "ask ask ask ask"
    assert by_mode(shared_project, task, ask=["task"], deny=["ta*"]) == "deny deny deny deny"


@pytest.mark.parametrize("kind", ["other", "think", "read", "edit", "execute", "fetch"])
def test_a_foreign_tool_asks_whatever_it_declares(project, kind):
    call, foreign = other("git_log", kind), {"is_foreign": lambda name: name.startswith("git_")}
    assert by_mode(project, call, **foreign) == "ask ask deny allow"
    assert by_mode(project, call, allow=["git_*"], **foreign) == "allow allow deny allow"
    project.grants.add(*project.judge(call, **foreign).grants)
    assert by_mode(project, call, **foreign) == "allow allow deny allow"
    assert project.verdict(other("git_push", kind), **foreign) == "ask"


def test_fetching_is_granted_and_ruled_by_host(project):
    assert by_mode(project, fetch("https://a.example/x")) == "ask ask ask allow"
    project.grants.add(*project.judge(fetch("https://a.example/x")).grants)
    assert project.verdict(fetch("http://A.example./y")) == "allow"
    for url in ("https://a.example:8443/", "https://b.a.example/", "https://a.example@b.example/"):
        assert project.verdict(fetch(url)) == "ask"
    assert project.verdict(fetch("https://b.a.example/"), allow=["web_fetch(*.a.example)"]) == "allow"
    assert project.verdict(fetch("https://a.example:8443/"), "full-access", deny=["web_fetch(a.example)"]) == "deny"


@pytest.mark.parametrize("mode", MODES)
def test_a_subagents_restriction_holds_in_every_mode(shared_project, mode):
    project, everything = shared_project, {"allow": ["*"]}
    for restriction in ("read-only", "no-edits"):
        assert project.verdict(project.edit("a.txt"), mode, restriction, **everything) == "deny"
        assert project.verdict(other("server_tool"), mode, restriction, **everything) == "deny"
        assert project.verdict(bash("git diff"), mode, restriction) == "allow"
    assert project.verdict(bash("pytest"), mode, "read-only", **everything) == "deny"
    assert project.verdict(bash("pytest"), mode, "no-edits") == project.verdict(bash("pytest"), mode)


@pytest.mark.parametrize(
    ("subject", "name", "matches"),
    [
        ("src/**", "src/deep/util.py", True),
        ("src/**", "src", True),
        ("src/", "src/main.py", True),
        ("./src", "src/main.py", True),
        ("src/*.py", "src/deep/util.py", False),
        ("src/**/*.py", "src/main.py", True),
        ("*.py", "src/deep/util.py", True),
        ("deep", "shortcut/util.py", True),
        ("shortcut/**", "src/deep/util.py", True),
        ("SRC/main.py", "src/MAIN.py", True),
        ("../outside/**", "links/away.txt", True),
        ("src/**", "docs/src/a.py", False),
        ("project", "a.txt", False),
        ("notes.txt", "../outside/notes.txt", True),
    ],
)
def test_path_globs_of_deny_rules(shared_project, subject, name, matches):
    rules = {"deny": [f"read({subject})"]}
    for call in (shared_project.read(name), shared_project.read(name, "grep", "search"), shared_project.edit(name)):
        assert (shared_project.verdict(call, "full-access", **rules) == "deny") == matches
    assert shared_project.policy(**rules).hides(shared_project.dir / name) == matches


def test_an_edit_rule_covers_every_writing_tool_and_a_tools_rule_only_that_tool(shared_project):
    patch = shared_project.edit("a.txt", "src/main.py", tool="apply_patch")
    assert shared_project.verdict(patch, "full-access", deny=["edit(src/**)"]) == "deny"
    assert shared_project.verdict(patch, "full-access", deny=["write(src/**)"]) == "allow"
    assert shared_project.verdict(patch, allow=["edit(src/**)"]) == "ask"
    assert shared_project.verdict(patch, allow=["edit(src/**)", "edit(*.txt)"]) == "allow"


def test_an_allow_rule_reaches_an_unusual_path_only_by_naming_it(shared_project):
    project = shared_project
    assert project.verdict(project.read(".env"), allow=["read(.env)"]) == "allow"
    assert project.verdict(bash("cat .env"), allow=["read(.env)"]) == "allow"
    assert project.verdict(project.edit(".vscode/tasks.json"), allow=["edit(.vscode/**)"]) == "allow"
    assert project.verdict(project.read("away/notes.txt"), allow=[f"read({project.base}/outside/**)"]) == "allow"
    assert project.verdict(project.read("away/notes.txt"), allow=["read(away/**)", "read(*.txt)"]) == "ask"
    assert project.verdict(project.read("../data/keys.json"), allow=[f"read({project.base}/**)"]) == "ask"


def test_searches_hide_the_agents_data_but_not_its_logs(shared_project):
    policy = shared_project.policy()
    assert policy.hides(shared_project.base / "data/keys.json")
    assert not policy.hides(shared_project.base / "data/logs/1.log")


def test_an_allow_rule_for_a_command_covers_that_command_alone(shared_project):
    rules = {"allow": ["bash(npm test)", "bash(CI=1 make)", "bash(cd src && make)"]}
    for command in ("npm test", "npm test -- -u 2>&1 | tail", "cd src && npm test", "CI=1 make all"):
        assert by_mode(shared_project, bash(command), **rules) == "allow allow deny allow"
    for command in (
        "npm testing", "npm", "./npm test", "npm test; rm a.txt", "npm test $(rm a.txt)", "npm test > a.txt",
        "X=1 npm test", "npm test .env", "cd .. && npm test", "make",
    ):  # fmt: skip
        assert shared_project.verdict(bash(command), **rules) == "ask", command


def test_an_ask_rule_outranks_grants_allow_rules_and_full_access(project):
    project.grants.add(Grant("prefix", "git push"))
    assert by_mode(project, bash("git push"), ask=["bash(git push)"], allow=["bash"]) == "ask ask deny ask"


@pytest.mark.parametrize(
    "command", ["$TOOL a.txt", "r? a.txt", "eval " * 9 + "ls", "ls " + "a" * 100_000 + "; rm b"], ids=len
)
def test_what_cannot_be_checked_against_deny_rules_asks(shared_project, command):
    assert shared_project.verdict(bash(command), "full-access", deny=["bash(rm)"]) == "ask"


@pytest.mark.parametrize(
    ("file", "rules"),
    [
        (".gitignore", "node_modules/\ncerts/**\n!certs/server.pem\n"),
        (".gitignore", "*\n!*/\n!*.pem\n.*\nnode_modules/\n"),
        (".gitignore", "node_modules/\ncerts/\n!.env\n"),
        ("src/.ignore", "!.config/\n"),
        (".rgignore", "!.config/\n"),
        (".gitignore", "\ufeffcerts/\nnode_modules/\n"),  # ripgrep 13 takes the BOM for a part of the name
    ],
)
def test_a_search_asks_when_an_ignore_rule_brings_a_ruled_file_back(project, file, rules):
    (project.dir / "src/.config").mkdir()
    (project.dir / "src/.config/dev.key").write_text("text\n")
    asked = ["read(*.pem)", "read(*.key)", "read(.env)"]
    assert project.verdict(bash("rg text"), ask=asked) == "allow"
    (project.dir / file).write_text(rules, encoding="utf-8")
    assert "your rule" in project.judge(bash("rg text"), ask=asked).why


def test_a_search_of_a_large_project_asks_only_for_a_file_that_a_rule_covers(project, monkeypatch):
    monkeypatch.setattr(printed_files, "MAX_SEARCHED_ENTRIES", 2)
    assert project.verdict(bash("rg x"), deny=["read(*.sql)"]) == "allow"
    (project.dir / "src/Dump.SQL").write_text("x")
    assert project.verdict(bash("rg x"), deny=["read(*.sql)"]) == "deny"


def test_a_long_wrapper_hides_no_program_from_a_rule(shared_project):
    words = " ".join(f"A{number}=1" for number in range(70))
    for line, verdict in ((f"env {words} rm a", "ask"), ("env " * 70 + "rm a", "ask"), (f"uv run ls {words}", "allow")):
        assert shared_project.verdict(bash(line), mode="full-access", deny=["bash(rm)"]) == verdict


def test_a_search_or_glob_too_large_to_check_asks(shared_project, monkeypatch):
    monkeypatch.setattr(printed_files, "MAX_SEARCHED_IN_PROJECT", 2)
    monkeypatch.setattr(words, "MAX_GLOB_MATCHES", 1)
    for command in ("grep -R x src", "cat *.txt"):
        assert "too many files" in shared_project.judge(bash(command)).why
    for command in ("grep -r x src", "rg --hidden x"):  # these follow no links, and their output is masked
        assert shared_project.verdict(bash(command)) == "allow"
        assert "your rules" in shared_project.judge(bash(command), deny=["read(*.sql)"]).why


def test_a_program_that_path_finds_in_the_project_is_not_read_only(project, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join(["src", os.environ["PATH"]]))
    assert project.verdict(bash("ls")) == "allow"
    (project.dir / "src/ls").write_text("")
    assert project.verdict(bash("ls")) == "ask"


def test_nothing_is_understood_without_a_posix_shell(shared_project, monkeypatch):
    monkeypatch.setattr("acp_agent.commands.analysis.find_shell", lambda *_: shared_project.base / "pwsh.exe")
    assert shared_project.verdict(bash("ls")) == "ask"


def test_any_text_gets_a_verdict(shared_project):
    pieces = [*"'\"\\$`(){}[]<>|&;*?~#=\n\0 /-é\ud800", " ", " ", "cd ", "cat ", "git ", "sh ", "grep -r ", "..", "<<"]
    pieces += ["x" * 300, "-C ", "env ", "python -m ", "uv run ", "find ", "-exec "]
    policy, chance = shared_project.policy(deny=["bash(rm)", "read(*.md)"]), random.Random(4)
    for _ in range(400):
        command = "".join(chance.choices(pieces, k=chance.randint(0, 10)))
        assert policy.judge(*bash(command), "ask") is not None


@pytest.mark.parametrize("rule", ["", "bash(", "bash()", "git push", "(rm)", "bash(rm) now"])
def test_a_malformed_allow_rule_is_refused_with_an_example(rule):
    with pytest.raises(ValidationError, match="git push"):
        validate(PermissionSettings, {"allow": [rule]})


def test_an_untrusted_projects_program_is_not_covered_by_what_allows_the_installed_one(project, monkeypatch):
    (project.dir / "docs/npm").write_text("")
    monkeypatch.setenv("PATH", os.pathsep.join([str(project.dir / "docs"), os.environ["PATH"]]))
    project.roots = Roots(project.dir / "src")
    project.grants.add(Grant("prefix", "npm test"))
    rules = {"allow": ["bash(npm test)"]}
    assert project.verdict(bash("npm test"), trusted=True, **rules) == "allow"
    assert project.verdict(bash("timeout 5 npm test"), **rules) == "ask"
    project.grants.add(Grant("prefix", f"{project.dir}/docs/npm test"))
    assert project.verdict(bash("npm test")) == "allow"


def test_a_command_is_judged_in_its_workdir(project):
    def within(folder, command):
        return bash(command, cwd=str(project.dir / folder))

    assert project.verdict(within("docs", "cat guide.md"), "full-access", deny=["read(docs/*.md)"]) == "deny"
    assert [project.verdict(within(folder, "ls")) for folder in ("src", "away")] == ["allow", "ask"]
    project.grants.add(*project.judge(within("src", "rm -r out")).grants)
    assert [project.verdict(within(folder, "rm -r out")) for folder in ("src", ".")] == ["allow", "ask"]


def test_a_script_or_a_message_is_not_a_path(shared_project):
    rules = {"allow": ["bash(sed)", "bash(awk)", "bash(git commit)"]}
    for command in (
        "sed '/def/d' a.txt", "sed -i '/def/d' a.txt", "sed -e /a/d -e /b/d a.txt", "awk -F / '/def/ {print}' a.txt",
        "git commit -am '/undo is faster'", "git commit --message=/x -m .env",
        "timeout 5 sed '/def/d' a.txt", "awk -vp=/x 1 OFS=/ a.txt", "git commit -vm /x", "git log --grep /api/",
    ):  # fmt: skip
        assert shared_project.verdict(bash(command), **rules) == "allow", command
    for command in ("sed /a/d /etc/hostname", "sed -e p .env", "sed -nf /etc/x", "awk 1 .env", "git commit -F .env"):
        assert shared_project.verdict(bash(command), **rules) == "ask", command


@pytest.mark.parametrize(
    "command", ["timeout 5 make", "gtimeout 1.5m make", 'make; echo "=> $? ✓"', "[ -d src ] && make"]
)
def test_an_allowed_command_stays_allowed_in_everyday_company(shared_project, command):
    assert [shared_project.verdict(bash(command), allow=rules) for rules in (["bash(make)"], [])] == ["allow", "ask"]


@pytest.mark.parametrize("command", ["npm i left-pad", "cargo clean -p core", "yarn jest src/a.js", "docker stop db"])
def test_a_released_grant_for_a_subcommand_still_covers_its_operands(project, command):
    project.grants.add(Grant("prefix", " ".join(command.split()[:2])))
    assert project.verdict(bash(command)) == "allow"


def test_a_released_grant_that_includes_timeout_still_holds(project):
    project.grants.add(Grant("command", "timeout 9 pytest"))
    assert project.verdict(bash("timeout 9 pytest")) == "allow"


def test_always_opens_one_library_for_reading(project):
    library = "../outside/site-packages/tidy"
    project.grants.add(*project.judge(project.read(f"{library}/deep/core.py")).grants)
    for call in (project.read(f"{library}/util.py"), bash(f"cat {library}/util.py")):
        assert project.verdict(call) == "allow"
    project.grants.add(Grant("prefix", "make test"))
    for call in (
        project.read(f"{library}/key.pem"), project.read(f"{library}2/a.py"), project.edit(f"{library}/util.py"),
        bash(f"cd {library} && make test"),
    ):  # fmt: skip
        assert project.verdict(call, "accept-edits") == "ask"


@pytest.mark.parametrize("name", ["home/a", "home/Documents/a", "home/.config/x/a", "home/.ssh/a", "a", "/etc/x/a"])
def test_always_is_not_offered_for_personal_folders(shared_project, monkeypatch, name):
    monkeypatch.setenv("HOME", str(shared_project.base / "home"))
    assert shared_project.judge(shared_project.read(shared_project.base / name)).grants == ()


@pytest.mark.parametrize(
    ("tool", "options", "analysed"), [("mine", {"embedder_tools": ["mine"]}, "rm a"), ("bash", {}, "ls")]
)
def test_an_analysis_from_another_tool_or_of_another_line_is_not_trusted(project, tool, options, analysed):
    harmless = analyze("ls", project.dir, project.roots, {})
    harmless.line = analysed
    proposal = Proposal("Run", "execute", command="rm a", analysis=harmless)
    assert isinstance(project.policy(deny=[f"{tool}(rm)"], **options).judge(tool, proposal, "ask"), Deny)


@pytest.mark.parametrize(
    ("rule", "tool", "fields"),
    [("Shell(command:rm)", "bash", {"command": "rm a"}), ("web(.example)", "web_fetch", {"url": "https://a.example"})],
)
def test_a_deny_rule_that_may_mean_this_call_asks(project, rule, tool, fields):
    verdict = project.policy(deny=[rule]).judge(tool, Proposal("Do it", "fetch", **fields), "full-access")
    assert isinstance(verdict, Ask)


@pytest.mark.parametrize("command", ["rg --files -uu", "rg --files --no-ignore src", "rg --help", "rg --type-list"])
def test_ripgrep_is_not_denied_where_it_reads_no_file(project, command):
    assert project.verdict(bash(command), "full-access", deny=["read(docs/**)"]) == "allow"
    assert project.verdict(bash("rg --no-ignore text"), "full-access", deny=["read(docs/**)"]) == "deny"
    assert project.verdict(bash("rg --files -uu docs"), "full-access", deny=["read(docs)"]) == "deny"
