import json
import os
import signal
import threading

import psutil
import pytest

from fakes.provider import Reply, call

EDIT = call("edit", path="a.txt", old_text="one", new_text="two")


def test_only_the_answer_is_on_stdout_and_flags_and_stdin_reach_the_model(world, cli):
    file = world.file("a.txt", "one\n")
    answer = f"\t[b]Changed[/b] :smile: {'long ' * 40}"
    world.model.script(EDIT, answer)
    flags = ["--mode", "accept-edits", "--tools", "read,edit", "-m", "openai-compatible/other"]
    done = cli("run", *flags, "Look", "at:", "-", stdin="piped é")
    assert (done.returncode, done.stdout, file.read_text()) == (0, f"{answer}\n", "two\n")
    assert "+two" in done.stderr
    body = world.model.last.body
    assert body["model"] == "other"
    assert sorted(tool["function"]["name"] for tool in body["tools"]) == ["edit", "read"]
    assert json.dumps("Look at:\n\npiped é") in json.dumps(body["messages"])


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_what_a_command_changed_is_shown_as_a_diff(world, cli, flags):
    world.file("a.txt", "one\n")
    world.model.script(call("bash", command="sed -i s/one/two/ a.txt"))
    done = cli("run", "--mode", "full-access", *flags, "Go.")
    assert "+two" in (done.stdout if flags else done.stderr)


def test_without_a_terminal_a_call_is_denied_and_the_run_goes_on(world, cli):
    file = world.file("a.txt", "one\n")
    world.model.script(EDIT, call("bash", command="touch allowed"), "I could not edit.")
    done = cli("run", "--allow", "bash(touch)", "Go.", stdin="y\n")
    assert (done.returncode, file.read_text()) == (4, "one\n")
    assert (world.project / "allowed").exists()
    assert "Edit a.txt\nTo allow such calls, pass `--mode accept-edits`" in done.stderr
    assert "reject" not in world.model.requests[1].results[0]


def test_a_terminal_shows_a_coloured_diff_and_takes_only_answers_given_after_it(world, cli):
    file, typed_ahead = world.file("a.txt", "one\n"), threading.Event()
    world.model.script(Reply("Editing.", EDIT.calls, pause=typed_ahead), call("bash", command="touch b"))
    terminal = cli.on_terminal("run", "Go.")
    terminal.answer("Editing.", "n")
    terminal.wait_for("n\r\n")
    typed_ahead.set()
    terminal.wait_for("\x1b[32m  +two")
    terminal.answer("Allow?", "")
    terminal.answer("Allow?", "yes")
    terminal.answer("Allow?", "n")
    assert terminal.exit_code() == 4
    assert file.read_text() == "two\n"
    assert not (world.project / "b").exists()


def test_the_model_can_ask_a_question_on_a_terminal(world, cli):
    world.model.script(call("ask_user", question="Which?", options=["red", "green", "blue"], multiple=True))
    terminal = cli.on_terminal("run", "Go.")
    terminal.answer("own words", "1, 3")
    assert terminal.exit_code() == 0
    assert "red\nblue" in world.model.last.results[0]


def test_escapes_from_the_model_a_file_or_a_command_are_shown_and_not_obeyed(world, cli):
    world.model.script(
        Reply(["a\x1b", "[2Jb\x9b\u202e"], [("write", {"path": "x", "content": "hid\rden\x1b]0;title\x07\n"})]),
        call("bash", command=r"printf '\033[31mred\033[0m \033]52;c;AAAA\007'"),
    )
    done = cli("run", "--mode", "full-access", "Go.")
    shown = done.stdout + done.stderr
    assert all(character.isprintable() or character == "\n" for character in shown)
    assert r"a\x1b[2Jb\x9b\u202e" in shown and r"den\x1b]0;title\x07" in shown and "  red" in shown


def test_json_events(world, cli):
    world.file("a.txt", "one\n")
    world.model.script(Reply("Editing.", EDIT.calls, thinking="Hm."), call("nonesuch"), "Changed.")
    events = [event for event in cli.events("--mode", "accept-edits", stdin="Go.") if event["type"] != "usage"]
    kinds = "start thinking text message tool_call tool_result tool_call tool_result text message end"
    assert [event["type"] for event in events] == kinds.split()
    assert events[4]["arguments"] == EDIT.calls[0][1]
    assert (events[5]["id"], events[5]["status"]) == (events[4]["id"], "ok")
    assert events[5]["diff"].endswith("-one\n+two\n")
    session = events[0]["session"]
    expected = {"type": "end", "outcome": "done", "exit_code": 0, "message": "", "text": "Changed.", "session": session}
    assert events[-1] == expected


