import os
import pwd

import pytest

from acp_agent.workspace.process import environment
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment, command_environment


@pytest.fixture
async def started_with(tmp_path):
    children = Children()

    def make(profile, **environ):
        shell = tmp_path / "login-shell"
        shell.write_text(f'#!/bin/sh\n{profile}\nfor last; do :; done\neval "$last"\n')
        shell.chmod(0o700)
        return Environment({"PATH": "/usr/bin:/bin", "SHELL": str(shell), **environ}, {"MODEL_KEY"}, children)

    yield make
    await children.aclose()


def test_model_keys_are_dropped_and_the_rest_is_kept():
    env = command_environment({"MODEL_KEY": "a", "ACP_AGENT_API_KEY": "b", "PAGER": "less", "X": "c"}, {"MODEL_KEY"})
    assert not {"a", "b", "less"} & set(env.values()) and env["X"] == "c"


async def test_a_bare_start_gets_the_login_shells_variables_but_not_its_keys(started_with):
    env = await started_with("printf welcome; export PATH=/mine:$PATH JAVA_HOME=/jdk MODEL_KEY=k").get()
    assert (env["PATH"], env["JAVA_HOME"]) == ("/mine:/usr/bin:/bin", "/jdk")
    assert env["HOME"] == pwd.getpwuid(os.getuid()).pw_dir and "MODEL_KEY" not in env


async def test_a_start_from_a_terminal_runs_no_profile(started_with):
    assert "RAN" not in await started_with("export RAN=1", HOME="/home/x", PATH="/mine:/bin", TERM="xterm").get()


@pytest.mark.parametrize(
    ("stock", "merged"),
    [
        ("/usr/bin:/bin:/usr/games:/snap/bin", "/nvm:/usr/bin:/bin:/usr/games:/snap/bin"),
        ("/opt/homebrew/bin:/bin:/opt/other", "/nvm:/opt/homebrew/bin:/bin:/opt/other"),
        ("/project/.venv/bin:/bin", "/project/.venv/bin:/nvm:/bin"),
    ],
)
async def test_a_desktop_gets_the_users_programs_whatever_its_path_holds(started_with, stock, merged):
    assert (await started_with("export PATH=/nvm:$PATH", HOME="/home/x", PATH=stock).get())["PATH"] == merged


async def test_a_profile_that_fails_when_interactive_is_tried_without(started_with):
    assert (await started_with('[ "$2" = -i ] && exit; export RAN=1').get())["RAN"] == "1"


async def test_a_profile_that_hangs_is_given_up(started_with, monkeypatch):
    monkeypatch.setattr(environment, "LOGIN_SECONDS", 0.05)
    assert (await started_with("sleep 1000").get())["PATH"] == "/usr/bin:/bin"
