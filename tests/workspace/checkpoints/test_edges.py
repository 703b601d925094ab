"""Undo where it cannot simply put the old bytes back."""

import errno
import json
import os
import random

import pytest

from acp_agent.workspace.checkpoints import journal, pruning, restorer
from acp_agent.workspace.checkpoints.object_store import ObjectStore
from tests.support.file_editors import VerbatimEditor

COMMIT = "git init -qb main; git add .; git commit -qm one"


async def test_an_overlap_is_left_and_the_rest_of_the_file_goes_back_and_forth(project):
    project.put("a", "one\nkeep\ntwo\n")
    await project.run("sed -i.bak 's/one/1/; s/two/2/' a; rm a.bak")
    project.put("a", "1\nkeep\nmine\n")
    report = await project.undo.undo()
    assert project.text("a") == "one\nkeep\nmine\n" and "same lines" in project.left(report)["a"]
    assert not (await project.undo.redo()).left_alone and project.text("a") == "1\nkeep\nmine\n"


@pytest.mark.parametrize(
    "commands",
    [
        ["tar czf copy data && rm -r data"],
        ["tar czf copy data", "rm -r data; mkdir data"],
        ["cat data/deep/rows > copy; rm data/deep/rows"],
        ["mv data/deep/rows copy"],
        ["sed s/0/1/ local > copy && rm local"],
        ["cp local copy; echo > local"],
        ["cat local >> notes; cp notes copy; rm local"],
        ["tar czf copy data", "next prompt", "rm -r data"],
        ["mv ../home/download copy"],
        ["cat ~/download > copy && rm ~/download"],
        ["gzip -c ../home/down* > copy", "rm ../home/down*"],
        ["gzip -c local > copy; echo a longer text than before > local"],
        ["tar czf copy data", "cd data/deep; echo a much longer text than before > rows"],
        ["tar czf copy build && rm -r build/*"],
        ["cd build; cat results > ../copy; rm results"],
    ],
)
async def test_what_may_be_the_only_copy_stays_until_undo_is_forced(project, commands):
    for name in ("data/deep/rows", "local", "notes", "../home/download", "build/results"):
        os.utime(project.put(name, f"0 {name}\n"), (1e9, 1e9))
    project.put(".gitignore", "data/\nlocal\nbuild/\n")
    for command in commands:
        project.undo.begin_prompt() if command == "next prompt" else await project.run(command)
    notes = project.text("notes")
    for _ in range(commands.count("next prompt") + 1):
        report = await project.undo.undo()
    assert "only copy" in project.left(report)["copy"] and report.held_back
    assert (project.dir / "copy").exists() and project.text("notes") == notes
    await project.undo.undo(force=True)
    assert not (project.dir / "copy").exists()
    await project.undo.redo()
    assert (project.dir / "copy").exists()


async def test_a_removed_cache_a_growing_log_and_an_unpacked_archive_hold_nothing_back(project):
    project.sh("echo '*.log' > .gitignore; echo a > a.log; mkdir -p node_modules/x; touch node_modules/x/y")
    project.sh("echo old > old; touch -t 202001010000 old; tar cf old.tar old; rm old")
    await project.run("tar xf old.tar")
    await project.run("echo made > made; rm -r node_modules; echo more >> a.log")
    assert project.left(await project.undo.undo()).keys() == {"node_modules"}
    assert project.tree().keys() == {".gitignore", "a.log", "old.tar"}


async def test_a_blocked_undo_or_redo_is_finished_by_the_next_and_can_be_skipped(project, monkeypatch):
    await project.run("echo earlier > earlier; echo old > a; echo old > b")
    project.undo.begin_prompt()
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
            assert (await getattr(project.undo, action)()).is_blocked and project.text("a") == text != project.text("b")
        is_full = False
        assert not (await getattr(project.undo, action)()).is_blocked
        assert [project.text(name) for name in ("earlier", "a", "b")] == ["earlier\n", text, text]
    is_full = True
    await project.undo.undo(skip=True)
    await project.undo.undo()
    assert project.tree().keys() == {"b"}


async def test_a_write_that_was_killed_is_taken_back_and_a_killed_command_is_owned_up_to(project):
    project.put("a", "0\nkeep\n")
    await project.edit("a", "0", "1")
    project.undo.begin_prompt()
    with project.killed():
        await project.edit("a", "1", "2")
    with project.killed():
        await project.run("touch made")
    project.put("a", "2\nkeep\nmine\n")
    assert "cannot be taken back" in (await project.undo.undo()).remarks[0] and project.text("a") == "2\nkeep\nmine\n"
    await project.undo.undo()
    assert project.text("a") == "1\nkeep\nmine\n"


