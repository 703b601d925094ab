import pytest

from acp_agent.loop.tools import ToolError
from acp_agent.workspace.roots import Roots
from tests.support.file_editors import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


async def test_a_file_uri_means_its_path(desk):
    uri = (desk.folder / "a b#.txt").as_uri()
    await desk.write(uri, "one\n")
    await desk.edit(uri.replace("file://", "FILE://localhost"), "one", "two")
    await desk.patch(f"*** Begin Patch\n*** Update File: {uri}\n@@\n-two\n+three\n*** End Patch")
    assert await desk.read(uri) == "1\tthree" and list(desk.tree()) == ["a b#.txt"]


@pytest.mark.parametrize(("real", "given"), [("9\u202fAM", "9 AM"), ("cafe\u0301", "café"), ("a b", "a\u00a0b")])
async def test_a_name_that_looks_the_same_is_found_and_gets_no_twin(desk, real, given):
    desk.file(f"{real}/{real}", "old\n")
    with pytest.raises(ToolError, match="exists"):
        await desk.write(f"{given}/{given}", "new\n")
    assert "1\told" in await desk.read(f"{given}/{given}")
    await desk.write(f"{given}/{given}", "new\n")
    await desk.write(f"{given}/more", "")
    assert desk.tree() == {real: None, f"{real}/{real}": b"new\n", f"{real}/more": b""}


async def test_two_names_that_look_like_it_are_not_chosen_between(desk):
    desk.file("a\u00a0b", "")
    desk.file("a\u202fb", "")
    with pytest.raises(ToolError, match=r"Several names.*u202f"):
        await desk.write("a b", "")


async def test_a_missing_file_suggests_those_that_a_search_would_show(tmp_path):
    desk = Desk(tmp_path / "project")
    desk.files.hidden = lambda path: "private" in path.parts
    for name in ("src/helpers.py", "src/view.tsx", "private/helpers.py", "secrets.json", "../outside.txt"):
        desk.file(name, "")
    for path, similar in {"helper.py": "src/helpers.py", "src/view.ts": "src/view.tsx"}.items():
        with pytest.raises(ToolError, match=f"does not exist. Similar: {similar}$"):
            await desk.read(path)
    for path in ("secret.json", "../outsid.txt", "unlike.c"):
        with pytest.raises(ToolError, match=r"does not exist\.\n"):
            await desk.edit(path, "a", "b")


def test_a_name_cannot_hide_the_text_around_it(tmp_path):
    shown = Roots(tmp_path).display(tmp_path / "a\n<!--\r\x1b[2K\u202e\u200b     é")
    assert shown == r"a\n<!--\r\x1b[2K\u202e\u200b   \x20\x20é"