@pytest.mark.parametrize(
    ("reply", "code", "said"),
    [
        (Reply(status=400, error="No such model"), 1, "No such model"),
        (Reply(status=401, error="Bad key"), 3, "acp-agent setup"),
        (Reply("Half", stop="length"), 6, "cut off"),
        (call("list_dir", path="."), 6, "unfinished"),
    ],
)
def test_exit_codes(world, cli, reply, code, said):
    world.model.default = reply
    end = cli.events("--max-turns", "1", "Go.")[-1]
    assert end["exit_code"] == code and said in end["message"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "no prompt"),
        (["--max-turns", "0", "Go."], "max_turns"),
        (["--model", "nonesuch/x", "Go."], "no provider"),
        (["--continue", "Go."], "no session"),
        (["--resume", "nonesuch", "Go."], "no session"),
        (["--approve"], "which session"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_asked(world, cli, arguments, said):
    (end,) = cli.events(*arguments)
    assert end["exit_code"] == 2 and said in end["message"]
    assert not world.model.requests


def test_undo_without_a_session_does_not_hide_the_one_that_was_meant(world, cli):
    world.model.script(call("write", path="a.txt", content="new"))
    cli("run", "--mode", "accept-edits", "Go.")
    assert cli("run", "/undo").returncode == cli("run", "/status").returncode == 0
    assert "Removed `a.txt`" in cli("run", "--continue", "/undo").stdout
    assert not (world.project / "a.txt").exists()


def test_with_no_model_it_points_to_a_mistyped_setting(world, cli):
    (world.home / "config.toml").write_text('modell = "openai-compatible/fake"')
    done = cli("run", "Go.", ACP_AGENT_MODEL=None)
    assert done.returncode == 3 and "Did you mean `model`" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_and_the_session_goes_on_later(world, cli, number):
    started = world.project / "started"
    os.mkfifo(started)
    world.model.script(call("bash", command="echo $$ > started; exec sleep 600"))
    with cli.start("run", "--mode", "full-access", "First.") as process:
        command = psutil.Process(int(started.read_text()))
        process.send_signal(number)
        assert process.wait(30) == 128 + number
        assert "Traceback" not in process.stderr.read()
    command.wait(30)
    assert cli.events("--continue", "Second.")[0]["mode"] == "full-access"
    assert "Interrupted" in json.dumps(world.model.last.body["messages"])


def test_ctrl_c_does_not_wait_for_a_plugin_to_load(world, cli):
    os.mkfifo(loading := world.project / "loading")
    (world.home / "plugins").mkdir()
    code = f"import time; open({str(loading)!r}, 'w').close(); time.sleep(600)"
    (world.home / "plugins" / "slow.py").write_text(code)
    with cli.start("run", "Go.", ACP_AGENT_PLUGINS_LOAD_SECONDS="600") as process:
        loading.read_text()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


def test_no_color_turns_the_colours_off(cli):
    terminal = cli.on_terminal("run", "Go.", NO_COLOR="1")
    assert terminal.exit_code() == 0 and "Done." in terminal.shown and "\x1b" not in terminal.shown


def test_force_color_turns_them_on_in_a_pipe(cli):
    assert "\x1b[2m" in cli("run", "Go.", FORCE_COLOR="1", TERM="xterm").stderr


def test_a_closed_pipe_cancels_the_run(world, cli):
    closed = threading.Event()
    world.model.script(Reply("One.", [("bash", {"command": "touch b"})], pause=closed))
    with cli.start("run", "--json", "--mode", "full-access", "Go.") as process:
        assert any("One." in line for line in process.stdout)
        process.stdout.close()
        closed.set()
        assert (process.wait(30), process.stderr.read()) == (141, "")
    assert not (world.project / "b").exists()


def test_a_goal_decides_the_exit_code(world, cli):
    flags = ["--critic-model", "openai-compatible/judge", "--goal", "It rhymes."]
    world.model.script('{"verdict": "UNMET", "reason": "No rhyme."}', '{"verdict": "MET"}', model="judge")
    assert cli("run", *flags).returncode == 0
    assert "No rhyme." in json.dumps(world.model.last.body["messages"])
    world.model.script(Reply(status=400, error="Down"), model="judge")
    assert cli("run", *flags).returncode == 6


def test_it_waits_for_an_advisory_review(world, cli):
    world.file("a.txt", "one\n")
    world.model.script(EDIT, "Changed.")
    world.model.side = '{"verdict": "COMPLETE", "findings": []}'
    events = cli.events("--mode", "accept-edits", "--critic-model", "openai-compatible/judge", "Go.")
    assert events[-2]["type"] == "notice" and "review" in events[-2]["text"].lower()


@pytest.mark.parametrize("flags", [[], ["--pause"], ["--plan"]])
def test_with_nobody_to_ask_max_cost_ends_the_run_unfinished(world, cli, flags):
    world.model.default = call("list_dir", path=".")
    done = cli("run", "--max-cost", "0.15", *flags, "Go.")
    assert done.returncode == 6 and len(world.model.requests) == 2
    assert done.stderr.count("raise `max_cost`") == 1


def test_a_prompt_without_run_is_pointed_to_it(cli):
    done = cli("fix", "the bug")
    assert done.returncode == 2 and "acp-agent run fix 'the bug'" in done.stderr


def test_status_of_a_reopened_session_counts_the_system_prompt(cli):
    cli("run", "Go.")
    assert "System prompt and tools: about" in cli("run", "--continue", "/status").stdout
