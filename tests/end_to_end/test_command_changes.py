"""What a command changes is as visible as an edit."""

import anyio
import pytest

from fakes.provider import Reply, call
from tests.support.commands import until

FULL_ACCESS = 'mode = "full-access"\n[gates]\nverifier_nudges = 0\n'
# It ends only once the test has seen the answer to the cancel.
DYING = """trap 'until [ -e ../go ]; do sleep 0.01; done; echo last > a.txt; exit' TERM
touch started; sleep 60 & wait
"""


@pytest.mark.parametrize("place", ["local", "terminal"])
def test_a_cancelled_command_may_clean_up_after_the_answer_and_undo_covers_that(world, place):
    path = world.file("a.txt", "first\n")
    world.file("dying.sh", DYING)
    editor = world.start(FULL_ACCESS, capabilities={"terminal": place == "terminal"})
    editor.offer_terminals()
    thread = editor.open()
    world.model.script(call("bash", command="sh dying.sh; true"))
    turn = thread.begin()
    anyio.run(until, (world.project / "started").exists)
    thread.cancel()
    assert turn.result(20)["stopReason"] == "cancelled"
    assert bool(editor.received("terminal/create")) == (place == "terminal")
    (world.project.parent / "go").touch()
    anyio.run(until, lambda: path.read_text() == "last\n")
    thread.prompt("/undo force")
    assert path.read_text() == "first\n"


def run(world, thread, *commands, **more):
    world.model.script(*(call("bash", command=command, **more) for command in commands))
    thread.prompt()


def diffs(thread):
    """By the card's title."""
    edits = (card for card in thread.cards if card["kind"] == "edit")
    return {card["title"]: card["content"][0] for card in edits}


def test_each_changed_file_gets_a_card_also_after_a_reload_and_is_named_to_the_model(world, open_thread):
    for name in ("a.py", "gone.txt", "old.txt"):
        world.file(name, f"{name}\n")
    thread = open_thread(FULL_ACCESS)
    run(world, thread, "echo 2 >> a.py; rm gone.txt; mv old.txt moved.txt; echo x > new.txt; exit 1")
    shown = diffs(thread)
    assert list(shown) == ["Changed a.py", "Deleted gone.txt", "Moved old.txt to moved.txt", "Created new.txt"]
    assert (shown["Changed a.py"]["oldText"], shown["Changed a.py"]["newText"]) == ("a.py\n", "a.py\n2\n")
    assert "[Files changed: a.py, gone.txt (deleted), moved.txt (created)," in world.model.last.results[-1]
    thread.ask("session/close")
    assert diffs(open_thread(FULL_ACCESS, session_id=thread.id)) == shown


def test_past_a_number_of_cards_the_files_are_listed(world, open_thread):
    thread = open_thread(FULL_ACCESS)
    run(world, thread, "for n in $(seq 10 59); do echo $n > f$n; done")
    *cards, listing = diffs(thread).values()
    assert len(cards) == 30 and listing["content"]["text"].count("(created)") == 20
    assert world.model.last.results[-1].endswith("f49 (created), 10 not listed]")


def test_a_diff_of_very_many_files_counts_those_that_it_leaves_out(world, open_thread):
    for number in range(1002):
        world.file(f"{number:04}", "old\n")
    thread = open_thread(FULL_ACCESS)
    run(world, thread, "sed -i.bak s/old/new/ [01]*; rm *.bak; echo made > z")
    answer = thread.answer_to("/diff")
    assert "+made" in answer and answer.count("+new") == 1000
    assert answer.endswith("2 more changed files are not shown.")


def test_the_text_of_a_secret_or_denied_file_is_never_shown(world, open_thread):
    for name in (".env", "id_rsa", "private/plan.txt"):
        world.file(name, f"walrus of {name}\n")
    world.file("change.sh", "echo more | tee -a .env private/plan.txt; mv id_rsa harmless.txt\n")
    thread = open_thread(f'{FULL_ACCESS}[permissions]\ndeny = ["read(private/**)"]')
    run(world, thread, "sh change.sh")
    assert "private/plan.txt" in str(diffs(thread)) and "walrus" not in str(thread.updates())
    assert ".env" in world.model.last.results[-1] and "plan.txt" not in world.model.last.results[-1]


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_the_model_hears_that_the_user_reverted_a_commands_change(world, open_thread, is_reloaded):
    path, other = world.file("a.txt", "one\n"), world.file("b.txt", "one\n")
    thread = open_thread(FULL_ACCESS)
    run(world, thread, "sed -i s/one/two/ a.txt b.txt")
    if is_reloaded:
        thread.ask("session/close")
        thread = open_thread(FULL_ACCESS, session_id=thread.id)
    else:
        other.write_text("two\nand a line of a log\n")
    path.write_text("one\n")
    thread.prompt()
    told = world.model.last.texts("user")[-1]
    assert "a.txt was changed. This undoes" in told and "b.txt" not in told


def test_both_hear_of_unsaved_text_but_not_of_a_buffer_that_has_yet_to_reload(world, open_thread):
    typed, slow = world.file("typed.txt", "one\n"), world.file("slow.txt", "one\n")
    thread = open_thread(FULL_ACCESS)
    thread.editor.unsaved |= {typed: "one\nmine\n", slow: "one\n"}
    run(world, thread, "sed -i s/one/two/ *.txt")
    assert "changed typed.txt, in which you have unsaved text" in thread.said
    assert "unsaved text in typed.txt, which" in world.model.last.results[-1]


