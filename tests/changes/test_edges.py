"""Undo where it cannot simply put the old bytes back."""

import errno
import os
import random

import pytest

from acp_agent.changes import journal, pruning, restorer, snapshot, walk
from acp_agent.loop.proposals import FileChange
from tests.support.file_editors import VerbatimEditor

COMMIT = "git init -qb main; git add .; git commit -qm one"


async def test_an_overlap_is_left_and_the_rest_of_the_file_goes_back_and_forth(project):
    project.put("a", "one\nkeep\ntwo\n")
    await project.run("sed -i.bak 's/one/1/; s/two/2/' a; rm a.bak")
    project.put("a", "1\nkeep\nmine\n")
    report = await project.undo()
    assert project.text("a") == "one\nkeep\nmine\n" and "same lines" in project.left(report)["a"]
    assert not (await project.undoer.redo()).left_alone and project.text("a") == "1\nkeep\nmine\n"


@pytest.mark.parametrize(
    "commands",
    [
        ["tar czf copy many && rm -r many"],
        ["tar czf copy many", "rm -r many; mkdir many"],
        ["cat many/1 > copy; rm many/1"],
        ["mv many/1 copy"],
        ["mv many/1 copy; touch marker"],
        ["head mesh.obj > copy && rm mesh.obj"],
        ["gzip -c mesh.obj > copy; echo > mesh.obj"],
        ["cat many/1 >> notes; cp notes copy; rm many/1"],
        ["tar czf copy many", "next prompt", "rm -r many"],
        ["mv ../home/download copy"],
        ["cat ../home/download > copy && rm ../home/download"],
        ["gzip -c ../home/down* > copy", "rm ../home/down*"],
        ["tar czf copy build && rm -r build/*"],
        ["cd build; cat results > ../copy; rm results"],
    ],
)
async def test_what_may_be_the_only_copy_stays_until_undo_is_forced(project, commands, monkeypatch):
    monkeypatch.setattr(walk, "MAX_IGNORED_ENTRIES", 1)
    monkeypatch.setattr(snapshot, "BUDGET_BYTES", 100_000)
    project.put("mesh.obj", "0\n" * 100_000)
    for name in ("many/1", "many/2", "notes", "../home/download", "build/results"):
        os.utime(project.put(name, f"0 {name}\n"), (1e9, 1e9))
    project.put(".gitignore", "many/\n*.obj\nbuild/\n")
    for command in commands:
        project.history.begin_prompt() if command == "next prompt" else await project.run(command)
    notes = project.text("notes")
    for _ in range(commands.count("next prompt") + 1):
        report = await project.undo()
    assert "only copy" in project.left(report)["copy"] and report.held_back
    assert (project.dir / "copy").exists() and project.text("notes") == notes
    await project.undo(force=True)
    assert not (project.dir / "copy").exists()
    await project.undoer.redo()
    assert (project.dir / "copy").exists()


async def test_a_removed_cache_and_a_growing_log_hold_nothing_back(project):
    project.sh("echo '*.log' > .gitignore; echo a > a.log; mkdir -p node_modules/x; touch node_modules/x/y")
    await project.run(
        "echo made > made; rm -r node_modules; echo more | dd status=none oflag=append conv=notrunc of=$(echo a.log)"
    )
    assert project.left(await project.undo()).keys() == {"node_modules"}
    assert project.tree().keys() == {".gitignore", "a.log"}


async def test_an_overwritten_log_and_source_in_a_folder_named_venv_come_back(project):
    project.sh("echo '*.log' > .gitignore; echo results > a.log; mkdir venv; echo mine > venv/make.py")
    before = project.tree()
    async with project.running("make"):
        project.sh("seq 100 > a.log; rm -r venv")
    await project.undo()
    assert project.tree() == before


