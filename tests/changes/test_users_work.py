"""Work of the user's that looks like a command's."""

import errno
import os

import pytest

from acp_agent.changes import restorer
from tests.support.file_editors import VerbatimEditor

COMMIT = "git init -qb main; git add .; git commit -qm one"


@pytest.mark.parametrize(
    ("on_disk", "expected", "is_held_back"),
    [
        ("one\nkeep\nmine\n", "one\nkeep\nmine\n", False),
        ("one\nkeep\nmine, and more\n", "one\nkeep\nmine, and more\n", True),
        ("more\nkeep\nmine\n", "more\nkeep\nmine\n", True),
        ("the command's\nkeep\n", "one\nkeep\n", False),
    ],
)
async def test_unsaved_text_that_is_saved_during_a_command_is_kept(project, on_disk, expected, is_held_back):
    project.open(editor=(editor := VerbatimEditor()))
    editor.type(path := project.put("a", "one\nkeep\n"), "mine\n")
    await project.files.load(path)
    async with project.running("make"):
        project.put("made", "by the command")
        project.put("a", on_disk)
        editor.buffers.clear()
    assert (await project.undo()).held_back == is_held_back
    assert project.tree().keys() == {"a"} and project.text("a") == expected


async def test_a_large_undo_merges_with_unsaved_text_that_was_seen(project, monkeypatch):
    monkeypatch.setattr(restorer, "MAX_ASKED_OF_EDITOR", 25)
    monkeypatch.setattr("acp_agent.workspace.files.reader.RELOAD_SECONDS", 0)
    project.open(editor=(editor := VerbatimEditor()))
    await project.run("for n in $(seq 30); do echo made > $n; done")
    await project.files.load(path := project.dir / "7")
    editor.type(path, "mine\n")
    await project.files.load(path)
    assert project.left(await project.undo()).keys() == project.tree().keys() == {"7"}


async def test_the_users_stash_that_a_command_popped_stays_in_the_files(project):
    project.sh(f"echo old > a; {COMMIT}; echo mine > a; git stash -q")
    await project.run("git stash pop -q")
    report = await project.undo()
    assert project.text("a") == "mine\n" and report.held_back and "deleted stash" in report.remarks[0]


async def test_the_prompts_own_stash_and_scratch_file_hold_nothing_back(project):
    project.sh(f"echo old > a; {COMMIT}")
    for command in ("echo new > a; git stash -q; echo x > ~/scratch", "git stash pop -q; rm ~/scratch"):
        await project.run(command)
    report = await project.undo()
    assert project.text("a") == "old\n" and not report.left_alone and not report.remarks


async def test_a_deleted_branch_or_tag_is_named_with_its_commit(project):
    project.sh(f"echo old > a; {COMMIT}; git branch topic/one; git branch topic/two; git tag v1")
    commit = project.sh("git rev-parse --short=7 HEAD").strip()
    for command in ("git branch -D topic/one", "git tag -d v1"):
        await project.run(command)
    branch, tag = (await project.undo()).remarks
    assert f"branch topic/one (at {commit})" in branch and f"tag v1 (at {commit})" in tag


async def test_the_retry_of_a_blocked_forced_undo_does_not_take_the_prompt_before(project, monkeypatch):
    async def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    os.utime(project.put("../home/local", "mine"), (1e9, 1e9))
    await project.run("touch first")
    project.history.begin_prompt()
    await project.run("mv ../home/local copy")
    await project.undo()
    with monkeypatch.context() as patch:
        patch.setattr(project.files, "restore", fail)
        assert (await project.undo(force=True)).is_blocked
    assert (await project.undo()).held_back
    await project.undo(force=True)
    assert project.tree().keys() == {"first"}


async def test_a_large_undo_spares_a_file_that_is_saved_while_it_runs(project, monkeypatch):
    names = [f"{number}.txt" for number in range(restorer.MAX_THROUGH_EDITOR + 1)]
    for name in names:
        project.put(name, "one\nkeep\nend\n")
    await project.run("sed -i s/one/two/ *.txt")
    write = restorer.Restorer._write_to_disk

    def save_first(*arguments):
        monkeypatch.setattr(restorer.Restorer, "_write_to_disk", write)
        project.put("draft", "two\nkeep\nend\nmine\n").replace(project.dir / names[0])
        return write(*arguments)

    monkeypatch.setattr(restorer.Restorer, "_write_to_disk", save_first)
    assert (await project.undo()).is_blocked and project.text(names[0]) == "two\nkeep\nend\nmine\n"
    await project.undo()
    assert [project.text(name) for name in names[:2]] == ["one\nkeep\nend\nmine\n", "one\nkeep\nend\n"]