@pytest.mark.parametrize(("buffer", "is_edited"), [("one\nx\n\ntyped\n", False), ("two\nx\n\ntyped\n", True)])
def test_later_typing_is_built_on_only_if_it_has_the_commands_change(world, open_thread, buffer, is_edited):
    path = world.file("a.txt", "one\nx\n\n")
    thread = open_thread(FULL_ACCESS)
    run(world, thread, "sed -i s/one/two/ a.txt")
    thread.editor.unsaved[path] = buffer
    world.model.script(call("edit", path="a.txt", old_text="x", new_text="y"))
    thread.prompt()
    assert path.read_text() == ("two\ny\n\ntyped\n" if is_edited else "two\nx\n\n")


@pytest.mark.parametrize("is_read", [True, False])
def test_a_jobs_changes_show_once_whether_or_not_it_is_read(world, open_thread, is_read):
    thread = open_thread(FULL_ACCESS)
    run(world, thread, "until [ -e ../go ]; do sleep 0.01; done; echo x > made.txt", background=True)

    def let_it_go_on():
        (world.project.parent / "go").touch()
        return call("job", id=1, wait=30)

    if is_read:
        world.model.script(lambda _: let_it_go_on())
    else:
        let_it_go_on()
        anyio.run(until, lambda: "exited" in thread.answer_to("/jobs"))
    thread.prompt()
    thread.prompt()
    assert [card["title"] for card in thread.cards if card["kind"] == "edit"] == ["Created made.txt"]
    assert world.model.last.text.count("made.txt (created)") == 1


def test_a_sub_agents_command_gets_cards_too(world):
    (world.home / "agents").mkdir()
    (world.home / "agents/worker.md").write_text("---\ndescription: Works.\ntools: Bash\n---\nWork.\n")
    thread = world.start(FULL_ACCESS).open()
    world.model.script(call("task", agent="worker", question="Go."), call("bash", command="echo x > made.txt"))
    thread.prompt()
    assert list(diffs(thread)) == ["Created made.txt"] and "made.txt (created)" in world.model.requests[2].results[0]
    thread.editor.close()
    assert list(diffs(world.start().open(thread.id))) == ["Created made.txt"]


@pytest.mark.parametrize("client", ["zed", "tests"])
def test_an_undo_does_not_go_through_an_editor_that_would_make_hunks_of_it(world, open_thread, client):
    path = world.file("a.txt", "one\n")
    thread = open_thread(FULL_ACCESS, client=client)
    run(world, thread, "sed -i s/one/two/ a.txt")
    thread.prompt("/undo")
    assert path.read_text() == "one\n"
    assert bool(thread.editor.received("fs/write_text_file")) == (client != "zed")


def test_jobs_are_listed_and_stopped_without_the_model_which_keeps_track_over_a_rewind(world, open_thread):
    thread = open_thread(FULL_ACCESS)
    run(world, thread, "sleep 177", background=True)
    assert "Job 1 is running" not in world.model.last.text
    thread.prompt("/rewind")
    thread.prompt()
    thread.prompt()
    assert world.model.last.text.count("Job 1 is running: sleep 177") == 1
    requests = len(world.model.requests)
    assert "Job 1 is running: sleep 177" in thread.answer_to("/jobs")
    assert "No job 2" in thread.answer_to("/jobs stop 1 2")
    assert "Job 1 was stopped" in thread.answer_to("/jobs stop all")
    assert len(world.model.requests) == requests
    thread.prompt()
    assert "was stopped" in world.model.last.texts("user")[-1]


@pytest.mark.parametrize(
    ("command", "other_file", "is_sent_back"),
    [
        ("python3 shop.py", "latest.py", False),
        ("python3 main.py", "latest.py", False),
        ("echo 'print(3)' > shop.py && python3 shop.py", "latest.py", False),
        ("python3 shop.py", "test_shop.py", True),
        ("python3 latest.py", "latest.py", True),
        ("python3 shop.py; true", "latest.py", True),
        ("cat shop.py", "latest.py", True),
    ],
)
def test_running_the_program_is_a_check_only_without_tests(world, open_thread, command, other_file, is_sent_back):
    for name, text in {"shop.py": "print(1)\n", "main.py": "import shop\n", other_file: ""}.items():
        world.file(name, text)
    thread = open_thread('mode = "full-access"')
    run(world, thread, "sed -i s/1/2/ shop.py", command)
    assert ("[verify]" in world.model.last.text) == is_sent_back


def test_open_todos_are_mentioned_on_a_result_before_the_model_stops(world, open_thread):
    todos = [{"content": "Feed the walrus", "status": "in_progress"}]
    steps = (call("bash", command=line) for line in ("ls", "touch a", "touch b"))
    world.model.script(call("todo_write", todos=todos), *steps, Reply("Shall I?"))
    open_thread(FULL_ACCESS).prompt()
    assert ["Feed the walrus" in result for result in world.model.last.results] == [False, False, True, False]


def test_access_is_not_offered_without_a_sandbox(world, open_thread):
    open_thread("[sandbox]\nenabled = false").prompt()
    assert "sandbox blocks it" not in str(world.model.last.body["tools"])


def test_undo_and_restore_follow_a_project_that_was_moved(world, open_thread):
    world.file("it's mine.txt", "one\n")
    thread = open_thread(FULL_ACCESS)
    run(world, thread, "rm it*")
    run(world, thread, "echo draft > draft.txt")
    thread.prompt("/undo")
    thread.ask("session/close")
    moved = world.project.rename(world.project.with_name("moved"))
    thread.ask("session/resume", cwd=str(moved))
    thread.prompt("/undo it's mine.txt")
    thread.prompt("/restore draft.txt")
    assert {path.name: path.read_text() for path in moved.iterdir()} == {
        "it's mine.txt": "one\n",
        "draft.txt": "draft\n",
    }
    assert not world.project.exists()