async def test_what_git_checked_out_stays_with_autocrlf(project):
    project.sh("git init -qb main; git config core.autocrlf true; printf 'a\\r\\n' > a; git add .; git commit -qm one")
    project.sh("git switch -qc other; printf 'b\\r\\n' > a; git commit -qam two; git switch -q main")
    await project.run("git switch -q other")
    assert "moved HEAD" in project.left(await project.undo())["a"] and project.text("a") == "b\n"


async def test_a_running_job_does_not_keep_its_sessions_old_prompts_beyond_the_total(project, monkeypatch):
    monkeypatch.setattr(pruning, "MAX_TOTAL_BYTES", 25_000)
    project.put("large", "")
    await project.start_job()
    for number in range(8):
        project.history.begin_prompt()
        await project.patch(
            f"*** Delete File: large\n*** Add File: large\n+{random.Random(number).randbytes(10_000).hex()}"
        )
    await project.undo()
    await project.history.coverage()
    project.prune(hours_later=2)
    assert stored_bytes(project) < 50_000 and len((await project.kept())["large"][0]) > 20_000


async def test_a_blocked_undo_or_redo_is_finished_by_the_next_and_can_be_skipped(project, monkeypatch):
    await project.run("echo earlier > earlier; echo old > a; echo old > b")
    project.history.begin_prompt()
    await project.run("echo new > a; echo new > b")
    restore, is_full = project.files.restore, True

    async def restore_unless_full(path, *rest):
        if is_full and path.name == "b":
            raise OSError(errno.ENOSPC, "No space left on device")
        await restore(path, *rest)

    monkeypatch.setattr(project.files, "restore", restore_unless_full)
    for action, text in (("undo", "old\n"), ("redo", "new\n")):
        is_full = True
        for _ in range(2):
            assert (await getattr(project.undoer, action)()).is_blocked and project.text("a") == text != project.text(
                "b"
            )
        is_full = False
        assert not (await getattr(project.undoer, action)()).is_blocked
        assert [project.text(name) for name in ("earlier", "a", "b")] == ["earlier\n", text, text]
    is_full = True
    await project.undo(skip=True)
    await project.undo()
    assert project.tree().keys() == {"b"}


async def test_a_write_that_was_killed_is_taken_back_and_so_is_a_killed_command_if_the_user_agrees(project):
    project.put("a", "0\nkeep\n")
    await project.edit("a", "0", "1")
    project.history.begin_prompt()
    with project.killed():
        await project.edit("a", "1", "2")
    with project.killed():
        await project.run("touch made")
    project.put("a", "2\nkeep\nmine\n")
    assert project.left(await project.undoer.undo()).keys() == {"a", "made"}
    await project.undoer.undo(force=True)
    assert project.tree().keys() == {"a"} and project.text("a") == "2\nkeep\n"
    await project.undo()
    assert project.text("a") == "1\nkeep\n" and b"2\nkeep\nmine\n" in (await project.kept())["a"]


async def test_a_write_that_fails_and_a_command_that_changes_nothing_leave_redo_possible(project):
    project.put("a", "one\n")
    await project.edit("a", "one", "two")
    await project.undo()
    project.history.begin_prompt()
    await project.run("true")
    await project.history.before_write(project.dir / "a", b"one\n", b"three\n", 0o644)
    await project.history.wrote(project.dir / "a", None, None, None)
    await project.undoer.redo()
    assert project.text("a") == "two\n"


@pytest.mark.parametrize("command", ['rm -r "$PWD"', "rm -r private empty", "chmod -R 777 ."])
async def test_folders_come_back_with_their_modes(project, command):
    project.sh("mkdir -p private/inner empty/too; echo x > private/inner/x; chmod 700 private; chmod 750 . empty/too")
    before = project.tree(), project.modes()
    await project.run(command)
    assert not (await project.undo()).left_alone and (project.tree(), project.modes()) == before


