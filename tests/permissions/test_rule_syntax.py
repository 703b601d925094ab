"""Ask and deny rules as people type them. Each one works, or it is reported and the calls that it may mean ask."""

import random

import pytest

from acp_agent.permissions.rule_syntax import read_rule
from acp_agent.permissions.rules import rules_from
from acp_agent.workspace.roots import Roots
from tests.permissions.project import bash, fetch, other


def verdict(project, call, rule, **options):
    return project.verdict(call, "full-access", deny=[rule], **options)


def is_reported(rule):
    return any(meaning.problem for meaning in read_rule(rule, allows=False))


@pytest.mark.parametrize(
    "rule",
    [
        "read(*.{md,csv})", "read({docs,other}/**)", "read(/docs/**)", "Read(./docs/**)", "read (docs/**)",
        "read(./**.md)", "Read(/{base}/project/docs/**)", "read(/*/guide.md)", "read([cd]ocs/*.m?)", " READ( docs ) ",
    ],
)  # fmt: skip
def test_a_path_rule_in_the_grammar_denies(shared_project, rule):
    rule = rule.replace("{base}", str(shared_project.base))
    verdicts = [verdict(shared_project, shared_project.read(name), rule) for name in ("docs/guide.md", "a.txt")]
    assert verdicts == ["deny", "allow"] and not is_reported(rule)
    assert shared_project.policy(deny=[rule]).path_rules().judge(shared_project.dir / "docs/guide.md") == "hidden"


@pytest.mark.parametrize(
    "name",
    [
        "My Documents/a.txt", "app/[id]/page.tsx", "app/[[...slug]]/a", "app/(shop)/a", "lib/@types/a", "c++/a",
        "routes/$id.tsx", "data/year=2024/a", "Bob's files/a", "Résumé/a", "Program Files (x86)/a", "a/+(b)", "__x__",
    ],
)  # fmt: skip
def test_the_name_of_a_real_file_is_a_glob_for_it(shared_project, name):
    rule = f"read({name})"
    verdicts = [verdict(shared_project, shared_project.read(each), rule) for each in (name, "a/b")]
    assert verdicts == ["deny", "allow"] and not is_reported(rule)


@pytest.mark.parametrize(
    ("rule", "command"),
    [
        ("bash(git {push,commit})", "git commit"), ("Shell(touch)", "touch x"), ("Shell(git:push)", "git push"),
        ("Bash(git * main)", "git push origin main"), ("Bash(*--force*)", "git push --force"),
        ("bash(CI=1 make)", "CI=1 make"), ("Bash(> /dev/sda)", "echo x >/dev/sda"), ("Shell(rm:*)", "rm x"),
        ("Bash(curl * | sh)", "curl -s x | sudo sh"), ("Bash(* > .env*)", "ls >.env"), ("Bash(mkfs.*)", "mkfs.vfat x"),
        ("Bash(find * -exec rm {} \\;)", "find . -exec rm {} \\;"), ("Bash(cat *.env.*al)", "cat a.env.local"),
        ("Bash(:(){ :|:& };:)", ":(){ :|:& };:"), ("PowerShell(rm *)", "rm x"), ("Bash(rm -rf $HOME)", "rm -rf $HOME"),
        ("bash(npm run deploy:*)", "npm run deploy:prod"), ('Bash(psql -c "DROP *")', "psql -c 'DROP TABLE a'"),
        ("Bash(mkfs:*)", "mkfs.ext4 x"), ("bash(rm -rf)", "rm -Rf x"), ("bash(rm -rf)", "rm --force --recursive x"),
        ("bash(git push --force)", "git push -f"), ("bash(rm -r out)", "rm -r ./out/"), ("Bash(rm -rf /)", "rm -rf /"),
        ("bash(go test ./...)", "go test ./..."), ("Bash(dd if=*)", "dd if=a"), ("bash(git push **)", "git push"),
        ("Bash(./scripts/*)", "scripts/deploy.sh"), ("Bash(curl:*|sh)", "curl -s x | sh"), ("Bash(g++:*)", "g++ a"),
        ("bash(git reset --hard HEAD^)", "git reset --hard HEAD^"), ("Bash(git\xa0push)", "git push"),
        ("bash(git add .)", "git add ."), ("bash(./deploy.sh)", "./deploy.sh"), ("Bash(*$(*)", "echo $(id)"),
    ],
)  # fmt: skip
def test_a_command_rule_in_the_grammar_denies(shared_project, rule, command):
    verdicts = [verdict(shared_project, bash(line), rule) for line in (command, "git fetch; sh x")]
    assert verdicts == ["deny", "allow"] and not is_reported(rule)


