import sqlite3
import subprocess

import pytest

from fakes.editor import AGENT, Editor, Refused
from fakes.provider import Reply, call

SUMMARY = "## Active Task\nKeep talking about the parser.\n\n## Goal\nFinish the port of the parser to the new API."
SHOWN = ("toolCallId", "title", "kind", "status", "content", "locations", "rawInput")


def test_a_choice_that_was_confirmed_survives_a_kill_while_the_session_still_loads(world):
    first = world.start().open()
    first.ask("session/set_mode", modeId="read-only")
    first.editor.process.kill()
    assert world.start().open(first.id).opened["modes"]["currentModeId"] == "read-only"


@pytest.mark.parametrize("tool", ["read", "write"])
def test_a_mode_that_another_window_narrows_holds_from_the_next_call(world, tmp_path_factory, tool):
    outside = tmp_path_factory.mktemp("outside") / "notes.txt"
    arguments = {"read": {"path": str(outside)}, "write": {"path": "new.txt", "content": "text"}}[tool]
    outside.write_text("private")
    first = world.start().open()
    first.prompt()
    second = world.start().open(first.id)
    first.ask("session/set_mode", modeId="full-access")

    def narrow_and_call(request):
        second.ask("session/set_mode", modeId="ask")
        return call(tool, **arguments)

    world.model.script(narrow_and_call, "Done.")
    first.prompt()
    assert len(first.permission_requests) == 1


def test_a_loaded_thread_looks_as_it_did_live_also_after_compaction(world):
    world.file("a.txt", "one\n")
    config = 'summary_model = "openai-compatible/summary"\ncontext_window = 20000'
    live = world.start(config, capabilities={"session": {"compaction": {}}}).open()
    world.model.script(SUMMARY, model="summary")
    world.model.script(
        Reply("Looking.", [("read", {"path": "a.txt"}), ("read", {"path": "missing"})], thinking="Hm."),
        call("edit", path="a.txt", old_text="not there", new_text="two"),
        call("edit", path="a.txt", old_text="one", new_text="two"),
        call("bash", command="cat a.txt"),
        call("todo_write", todos=[{"content": "Port it", "status": "completed"}]),
        *["Long notes. " * 500] * 4,
    )
    for words in ("First.", "Second.", "Third.", "Fourth.", "/compress"):
        live.prompt(words)
    assert [update["status"] for update in live.updates("compaction_update")] == ["in_progress", "completed"]
    *_, before, after = (update["used"] for update in live.updates("usage_update"))
    assert after < before
    live.ask("session/set_config_option", configId="thinking", value="high")
    live.ask("session/set_config_option", configId="model", value="openai-compatible/other")
    first_request = world.model.requests[0]
    live.editor.close()

    world.file("AGENTS.md", "Written since.")
    loaded = world.start(capabilities={"session": {"compaction": {}}}).open(live.id)
    assert [[card.get(key) for key in SHOWN] for card in loaded.cards] == [
        [card.get(key) for key in SHOWN] for card in live.cards
    ]
    assert loaded.said == live.said.partition("> **Note:** The prompt cache")[0]  # which is not kept
    assert loaded.updates("plan") == live.updates("plan")
    assert [update["content"]["text"] for update in loaded.updates("user_message_chunk")][-2:] == [
        "Fourth.",
        "/compress",
    ]
    assert [option["currentValue"] for option in loaded.opened["configOptions"]][1:] == [
        "openai-compatible/other",
        "high",
    ]
    loaded.prompt("Fifth.")
    assert world.model.last.text.count("[CONTEXT COMPACTION") == 1
    assert (world.model.last.system, world.model.last.body["tools"]) == (
        first_request.system,
        first_request.body["tools"],
    )


