import os
import re

import pytest

from acp_agent.loop.proposals import FileChange, Location
from acp_agent.loop.tools import ToolError
from acp_agent.workspace.text.diffs import apply_hunks, hunks
from tests.support.file_editors import Desk
from tests.support.scripted import use

NUMBERED = "".join(f"line {n}\n" for n in range(1, 31))


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


async def test_the_proposal_names_the_file_and_line_and_changes_nothing(desk):
    path = desk.file("src/a.py", "a\r\nb\r\n")
    proposal = (await desk.propose("edit", path="src/a.py", old_text="b\r\n", new_text="c\r\n")).proposal
    assert (proposal.title, proposal.kind, proposal.locations) == ("Edit src/a.py", "edit", (Location(str(path), 2),))
    assert proposal.changes == (FileChange(str(path), "a\nb\n", "a\nc\n"),) and path.read_bytes() == b"a\r\nb\r\n"


async def test_several_edits_apply_in_order_or_not_at_all(desk):
    path = desk.file("a.txt", "a a b\n")
    edits = [{"old_text": "a", "new_text": "x", "replace_all": True}, {"old_text": "x b", "new_text": "y"}]
    with pytest.raises(ToolError, match="edit 3 of 3"):
        await use(desk.tools["edit"], path="a.txt", edits=[*edits, {"old_text": "z", "new_text": ""}])
    await use(desk.tools["edit"], path="a.txt", edits=edits, old_text="", new_text="")
    assert path.read_text() == "x y\n"


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        (
            "f:\n\tif a:\n\t\tb\n",
            "    if a:\n        b\n",
            "    if a:\n        if c:\n            d\n",
            "f:\n\tif a:\n\t\tif c:\n\t\t\td\n",
        ),
        (
            "f:\n    if a:\n        b\n",
            "if a:\n  b",
            "if a:\n  if c:\n    d\ne",
            "f:\n    if a:\n        if c:\n            d\n    e\n",
        ),
        ("f:\n    a\n    b\n", "a\nb", "if c:\n    a\nb", "f:\n    if c:\n        a\n    b\n"),
        ("a  \nb\t\nc\n", "a\nb\nc", "a\nb\nC", "a  \nb\t\nC\n"),
        ("f:\n\ta\n", "    a", "    a\nb", "f:\n\ta\nb\n"),
        ("f:\n\ta\n\n\tb", "  a\n  \n  b\n", "  a\n  \n  c\n", "f:\n\ta\n\n\tc"),
        ("a \nb\nc\n", "a\nb\n", "", "c\n"),
    ],
    ids=["tabs", "narrower", "dedented", "trailing space", "one level out", "no last newline", "deletion"],
)
async def test_a_match_that_differs_in_white_space_lands_in_the_files_style(desk, text, old, new, expected):
    path = desk.file("a.txt", text)
    await desk.edit(path, old, new)
    assert path.read_text() == expected


@pytest.mark.parametrize(
    ("text", "old", "said"),
    [
        (NUMBERED, "line 7\nline eight\nline 9", "closest text is:\n6\tline 6\n7\tline 7\n8\tline 8"),
        ("x\ntotal = price * count\n", "total = price*amount", "2\ttotal = price * count"),
        ("a\nx\nb\nc\nx\n", "x", "several matches"),
        ("aaa\n", "aa", "several matches"),
        ("  x\n   x\n", "\tx", "several that differ in white space"),
        ("abc\n", "???", "Nothing in the file"),
        ("abc\n", "", "old_text is empty"),
        ("new\n", "new", "the same"),
    ],
)
async def test_a_misfit_is_judged_as_a_read_since_its_error_quotes_the_file(desk, text, old, said):
    path = desk.file("a.txt", text)
    action = await desk.propose("edit", path="a.txt", old_text=old, new_text="new")
    assert (action.proposal.kind, action.proposal.locations) == ("read", (Location(str(path)),))
    with pytest.raises(ToolError) as error:
        await desk.allow(action)
    assert said in str(error.value) and path.read_text() == text


async def test_errors_about_a_huge_line_stay_short(desk):
    path = desk.file("bundle.js", "var a=1;" * 200_000)
    for old in ("var a=1;", "var a=2;" * 1000):
        with pytest.raises(ToolError) as error:
            await desk.edit(path, old, "x")
        assert len(str(error.value)) < 1000