async def test_a_write_that_fails_and_a_command_that_changes_nothing_leave_redo_possible(project):
    project.put("a", "one\n")
    await project.edit("a", "one", "two")
    await project.undo.undo()
    project.undo.begin_prompt()
    await project.run("true")
    await project.undo.before_write(project.dir / "a", b"one\n", b"three\n", 0o644)
    await project.undo.wrote(project.dir / "a", None, None, None)
    await project.undo.redo()
    assert project.text("a") == "two\n"


@pytest.mark.parametrize("command", ['rm -r "$PWD"', "rm -r private empty", "chmod -R 777 ."])
async def test_folders_come_back_with_their_modes(project, command):
    project.sh("mkdir -p private/inner empty/too; echo x > private/inner/x; chmod 700 private; chmod 750 . empty/too")
    before = project.tree(), project.modes()
    await project.run(command)
    assert not (await project.undo.undo()).left_alone and (project.tree(), project.modes()) == before


@pytest.mark.slow
async def test_a_very_deep_tree_is_removed_and_brought_back(project):
    deep = "d/" * 1020 if os.pathconf("/", "PC_PATH_MAX") > 3000 else "d/" * 300
    try:
        await project.run(f"mkdir -p {deep}; echo x > {deep}x")
        await project.undo.undo()
        assert not os.listdir(project.dir)
        await project.undo.redo()
        await project.run("rm -r d")
        await project.undo.undo()
        assert project.text(f"{deep}x") == "x\n"
    finally:
        project.sh("rm -rf d")


async def test_a_file_that_becomes_tracked_is_covered_from_then_on(project):
    project.put(".gitignore", "*.lock\n")
    await project.run("true")
    project.sh("git init -q; echo v1 > deps.lock; git add -f deps.lock")
    await project.run("echo v2 > deps.lock")
    await project.undo.undo()
    assert project.text("deps.lock") == "v1\n"


async def test_what_another_session_changes_during_a_command_is_left(project):
    project.put("a", "one\nkeep\ntwo\n")
    first, second = project.undo, project.open("two")
    async with first.command_running():
        await project.edit("a", "one", "theirs")
        await project.run("echo theirs > b")
        project.put("a", "theirs\nkeep\nours\n")
    assert not (await first.undo()).left_alone
    assert (project.text("a"), project.text("b")) == ("theirs\nkeep\ntwo\n", "theirs\n")
    assert "another session" in project.left(await second.undo())["b"]


async def test_a_commit_stays_and_is_named_even_if_no_file_changed(project):
    project.sh(f"echo old > a; {COMMIT}")
    await project.run("echo new > a; git commit -qam two")
    project.undo.begin_prompt()
    await project.run("git commit -q --allow-empty -m three")
    assert project.sh("git rev-parse --short=7 HEAD").strip() in (await project.undo.undo()).remarks[0]
    assert project.text("a") == "new\n"
    own, since = (await project.undo.undo()).remarks
    assert "moved HEAD" in own and "Since that prompt" in since and project.text("a") == "old\n"


@pytest.mark.parametrize("command", ["git switch -q topic", "git merge -q topic", "git reset -q --hard topic"])
async def test_what_git_checked_out_stays_but_work_that_it_overwrote_comes_back(project, command):
    project.sh(f"echo old > a; echo old > b; {COMMIT}; git switch -qc topic; echo new > a; echo work > c")
    project.sh("git add .; git commit -qm two; git switch -q main; echo mine > b")
    await project.run(f"{command}; touch made")
    report = await project.undo.undo()
    assert project.sh("git status --porcelain") == " M b\n" and project.text("b") == "mine\n"
    assert project.left(report).keys() == {"a", "c"} and "HEAD" in report.remarks[0]


async def test_a_commit_by_the_user_is_mentioned(project):
    project.sh(f"echo old > a; {COMMIT}")
    await project.edit("a", "old", "new")
    project.sh("git commit -qam two")
    assert "HEAD has moved" in (await project.undo.undo()).remarks[0]


async def test_a_nested_repositorys_lost_history_and_new_commits_are_named(project):
    project.sh(f"for d in gone kept; do mkdir $d; (cd $d; echo x > x; {COMMIT}); done")
    await project.run("rm -rf gone; git -C kept commit -q --allow-empty -m two")
    report = await project.undo.undo()
    assert "history" in project.left(report)["gone/.git"] and "`kept`" in report.remarks[0]
    assert project.text("gone/x") == "x\n"


