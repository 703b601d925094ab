import random
import shlex
from contextlib import suppress

import anyio
import pytest

from acp_agent.changes.record import CheckpointError
from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.files.editor import EditorQuirks
from tests.support.file_editors import VerbatimEditor


class Editor:
    can_read = can_write = True
    quirks = EditorQuirks()

    def __init__(self):
        self.buffers = {}

    async def read_text(self, path):
        return self.buffers[path] if path in self.buffers else path.read_text()

    async def write_text(self, path, text, base=None):
        self.buffers[path] = text
        path.write_text(text)


async def test_undo_takes_back_edits_and_commands_and_redo_brings_them_back(project):
    project.put("notes.txt", b"alpha\r\ncaf\xe9\r\n")
    project.put("gone.txt", "keep\n")
    before = project.tree()
    project.history.begin_prompt("Tidy\nup.")
    await project.edit("notes.txt", "alpha", "beta")
    await project.run("rm gone.txt; mkdir -p new/deep new/empty; echo x > new/deep/made.txt; echo more >> notes.txt")
    after = project.tree()

    report = await project.undo()
    assert project.tree() == before
    assert report.label == "Tidy up." and not report.left_alone and not project.said
    assert report.restored == [project.dir / "gone.txt", project.dir / "notes.txt"]
    assert report.removed == [project.dir / "new/deep/made.txt", project.dir / "new"]

    await project.undoer.redo()
    assert project.tree() == after
    assert await project.undoer.redo() is None


async def test_repeated_undo_goes_further_back_past_idle_turns_and_a_restart(project):
    project.put("a", "0\n")
    for number in (1, 2, 3):
        project.history.begin_prompt()
        await project.run(f"echo {number} > a")
        project.history.begin_prompt()
        await project.run("cat a; echo > scratch; mkdir -p __pycache__; touch __pycache__/x")
        await project.run("rm scratch")
    seen = []
    for action in ("undo", "undo", "redo", "undo", "undo", "redo", "redo", "redo"):
        project.open()
        await getattr(project.undoer, action)()
        seen.append(project.text("a").strip())
    assert seen == list("21210123")


async def test_there_is_nothing_to_undo_at_first_or_in_another_session(project):
    assert await project.undo() is None and await project.diff() == []
    assert not project.data.exists()
    await project.run("touch a")
    project.open("two")
    assert await project.undo() is None


async def test_a_new_change_ends_redo(project):
    await project.run("touch a")
    await project.undo()
    project.history.begin_prompt()
    await project.run("touch b")
    assert await project.undoer.redo() is None
    await project.undo()
    assert await project.undo() is None and project.tree() == {}


async def test_what_the_user_changed_during_or_after_the_prompt_is_kept(project):
    for name in ("later", "between", "mine", "plain"):
        project.put(name, "one\n")
    await project.run("echo two > later; echo two > between; echo two > plain; touch made")
    project.put("mine", "typed during the turn\n")
    project.put("between", "two\nmine\n")
    await project.edit("between", "two", "three")
    await project.run("true")
    project.put("later", "two\nmine\n")
    project.put("made", "mine\n")

    report = await project.undo()
    assert project.left(report).keys() == {"made"}
    assert [project.text(name) for name in ("later", "between", "made", "mine", "plain")] == [
        *("one\nmine\n", "one\nmine\n", "mine\n"),
        *("typed during the turn\n", "one\n"),
    ]


async def test_redo_leaves_alone_what_the_user_changed_after_the_undo(project):
    project.put("a", "one\n")
    await project.edit("a", "one", "two")
    await project.undo()
    project.put("a", "mine\n")
    assert project.left(await project.undoer.redo()).keys() == {"a"} and project.text("a") == "mine\n"


async def test_unsaved_text_from_before_the_edit_comes_back_and_from_after_it_is_kept(project):
    editor = Editor()
    project.open(editor=editor)
    first, second = project.put("first", "alpha\n"), project.put("second", "alpha\n")
    editor.buffers[first] = "alpha\nunsaved\n"
    await project.edit("first", "alpha", "beta")
    await project.edit("second", "alpha", "beta")
    editor.buffers[second] = "beta\ntyping\n"
    report = await project.undo()
    assert editor.buffers == {first: "alpha\nunsaved\n", second: "alpha\ntyping\n"}
    assert not report.left_alone


