"""What a chat relies on: nothing typed or printed is lost, and a reopened conversation looks as it did."""

import json
import os
import subprocess
from contextlib import nullcontext

import pytest

from fakes.editor import AGENT, FILES, SECONDS, Refused, text
from fakes.provider import KEY, MODELS, Reply, call

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}


def start_chat(world, config=None, **environ):
    editor = world.start(config, **environ)
    editor.introduce("chat", FILES, _meta={"acp-agent": {"chat": True}})
    return editor


def send(thread, message_id, words, *more):
    meta = {"acp-agent": {"messageId": message_id}}
    return thread.editor.begin("session/prompt", sessionId=thread.id, prompt=[text(words), *more], _meta=meta)


def echoes(thread):
    return [(each["messageId"], each["content"].get("text")) for each in thread.updates("user_message_chunk")]


def hang(world, thread):
    world.model.script(Reply("Thinking it over", fault="hang"))
    turn = send(thread, "first", "Work")
    thread.editor.wait_until(lambda: "Thinking it over" in thread.said)
    return turn


def test_a_stopped_commands_output_is_masked_with_the_secret_file_that_it_made(world):
    world.file("new.sh", "echo DB_LOGIN=plain-words-4711 > .env; echo made plain-words-4711; sleep 60")
    world.model.script(call("bash", command="sh *.sh"))
    turn = (thread := world.start().open()).begin()
    thread.editor.wait_until(lambda: "made plain" in str(thread.cards))
    thread.cancel()
    turn.result(SECONDS)
    thread.prompt()
    assert "made [masked:" in world.model.last.text


@pytest.mark.parametrize("kind", ["resource_link", "resource", "image"])
def test_the_password_in_a_waiting_messages_link_is_not_stored(world, kind):
    url = "https://anna:Xq7mPz42kLw9@files.example"
    blocks = {
        "resource_link": {"type": kind, "uri": url, "name": url},
        "resource": {"type": kind, "resource": {"uri": url, "text": "A page."}},
        "image": IMAGE | {"uri": url},
    }
    thread = start_chat(world).open()
    hang(world, thread)
    send(thread, "waiting", "Look at this", blocks[kind])
    thread.ask("session/set_title", title="It waits for the store")
    thread.editor.process.kill()
    stored = str(start_chat(world).open(thread.id).ask("_acp-agent/chat/outline")["unsent"])
    assert "@files.example" in stored and "Xq7mPz42kLw9" not in stored


@pytest.mark.parametrize("waits", [False, True])
def test_a_message_that_cannot_fit_the_window_is_refused_unsent_and_kept(world, waits):
    paste, thread = "log line\n" * 20_000, start_chat(world, "context_window = 32000").open()
    if waits:
        world.model.script(call("bash", command="cat gate"))
        os.mkfifo(world.project / "gate")
        first = send(thread, "first", "Work")
        thread.editor.wait_until(lambda: thread.cards)
    turn = send(thread, "long", paste)
    if waits:
        thread.ask("session/set_title", title="It waits behind the command")
        (world.project / "gate").write_text("open")
        first.result(SECONDS)
    with pytest.raises(Refused, match=r"not sent: it has about 45,\d+ tokens.*Shorten it"):
        turn.result(SECONDS)
    assert thread.prompt("Never mind") == "end_turn"
    assert not any("log line" in request.text for request in world.model.requests)
    reopened = world.start().open(thread.id)
    assert ("long", paste) in echoes(reopened) and "not sent" in reopened.said


@pytest.mark.parametrize("listed", [None, 1_000_000, 150_000])
def test_only_a_window_that_is_known_refuses_a_message(world, listed):
    thread = world.start().open()
    thread.prompt()
    world.model.listing = {"data": [{"id": MODELS["chat"].partition("/")[2], "context_length": listed}]}
    with pytest.raises(Refused, match="room for 150,000") if listed == 150_000 else nullcontext():
        assert thread.prompt("log line\n" * 100_000) == "end_turn"


@pytest.mark.parametrize("line", [" " * 60 + "pass\n", "-" * 79 + "\n", "Это совершенно обычное предложение.\n"])
def test_a_message_with_long_tokens_and_many_images_is_not_refused(world, line):
    thread = start_chat(world, "context_window = 16000").open()
    assert send(thread, "long", line * 2000, *[IMAGE] * 20).result(SECONDS)["stopReason"] == "end_turn"