async def test_many_files_go_back_in_batches_with_progress_and_unsaved_text_is_kept(project, monkeypatch):
    monkeypatch.setattr(restorer, "_BATCH_SIZE", 10)
    monkeypatch.setattr("acp_agent.workspace.files.reader.RELOAD_SECONDS", 0)
    project.open(editor=(editor := VerbatimEditor()))
    for number in range(30):
        project.put(f"{number}.txt", "one\n")
    before = project.tree()
    await project.run("for f in *.txt; do echo two > $f; touch $f.new; done; rm 1.txt")
    after, seen = project.tree(), []
    await project.undo.undo(progress=lambda done, total: seen.append(done))
    assert project.tree() == before and seen == [10, 20, 30, 40, 50, 60]
    await project.files.load(typed := project.dir / "7.txt")
    editor.type(typed, "mine\n")
    assert not (await project.undo.redo()).left_alone
    assert project.tree() == after | {"7.txt": (b"two\nmine\n", 0o644)}


async def test_the_sessions_changes_leave_out_the_users_and_those_undone(project):
    path = project.put("a", "one\nkeep\ntwo\n")
    await project.edit("a", "one", "1")
    project.put("a", "1\nmine\ntwo\n")
    for command in ("echo 3 >> a", "touch b"):
        project.undo.begin_prompt()
        await project.run(command)
    await project.undo.undo()
    assert await project.undo.session_changes() == [(str(path), "one\nmine\ntwo\n", "1\nmine\ntwo\n3\n")]


async def test_a_format_1_record_is_undone_and_redone(project):
    store, path = ObjectStore(project.data), project.put("new/a", "two\n")
    one, two = ([store.put(data), 0o644, False] for data in (b"one\n", b"two\n"))
    lines = [
        {"format": 1, "label": "Old"},
        ["step", str(path), str(path), one, two],
        ["uncovered", str(path.parent), "why"],
    ]
    store.journal_of("one").mkdir(parents=True)
    (store.journal_of("one") / "1.jsonl").write_text("\n".join(map(json.dumps, lines)))
    report = await project.undo.undo()
    assert (report.label, project.left(report), path.read_text()) == ("Old", {"new": "why"}, "one\n")
    await project.undo.redo()
    assert path.read_text() == "two\n"


def stored_bytes(project):
    return sum(file.stat().st_size for file in project.data.rglob("*") if file.is_file())


async def test_edits_of_a_large_file_cost_their_own_size_and_deleting_gives_all_back(project):
    text = "".join(f"line {number} {random.Random(number).randbytes(20).hex()}\n" for number in range(2000))
    project.put("a", text)
    for number in range(12):
        project.undo.begin_prompt()
        await project.edit("a", f"line {number} ", f"changed {number} ")
    assert stored_bytes(project) < len(text)
    project.prune(hours_later=2)
    for _ in range(12):
        assert not (await project.undo.undo()).left_alone
    assert project.text("a") == text
    project.delete("one")
    assert stored_bytes(project) < 1000


async def test_the_oldest_prompts_go_when_the_total_is_too_large(project, monkeypatch):
    monkeypatch.setattr(pruning, "MAX_TOTAL_BYTES", 25_000)
    for number in range(5):
        project.undo.begin_prompt()
        await project.patch(f"*** Add File: {number}\n+{random.Random(number).randbytes(10_000).hex()}")
    project.prune(hours_later=2)
    assert stored_bytes(project) < 30_000 and not await project.undo.covers()
    while report := await project.undo.undo():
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
    assert len((await project.undo.undo()).restored) == 30 and asked == {"0"}
    assert (project.home / "link").read_text() == "one\nkeep\n" and project.text("d/1") == "one\nkeep\nmine\n"


async def test_an_undo_whose_own_record_cannot_be_written_changes_nothing_and_can_be_run_again(project, monkeypatch):
    def append_only_markers(file, entries):
        entries = list(entries)
        if not all(isinstance(entry, str) for entry in entries):
            raise OSError(errno.ENOSPC, "No space left on device")
        append(file, entries)

    await project.run("touch a")
    append = journal.append
    with monkeypatch.context() as patch:
        patch.setattr(journal, "append", append_only_markers)
        assert (await project.undo.undo()).is_blocked and project.tree()
    await project.undo.undo()
    assert not project.tree()


async def test_force_returns_to_the_last_undo_past_older_ones_and_a_resumed_run_gets_its_own_record(project):
    project.sh("echo local > .gitignore; echo mine > local")
    await project.run("touch first")
    project.undo.begin_prompt()
    await project.run("touch second")
    await project.undo.undo()
    await project.run("mv local copy")
    assert (await project.undo.undo()).held_back
    await project.undo.undo(force=True)
    assert project.tree().keys() == {".gitignore", "first"}
