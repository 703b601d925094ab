"""Plugins in the real server: the documented examples, an installed package, and ones that misbehave."""

import os
import subprocess
import sys
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from uv import find_uv_bin

from fakes.provider import call
from tests.support.docs import EXAMPLES

QUIET = "[gates]\nverifier_nudges = 0\n"
PYPROJECT = """
[project]
name = "greeter"
version = "1"

[project.entry-points."acp_agent.plugins"]
greeter = "greeter"
"""
GREETER = """
from acp_agent import Done, TextDelta

async def greet(request):
    yield TextDelta("Hello from a package.")
    yield Done()

def setup(plugin):
    plugin.add_provider("greeter", greet)
"""
UNRULY = """
import os, time
from acp_agent import Hooks

class Blocks(Hooks):
    def __init__(self, plugin):
        self.plugin = plugin

    async def before_tool_call(self, run, call):
        self.plugin.notify("blocking")
        time.sleep(3600)

def setup(plugin):
    print("not protocol")
    os.write(1, b"nor this\\n")
    plugin.add_hooks(Blocks(plugin))
    plugin.add_listener(lambda event: None)
"""


def add_plugin(world, name, code):
    (world.home / "plugins").mkdir(exist_ok=True)
    (world.home / "plugins" / name).write_text(code)


def test_the_example_formats_each_edit_and_undo_takes_back_both(world):
    add_plugin(world, "format_on_edit.py", EXAMPLES["format_on_edit.py"])
    file = world.file("a.py", "x=1\ny=2\n")
    world.model.script(
        call("edit", path="a.py", old_text="x=1", new_text="x=[ 1,2 ]"),
        call("edit", path="a.py", old_text="y = 2", new_text="y=3"),
    )
    thread = world.start(QUIET, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}").open()
    assert thread.prompt() == "end_turn"
    assert file.read_text() == "x = [1, 2]\ny = 3\n"
    assert "1 file reformatted" in world.model.last.results[0]
    thread.prompt("/undo")
    assert file.read_text() == "x=1\ny=2\n"


def test_the_example_protects_a_path(world):
    add_plugin(world, "protect.py", EXAMPLES["protect.py"])
    file = world.file("migrations/1.sql", "old\n")
    world.model.script(
        call("edit", path="src/../migrations/1.sql", old_text="old", new_text="new"),
        call("write_file", file_path=str(file), content="new\n"),
        call("apply_patch", patch="*** Begin Patch\n*** Delete File: migrations/1.sql\n*** End Patch"),
        call("apply_patch", patch="--- a/migrations/1.sql\n+++ b/migrations/1.sql\n@@\n-old\n+new\n"),
        call("write", path="migrations.md", content="Notes.\n"),
    )
    assert world.start('mode = "full-access"').open().prompt() == "end_turn"
    assert ["is generated" in result for result in world.model.last.results] == [True, True, True, True, False]
    assert file.read_text() == "old\n" and (world.project / "migrations.md").exists()


def test_the_example_adds_a_tool_a_command_a_gate_and_a_listener(world):
    add_plugin(world, "tickets.py", EXAMPLES["tickets.py"])
    world.model.script(call("ticket", number=8), call("ticket", number=7))
    thread = world.start().open()
    assert thread.prompt("/solve 7") == "end_turn"
    (listing,) = thread.updates("available_commands_update")
    assert "solve" in [command["name"] for command in listing["availableCommands"]]
    assert world.model.last.texts("user") == ["Solve ticket 7.", "[tickets] Write what you found in NOTES.md."]
    assert "These are open: [7]" in world.model.last.results[0] and "Login fails" in world.model.last.results[1]
    assert '"number": 8' in thread.permission_requests[0]["toolCall"]["content"][0]["content"]["text"]
    thread.prompt("/status")
    thread.editor.wait_until(lambda: "The run ended: Success" in thread.said)


def test_a_plugin_installed_as_a_package(world, tmp_path):
    source, target = tmp_path / "greeter", tmp_path / "site"
    source.mkdir()
    (source / "pyproject.toml").write_text(PYPROJECT)
    (source / "greeter.py").write_text(GREETER)
    (wheel,) = WheelBuilder(str(source)).build(directory=str(tmp_path), versions=["standard"])
    install = [find_uv_bin(), "pip", "install", "--offline", "--no-index", "--no-cache", "--no-config", "--quiet"]
    subprocess.run([*install, "--python", sys.executable, "--target", target, wheel], check=True)
    editor = world.start(PYTHONPATH=str(target), ACP_AGENT_MODEL="greeter/one", ACP_AGENT_API_KEY=None)
    assert editor.open().answer_to("Hi.") == "Hello from a package."


def test_plugins_that_print_and_block_take_down_neither_a_cancel_nor_the_exit(world):
    add_plugin(world, "unruly.py", UNRULY)
    add_plugin(world, "sleeper.py", "import time\ntime.sleep(3600)")
    world.model.script(call("list_dir"))
    editor = world.start("[plugins]\nload_seconds = 3\nhook_seconds = 600")
    thread = editor.open()
    answer = thread.begin()
    editor.wait_until(lambda: "[unruly] blocking" in thread.said)
    thread.cancel()
    assert answer.result(60)["stopReason"] == "cancelled"
    assert thread.prompt() == "end_turn"
    assert "unruly printed 'not protocol'" in thread.said and "sleeper failed in loading" in thread.said
    editor.close()
    assert editor.process.returncode == 0
