"""What users bring, seen through the real server."""

import json
import sys
from pathlib import Path

from fakes.editor import text
from fakes.provider import call

EXTENSIONS = Path(__file__).parents[1] / "extensions"
SKILL = "---\nname: release\ndescription: Cut a release.\n---\nFollow the checklist.\n"


def commands_of(thread):
    (listing, *_) = thread.editor.wait_until(lambda: thread.updates("available_commands_update"))
    return [command["name"] for command in listing["availableCommands"]]


def test_an_editors_mcp_server_is_called_with_permission_and_a_missing_one_spoils_nothing(world, open_thread):
    sample = {"name": "sample", "command": sys.executable, "args": [str(EXTENSIONS / "mcp" / "sdk_server.py")]}
    gone = json.dumps(str(world.project / "gone"))
    thread = open_thread(f"[mcp.gone]\ncommand = {gone}", mcpServers=[{**sample, "env": []}])
    while not world.model.requests or "mcp__sample__add" not in world.model.last.tools:  # a busy machine joins it late
        thread.prompt("Hello.")
    world.model.script(call("mcp__sample__add", a=2, b=3))
    assert thread.prompt() == "end_turn"
    assert "5" in world.model.last.results[0] and len(thread.permission_requests) == 1
    assert "gone" in thread.said


def test_an_untrusted_project_starts_nothing(world, open_thread):
    server = {"command": "touch", "args": ["started"]}
    world.file(".mcp.json", json.dumps({"mcpServers": {"own": server}}))
    world.file(".acp-agent/config.toml", '[mcp.own]\ncommand = "touch"\nargs = ["started"]')
    world.file(".acp-agent/plugins/own.py", f"open({str(world.project / 'started')!r}, 'w')")
    thread = open_thread()
    thread.prompt()
    assert not (world.project / "started").exists() and thread.said.count("acp-agent trust") == 3


def test_instructions_and_the_editors_prompt_reach_the_model(world, server, open_thread):
    (server.home / "AGENTS.md").write_text("From the user.")
    world.file("CLAUDE.md", "\ufeffFrom the project.\r\n")
    world.file("web/AGENTS.md", "From the folder.")
    world.file("web/a.txt", "a")
    world.model.script(call("read", path="web/a.txt"))
    open_thread(systemPrompt={"mode": "append", "content": [text("From the editor.")]}).prompt()
    first, second = world.model.requests
    places = [first.system.index(f"From the {who}.") for who in ("user", "project", "editor")]
    assert places == sorted(places) and second.system == first.system
    assert "From the folder." in second.text and "From the folder." not in first.system + first.text


def test_a_skill_loads_on_demand_and_is_a_command(world, server, open_thread):
    folder = server.home / "skills" / "release"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(SKILL)
    (folder / "checklist.md").write_text("Tag it.")
    world.model.script(call("skill", name="release"), call("read", path=str(folder / "checklist.md")))
    thread = open_thread()
    thread.prompt()
    assert "Cut a release." in world.model.last.system and "checklist" not in world.model.last.system
    body, checklist = world.model.last.results
    assert "Follow the checklist." in body and "Tag it." in checklist and not thread.permission_requests
    thread.prompt("/release 2.0")
    assert all(words in world.model.last.texts("user")[-1] for words in ("Follow the checklist.", "2.0"))


def test_custom_commands_expand_and_a_malformed_one_is_named(world, open_thread):
    world.file(".claude/commands/fix.md", "Fix $ARGUMENTS, test first.")
    world.file(".acp-agent/commands/broken.md", "---\ndescription: never closed\n")
    thread = open_thread()
    assert "fix" in commands_of(thread) and "broken" not in commands_of(thread)
    thread.prompt("/fix the login")
    assert world.model.last.texts("user") == ["Fix the login, test first."] and "broken.md" in thread.said


def test_init_has_the_model_draft_the_instructions(world, open_thread):
    world.model.script(call("write", path="AGENTS.md", content="Run make.\n"))
    open_thread().prompt("/init")
    assert "AGENTS.md" in world.model.last.texts("user")[0]
    open_thread().prompt()
    assert "Run make." in world.model.last.system


def test_a_language_server_reports_what_an_edit_broke(world, open_thread):
    command = json.dumps([sys.executable, "-S", str(EXTENSIONS / "lsp" / "fake_server.py")])
    server = f'[lsp.servers.fake]\ncommand = {command}\nextensions = [".x"]\nruns_project_code = false'
    server += '\nenv = { ANSWERS = "[]" }'
    world.file("a.x", "BAD_old\nfine\n")
    world.model.script(call("edit", path="a.x", old_text="fine", new_text="BAD_new"))
    open_thread(f"[lsp]\nwait_seconds = 30\n{server}").prompt()
    (result,) = world.model.last.results
    assert "found BAD_new" in result and "found BAD_old" not in result and "lsp" in world.model.last.tools
