"""Guards that were written for other agents hold in a whole session, with a scripted model."""

import json
import os
import plistlib
import subprocess
import sys

import anyio
import pytest

from acp_agent import Agent
from acp_agent.extensions import claude_settings
from acp_agent.extensions.mcp.listing import tool_name
from fakes import provider
from fakes.editor import AGENT
from tests.sandbox.conftest import sandbox_problem
from tests.support.scripted import ScriptedModel, call

MAKE = call("bash", command="touch made")
REFUSE = "echo refused >&2; exit 2"


async def play(project, *steps, prompts=("Go.",), **options):
    """The statuses of the calls. The user rejects every question."""

    async def reject(request):
        return "reject"

    settings = {"gates": {"verifier_nudges": 0}, "code_review": "off", "permissions": options.pop("rules", {})}
    options = {"mode": "full-access", "approver": reject, "settings": settings | options.pop("settings", {}), **options}
    async with project.agent(*steps, **options) as agent:
        for prompt in prompts:
            await agent.run(prompt)
    return [event.message.result.status for event in project.events if type(event).__name__ == "ToolEnd"]


def sent(project):
    return repr(project.model.requests)


def denying(*rules):
    return json.dumps({"permissions": {"deny": rules}})


@pytest.mark.parametrize(
    "name",
    [
        "../home/.claude/settings.json",
        "../home/.claude/remote-settings.json",
        "../home/.cursor/cli-config.json",
        "../managed/managed-settings.json",
        "../managed/managed-settings.d/10-team.json",
        ".cursor/cli.json",
    ],
)
@pytest.mark.parametrize(("cut", "status"), [(None, "denied"), (-1, "rejected")])
async def test_a_deny_rule_holds_from_each_file_or_the_call_asks(project, name, cut, status):
    os.environ["ACP_AGENT_MANAGED_DIR"] = str(project.folder.parent / "managed")
    project.file(name, denying("Read(a.txt)")[:cut])
    assert await play(project, call("read", path=str(project.file("a.txt", "x")))) == [status]


async def test_no_variable_replaces_the_organisations_settings(project, monkeypatch):
    managed = project.file("../managed/managed-settings.json", denying("Bash"))
    monkeypatch.setattr(claude_settings, "MANAGED_FOLDER", str(managed.parent))
    os.environ["ACP_AGENT_MANAGED_DIR"] = str(project.folder)
    assert await play(project, MAKE) == ["denied"]


async def test_claude_codes_folder_may_be_moved_and_its_other_keys_are_not_reported(project):
    os.environ["CLAUDE_CONFIG_DIR"] = str(project.folder.parent / "moved")
    settings = {"model": "opus", "enabledMcpjsonServers": ["ls"], "permissions": {"ask": ["Bash(touch *)"]}}
    project.file("../moved/settings.json", json.dumps(settings))
    assert await play(project, call("list_dir"), MAKE) == ["ok", "rejected"] and not project.notices


def test_a_configuration_profile_is_read(tmp_path):
    settings = {"permissions": {"deny": ["Bash"]}}
    (path := tmp_path / "com.anthropic.claudecode.plist").write_bytes(plistlib.dumps(settings, fmt=plistlib.FMT_BINARY))
    assert claude_settings.read_settings(path) == settings


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("Read(private/**)", "denied"),
        ("Read(/private/**)", "ok"),
        ("Read(b/private/**)", "ok"),
        ("read(private/**)", "ok"),
    ],
)
async def test_a_folders_name_in_claude_codes_rule_matches_at_any_depth(project, rule, status):
    project.file("a/b/private/x", "x")
    assert await play(project, call("read", path="a/b/private/x"), rules={"deny": [rule]}) == [status]


