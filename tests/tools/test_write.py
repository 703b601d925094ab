import pytest

from acp_agent.loop.tools import ToolError
from tests.support.file_editors import Desk, VerbatimEditor


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path, VerbatimEditor())


async def test_a_new_file_gets_its_folders_and_exactly_the_text_given(desk):
    await desk.write("a/b/new.txt", "héllo\n")
    await desk.write("run.bat", "echo\r\n")
    await desk.write("empty", "")
    assert desk.tree() == {
        "a": None,
        "a/b": None,
        "a/b/new.txt": "héllo\n".encode(),
        "run.bat": b"echo\r\n",
        "empty": b"",
    }
    assert desk.editor.writes == ["héllo\n", ""]


async def test_replacing_needs_a_read_for_which_an_edit_does_not_count(desk):
    path = desk.file("a.txt", "old\n")
    await desk.edit(path, "old", "edited")
    with pytest.raises(ToolError, match="Read it before"):
        await desk.write(path, "new\n")
    await desk.read(path)
    await desk.edit(path, "edited", "again")
    await desk.write(path, "new\n")
    await desk.write(path, "newer\n")
    assert path.read_text() == "newer\n"


async def test_a_read_from_before_a_reload_counts(desk):
    path = desk.file("a.txt", "old\n")
    desk.files.remember(path)
    await desk.write(path, "new\n")
    assert path.read_text() == "new\n"


async def test_text_that_the_model_has_not_seen_is_not_replaced(desk):
    path = desk.file("a.txt", "old\n")
    await desk.read(path)
    desk.editor.type(path, "typed\n")
    with pytest.raises(ToolError, match="changed since you read it"):
        await desk.write(path, "new\n")


async def test_a_file_that_appears_during_the_question_is_not_replaced(desk):
    action = await desk.propose("write", path="a.txt", content="ours\n")
    path = desk.file("a.txt", "theirs\n")
    with pytest.raises(ToolError, match="was created"):
        await desk.allow(action)
    assert path.read_text() == "theirs\n"