def test_listing_resuming_closing_and_deleting(world):
    editor = world.start("generate_titles = false")
    other = world.file("../other/note.txt", "from the other folder").resolve().parent
    first, second, _unprompted = editor.open(), editor.open(cwd=str(other)), editor.open()
    first.prompt("The first")
    second.prompt("The second")
    second.prompt("/rename Better name")

    def titles(**params):
        return [each["title"] for each in editor.ask("session/list", **params)["sessions"]]

    assert titles() == ["Better name", "The first"] and titles(cwd=str(world.project)) == ["The first"]

    world.model.script(Reply("Half", fault="hang"))
    turn = first.begin()
    world.model.wait_for(3)
    first.ask("session/close")
    assert turn.result(0) == {"stopReason": "cancelled"}
    with pytest.raises(Refused, match="not open"):
        first.prompt()
    with pytest.raises(Refused, match="belongs to"):
        first.ask("session/resume", cwd=str(other))

    first.ask("session/resume", cwd=str(world.project), additionalDirectories=[str(other)])
    world.model.script(call("read", path=str(other / "note.txt")))
    first.prompt()
    assert not first.updates("user_message_chunk") and not first.permission_requests
    assert "The first" in world.model.last.text and "from the other folder" in world.model.last.results[0]

    first.ask("session/delete")
    assert titles() == ["Better name"]


def test_two_processes_take_turns_and_a_killed_one_leaves_its_call_marked(world):
    one, two = world.start(), world.start()
    one.choice = Editor.NEVER
    here = one.open()
    there = two.open(here.id)
    world.model.script(call("bash", command="touch made"))
    here.begin("From the first.")
    one.wait_until(lambda: here.permission_requests)
    with pytest.raises(Refused, match="another"):
        there.prompt("Too early.")
    one.process.kill()
    one.process.wait()
    there.prompt("From the second.")
    assert world.model.last.texts("user") == ["From the first.", "From the second."]
    assert [card["status"] for card in two.open(here.id).cards] == ["failed"]


def test_the_finished_cards_of_a_plan_are_replayed_after_a_kill(world):
    live = world.start().open()
    world.model.script("Findings.", Reply(fault="stall"))
    live.begin("/plan Do it.")
    live.editor.wait_until(lambda: [card for card in live.cards if card["status"] == "completed"])
    live.editor.process.kill()
    live.editor.process.wait()
    assert [(card["title"], card["status"]) for card in world.start().open(live.id).cards] == [("Explore", "completed")]


def test_thinking_that_was_signed_for_other_tools_is_not_sent_also_after_a_rewind(world, open_thread):
    world.model.default = Reply("Done.", thinking="Hm.")
    session = open_thread(api="anthropic")
    session.prompt("One.")
    session.prompt("Two.")
    session.editor.introduce("tests", {"elicitation": {"form": {}}})  # with forms, `ask_user` is on offer
    session = session.editor.open(session.id, cwd=str(world.project))
    for words in ("Three.", "Four.", "/rewind 3", "Five."):
        session.prompt(words)
    assert not world.model.refused
    assert [len(request.texts("thinking")) for request in world.model.requests] == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("state", ["newer", "damaged"])
def test_a_store_that_cannot_be_used_is_named_and_left_untouched(world, state):
    path = world.home / "sessions.db"
    if state == "newer":
        database = sqlite3.connect(path)
        database.execute("PRAGMA user_version = 99")
        database.close()
    else:
        path.write_bytes(b"not a database" * 100)
    before = path.read_bytes()
    with pytest.raises(Refused, match=r"sessions\.db"):
        world.start().open()
    assert path.read_bytes() == before


def test_the_sessions_command_lists_this_folders_ids_for_resume(world):
    def listed(*arguments):
        command = [*AGENT, "sessions", *arguments]
        done = subprocess.run(
            command, cwd=world.project, env=world.environ(), capture_output=True, text=True, check=True
        )
        return [(line.split()[0], line.split()[-1]) for line in done.stdout.splitlines()]

    assert listed() == []
    editor = world.start("generate_titles = false")
    other = world.file("../other/note.txt", "").resolve().parent
    first, second, elsewhere = editor.open(), editor.open(), editor.open(cwd=str(other))
    for session, text in ((first, "First."), (second, "Second."), (elsewhere, "Third.")):
        session.prompt(text)
    assert listed() == [(second.id, "Second."), (first.id, "First.")] and listed(str(other)) == [
        (elsewhere.id, "Third.")
    ]