def test_other_agents_names_for_tools_and_servers_work(shared_project):
    project, foreign = shared_project, {"is_foreign": lambda name: name.startswith("mcp__")}
    assert verdict(project, fetch("https://a.example/"), "WebFetch(domain:a.example)") == "deny"
    assert verdict(project, fetch("https://b.a.example/"), "web_fetch(*.a.example:443)") == "deny"
    assert verdict(project, project.edit("a.txt", tool="apply_patch"), "Write(a.txt)") == "deny"
    assert verdict(project, project.read(".", "find_files", "search"), "Glob") == "deny"
    assert [verdict(project, project.edit(name), "NotebookEdit") for name in ("a.ipynb", "a.py")] == ["deny", "allow"]
    for rule in ("mcp__db", "mcp__db__*", "Mcp(db:drop)", "Mcp(db:*)", "mcp__db_drop", "mcp__db__"):
        assert verdict(project, other("mcp__db__drop"), rule, **foreign) == "deny"
        assert verdict(project, other("mcp__dbx__drop"), rule, **foreign) == "allow"


@pytest.mark.parametrize(
    "rule",
    [
        "bash(rm", "bash rm", "bash: rm", "bash[rm]", "bsh(rm)", "bsh", "bash(mv|rm)", "bash(^rm)", "rm(*)", "(rm)",
        "bash(/rm/)", "rm", "rm -f", "bash(touch, rm)", 'bash("rm a.txt")', "run_shell_command(rm)", "bash($ rm)",
        "bash(command:rm *)", "bash(command=rm)", "bash(r\u200bm)", "bash(cd src && rm)", "bash(rm ...)", "bash()",
        "bash(rm <file>)", "bash(rm [file])", "bash(rm {file})", "bash(rm $@)", "bash(rm\ntouch)", "bash(-f)",
        "Bash(command:rm -rf, mv)", "read(x) bash(rm)", "bash(`rm`)",
    ],
)  # fmt: skip
@pytest.mark.parametrize("mode", ["ask", "auto", "full-access"])
def test_an_unclear_command_rule_asks_in_every_mode(shared_project, rule, mode):
    ask = shared_project.judge(bash("rm a.txt"), mode, deny=[rule], allow=["bash"], has_sandbox=True)
    assert rule in ask.why and is_reported(rule)


@pytest.mark.parametrize("rule", ["bash(r.*m)", "bash(rm .*)", "bash(rm.*)"])
def test_a_glob_that_may_be_a_regular_expression_asks(shared_project, rule):
    assert [verdict(shared_project, bash(line), rule) for line in ("rm a.txt", "make")] == ["ask", "allow"]


@pytest.mark.parametrize(
    "rule",
    [
        "docs/**", "docs", "read(docs/.+)", "*.md", "read(docs", "raed(docs/**)", r"read(.*\.md)", "read(!src/**)",
        "read($DOCS/**)", 'read("docs/**")', "read('docs/**')", "'read(docs/**)'", "read(x/**, docs/**)",
        "read(x,docs)", 'read(["x", "docs/**"])', "read(x/** docs/**)", "read_file(docs/**)", "read(path:docs/**)",
        "bash(rm), read(docs/**)", "Bash(rm) Read(docs/**)", "read([docs/**])", "read((docs/**))", "read(x;docs)",
        "read(@docs)", "read(docs:*)", "read(docs/...)", "read(*.{md})", "read(*.[md,csv])", "read(glob=docs/**)",
        "read(x\ndocs)", "read(${workspaceFolder}/docs)", "read(<project>/docs)", "- read(docs/**)", "read(a.md b.md)",
        "read(*.{csv, md})", "read(do\u200bcs)", "read(" + "{a,b}" * 30 + ")",
    ],
)  # fmt: skip
def test_an_unclear_path_rule_asks(shared_project, rule):
    for call in (shared_project.read("docs/guide.md"), bash("cat docs/guide.md")):
        assert verdict(shared_project, call, rule) == "ask"
    assert is_reported(rule)