def test_a_message_that_a_local_server_would_cut_is_refused(world):
    world.model.pages = {"/api/ps": {"models": [{"name": "qwen3:latest", "context_length": 32_768}]}}
    thread = world.start(ACP_AGENT_MODEL="ollama/qwen3").open()
    with pytest.raises(Refused, match="not sent"):
        thread.prompt("extraordinarily " * 9000)


def test_a_message_sent_during_a_run_outlasts_a_kill_unless_it_was_withdrawn(world):
    thread = start_chat(world).open()
    hang(world, thread)
    send(thread, "kept", "Mind the walrus", IMAGE, {"type": "resource", "resource": {"uri": "a:/b", "text": "secret"}})
    withdrawn = send(thread, "gone", "Mind the gap")
    assert thread.ask("_acp-agent/chat/withdraw", messageId="gone") == {"withdrawn": True}
    assert thread.ask("_acp-agent/chat/withdraw", messageId="first") == {"withdrawn": False}
    assert withdrawn.result(SECONDS) == {"stopReason": "cancelled"}
    thread.ask("session/set_title", title="It waits for the store")
    thread.editor.process.kill()

    outline = start_chat(world).open(thread.id).ask("_acp-agent/chat/outline")
    link = {"type": "resource_link", "uri": "a:/b", "name": "b"}
    assert outline["unsent"] == [{"messageId": "kept", "prompt": [text("Mind the walrus"), IMAGE, link]}]
    plain = world.start().open(thread.id)
    assert ("kept", "Mind the walrus") in echoes(plain)
    assert "This message was not sent" in plain.said
    plain.prompt("Go on")
    assert "not to be acted on" in world.model.last.text
    assert "Mind the gap" not in world.model.last.text
    again = world.start().open(thread.id)
    assert [words for _, words in echoes(again) if words] == ["Work", "Mind the walrus", "Go on"]
    assert "not sent" not in again.said


def test_a_cancelled_message_that_another_window_has_sent_is_not_sent_again(world):
    thread = start_chat(world).open()
    hang(world, thread)
    queued = send(thread, "queued", "Mind the walrus")
    thread.cancel()
    queued.result(SECONDS)
    thread.ask("session/set_title", title="It waits for the store")
    world.start().open(thread.id).prompt("Go on there")
    thread.prompt("Go on here")
    assert world.model.last.text.count("Mind the walrus") == 1


def test_status_answers_during_a_run_and_a_stop_is_replayed(world):
    thread = start_chat(world).open()
    turn = hang(world, thread)
    assert send(thread, "status", "/status").result(SECONDS) == {"stopReason": "end_turn"}
    assert "**Context:**" in thread.said
    assert not turn.done()
    thread.cancel()
    turn.result(SECONDS)
    reopened = start_chat(world).open(thread.id)
    assert echoes(thread) == echoes(reopened) == [("first", "Work"), ("status", "/status")]
    assert [each["title"] for each in reopened.updates("notice")] == ["Stopped."]


@pytest.mark.parametrize("client", ["tests", "CodeCompanion.nvim"])
def test_a_stopped_command_keeps_its_output(world, client):
    thread = world.start(client=client, ACP_AGENT_MODE="full-access").open()
    world.model.script(call("bash", command="echo printed-$((6 * 7)); sleep 60"))
    turn = thread.begin()
    thread.editor.wait_until(lambda: "printed-42" in json.dumps(thread.cards))
    thread.cancel()
    turn.result(SECONDS)
    reopened = world.start(client=client).open(thread.id)
    for each in (thread, reopened):
        assert "printed-42" in json.dumps(each.cards[0]["content"])
        assert each.cards[0]["_meta"] == {"acp-agent": {"status": "interrupted"}}
        assert ("printed-42" in each.said) == (client != "tests")
    reopened.prompt("Why?")
    assert "printed-42\n" in world.model.last.results[-1]


def test_a_refused_key_is_replayed_and_retried_with_no_second_copy(world):
    thread = start_chat(world).open()
    with pytest.raises(Refused, match="nothing to retry"):
        thread.ask("_acp-agent/chat/retry")
    world.model.key = "another"
    with pytest.raises(Refused) as refused:
        thread.prompt("Only once")
    assert refused.value.code == -32000
    reopened = start_chat(world).open(thread.id)
    assert [(each["severity"], each["title"]) for each in reopened.updates("notice")] == [("error", str(refused.value))]
    world.model.key = KEY
    assert reopened.ask("_acp-agent/chat/retry") == {"stopReason": "end_turn"}
    assert world.model.last.text.count("Only once") == len(echoes(reopened)) == 1


