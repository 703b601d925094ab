"""Editors whose buffers lag, lead or lie."""

import anyio
import pytest

from acp_agent.loop.tools import ToolError
from acp_agent.tools.editing import edit_tool
from acp_agent.workspace.files import freshness, reader
from acp_agent.workspace.files.disk import FileError
from acp_agent.workspace.files.editor import EditorError, EditorQuirks
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.roots import Roots
from tests.support.commands import workbench
from tests.support.file_editors import Desk, LossyEditor, RestoringEditor, VerbatimEditor
from tests.support.scripted import use

TEXT = "alpha\nbeta\ngamma\n"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(reader, "RELOAD_SECONDS", 0)
    monkeypatch.setattr(reader, "POLL_SECONDS", 0)
    monkeypatch.setattr(freshness, "CLOCK_LAG_SECONDS", 1)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path, VerbatimEditor())


@pytest.fixture
def path(desk):
    return desk.file("a.txt", TEXT)


async def command(desk, path, text):
    async with desk.files.command_running():
        path.write_text(text)


class Watcher:
    def __init__(self):
        self.heard = []

    async def before_write(self, path, before, after, mode):
        self.heard.append(path.name)

    async def wrote(self, path, before, after, mode):
        self.heard.append((before, after, mode))


async def test_the_disk_says_whether_a_file_exists(tmp_path):
    desk = Desk(tmp_path, RestoringEditor())
    with pytest.raises(ToolError, match="does not exist"):
        await desk.read("absent.txt")
    action = await desk.propose("write", path="absent.txt", content="x\n")
    assert action.proposal.changes[0].old is None


@pytest.mark.parametrize("failure", ["empty", "error", "silence"])
async def test_a_failed_read_is_not_an_empty_file_and_its_buffer_is_left_alone(desk, path, failure, monkeypatch):
    async def read_text(_):
        if failure == "error":
            raise EditorError("no")
        return "" if failure == "empty" else await anyio.sleep_forever()

    monkeypatch.setattr(reader, "EDITOR_READ_SECONDS", 0.01)
    desk.editor.read_text = read_text
    await desk.edit(path, "alpha", "A")
    assert path.read_text() == "A\nbeta\ngamma\n" and not desk.editor.writes


async def test_a_refusal_that_spares_typing_holds_in_an_additional_root(tmp_path):
    class Refusing(VerbatimEditor):
        async def write_text(self, path, text, base=None):
            raise EditorError("unsaved cells")

    files = Files(Roots(tmp_path / "project", [tmp_path]), Refusing(EditorQuirks(spares_typing=True)))
    desk = Desk(tmp_path / "project")
    desk.tools["edit"] = edit_tool(files)
    (path := tmp_path / "b.txt").write_text("old\n")
    with pytest.raises((FileError, ToolError), match="unsaved cells"):
        await desk.edit(path, "old", "new")
    assert path.read_text() == "old\n"


async def test_outside_the_project_the_disk_is_used(tmp_path):
    desk = Desk(tmp_path / "project", VerbatimEditor())
    await desk.write(tmp_path / "b.txt", "x\n")
    assert (tmp_path / "b.txt").read_text() == "x\n" and not desk.editor.writes


@pytest.mark.parametrize(
    ("editor", "sent"), [(VerbatimEditor, ["A\r\n"]), (RestoringEditor, ["A\n"]), (LossyEditor, [])]
)
async def test_crlf_goes_through_an_editor_only_if_it_can_carry_it(tmp_path, editor, sent):
    desk = Desk(tmp_path, editor())
    await desk.edit(desk.file("a.txt", "a\r\n"), "a", "A")
    assert desk.editor.writes == sent


async def test_unsaved_text_under_a_links_target_is_kept(desk, path):
    (desk.folder / "link").symlink_to(path)
    desk.editor.type(path, "typed\n")
    await desk.edit("link", "alpha", "A")
    assert path.read_text() == "A\nbeta\ngamma\ntyped\n"