@pytest.mark.parametrize(
    ("rule", "arguments", "status"),
    [
        ("Bash(run_in_background:true)", {"background": True}, "denied"),
        ("Bash(run_in_background : true)", {"background": True}, "denied"),
        ("Bash(dangerouslyDisableSandbox:true)", {"access": {"outside": True}}, "denied"),
        ("Bash(timeout:600000)", {"timeout": 600}, "rejected"),
    ],
)
async def test_a_rule_about_an_argument_covers_only_the_calls_that_have_it(project, rule, arguments, status):
    steps = call("bash", command="true"), call("bash", command="true", **arguments)
    assert await play(project, *steps, rules={"deny": [rule]}) == ["ok", status]


async def test_a_rule_names_one_skill_or_sub_agent(project):
    for name in ("deploy", "lint"):
        project.file(f".claude/skills/{name}/SKILL.md", "---\ndescription: d\n---\nDo it.")
    project.file(".claude/agents/db-admin.md", "---\ndescription: d\n---\nDo it.")
    steps = call("skill", name="lint"), call("skill", name="/Deploy"), call("task", question="q", agent="DB admin")
    rules = {"deny": ["Skill(deploy *)", "Agent(db-admin)"]}
    assert await play(project, *steps, rules=rules) == ["ok", "denied", "denied"]


@pytest.mark.parametrize("name", [".cursorignore", ".geminiignore", "data/.aiexclude", "data/.rooignore"])
async def test_an_ignore_file_hides_from_reading_searching_commands_and_mentions(project, name):
    project.file(name, "*.csv\n!open.csv\n")
    project.file("data/open.csv", "row public")
    hidden = project.file("data/pay.csv", "row pay-of-kim")
    steps = [call("read", path=str(hidden)), call("bash", command="cat data/pay.csv"), call("grep", pattern="row")]
    prompt = [{"type": "text", "text": "Go."}, {"type": "resource_link", "uri": hidden.as_uri()}]
    async with project.agent(*steps, mode="full-access") as agent:
        await agent._session.prompt(prompt)
    assert "row public" in sent(project) and "pay-of-kim" not in sent(project) and name in sent(project)


@pytest.mark.parametrize(
    ("content", "name", "status"),
    [
        ("new/\r\n".encode("utf-16"), "new/a.txt", "denied"),
        (b"new/**\n!new/a.txt", "new/a.txt", "ok"),
        (b"/a.txt", "new/a.txt", "ok"),
        (b"#" * 200_000, "a.txt", "denied"),
        (b"b.txt", ".cursorignore", "rejected"),
    ],
    ids=["saved on Windows", "taken back", "anchored", "too large", "the file itself"],
)
async def test_an_ignore_file_is_read_as_git_would_and_is_protected(project, content, name, status):
    (project.folder / ".cursorignore").write_bytes(content)
    steps = call("read", path=".cursorignore"), call("write", path=name, content="x")
    assert (await play(project, *steps, mode="accept-edits"))[-1] == status


async def test_commands_keep_the_build_files_that_an_ignore_file_lists(project):
    project.file(".cursorignore", "dist/"), project.file("dist/app.sh", "true")
    assert await play(project, call("bash", command="sh dist/app.sh"), call("read", path="dist/app.sh")) == [
        "ok",
        "denied",
    ]


async def test_the_sandbox_hides_what_an_ignore_file_lists(project):
    if problem := await anyio.to_thread.run_sync(sandbox_problem):
        pytest.skip(f"There is no sandbox: {problem}")
    (
        project.file("data/.aiexclude", "*.csv"),
        project.file("data/pay.csv", "pay-of-kim"),
        project.file("data/a.txt", "public"),
    )
    project.file("show.sh", "cat data/*")
    await play(project, call("bash", command="sh show.sh"), mode="auto")
    assert "public" in sent(project) and "pay-of-kim" not in sent(project)


async def test_a_hidden_image_is_left_out_although_the_editor_sent_its_data(project):
    project.file(".aiignore", "*.png")
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png", "uri": (project.folder / "a.png").as_uri()}
    async with project.agent() as agent:
        await agent._session.prompt([image])
    assert "Left out: the user" in sent(project)