async def test_modes_and_links_come_back(project):
    project.sh("echo k > key; chmod 600 key; echo r > run; chmod 755 run; echo p > plain; ln -s plain link")
    project.sh("ln -s plain other; mkdir d; echo x > d/x; echo f > f; mkdir e; echo y > e/y")
    before = project.tree()
    await project.edit("other", "p", "q")
    await project.run(
        "rm key run link; chmod +x plain; echo file > link; rm -r d; echo d > d; rm f; mkdir f; echo >f/g"
    )
    await project.run("mv e moved; ln -s moved e")
    after = project.tree()
    assert not (await project.undo()).left_alone and project.tree() == before
    assert not (await project.undoer.redo()).left_alone and project.tree() == after


async def test_a_mode_that_the_user_set_afterwards_is_kept(project):
    path = project.put("a", "one\n")
    await project.edit("a", "one", "two")
    path.chmod(0o700)
    await project.undo()
    assert project.tree() == {"a": (b"one\n", 0o700)}


async def test_nothing_is_written_through_a_link_that_the_user_put_in_a_folders_place(project):
    project.put("d/x", "x\n")
    await project.run("rm -r d")
    (project.dir / "d").symlink_to(project.home)
    assert "link" in project.left(await project.undo())["d/x"] and not list(project.home.iterdir())


async def test_only_folders_that_the_turn_made_are_removed(project):
    project.sh("mkdir empty other")
    await project.patch("*** Add File: empty/a/b/c\n+x")
    await project.run("touch other/file; mkdir bare")
    await project.undo()
    assert project.tree() == {"empty": "folder", "other": "folder"}


async def test_a_lost_copy_is_reported_and_the_rest_is_restored(project):
    project.put("a", "lost\n")
    await project.edit("a", "lost", "new")
    for file in project.data.glob("checkpoints/contents/*/*"):
        file.write_bytes(b"rubbish")
    await project.patch("*** Add File: b\n+x")
    assert "missing or damaged" in project.left(await project.undo())["a"]
    assert project.tree().keys() == {"a"} and project.text("a") == "new\n"


async def test_a_torn_record_is_read_past_and_a_newer_one_is_refused(project):
    project.put("a", "one\n")
    await project.edit("a", "one", "two")
    (record,) = project.data.glob("checkpoints/sessions/*/*.jsonl")
    record.write_text(record.read_text() + '\n["step", "/cut')
    await project.edit("a", "two", "three")
    await project.undo()
    assert project.text("a") == "one\n"
    record.write_text(record.read_text().replace('"format":4', '"format":5'))
    with pytest.raises(CheckpointError, match="newer"):
        await project.undoer.redo()


async def test_a_checkpoint_that_cannot_be_saved_is_said_once_and_fails_no_edit(project):
    project.data.write_text("a file in the folder's place")
    project.put("a", "one\n")
    await project.edit("a", "one", "two")
    await project.edit("a", "two", "three")
    assert project.text("a") == "three\n" and len(project.said) == 1


async def test_a_mark_restores_only_what_came_after_it(project):
    path = project.put("a", "one\n")
    await project.edit("a", "one", "green")
    mark = await project.undoer.mark()
    await project.edit("a", "green", "red")
    await project.run("echo x > b")
    expected = [FileChange(f"{project.dir}/b", "x\n", None), FileChange(str(path), "red\n", "green\n")]
    assert await project.undoer.changes_to(mark) == expected
    assert project.text("a") == "red\n"
    await project.undoer.restore(mark)
    assert await project.undoer.prompt_changes() == [FileChange(str(path), "one\n", "green\n")]
    await project.undo()
    assert project.tree().keys() == {"a"} and project.text("a") == "one\n"


async def test_changes_are_text_with_stand_ins_for_binaries_and_secrets(project):
    project.put("dos", b"one\r\n")
    await project.run(r"printf 'two\r\n' > dos; printf '\0\1\2' > blob; echo KEY=hunter2 > .env")
    secret, binary, text = await project.undoer.prompt_changes()
    assert (
        "hunter2" not in secret.new and "binary: 3 bytes" in binary.new and (text.old, text.new) == ("one\n", "two\n")
    )
    project.history.begin_prompt()
    assert await project.undoer.prompt_changes() == [] and await project.diff() == [secret, binary, text]