async def test_a_stale_buffer_does_not_overwrite_a_commands_change(desk, path):
    desk.editor.buffers[path] = TEXT
    await desk.read(path)
    await command(desk, path, "alpha\nB\ngamma\n")
    assert "beta" not in await desk.read(path)
    await desk.edit(path, "alpha", "A")
    await desk.edit(path, "gamma", "G")
    assert path.read_text() == "A\nB\nG\n"


async def test_an_editor_that_catches_up_gets_the_write(desk, path, monkeypatch):
    monkeypatch.setattr(reader, "RELOAD_SECONDS", 60)
    await command(desk, path, "alpha\nB\ngamma\n")
    stale = [TEXT] * 3

    async def read_text(path):
        return stale.pop() if stale else path.read_text()

    desk.editor.read_text = read_text
    await desk.edit(path, "alpha", "A")
    assert desk.editor.writes == ["A\nB\ngamma\n"]


@pytest.mark.parametrize("read_first", [True, False])
async def test_when_buffer_and_disk_both_changed_nothing_is_written(desk, path, read_first):
    desk.editor.type(path, "typed\n")
    if read_first:
        await desk.read(path)
    await command(desk, path, "alpha\nB\ngamma\n")
    for old in ("alpha", "typed"):
        with pytest.raises(ToolError, match="both may have changed"):
            await desk.edit(path, old, "A")
    with pytest.raises(FileError, match="save or reload"):
        await desk.files.current_bytes(path)
    assert "+typed" in await desk.read(path)
    assert path.read_text() == "alpha\nB\ngamma\n" and not desk.editor.writes


async def test_typing_on_top_of_a_commands_change_is_no_conflict(desk, path):
    await desk.read(path)
    await command(desk, path, "alpha\nB\ngamma\n")
    desk.editor.type(path, "typed\n")
    await desk.edit(path, "alpha", "A")
    assert path.read_text() == "A\nB\ngamma\ntyped\n"


async def test_saving_and_typing_on_in_the_same_line_is_no_conflict(desk, path):
    await desk.read(path)
    path.write_text("alpha\nbeta 1\ngamma\n")
    desk.editor.buffers[path] = "alpha\nbeta 12\ngamma\n"
    await desk.edit(path, "alpha", "A")
    assert path.read_text() == "A\nbeta 12\ngamma\n"


async def test_an_editor_that_writes_past_its_unsaved_buffer_loses_no_edit(desk, path):
    async def write_text(path, text, base=None):
        path.write_text(text)

    desk.editor.write_text = write_text
    desk.editor.type(path, "typed\n")
    await desk.edit(path, "alpha", "A")
    await desk.edit(path, "beta", "B")
    assert path.read_text() == "A\nB\ngamma\ntyped\n"
    desk.editor.buffers[path] += "more\n"
    with pytest.raises(ToolError, match="both may have changed"):
        await desk.edit(path, "gamma", "G")


async def test_an_editor_that_does_not_save_is_believed(desk, path):
    async def write_text(path, text, base=None):
        desk.editor.buffers[path] = text

    desk.editor.write_text = write_text
    await desk.edit(path, "alpha", "A")
    assert "has not saved" in (await desk.edit(path, "beta", "B")).text
    assert desk.editor.buffers[path] == "A\nB\ngamma\n" and path.read_text() == TEXT


async def test_going_back_to_an_earlier_text_works_where_writes_are_diffed_against_the_last_read(tmp_path):
    class Editor(VerbatimEditor):
        async def read_text(self, path):
            self.last_read = await super().read_text(path)
            return self.last_read

        async def write_text(self, path, text, base=None):
            if text != self.last_read:
                await super().write_text(path, text)

    desk = Desk(tmp_path, Editor())
    path = desk.file("a.txt", "A\n")
    await desk.edit(path, "A", "B")
    await desk.edit(path, "B", "A")
    assert desk.editor.writes == ["B\n", "A\n"]


