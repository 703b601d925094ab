import codecs
import json
import stat
import tomllib

import pytest

from acp_agent.cli.setup import save_choice
from fakes.provider import KEY

UNSET = dict.fromkeys(["ACP_AGENT_MODEL", "ACP_AGENT_BASE_URL", "ACP_AGENT_API_KEY"])


def stored(world):
    keys = json.loads((world.home / "credentials.json").read_text())["keys"]
    return tomllib.loads((world.home / "config.toml").read_text()), keys


def test_piped_answers_set_up_a_compatible_server_that_then_works(world, cli):
    world.model.key, world.model.listing = KEY, {"data": [{"id": "small"}, {"id": "org/large"}]}
    url = world.model.base_url()
    done = cli("setup", stdin=f"openai-compatible\n{url}/chat/completions\n{KEY}\n2\n", **UNSET)
    assert done.returncode == 0 and KEY not in done.stdout + done.stderr
    settings = {"model": "openai-compatible/org/large", "providers": {"openai-compatible": {"base_url": url}}}
    assert stored(world) == (settings, {"openai-compatible": KEY})
    assert stat.S_IMODE((world.home / "credentials.json").stat().st_mode) == 0o600
    assert cli("run", "Go.", **UNSET).stdout == "Done.\n"


def test_on_a_terminal_a_key_is_not_echoed_and_a_refused_one_is_asked_for_again(world, cli):
    world.model.key = KEY
    terminal = cli.on_terminal("setup", **UNSET, ANTHROPIC_BASE_URL=world.model.url)
    terminal.answer("Provider", "99")
    terminal.wait_for("number or name")
    for key in ("wrong-key-9876", KEY):
        terminal.answer("Provider", "anthropic")
        terminal.answer("API key", key)
        terminal.answer("Model [", "claude-haiku-5-5")
        if key != KEY:
            terminal.answer("Next step", "")
    terminal.answer("Mode [", "auto")
    assert terminal.exit_code() == 0
    assert KEY not in terminal.shown and "wrong-key-9876" not in terminal.shown
    assert stored(world) == ({"model": "anthropic/claude-haiku-5-5", "mode": "auto"}, {"anthropic": KEY})


def test_a_failed_trial_can_be_retried_and_the_end_names_the_next_step(world, cli):
    world.model.key = "not-valid-yet"
    terminal = cli.on_terminal("setup", "-m", "anthropic/claude-haiku-5-5", **UNSET, ANTHROPIC_BASE_URL=world.model.url)
    terminal.answer("API key", KEY)
    terminal.wait_for("Next step")
    world.model.key = KEY
    terminal.type("retry\n")
    assert terminal.exit_code() == 0 and "acp-agent config zed" in terminal.shown


@pytest.mark.parametrize(("key", "code"), [("wrong-key", 3), ("two words", 2)])
def test_a_bad_key_saves_nothing(world, cli, key, code):
    world.model.key = KEY
    assert cli("setup", "--model", "openai-compatible/fake", stdin=key).returncode == code  # a good one is in the env
    assert not (world.home / "config.toml").exists() and not (world.home / "credentials.json").exists()


def test_it_says_which_variables_win_over_what_it_saved(cli):
    done = cli("setup", "--model", "openai-compatible/other", stdin="another-key")
    assert "ACP_AGENT_MODEL is set" in done.stdout and "ACP_AGENT_API_KEY is set" in done.stdout
    assert "must have ACP_AGENT_BASE_URL too" in done.stdout


@pytest.mark.parametrize(
    "rest",
    [
        '[permissions]\ndeny = ["bash(rm)"]  # never\n',
        '[providers.ollama]  # mine\nmodels = ["a"]\n\n[lsp]\nenabled = false\n\n[providers.b]\napi = "chat"\n',
        'providers.b.api = "chat"  # dotted\n',
        'providers = { b = { api = "chat" } }  # inline\n',
    ],
)
@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
def test_the_rest_of_the_settings_file_is_kept(tmp_path, rest, mark, encoding):
    path, before = tmp_path / "config.toml", f"# Mine\n{rest}".replace("\n", "\r\n")
    path.write_bytes(mark + before.encode(encoding))
    save_choice(path, "ollama/qwen3", {"base_url": "http://127.0.0.1:1/v1"})
    assert path.read_bytes().startswith(mark)
    after = path.read_bytes().removeprefix(mark).decode(encoding)
    assert after.count("\n") == after.count("\r\n") and after.count("#") == before.count("#")
    settings = tomllib.loads(after)
    assert settings["model"] == "ollama/qwen3"
    assert settings["providers"]["ollama"]["base_url"] == "http://127.0.0.1:1/v1"


def test_a_cloud_provider_is_asked_for_its_location(world, cli):
    done = cli(
        "setup",
        stdin=f"bedrock\neu-west-1\n{KEY}\nanthropic.claude-haiku-5-5\n",
        **UNSET | {"ACP_AGENT_BASE_URL": world.model.url},
    )
    assert done.returncode == 0 and world.model.side_requests[0].key == KEY
    settings = {"model": "bedrock/anthropic.claude-haiku-5-5", "providers": {"bedrock": {"region": "eu-west-1"}}}
    assert stored(world) == (settings, {"bedrock": KEY})


def test_an_editor_can_ask_the_questions(world, cli):
    done = cli("setup", "--json", stdin=f"nonesuch\nopenai-compatible\n{KEY}\nfake\nask\n")
    *questions, last = (json.loads(line[1:]) for line in done.stdout.split("\n") if line.startswith("\x1e"))
    assert [each["question"].split()[0] for each in questions] == ["Provider", "Provider", "API", "Model", "Mode"]
    assert questions[2]["secret"] and last == {"saved": "openai-compatible/fake"} and KEY not in done.stdout