@pytest.mark.slow
async def test_a_very_deep_tree_is_removed_and_brought_back(project):
    deep = "d/" * 1020 if os.pathconf("/", "PC_PATH_MAX") > 3000 else "d/" * 300
    try:
        await project.run(f"mkdir -p {deep}; echo x > {deep}x")
        await project.undo()
        assert not os.listdir(project.dir)
        await project.undoer.redo()
        await project.run("rm -r d")
        await project.undo()
        assert project.text(f"{deep}x") == "x\n"
    finally:
        project.sh("rm -rf d")


async def test_a_file_that_becomes_tracked_is_covered_from_then_on(project):
    project.put(".gitignore", "*.lock\n")
    await project.run("true")
    project.sh("git init -q; echo v1 > deps.lock; git add -f deps.lock")
    await project.run("echo v2 > deps.lock")
    await project.undo()
    assert project.text("deps.lock") == "v1\n"


async def test_what_another_session_changes_during_a_command_is_left(project):
    project.put("a", "one\nkeep\ntwo\n")
    first, running = project.undoer, project.running("make")
    project.open("two")
    async with running:
        await project.edit("a", "one", "theirs")
        await project.run("echo theirs > b")
        project.put("a", "theirs\nkeep\nours\n")
    assert await first.in_doubt() == [project.dir / "a"]
    assert not (await first.undo(force=True)).left_alone
    assert (project.text("a"), project.text("b")) == ("theirs\nkeep\ntwo\n", "theirs\n")
    assert not (await project.undoer.undo()).left_alone and project.tree().keys() == {"a"}


async def test_a_commit_stays_and_is_named_even_if_no_file_changed(project):
    project.sh(f"echo old > a; {COMMIT}")
    await project.run("echo new > a; git commit -qam two")
    project.history.begin_prompt()
    await project.run("git commit -q --allow-empty -m three")
    assert project.sh("git rev-parse --short=7 HEAD").strip() in (await project.undo()).remarks[0]
    assert project.text("a") == "new\n"
    own, since = (await project.undo()).remarks
    assert "moved HEAD" in own and "Since that prompt" in since and project.text("a") == "old\n"


@pytest.mark.parametrize("command", ["git switch -q topic", "git merge -q topic", "git reset -q --hard topic"])
async def test_what_git_checked_out_stays_but_work_that_it_overwrote_comes_back(project, command):
    project.sh(f"echo old > a; echo old > b; {COMMIT}; git switch -qc topic; echo new > a; echo work > c")
    project.sh("git add .; git commit -qm two; git switch -q main; echo mine > b")
    await project.run(f"{command}; touch made")
    report = await project.undo()
    assert project.sh("git status --porcelain") == " M b\n" and project.text("b") == "mine\n"
    assert project.left(report).keys() == {"a", "c"} and "HEAD" in report.remarks[0]


async def test_a_commit_by_the_user_is_mentioned(project):
    project.sh(f"echo old > a; {COMMIT}")
    await project.edit("a", "old", "new")
    project.sh("git commit -qam two")
    assert "HEAD has moved" in (await project.undo()).remarks[0]


async def test_a_nested_repositorys_lost_history_and_new_commits_are_named(project):
    project.sh(f"for d in gone kept; do mkdir $d; (cd $d; echo x > x; {COMMIT}); done")
    await project.run("rm -rf gone; git -C kept commit -q --allow-empty -m two")
    report = await project.undo()
    assert "history" in project.left(report)["gone/.git"] and "`kept`" in report.remarks[0]
    assert project.text("gone/x") == "x\n"


async def test_many_files_go_back_in_batches_and_unsaved_text_is_kept(project, monkeypatch):
    monkeypatch.setattr(restorer, "_BATCH_SIZE", 10)
    monkeypatch.setattr("acp_agent.workspace.files.reader.RELOAD_SECONDS", 0)
    project.open(editor=(editor := VerbatimEditor()))
    for number in range(30):
        project.put(f"{number}.txt", "one\n")
    before = project.tree()
    await project.run("for f in *.txt; do echo two > $f; touch $f.new; done; rm 1.txt")
    after = project.tree()
    await project.undo()
    assert project.tree() == before
    await project.files.load(typed := project.dir / "7.txt")
    editor.type(typed, "mine\n")
    assert not (await project.undoer.redo()).left_alone
    assert project.tree() == after | {"7.txt": (b"two\nmine\n", 0o644)}