@pytest.mark.parametrize(("error", "message"), [(None, "unchanged"), (EditorError("locked"), "refused.*locked")])
async def test_a_write_that_does_not_land_fails(tmp_path, error, message):
    async def write_text(path, text, base=None):
        if error:
            raise error

    watcher = Watcher()
    desk = Desk(tmp_path, VerbatimEditor(), watcher)
    desk.editor.write_text = write_text
    with pytest.raises(ToolError, match=message):
        await desk.edit(desk.file("a.txt", TEXT), "alpha", "A")
    assert desk.tree() == {"a.txt": TEXT.encode()} and watcher.heard == ["a.txt", (None, None, None)]


async def test_format_on_save_is_kept_and_shown(desk, path):
    desk.editor.encode = lambda path, text: text.replace("'", '"').encode()
    result = await desk.edit(path, "alpha", "'a'")
    assert '+"a"' in result.text and result.changes[0].new == path.read_text() == '"a"\nbeta\ngamma\n'
    await desk.files.restore(path, b"'exact'\n")
    assert path.read_bytes() == b"'exact'\n"


async def test_letters_that_an_editor_loses_in_saving_are_put_back(desk, path):
    desk.editor.encode = lambda path, text: text.encode("ascii", "replace")
    await desk.edit(path, "alpha", "é")
    assert path.read_bytes() == "é\nbeta\ngamma\n".encode()


async def test_typing_in_a_line_that_the_editor_garbled_blocks_the_write(desk):
    path = desk.file("a.txt", b"alpha\ncaf\xe9\n")
    desk.editor.buffers[path] = "alpha\ncaf\ufffd au lait\n"
    with pytest.raises(ToolError, match="misreads"):
        await desk.edit(path, "alpha", "A")
    assert path.read_bytes() == b"alpha\ncaf\xe9\n"


async def test_the_watcher_hears_what_the_user_saw_but_nothing_of_a_restore(tmp_path):
    watcher = Watcher()
    desk = Desk(tmp_path, RestoringEditor(), watcher)
    path = desk.file("a.txt", "a\r\n")
    path.chmod(0o640)
    desk.editor.type(path, "typed\n")
    await desk.edit(path, "a", "A")
    await desk.files.restore(path, None)
    assert watcher.heard == ["a.txt", (b"a\r\ntyped\r\n", b"A\r\ntyped\r\n", 0o640)] and not path.exists()


async def test_a_cancel_in_mid_write_still_restores_the_files_format(tmp_path):
    desk = Desk(tmp_path, LossyEditor())
    path = desk.file("a.txt", "a\r\n")
    desk.editor.type(path, "typed\n")
    with anyio.CancelScope() as scope:
        desk.editor.encode = lambda path, text: scope.cancel() or text.encode()
        await desk.edit(path, "a", "A")
    assert scope.cancelled_caught and path.read_bytes() == b"A\r\ntyped\r\n"


async def test_a_jobs_change_is_not_overwritten_from_a_stale_buffer(desk, path):
    desk.editor.buffers[path] = TEXT
    async with workbench(desk.folder, lifetime=desk.files.job_running) as bench:
        await use(bench.bash, command="echo job >> a.txt", background=True)
        await use(bench.job, id=1, wait=30)
    with pytest.raises(ToolError, match="Nothing was written"):
        await desk.edit(path, "alpha", "ALPHA")
    assert path.read_text() == f"{TEXT}job\n"


async def test_removing_some_of_what_was_just_saved_is_unsaved_text(desk, path):
    await desk.read(path)
    path.write_text("alpha\none\ntwo\nbeta\ngamma\n")
    desk.editor.buffers[path] = "alpha\none\nbeta\ngamma\n"
    await desk.edit(path, "gamma", "G")
    assert path.read_text() == "alpha\none\nbeta\nG\n"
