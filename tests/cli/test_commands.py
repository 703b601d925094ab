import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from acp_agent import ToolMessage, ToolResult
from acp_agent.cli.arguments import SNIPPETS
from acp_agent.cli.demo_model import scripted_model
from acp_agent.config.home import Home, SetupError
from fakes.provider import KEY


def test_serving_loads_nothing_that_only_a_terminal_needs(world):
    command = [sys.executable, "-X", "importtime", "-m", "acp_agent"]
    log = subprocess.run(command, env=world.environ(), input="", capture_output=True, text=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert {name for name in loaded if name.startswith("acp_agent.cli.")} == {"acp_agent.cli.main"}
    assert not loaded & {"argparse", "rich", "tomlkit"}


def test_doctor_passes_a_sound_setup(world, cli):
    done = cli("doctor")
    assert done.returncode == 0
    for fact in ("from ACP_AGENT_API_KEY", "openai-compatible/fake answers", "git", "bash", "agent.log"):
        assert fact in done.stdout


def test_doctor_says_what_to_fix(world, cli):
    world.model.key = "another"
    (world.home / "config.toml").write_text('thinkin = "low"\ncritic_model = "nonesuch"\ntools = ["raed"]')
    (world.home / "logs").write_text("in the way")
    (world.home / "sessions.db").write_text("not a database" * 100)
    done = cli("doctor", PATH=str(world.project))
    faults = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("FIX")]
    assert (done.returncode, faults) == (1, ["settings", "settings", "model", "model", "sessions", "log"])
    assert "Did you mean `thinking`?" in done.stdout and KEY not in done.stdout


def test_config_prints_only_the_snippet_with_the_path_that_it_was_started_by(tmp_path):
    command = tmp_path / 'a "b\\ é' / "acp-agent"
    command.parent.mkdir()
    command.symlink_to(os.path.join(os.path.dirname(sys.executable), "acp-agent"))
    snippet = subprocess.run([command, "config", "zed"], capture_output=True, check=True).stdout
    assert json.loads(snippet)["agent_servers"]["ACP Agent"]["command"] == str(command)


def test_every_shipped_snippet_is_offered_and_names_the_command():
    shipped = {file.name: file.read_text() for file in (Path(__file__).parents[2] / "editor-configs").glob("*.*")}
    assert set(shipped) == {name for name, _ in SNIPPETS.values()}
    assert all('"acp-agent"' in text for text in shipped.values())


def test_trust_holds_for_the_repository_until_it_is_revoked(world, cli):
    world.file(".git/HEAD", "")
    folder, home = world.file("src/a.txt", "").parent, Home(world.environ())
    assert f"{world.project} is trusted" in cli("trust", str(folder)).stdout
    assert home.trusts(world.project)
    cli("trust", "--revoke")
    assert not home.trusts(folder)


def test_a_repository_of_dotfiles_does_not_spread_trust(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".git").mkdir()
    home = Home({"ACP_AGENT_HOME": str(tmp_path / "settings")})
    home.set_trust(tmp_path / "mine", True)
    assert home.trusts(tmp_path / "mine") and not home.trusts(tmp_path / "download")


@pytest.mark.parametrize("content", ["{", "[]", '{"version": 1, "keys": {"a": 1}}', '{"version": 2, "keys": {}}'])
def test_unusable_credentials_are_named(tmp_path, content):
    (tmp_path / "credentials.json").write_text(content)
    with pytest.raises(SetupError, match=r"credentials\.json"):
        Home({"ACP_AGENT_HOME": str(tmp_path)}).stored_keys()


@pytest.fixture
def scratch(tmp_path):
    """The demo's temporary folder, which it must leave empty."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    yield str(folder)
    assert not list(folder.iterdir())


def test_the_demo_asks_and_uses_nothing_of_the_users(world, cli, scratch):
    (world.home / "config.toml").write_text("not [toml")
    terminal = cli.on_terminal("demo", TMPDIR=scratch, ACP_AGENT_MODE="read-only")
    for shown in ("scripted", "FAILED", "Read stats.py", "\x1b[32m  +"):
        terminal.wait_for(shown)
    terminal.answer("Allow?", "y")
    terminal.wait_for("OK")
    assert terminal.exit_code() == 0
    assert not world.model.connections and os.listdir(world.home) == ["config.toml"]


def test_the_demo_with_no_answer_changes_nothing_and_says_so(cli, scratch):
    done = cli("demo", TMPDIR=scratch)
    assert done.returncode == 4 and "still fails" in done.stdout and "OK" not in done.stdout


def test_the_demo_tidies_up_after_ctrl_c(cli, scratch):
    terminal = cli.on_terminal("demo", TMPDIR=scratch)
    terminal.wait_for("Allow?")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.exit_code() == 130


@pytest.mark.parametrize(("output", "said"), [("2 tests\n\nOK", "both tests pass"), ("FAILED", "stop here")])
async def test_the_demos_model_claims_no_success_that_it_did_not_see(output, said):
    results = [ToolMessage("id", "bash", ToolResult.of(output))] * 4
    text, _ = [event async for event in scripted_model(SimpleNamespace(messages=results))]
    assert said in text.text
