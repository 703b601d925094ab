import json
import os
from pathlib import Path

import anyio
import pytest

from acp_agent.acp import approver
from acp_agent.acp.approver import MAX_VIEWS, diff_view
from acp_agent.loop.proposals import FileChange
from fakes.provider import call

CHANGE = FileChange("/project/a.py", "old\n", "new\n")


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(approver, "_FOCUS_SECONDS", 0)


class Command:
    """A stand-in for `code`, which notes its arguments."""

    def __init__(self, path, then=""):
        self._log = path.parent.with_suffix(".log")
        path.parent.mkdir(parents=True)
        path.write_text(f"#!/bin/sh\necho noise\necho \"$@\" >> '{self._log}'\n{then}\n")
        path.chmod(0o755)
        self.environ = {"PATH": f"{path.parent}{os.pathsep}{os.defpath}"}

    @property
    def views(self):
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [[Path(side) for side in line.removeprefix("--diff ").split()] for line in lines]


def test_vs_code_has_the_view_open_when_it_is_asked(world, tmp_path):
    code = Command(tmp_path / "bin" / "code")
    path = world.file("a.txt", "one\n")
    world.model.script(call("edit", path="a.txt", old_text="one", new_text="ONE"))
    editor, seen = world.start(client="vscode-acp-client", **code.environ), []
    editor.unsaved[path] = "mine\none\n"
    editor.choice = lambda _: seen.extend(side.read_text() for side in code.views[0]) or "reject"
    editor.open().prompt()
    assert seen == ["mine\none\n", "mine\nONE\n"]
    assert not code.views[0][0].parents[1].exists()


async def test_the_first_files_open_with_the_first_in_front(tmp_path):
    code = Command(tmp_path / "bin" / "code")
    changes = [FileChange(f"/project/{number}/a.py", None, str(number)) for number in range(MAX_VIEWS + 2)]
    async with diff_view("code", code.environ, changes):
        assert [new.read_text() for _, new in reversed(code.views)] == [str(n) for n in range(MAX_VIEWS)]


async def test_a_name_keeps_its_ending_and_nothing_that_a_shell_reads(tmp_path):
    code = Command(tmp_path / "bin" / "code")
    async with diff_view("code", code.environ, [FileChange(f"/{'x' * 240}a&b %c%.py", "", "\ud800")]):
        assert code.views[0][1].name.endswith("a_b__c_.proposed.py")


async def test_a_remote_window_is_reached_through_its_servers_command(tmp_path):
    desktop = Command(tmp_path / "desktop" / "code")
    remote = Command(tmp_path / "server" / "bin" / "remote-cli" / "code-server")
    messages = json.dumps({"defaultMessagesFile": str(tmp_path / "server" / "out" / "nls.messages.json")})
    for config in (messages, "[]"):
        environ = desktop.environ | {"VSCODE_IPC_HOOK_CLI": "set", "VSCODE_NLS_CONFIG": config}
        async with diff_view("code", environ, [CHANGE]):
            assert (len(remote.views), len(desktop.views)) == (1, config != messages)


@pytest.mark.parametrize(("name", "then"), [("absent", ""), ("code", "exit 1"), ("code", "exec sleep 600")])
async def test_a_missing_failing_or_hanging_command_does_not_stop_the_question(tmp_path, monkeypatch, name, then):
    monkeypatch.setattr(approver, "OPENING_SECONDS", 0.3)
    code = Command(tmp_path / "bin" / "code", then)
    with pytest.raises(LookupError, match="asked"):
        async with diff_view(name, code.environ, [CHANGE]):
            raise LookupError("asked")


async def test_a_cancel_removes_the_copies(tmp_path):
    code = Command(tmp_path / "bin" / "code")
    with anyio.CancelScope() as scope:
        async with diff_view("code", code.environ, [CHANGE]):
            scope.cancel()
            await anyio.sleep_forever()
    assert not code.views[0][0].parents[1].exists()
