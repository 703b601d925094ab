import pytest

from acp_agent.guards.changed_files import OutsideChanges
from tests.support.file_editors import Desk, VerbatimEditor
from tests.support.scripted import ScriptedModel, call, play

TEXT = "".join(f"line {n}\n" for n in range(1, 31))
EDITED = TEXT.replace("line 2\n", "two\n").replace("line 25\n", "line 25\nadded\n")


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path, VerbatimEditor())


@pytest.fixture
async def path(desk):
    path = desk.file("a.txt", TEXT)
    await desk.edit(path, "line 2\n", "two\n")
    await desk.edit(path, "line 25\n", "line 25\nadded\n")
    return path


async def told(desk):
    model = ScriptedModel()
    played = await play(model, OutsideChanges(desk.files))
    assert all(note in model.requests[0].messages for note in played.notes)
    return "".join(note.text for note in played.notes)


@pytest.mark.parametrize("saved", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "undoes"),
    [("two\n", "line 2\n", True), ("added\n", "", True), ("two\n", "two, refined\n", False), ("line 9\n", "", False)],
)
async def test_a_change_is_told_once_and_an_undo_is_called_one(desk, path, saved, old, new, undoes):
    if saved:
        path.write_text(EDITED.replace(old, new))
    else:
        desk.editor.buffers[path] = EDITED.replace(old, new)
    note = await told(desk)
    assert f"\n-{old}" in note and ("undoes" in note) == undoes and "line 15" not in note
    assert await told(desk) == ""


async def test_deleting_a_file_that_the_agent_made_undoes_it(desk):
    await desk.write("new.txt", "x\n")
    (desk.folder / "new.txt").unlink()
    assert "new.txt was deleted. This undoes" in await told(desk)


async def test_its_own_commands_formatting_and_restores_are_not_told(desk, path):
    desk.editor.encode = lambda path, text: text.replace("'", '"').encode()
    await desk.edit(path, "two", "'2'")
    assert await told(desk) == ""
    async with desk.files.command_running():
        path.write_text("by a command\n")
    assert await told(desk) == ""
    await desk.files.restore(path, TEXT.encode())
    assert await told(desk) == ""


async def test_a_restored_file_is_still_watched(desk, path):
    await desk.files.restore(path, TEXT.encode())
    await desk.files.restore(path, EDITED.encode())
    path.write_text(TEXT)
    assert "undoes" in await told(desk)


async def test_a_change_is_not_hidden_by_a_later_command_or_edit(desk, path):
    path.write_text(f"first\n{EDITED}")
    async with desk.files.command_running():
        path.write_text(f"first\n{EDITED}command\n")
    desk.editor.type(path, "second\n")
    await desk.edit(path, "line 15", "own")
    note = await told(desk)
    assert "+first" in note and "+second" in note and "+command" not in note and "+own" not in note


async def test_it_is_told_between_turns_and_costs_no_request(desk, path):
    def change_and(reply, text):
        return lambda request: path.write_text(text) and reply

    model = ScriptedModel(change_and(call("read", path="b.txt"), TEXT), change_and("Done.", "later\n"))
    played = await play(model, OutsideChanges(desk.files), tools=list(desk.tools.values()))
    assert len(model.requests) == 2 and [model.requests[1].messages[-1]] == played.notes


async def test_a_write_from_before_a_reload_is_watched(desk):
    desk.files.note_stored_write(desk.file("a.txt", TEXT), TEXT, EDITED)
    assert "undoes" in await told(desk)


@pytest.mark.parametrize("name", [".env", "hidden.txt", "../outside.txt"])
async def test_a_file_that_may_not_be_read_is_only_named(tmp_path, name):
    desk = Desk(tmp_path / "project")
    desk.folder.mkdir()
    await desk.write(name, "KEY=\n")
    (desk.folder / name).write_text("KEY=hunter2\n")
    desk.files.hidden = lambda path: path.name == "hidden.txt"
    note = await told(desk)
    assert "was changed" in note and "hunter2" not in note


async def test_the_note_stays_short(desk):
    for n in range(12):
        await desk.write(f"{n}.txt", "x\n")
        desk.file(f"{n}.txt", f"{'long ' * 100}\n" * 500)
    note = await told(desk)
    assert len(note) < 12_000 and note.count("was changed") == 12


async def test_hundreds_of_deleted_files_do_not_flood_the_context(desk):
    for number in range(200):
        desk.files.note_stored_write(desk.folder / f"{number}.txt", None, "new\n")
    note = await told(desk)
    assert len(note) < 8000 and "170 more files" in note
