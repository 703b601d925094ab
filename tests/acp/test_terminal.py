import os
import shlex
import signal
import subprocess
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from acp_agent.acp import terminal
from acp_agent.acp.channel import Channel
from acp_agent.acp.client_info import ClientInfo
from acp_agent.acp.rpc import INTERNAL_ERROR, RpcError
from acp_agent.acp.terminal import EditorShell
from acp_agent.config.settings import ClientProfile
from acp_agent.loop.events import ToolUpdate
from tests.support.commands import ended, is_running, pid_in, sleeper, until, workbench
from tests.support.scripted import ScriptedModel, call, play, use

LAUNCHES = {
    "quoted arguments": lambda command, args: ["/bin/sh", "-c", f"{command} {shlex.join(args)}"],
    "joined unquoted": lambda command, args: ["/bin/sh", "-c", " ".join([command, *args])],
    "no shell": lambda command, args: [command, *args],
}


class Editor:
    """Has one terminal, whose stdin stays open, and which never gives its output back."""

    reports_exit = True

    def __init__(self, screen, launch):
        self.screen = screen
        self.launch = launch
        self.process = None
        self.heard = []
        self.may_answer = anyio.Event()

    def shell(self, local):
        return EditorShell(Channel(self, "s1", ClientInfo({}), ClientProfile()), local)

    async def request(self, method, params):
        self.heard.append(method)
        if method == "terminal/wait_for_exit":
            await until(lambda: self.reports_exit and self.process.poll() is not None)
            return {}
        with self.screen.open("wb") as screen:
            self.process = subprocess.Popen(
                self.launch(params["command"], params["args"]),
                env={"PATH": os.environ["PATH"], "MODEL_KEY": "sk-editor", "PAGER": "less", "PLACE": "editor"},
                stdin=subprocess.PIPE,
                stdout=screen,
                stderr=screen,
                start_new_session=True,
            )
        await self.may_answer.wait()
        return {"terminalId": "t1"}

    def post(self, method, params):
        assert params == {"sessionId": "s1", "terminalId": "t1"}
        self.heard.append(method)
        self.stop()

    def stop(self):
        if self.process and self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        if self.process:
            self.process.communicate()

    async def released(self):
        await until(lambda: "terminal/release" in self.heard)


@asynccontextmanager
async def in_editor(folder, launch=LAUNCHES["no shell"], answers=True):
    editor = Editor(folder / "screen", launch)
    if answers:
        editor.may_answer.set()
    async with workbench(folder, shell=editor.shell) as bench:
        yield editor, bench.bash
    editor.stop()


@pytest.mark.parametrize("launch", LAUNCHES)
async def test_every_kind_of_client_runs_the_same_command(tmp_path, launch):
    command = """cat; printf '%s|' 'a  é' "$((1+2))" $PLACE $PAGER ${MODEL_KEY-unset}; exit 5"""
    async with in_editor(tmp_path, LAUNCHES[launch]) as (editor, bash):
        played = await play(ScriptedModel(call("bash", command=command)), tools=[bash])
        await editor.released()
    assert played.results[0].text == "a  é|3|editor|cat|unset|\n[Exit code 5.]"
    assert [update.terminal_id for update in played.of(ToolUpdate)] == ["t1"]
    assert editor.screen.read_text() == "a  é|3|editor|cat|unset|"
    assert editor.process.returncode == 5


async def test_a_command_too_long_for_its_title_heads_the_terminal(tmp_path):
    async with in_editor(tmp_path) as (editor, bash):
        await use(bash, command="echo one\necho two")
        await editor.released()
    assert editor.screen.read_text() == "$ echo one\necho two\none\ntwo\n"


async def test_the_editor_sees_the_exit_before_the_call_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(terminal, "_CARD_SECONDS", 60)
    async with in_editor(tmp_path) as (editor, bash):
        await use(bash, command="true")
        assert editor.heard[-1] == "terminal/release"


async def test_a_nul_in_the_output_does_not_end_the_terminal(tmp_path):
    async with in_editor(tmp_path) as (editor, bash):
        await use(bash, command=r"printf 'a\0b'")
        await editor.released()
    assert (editor.screen.read_text(), editor.process.returncode) == ("ab", 0)


async def test_the_tail_does_not_depend_on_the_terminal(tmp_path):
    async with in_editor(tmp_path) as (_, bash):
        assert (await use(bash, command="seq 400000; echo failed")).text.endswith("400000\nfailed")


async def test_a_child_left_running_outlives_the_terminal_but_not_the_session(tmp_path):
    async with in_editor(tmp_path) as (editor, bash):
        assert (await use(bash, command=f"{sleeper('pid')} &")).status == "ok"
        await editor.released()
        pid = await pid_in(tmp_path / "pid")
        assert is_running(pid)
    await ended(pid)


async def test_cancel_ends_the_command_and_releases_the_terminal(tmp_path):
    async with in_editor(tmp_path) as (editor, bash):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: use(bash, command=f"{sleeper('pid')} & wait"))
            pid = await pid_in(tmp_path / "pid")
            tasks.cancel_scope.cancel()
        await ended(pid)
        await editor.released()


async def test_a_cancel_that_crosses_create_runs_nothing_and_releases(tmp_path):
    async with in_editor(tmp_path, answers=False) as (editor, bash):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: use(bash, command="touch made"))
            await until(lambda: editor.process)
            tasks.cancel_scope.cancel()
        await until(lambda: editor.process.poll() is not None)
        editor.may_answer.set()
        await editor.released()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("editor_says_so", [True, False])
async def test_the_user_stops_the_terminal(tmp_path, monkeypatch, editor_says_so):
    command = f"trap 'exit 0' TERM; echo ready; {sleeper('pid')} & wait"
    monkeypatch.setattr(Editor, "reports_exit", editor_says_so)

    async def press_stop():
        await pid_in(tmp_path / "pid")
        await until(lambda: "ready\n" in editor.screen.read_text())
        editor.stop()

    async with in_editor(tmp_path) as (editor, bash), anyio.create_task_group() as tasks:
        tasks.start_soon(press_stop)
        assert (await use(bash, command=command)).exit_code == 137
        await ended(await pid_in(tmp_path / "pid"))
        await editor.released()


def refuse(command, args):
    raise RpcError(INTERNAL_ERROR, "no terminal today")


@pytest.mark.parametrize("launch", [refuse, lambda command, args: ["false"]])
async def test_a_terminal_that_fails_leaves_the_command_to_run_locally_once(tmp_path, launch):
    async with in_editor(tmp_path, launch) as (_, bash):
        assert (await use(bash, command="echo ${PLACE-local} >> runs; cat runs")).text == "local"


async def test_a_silent_editor_is_waited_for_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(terminal, "START_SECONDS", 0.05)
    async with in_editor(tmp_path, answers=False) as (editor, bash):
        await use(bash, command="echo one >> runs")
        assert (await use(bash, command="cat runs")).text == "one"
        assert editor.heard == ["terminal/create"]
        editor.may_answer.set()
        await editor.released()