async def test_what_was_typed_during_the_question_is_kept(desk):
    path = desk.file("a.txt", "a\nb\n")
    action = await desk.propose("edit", path="a.txt", old_text="a", new_text="A")
    path.write_text("a\nb, typed\n")
    result = await desk.allow(action)
    assert path.read_text() == "A\nb, typed\n" and result.changes[0].old == "a\nb, typed\n" and "kept" in result.text


@pytest.mark.parametrize(("meanwhile", "said"), [("a, typed\n", "same lines"), (None, "was deleted")])
async def test_a_clash_during_the_question_fails_and_says_why(desk, meanwhile, said):
    path = desk.file("a.txt", "a\n")
    action = await desk.propose("edit", path="a.txt", old_text="a", new_text="A")
    path.write_text(meanwhile) if meanwhile else path.unlink()
    with pytest.raises(ToolError, match=said):
        await desk.allow(action)
    assert desk.tree() == ({"a.txt": meanwhile.encode()} if meanwhile else {})


async def test_a_link_that_is_turned_elsewhere_after_the_yes_is_not_followed(desk):
    first, second, link = desk.file("1", "a\n"), desk.file("2", "a\n"), desk.folder / "link"
    link.symlink_to(first)
    action = await desk.propose("edit", path="link", old_text="a", new_text="A")
    link.unlink()
    link.symlink_to(second)
    with pytest.raises(ToolError, match="was replaced"):
        await desk.allow(action)
    assert second.read_text() == "a\n"


async def test_only_accepted_hunks_land_and_the_model_hears_of_the_rest(desk):
    path = desk.file("a.txt", NUMBERED.replace("\n", "\r\n"))
    edits = [{"old_text": "line 2\n", "new_text": "two\n"}, {"old_text": "line 25", "new_text": "unwanted"}]
    action = await desk.propose("edit", path="a.txt", edits=edits)
    (change,) = action.proposal.changes
    taken = apply_hunks(change.old, hunks(change.old, change.new)[:1])
    result = await desk.allow(action, (FileChange(change.path, change.old, taken),))
    assert path.read_bytes() == NUMBERED.replace("line 2\n", "two\n").replace("\n", "\r\n").encode()
    assert "rejected" in result.text and "+unwanted" in result.text and "+two" not in result.text


@pytest.mark.parametrize(
    ("name", "new", "said"),
    [
        ("absent", "b", "does not exist"),
        ("folder", "b", "directory"),
        ("pipe", "b", "not a regular file"),
        ("binary", "b", "binary file"),
        ("locked", "b", "read-only"),
        ("text/below", "b", "Not a directory"),
        ("a\0b", "b", "NUL"),
        ("text", "\0", "NUL"),
        ("text", "\udc80", "surrogate"),
    ],
)
async def test_what_cannot_be_edited_is_refused_before_asking(desk, name, new, said):
    (desk.folder / "folder").mkdir()
    os.mkfifo(desk.folder / "pipe")
    desk.file("binary", b"a\0\1")
    desk.file("text", "a")
    desk.file("locked", "a").chmod(0o444)
    with pytest.raises(ToolError, match=said):
        await desk.propose("edit", path=name, old_text="a", new_text=new)


@pytest.mark.parametrize(
    ("name", "text", "broken"),
    [("a.json", '{"a": 1}', "JSON"), ("a.toml", "a = 1", "TOML"), ("a.py", "a = 1", "Python")],
)
async def test_an_edit_that_breaks_the_syntax_says_so_once(tmp_path, name, text, broken):
    desk = Desk(tmp_path)
    path = desk.file(name, text)
    assert "Warning" not in (await desk.edit(path, "1", "2")).text
    assert re.search(f"not valid {broken}.*line 1", (await desk.edit(path, "2", "[2 3")).text)
    assert "Warning" not in (await desk.edit(path, "3", "4")).text


async def test_replace_all_next_to_a_list_is_not_dropped(tmp_path):
    desk = Desk(tmp_path)
    path = desk.file("a.txt", "a a\n")
    await desk.call("edit", path="a.txt", replace_all=True, edits=[{"old_text": "a", "new_text": "b"}])
    assert path.read_text() == "b b\n"