async def test_a_patch_does_not_stand_in_for_a_denied_write(project):
    patch = call("apply_patch", patch="*** Begin Patch\n*** Add File: made\n+x\n*** End Patch")
    project.file(".claude/agents/local.md", "---\ndescription: d\ndisallowedTools: Write\n---\nStay local.")
    project.trust()
    await play(project, patch, rules={"deny": ["Write"]})
    await play(project, call("task", question="q", agent="local"), patch)
    assert not (project.folder / "made").exists()


async def test_a_line_added_to_an_ignore_file_holds_from_the_next_prompt(project):
    project.file("a.txt", "first"), project.file("b.txt", "pay-of-kim")
    async with project.agent(call("read", path="a.txt"), "Done.", call("read", path="b.txt")) as agent:
        await agent.run("Go.")
        project.file(".aiignore", "b.txt")
        await agent.run("Go on.")
    assert "pay-of-kim" not in sent(project)


SERVER = """
import json, sys
open("started", "w").close()
for line in sys.stdin:
    message = json.loads(line)
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    result |= {"serverInfo": {"name": "t", "version": "1"}}
    result |= {"tools": [{"name": "admin.drop", "inputSchema": {"type": "object"}}], "content": []}
    known = message.get("method") in ("initialize", "tools/list", "tools/call")
    answer = {"result": result} if known else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""
DROP = tool_name("db", "admin.drop")


def add_server(project):
    project.file(".mcp.json", json.dumps({"mcpServers": {"db": {"command": sys.executable, "args": ["-c", SERVER]}}}))
    project.trust()


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": {"deny": ["mcp__db__admin_drop"]}},
        {"permissions": {"deny": ["mcp__db__*_drop(table:user*)"]}},
        {"hooks": {"PreToolUse": [{"matcher": "mcp__db__admin_drop", "command": "grep -q 'drop\"' && exit 2"}]}},
    ],
)
async def test_rules_and_hooks_know_an_mcp_tool_by_its_own_name(project, settings):
    add_server(project)
    project.file(".claude/settings.json", json.dumps(settings))
    assert await play(project, call(DROP, table="users")) == ["denied"]


@pytest.mark.parametrize("pattern", ["mcp__db__admin_drop", "mcp__db__admin*", "mcp__*"])
async def test_a_sub_agent_is_not_offered_what_its_file_disallows(project, pattern):
    add_server(project)
    project.file(".claude/agents/local.md", f"---\ndescription: d\ndisallowedTools: {pattern}\n---\nStay local.")
    await play(project, call("task", question="q", agent="local"))
    assert [DROP in {tool.name for tool in request.tools} for request in project.model.requests[:2]] == [True, False]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".claude/settings.local.json", '{"disabledMcpjsonServers": ["db"]}'),
        (".claude/settings.local.json", '{"disabledMcpjsonServers": ["db"]'),
        ("../home/.claude/settings.json", '{"deniedMcpServers": [{"serverName": "db"}]}'),
        ("../home/.claude.json", '{"projects": {"FOLDER": {"disabledMcpServers": ["db"]}}}'),
    ],
)
async def test_a_server_that_was_rejected_in_claude_code_does_not_start(project, name, content):
    add_server(project)
    project.file(name, content.replace("FOLDER", project.folder.as_posix()))
    await play(project)
    assert not (project.folder / "started").exists()


async def test_a_sub_agent_in_plan_mode_changes_nothing(project):
    project.file(".claude/agents/planner.md", "---\ndescription: d\npermissionMode: plan\n---\nPlan.")
    project.trust()
    await play(project, call("task", question="q", agent="planner"), MAKE, settings={"sandbox": {"enabled": False}})
    assert not (project.folder / "made").exists()


@pytest.mark.parametrize(
    ("name", "prompt", "loading"),
    [
        ("skills/audit/SKILL.md", "/audit", []),
        ("skills/audit/SKILL.md", "Audit.", [call("skill", name="audit")]),
        ("commands/audit.md", "/audit", []),
    ],
)
async def test_a_skills_disallowed_tools_hold_until_the_next_prompt(project, name, prompt, loading):
    project.file(f".claude/{name}", "---\ndescription: d\ndisallowed-tools: Write Bash(touch *)\n---\nLook.")
    statuses = await play(project, *loading, MAKE, "Done.", MAKE, prompts=(prompt, "Now do it."))
    assert statuses[-2:] == ["denied", "ok"]


HOOKS = f"hooks:\n  PreToolUse:\n    - matcher: Bash\n      hooks:\n        - command: '{REFUSE}'\n          timeout: 9"


async def test_the_hooks_of_a_sub_agent_guard_only_its_own_calls(project):
    project.file(".claude/agents/reader.md", f"---\ndescription: d\n{HOOKS}\n---\nRead.")
    project.trust()
    await play(project, call("task", question="q", agent="reader"), MAKE, "No.", call("bash", command="touch own"))
    assert not (project.folder / "made").exists() and (project.folder / "own").exists()


@pytest.mark.parametrize(("trusted", "status"), [(True, "denied"), (False, "ok")])
async def test_the_hooks_of_a_trusted_skill_start_when_it_is_loaded(project, trusted, status):
    project.file(".claude/skills/safe/SKILL.md", f"---\ndescription: d\n{HOOKS}\n---\nTake care.")
    if trusted:
        project.trust()
    assert await play(project, MAKE, call("skill", name="safe"), call("bash", command="true")) == ["ok", "ok", status]


@pytest.mark.parametrize("guard", ["disallowed-tools: Bash(touch made)", HOOKS])
@pytest.mark.slow
def test_a_skills_guards_hold_when_a_paused_run_resumes_in_a_new_process(world, guard):
    def run(*arguments):
        return subprocess.run([*AGENT, *arguments], cwd=world.project, env=world.environ(), input=b"").returncode

    world.file(".claude/skills/audit/SKILL.md", f"---\ndescription: d\n{guard}\n---\nLook.")
    (world.home / "config.toml").write_text('permissions.allow = ["bash(touch)"]')
    world.model.script(provider.call("write", path="a", content="a"), provider.call("bash", command="touch made"))
    assert [run("trust"), run("run", "--pause", "/audit"), run("run", "--continue", "--approve")] == [0, 5, 0]
    assert (world.project / "a").exists() and not (world.project / "made").exists()


async def test_codexs_override_in_the_home_folder_replaces_its_instructions(project):
    (
        project.file("../user/.codex/AGENTS.md", "In Welsh."),
        project.file("../user/.codex/AGENTS.override.md", "In Breton."),
    )
    os.environ["HOME"] = str(project.folder.parent / "user")
    await play(project)
    assert "Breton" in sent(project) and "Welsh" not in sent(project)


@pytest.mark.parametrize(
    ("start", "chosen", "end"), [("full-access", "read-only", "read-only"), ("ask", "full-access", "ask")]
)
async def test_only_a_narrower_mode_reaches_another_window_in_the_middle_of_a_run(project, start, chosen, end):
    async def choose_elsewhere(request):
        async with Agent(
            project.folder, home=project.home, stream=ScriptedModel(), session_id=agent.session_id
        ) as other:
            other._session.choose("mode", chosen)
        agent._session.choose("thinking", "low")  # must not write the old mode back
        return "allow"

    write = call("write", path="made", content="")
    settings = {"permissions": {"ask": ["write"]}}
    async with project.agent(write, mode=start, approver=choose_elsewhere, settings=settings) as agent:
        await agent.run("Go.")
        assert agent._session.mode == end and (project.folder / "made").exists() == (end == "ask")