NAMES = ["a", "b c", "-d", "é*", "x\ny", "sub/a", "sub/deep/b", ":(top)q", "other/[z]"]


async def act_at_random(project, rng):
    name = rng.choice(NAMES)
    path, word = project.dir / name, f"w{rng.randrange(10**6):06}"
    if path.is_file() and not path.is_symlink() and b"\0" not in (data := path.read_bytes()) and rng.random() < 0.5:
        await project.edit(name, data[:7].decode(), word)
        return
    one, two = (shlex.quote(f"./{name}") for name in (name, rng.choice(NAMES)))
    fresh = f'mkdir -p "$(dirname {one})"; rm -f {one};'
    await project.run(
        rng.choice(
            [
                f"{fresh} printf '{word}\\r\\n' > {one}",
                f"{fresh} printf '{word}\\0\\377' > {one}",
                f"{fresh} ln -s nowhere {one}",
                f"rm -f {one}",
                "rm -rf sub",
                f"mv {one} {two} || true",
                f"chmod +x {one} || true",
            ]
        )
    )


@pytest.mark.parametrize("seed", range(6))
async def test_undo_restores_the_tree_after_random_turns(project, seed):
    def files():
        return {name: value for name, value in project.tree().items() if value != "folder"}

    rng = random.Random(seed)
    for number, name in enumerate(rng.sample(NAMES, 6)):
        project.put(name, f"start{number:02}\nrest")
    states = [files()]
    for turn in range(3):
        project.history.begin_prompt()
        await project.patch(f"*** Add File: turn{turn}\n+x")
        for _ in range(rng.randint(1, 5)):
            await act_at_random(project, rng)
        states.append(files())
    for expected in reversed(states[:-1]):
        await project.undo()
        assert files() == expected
    for expected in states[1:]:
        assert not (await project.undoer.redo()).left_alone
        assert files() == expected


async def test_a_deleted_file_comes_back_without_replacing_its_unsaved_text(project):
    editor, path = VerbatimEditor(), project.put("a.txt", "one\n")
    project.open(editor=editor)
    editor.type(path, "mine\n")
    await project.run("rm a.txt")
    await project.undo()
    assert (path.read_text(), editor.buffers[path]) == ("one\n", "one\nmine\n")


async def test_a_stopped_undo_leaves_whole_files_and_can_be_redone(project):
    editor, names = VerbatimEditor(), ("a.txt", "b.txt")
    project.open(editor=editor)
    for name in names:
        project.put(name, "one\n")
        await project.edit(name, "one", "two")
    with anyio.CancelScope() as scope:
        editor.encode = lambda path, text: scope.cancel() or text.upper().encode()  # it formats on save
        await project.undo()
    assert [project.text(name) for name in names] == ["one\n", "two\n"]
    await project.undoer.redo()
    assert [project.text(name) for name in names] == ["two\n", "two\n"]


@pytest.mark.parametrize("saves_unchanged_text", [True, False])
async def test_undo_makes_no_hunk_of_a_file_with_unsaved_text(project, saves_unchanged_text):
    class Marking(VerbatimEditor):
        async def write_text(self, path, text, base=None):
            if is_hunk := text != await self.read_text(path):
                hunks.append(text)
            if is_hunk or saves_unchanged_text:
                await super().write_text(path, text)

    hunks, path = [], project.put("a", "one\nkeep\n")
    project.open(editor=(editor := Marking(EditorQuirks(marks_writes=True))))
    await project.edit("a", "one", "two")
    editor.type(path, "mine\n")
    await project.undo()
    assert project.text("a") == await editor.read_text(path) == "one\nkeep\nmine\n"
    assert len(hunks) == (1 if saves_unchanged_text else 2)


async def test_what_a_cancelled_command_writes_as_it_exits_is_not_the_next_prompts(project):
    project.history.begin_prompt("first")
    with suppress(KeyError):
        async with project.running("make") as command:
            project.history.continue_as_job(command)
            raise KeyError
    project.history.begin_prompt("second")
    await project.history.coverage()
    project.put("late", "made\n")
    project.history.job_has_exited(command)
    assert (await project.undo()).label == "first"
