from acp_agent.changes.record import MAYBE_OVERWRITTEN, Version
from acp_agent.changes.store import ContentStore
from acp_agent.session.commands.builtin import BUILT_IN_COMMANDS
from fakes.provider import call


def test_commands_are_announced_after_the_session_and_never_reach_the_model(world):
    thread = world.start().open()
    (announced,) = thread.editor.wait_until(lambda: thread.updates("available_commands_update"))
    assert "sessionId" in thread.editor.messages[1]["result"]
    listing = thread.answer_to("/help")
    assert {each["name"] for each in announced["availableCommands"]} == set(BUILT_IN_COMMANDS)
    assert all(f"`/{name}" in listing for name in BUILT_IN_COMMANDS)
    assert "Did you mean `/undo`?" in thread.answer_to("/udno")
    assert "openai-compatible/fake" in thread.answer_to("/status")
    assert "no goal" in thread.answer_to("/goal")
    assert "nothing to compress" in thread.answer_to("/compact")
    thread.prompt("/src/x.py is broken")
    thread.prompt("/tmp is full")
    assert world.model.last.texts("user") == ["/src/x.py is broken", "/tmp is full"]


def test_undo_redo_and_diff_also_after_a_restart(world):
    path, mine = world.file("a.txt", "one\n"), world.file("b.txt", "one\n")
    thread = world.start('mode = "full-access"').open()
    assert "nothing to undo" in thread.answer_to("/undo")
    world.model.script(
        call("edit", path="a.txt", old_text="one", new_text="two"), call("bash", command="echo 2 >b.txt")
    )
    thread.prompt("Change both.")
    assert "-one\n+two" in thread.answer_to("/diff")
    mine.write_text("the user's\n")
    thread.editor.close()

    thread = world.start().open(thread.id)
    assert "Left alone `b.txt`" in thread.answer_to("/undo")
    assert (path.read_text(), mine.read_text()) == ("one\n", "the user's\n")
    thread.prompt("And now?")
    assert "[undo]" in world.model.last.text
    thread.prompt("/redo")
    assert path.read_text() == "two\n"


def test_undo_asks_once_about_what_the_user_may_have_saved_and_restore_brings_back_what_it_took(world):
    paths = [world.file(name, "one\n") for name in ("a.txt", "b c.txt", "named.txt")]
    world.file("format.sh", 'for f in a.txt b*; do echo two > "$f"; done\n')
    thread = world.start('mode = "full-access"').open()
    world.model.script(call("bash", command="sh format.sh; echo two > named.txt"))
    thread.prompt("Format.")
    thread.editor.choice = "reject"
    assert "/undo force" in thread.answer_to("/undo")
    (question,) = thread.permission_requests
    assert "b c.txt" in str(question) and "named.txt" not in str(question)
    assert [path.read_text() for path in paths] == ["two\n", "two\n", "one\n"]
    assert "no changes to take back in `other`" in thread.answer_to('/undo "b c.txt" other')
    assert [path.read_text() for path in paths] == ["two\n", "one\n", "one\n"]
    assert "`b c.txt`" in thread.answer_to("/restore")
    assert "Nothing is set aside for `other`" in thread.answer_to("/restore other")
    thread.prompt("/restore b c.txt")
    assert paths[1].read_text() == "two\n" and len(thread.permission_requests) == 1


def test_undo_is_not_called_partial_for_a_commit_but_is_for_a_deleted_tag(world):
    world.file("a.txt", "one\n")
    commit = "git -c user.name=T -c user.email=t@example.com commit -qam"
    thread = world.start('mode = "full-access"').open()
    for command, headline in {
        f"git init -q; git add .; {commit} one; git tag v1; touch b": "Partly took back",
        f"echo two > a.txt; {commit} two": "Took back",
        "echo three > a.txt; git tag -d v1": "Partly took back",
    }.items():
        world.model.script(call("bash", command=command))
        thread.prompt("Go on.")
        assert thread.answer_to("/undo").startswith(headline)


def test_restore_lists_guesses_at_overwritten_saves_last(world):
    world.file("a.txt", "one\n")
    thread = world.start('mode = "full-access"').open()
    world.model.script(call("edit", path="a.txt", old_text="one", new_text="two"))
    thread.prompt("Edit.")
    thread.prompt("/undo")
    (data,) = (each.parent for each in world.home.rglob("checkpoints"))
    store = ContentStore(data, [world.project])
    store.keep([(world.project / "b.txt", Version(store.put(b"mine\n")), MAYBE_OVERWRITTEN)])
    listing = thread.answer_to("/restore")
    assert listing.index("`a.txt`") < listing.index("`b.txt`")


def test_undo_pick_asks_about_each_hunk(world):
    filler = "".join(f"line {number}\r\n" for number in range(20))
    path = world.file("a.txt", "")
    path.write_bytes(f"old 1\r\n{filler}old 2\r\n".encode())
    thread = world.start('mode = "full-access"').open()
    world.model.script(call("bash", command="sed -i.bak s/old/new/ a.txt; rm a.txt.bak"))
    thread.prompt("Rename.")
    thread.editor.choice = lambda request: "allow" if "2 of 2" in request["toolCall"]["title"] else "reject"
    assert "Partly took back" in thread.answer_to("/undo pick")
    assert path.read_bytes() == f"new 1\r\n{filler}old 2\r\n".encode()
    assert "new 2" not in thread.answer_to("/diff")
    thread.prompt("/redo")
    assert path.read_bytes() == f"new 1\r\n{filler}new 2\r\n".encode()


def test_a_grant_outlives_the_process_until_it_is_revoked(world):
    world.model.default = lambda request: (
        "Done." if request.items[-1].kind == "result" else call("bash", command="mkdir -p out")
    )
    editor = world.start()
    editor.choice = "always"
    editor.open().prompt()

    thread = world.start().open()
    thread.prompt()
    assert not thread.permission_requests and "1. " in thread.answer_to("/permissions")
    assert "revoke N" in thread.answer_to("/permissions revoke 9")
    assert "mkdir" in thread.answer_to("/permissions revoke 1")
    thread.prompt()
    assert len(thread.permission_requests) == 1


def test_export_writes_the_thread_and_overwrites_nothing(world):
    kept = world.file("kept.md", "mine")
    thread = world.start("generate_titles = false").open()
    world.model.script(call("write", path="new.txt", content="```\n"), "Written.")
    thread.prompt("Make a file")
    assert "already there" in thread.answer_to("/export kept.md") and kept.read_text() == "mine"
    thread.prompt("/export")
    document = (world.project / "make-a-file.md").read_text()
    assert document.startswith("# Make a file\n\n## User") and "````diff" in document and "Written." in document


def test_a_mention_reaches_the_model_unless_a_deny_rule_covers_it(world):
    paths = world.file("my notes.txt", "open words"), world.file("private/a.txt", "closed words")
    thread = world.start('[permissions]\ndeny = ["read(private/**)"]').open()
    thread.prompt("See", *({"type": "resource_link", "name": "x", "uri": path.as_uri()} for path in paths))
    assert "open words" in world.model.last.text and "closed words" not in world.model.last.text