def test_a_subject_that_cannot_be_tested_makes_the_whole_tool_ask(shared_project):
    assert verdict(shared_project, other("task", "think"), "Task(Explore)") == "ask"
    assert verdict(shared_project, other("mcp__db__query"), "mcp__db__query(DROP *)") == "ask"


def test_a_plugins_tool_is_not_taken_for_a_mistake(shared_project):
    foreign = {"is_foreign": lambda name: name in ("reads", "run")}
    assert verdict(shared_project, bash("make"), "run", **foreign) == "allow"
    assert verdict(shared_project, shared_project.read("a.txt"), "reads", **foreign) == "allow"
    assert verdict(shared_project, other("reads"), "reads", **foreign) == "deny"


@pytest.mark.parametrize("rule", ["run", "Run", "run_command"])
def test_a_rule_for_an_embedders_tool_says_nothing_of_ours(shared_project, rule):
    added = {"embedder_tools": [rule.lower()]}
    assert [verdict(shared_project, call, rule, **added) for call in (bash("make"), other(rule))] == ["allow", "deny"]
    for options in ({}, added):
        verdicts = [shared_project.verdict(call, allow=[rule], **options) for call in (bash("make"), other(rule))]
        assert verdicts == ["ask", "allow"]


def test_a_rule_for_another_project_or_system_leaves_other_calls_alone(shared_project):
    for rule in ("deploy", "deploy(prod/**)", "CronCreate", "WebSearch", r"Read(C:\Users\**)"):
        assert {verdict(shared_project, call, rule) for call in (bash("make"), shared_project.read("a"))} == {"allow"}


@pytest.mark.parametrize("rule", ["Write(docs)", "Delete(docs)", "MultiEdit(docs)"])
def test_another_agents_rule_against_writing_covers_every_editing_tool(shared_project, rule):
    calls = [shared_project.edit("docs/guide.md", tool=tool) for tool in ("write", "edit", "apply_patch")]
    assert {verdict(shared_project, call, rule) for call in calls} == {"deny"}


def test_a_rule_of_the_repository_holds_in_a_subfolder(project):
    project.roots = Roots(project.dir / "src")
    assert verdict(project, project.read("src/deep/util.py"), "read(src/deep/**)") == "deny"
    assert project.verdict(project.edit("src/deep/util.py"), allow=["edit(src/deep/**)"]) == "ask"


def test_a_loose_form_never_widens_an_allow_rule(shared_project):
    assert (
        shared_project.verdict(
            bash("rm a.txt"), allow=["sh", "run", "rm", "bash(ls, rm)", "run(*)", "bash(r.*)", "bsh"]
        )
        == "ask"
    )
    assert shared_project.verdict(shared_project.edit("docs/guide.md"), allow=["edit(/docs/**)"]) == "ask"
    assert shared_project.verdict(shared_project.edit("docs/guide.md"), allow=["edit({src,})"]) == "ask"
    assert shared_project.verdict(bash("npm test"), allow=["Shell(npm {test,ci})"]) == "allow"


def test_what_a_rule_covers_is_said_in_our_terms(shared_project):
    rules = rules_from(["Bash(make)", "WebFetch(a.example)"], shared_project.roots, allows=True)
    assert [rule.coverage for rule in rules][:2] == ["commands that start with `make`", "fetching from a.example"]


def test_any_text_is_a_rule_that_can_be_matched_and_described(shared_project):
    pieces = [*"()(){}[],'\"\\|*?!$~/. :\n\0é", "bash", "read", "mcp", "web_fetch", "rm", "**", "bash(", "read(", ")"]
    chance = random.Random(7)
    for _ in range(300):
        text = "".join(chance.choices(pieces, k=chance.randint(0, 7)))
        assert all(rule.coverage for rule in rules_from([text], shared_project.roots, allows=False))
        assert verdict(shared_project, bash("cat a.txt"), text) in ("allow", "ask", "deny")