async def test_the_sessions_changes_leave_out_the_users_and_those_undone(project):
    path = project.put("a", "one\nkeep\ntwo\n")
    await project.edit("a", "one", "1")
    project.put("a", "1\nmine\ntwo\n")
    for command in ("echo 3 >> a", "touch b"):
        project.history.begin_prompt()
        await project.run(command)
    await project.undo()
    assert await project.diff(whole_session=True) == [FileChange(str(path), "one\nmine\ntwo\n", "1\nmine\ntwo\n3\n")]


def stored_bytes(project):
    return sum(file.stat().st_size for file in project.data.rglob("*") if file.is_file())


async def test_deleting_a_session_gives_its_space_back_but_not_what_undo_set_aside(project):
    project.put("a", text := random.Random(1).randbytes(50_000))
    await project.run("rm a")
    project.history.begin_prompt()
    await project.patch("*** Add File: b\n+worth keeping")
    await project.undo()
    assert stored_bytes(project) > len(text)
    project.delete("one")
    project.open("two")
    assert stored_bytes(project) < 1000 and await project.kept() == {"b": [b"worth keeping\n"]}


async def test_the_oldest_prompts_go_when_the_total_is_too_large(project, monkeypatch):
    monkeypatch.setattr(pruning, "MAX_TOTAL_BYTES", 25_000)
    for number in range(5):
        project.history.begin_prompt()
        await project.patch(f"*** Add File: {number}\n+{random.Random(number).randbytes(10_000).hex()}")
    project.prune(hours_later=2)
    assert stored_bytes(project) < 30_000 and not await project.undoer.covers()
    while report := await project.undo():
        assert not report.left_alone
    assert project.tree().keys() == {"0", "1", "2"}


async def test_a_large_undo_keeps_hard_links_merges_and_does_not_make_the_editor_open_every_file(project, monkeypatch):
    monkeypatch.setattr(restorer, "MAX_ASKED_OF_EDITOR", 25)
    project.open(editor=(editor := VerbatimEditor()))
    for number in range(30):
        project.put(f"d/{number}", "one\nkeep\n")
    os.link(project.dir / "d/0", project.home / "link")
    await project.run("for f in d/*; do printf 'two\\nkeep\\n' > $f; done")
    project.put("d/1", "two\nkeep\nmine\n")
    read, asked = editor.read_text, set()
    editor.read_text = lambda path: asked.add(path.name) or read(path)
    assert len((await project.undo()).restored) == 30 and not asked
    assert (project.home / "link").read_text() == "one\nkeep\n" and project.text("d/1") == "one\nkeep\nmine\n"


async def test_an_undo_whose_own_record_cannot_be_written_changes_nothing_and_can_be_run_again(project, monkeypatch):
    def append_only_markers(file, entries, **_):
        entries = list(entries)
        if not all(isinstance(entry, str) for entry in entries):
            raise OSError(errno.ENOSPC, "No space left on device")
        append(file, entries)

    await project.run("touch a")
    append = journal.append
    with monkeypatch.context() as patch:
        patch.setattr(journal, "append", append_only_markers)
        assert (await project.undo()).is_blocked and project.tree()
    await project.undo()
    assert not project.tree()


async def test_force_returns_to_the_last_undo_past_older_ones_and_a_resumed_run_gets_its_own_record(project):
    os.utime(project.put("../home/local", "mine"), (1e9, 1e9))
    await project.run("touch first")
    project.history.begin_prompt()
    await project.run("touch second")
    await project.undo()
    await project.run("mv ../home/local copy")
    assert (await project.undo()).held_back
    await project.undo(force=True)
    assert project.tree().keys() == {"first"}