def test_an_image_for_a_model_without_vision_is_left_out_with_a_word(world):
    thread = start_chat(world, "[providers.openai-compatible]\nimages = false\n").open()
    assert thread.prompt("What is this?", IMAGE) == "end_turn"
    assert PIXEL not in world.model.last.raw.decode()
    assert "image" in world.model.last.text.rpartition("What is this?")[2]
    assert any("image" in each["title"] for each in thread.updates("notice"))


def test_the_outline_and_the_meter_outlast_a_reload(world):
    thread = start_chat(world).open()
    for name in ("one", "two", "three"):
        send(thread, name, f"Say {name}").result(SECONDS)
    for command in ("/rewind", "/rewind", "/redo"):
        thread.prompt(command)
    reopened = start_chat(world).open(thread.id)
    outline = reopened.ask("_acp-agent/chat/outline")
    assert (outline["prompts"], outline["rewound"]) == (["one", "two"], ["three"])
    reopened.editor.wait_until(lambda: reopened.updates("usage_update"))
    assert reopened.updates("usage_update") == thread.updates("usage_update")[-1:]
    reopened.prompt("/rewind")
    assert reopened.updates("usage_update")[-1]["used"] == thread.updates("usage_update")[0]["used"]


def test_the_outline_counts_running_jobs(world):
    thread = start_chat(world, ACP_AGENT_MODE="full-access").open()
    assert "jobs" not in thread.ask("_acp-agent/chat/outline")
    world.model.script(call("bash", command="sleep 60", background=True), "Started.")
    thread.prompt()
    assert thread.ask("_acp-agent/chat/outline")["jobs"] == 1


def test_words_typed_at_a_plan_say_what_to_change(world):
    editor = start_chat(world, ACP_AGENT_MODE="full-access")
    editor.introduce("chat", FILES | {"elicitation": {"form": {}}})
    thread, turns = editor.open(), []

    def decide(_):
        turns.append(None if turns else thread.begin("Use tabs"))
        return {"outcome": {"outcome": "selected", "optionId": "cancel" if turns[1:] else "edit"}}

    editor.answers |= {"session/request_permission": decide, "elicitation/create": lambda _: {"action": "decline"}}
    world.model.default = world.model.side = "## Goal\nIndent.\n\n## Steps\n1. Indent\n\n## Verify\n- `true`: passes"
    thread.prompt("/plan --confirm indent it")
    turns[0].result(SECONDS)
    assert len(turns) == 2
    assert sum("Use tabs" in each.text for each in world.model.requests + world.model.side_requests) == 1


def test_a_secret_or_denied_file_may_not_be_attached_unasked(world):
    thread = start_chat(world, '[permissions]\ndeny = ["read(private/**)"]\n').open()
    paths = [world.file(name, "x") for name in ("a.py", ".env", "private/a.py")]
    assert [thread.ask("_acp-agent/chat/may_attach", path=str(path))["allowed"] for path in paths] == [1, 0, 0]


def test_titles_are_set_in_open_and_closed_sessions_and_are_never_null(world):
    editor = world.start()
    thread = editor.open()
    thread.prompt("/help")
    assert editor.ask("session/list")["sessions"][0]["title"] == "Untitled"
    for title in ("Open one", "Closed one"):
        assert thread.ask("session/set_title", title=f" {title}\n") == {"title": title}
        assert editor.ask("session/list")["sessions"][0]["title"] == title
        thread.ask("session/close")
    for session_id, title, code in ((thread.id, " ", -32602), ("unknown", "A title", -32002)):
        with pytest.raises(Refused) as refused:
            editor.ask("session/set_title", sessionId=session_id, title=title)
        assert refused.value.code == code


def test_an_editor_can_ask_the_questions_of_setup_and_see_the_status_change(world):
    unset = dict.fromkeys(world.model.environ())
    editor = world.start(**unset)
    assert editor.ask("auth/status") == {"state": "unauthenticated"}
    answers = ["openai-compatible", world.model.base_url(), KEY, MODELS["chat"].partition("/")[2], "ask", ""]
    options = {"env": world.environ(**unset), "capture_output": True, "text": True, "check": True}
    printed = subprocess.run([*AGENT, "setup", "--json"], input="\n".join(answers), **options).stdout
    *questions, last = (json.loads(line[1:]) for line in printed.split("\n") if line.startswith("\x1e"))
    assert [each.get("secret") for each in questions] == [None, False, True, None, None]
    assert last == {"saved": MODELS["chat"]}
    assert editor.ask("auth/status") == {"state": "authenticated"}
    assert world.start(ACP_AGENT_MODEL="ollama/a", ACP_AGENT_API_KEY=None).ask("auth/status")["state"] == "not_required"
