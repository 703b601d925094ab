import os
import random
import threading

import anyio
import pytest

from acp_agent.changes import snapshot, walk
from acp_agent.changes.record import CheckpointError, CommandFacts
from acp_agent.changes.store import ContentStore
from acp_agent.changes.undo import Undoer


async def test_the_users_repository_settings_and_filters_play_no_part(project):
    project.put(".gitattributes", "* text eol=lf ident filter=shout\n")
    project.put("a", b"one $Id: kept $\r\ntwo\r\n")
    project.sh("git init -q; git add .; git commit -qm one; echo x > b; git add b; git stash -q; echo y > c; git add c")
    hook = f"touch {project.home}/ran"
    settings = f'[core]\nautocrlf = true\nfsmonitor = "{hook}"\n[filter "shout"]\nclean = "{hook}"\n'
    (project.home / ".gitconfig").write_text(settings)
    project.put(".git/config", project.text(".git/config") + settings)
    project.environ["GIT_INDEX_FILE"] = str(project.dir / ".git/index")
    before = project.tree()
    await project.run("rm a c")
    await project.undo()
    assert project.tree() == before and not (project.home / "ran").exists() and not project.said
    assert project.data.stat().st_mode & 0o077 == 0


async def test_files_in_nested_repositories_are_covered(project):
    project.sh(
        "git init -q inner; echo a > inner/a; git init -q inner/deeper; echo b > inner/deeper/b; git init -q bare"
    )
    before = project.tree()
    await project.run("echo changed > inner/a; rm inner/deeper/b; touch bare/new")
    assert not (await project.undo()).left_alone and project.tree() == before
    project.history.begin_prompt()
    await project.run("git init -q made; touch made/file")
    assert project.left(await project.undo()).keys() == {"made/.git"} and not (project.dir / "made/file").exists()


async def test_ignore_rules_above_the_root_hold_and_its_siblings_are_not_watched(project):
    project.sh("git init -q; echo '*.log' > .gitignore; echo '*.tmp' > .git/info/exclude; mkdir app")
    project.sh("echo old > app/forced.log; git add -f app/forced.log")
    project.open(cwd=project.dir / "app")
    await project.run("touch sibling app/a.log app/a.tmp app/a.py; echo new > app/forced.log")
    names = [os.path.relpath(change.path, project.dir) for change in await project.undoer.prompt_changes()]
    assert names == ["app/a.py", "app/forced.log"]


async def test_a_root_that_its_repository_ignores_and_additional_roots_are_covered(project):
    project.sh("git init -q; echo '*' > .gitignore; mkdir app lib")
    project.open(cwd=project.dir / "app", additional=[project.dir / "lib"])
    before = project.tree()
    await project.run("touch app/a lib/b")
    assert len((await project.undo()).removed) == 2 and project.tree() == before


async def test_our_data_folder_inside_the_project_is_left_out(project):
    project.data = project.dir / "data"
    project.open()
    await project.run("echo x > data/sessions.db; touch a")
    assert [change.path for change in await project.undoer.prompt_changes()] == [f"{project.dir}/a"]


async def test_a_file_that_stops_being_ignored_is_not_taken_for_new(project):
    project.sh("printf 'local\\nbuild/\\n' > .gitignore; echo mine > local; mkdir build; echo out > build/out")
    await project.run("rm .gitignore; echo more >> build/out")
    await project.undo()
    assert project.tree().keys() == {".gitignore", "local", "build", "build/out"}


async def test_ignored_and_large_files_are_covered_and_their_text_is_shown_to_nobody(project):
    project.sh(
        "printf 'local\\ndata/\\n' > .gitignore; echo mine > local; mkdir -p data/target; echo 1 > data/target/a"
    )
    project.put("large", random.Random(1).randbytes(5 * 2**20))
    before = project.tree()
    await project.run("rm -r data; echo private > local; : > large")
    assert [change.path for change in await project.undoer.prompt_changes()] == [f"{project.dir}/large"]
    assert "private" not in str(await project.diff())
    assert not (await project.undo()).left_alone and project.tree() == before


async def test_what_does_not_fit_the_budget_is_named_before_and_after_a_command(project, monkeypatch):
    monkeypatch.setattr(snapshot, "BUDGET_BYTES", 100_000)
    monkeypatch.setattr(snapshot, "LARGE_FILE_BYTES", 10_000)
    monkeypatch.setattr(walk, "MAX_IGNORED_ENTRIES", 2)
    project.put(".gitignore", "many\ndist\n")
    project.sh("mkdir many dist .venv; touch many/1 many/2 many/3; git init -q a/b")
    for name, size in {"fits": 20_000, "shrinks": 90_000, "stays": 90_000, "grows": 5}.items():
        project.put(name, "x" * size)
    coverage = await project.history.coverage()
    names = [sorted(os.path.relpath(path, project.dir) for path in paths) for paths in coverage[1:3]]
    assert names == [["many", "shrinks", "stays"], ["a/b/.git"]] and not coverage.roots
    await project.run("echo small > shrinks; cat stays > grows; rm -r fits many")
    assert project.left(await project.undo()).keys() == {"shrinks", "grows", "many"}
    assert project.text("fits") == "x" * 20_000 and (await project.kept())["grows"] == [b"xxxxx"]


async def test_build_folders_and_caches_are_covered_where_git_tracks_them(project):
    project.sh("git init -q; echo dist > .gitignore; for d in build dist node_modules; do mkdir $d; echo 1 >$d/a; done")
    await project.run("true")
    project.sh("git add -f dist node_modules")
    await project.run("echo 2 | tee build/a dist/a node_modules/a")
    await project.undo()
    assert {project.text(f"{name}/a") for name in ("build", "dist", "node_modules")} == {"1\n"}


async def test_an_ignored_file_that_we_edited_is_covered_also_against_commands(project):
    project.put(".gitignore", "local\n")
    project.put("local", "one\n")
    await project.edit("local", "one", "two")
    await project.run("rm local")
    assert not (await project.undo()).left_alone and project.text("local") == "one\n"


async def test_commands_are_covered_without_git(project, monkeypatch):
    monkeypatch.setattr("acp_agent.changes.repositories.find_program", lambda *_: None)
    project.sh("git init -q; mkdir d; echo one > d/a")
    await project.run("rm -r d")
    await project.undo()
    assert project.text("d/a") == "one\n" and not project.said


@pytest.mark.parametrize("why", ["home folder", "cannot be listed"])
async def test_where_commands_cannot_be_covered_that_is_said_once_and_edits_still_are(project, monkeypatch, why):
    if why == "home folder":
        project.environ["HOME"] = str(project.dir)
        project.open()
    else:
        monkeypatch.setattr(walk, "LISTING_SECONDS", -1)
    assert why in (await project.history.coverage()).roots[project.dir]
    project.put("a", "one\n")
    project.put("b", "one\n")
    await project.run("echo two > b")
    await project.edit("a", "one", "two")
    await project.run("echo three > a")
    await project.undo()
    assert (project.text("a"), project.text("b")) == ("one\n", "two\n")
    assert len(project.said) == 1 and why in project.said[0]


async def test_a_cancel_does_not_wait_for_the_snapshot_and_later_work_is_not_taken_back_unasked(project, monkeypatch):
    released, refresh = threading.Event(), snapshot.TreeSnapshot.refresh
    with anyio.CancelScope() as scope:
        async with project.running("touch made"):
            monkeypatch.setattr(
                snapshot.TreeSnapshot, "refresh", lambda *a, **k: released.wait(30) and refresh(*a, **k)
            )
            project.put("made", "x")
            scope.cancel()
            await anyio.sleep_forever()
    project.put("by the user", "y")
    project.history.begin_prompt()
    released.set()
    await project.undoer.undo()
    assert project.tree().keys() == {"by the user"}


async def test_a_cancel_before_the_command_starts_charges_it_with_nothing(project):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await project.run("touch never")
    assert await project.undo() is None


async def test_sessions_that_share_a_folder_do_not_take_each_others_checkpoints(project):
    project.put("a", "one\n")
    first, second = project.history, project.open("two")
    async with first.command_running(CommandFacts(written=frozenset([project.dir / "a"]))):
        project.put("a", "two\n")
        await project.run("true")
    assert await Undoer(second).undo() is None
    await Undoer(first).undo()
    assert project.text("a") == "one\n"


async def test_overlapping_commands_and_edits_are_undone_together(project):
    project.put("a", "one\n")
    async with project.history.command_running():
        await project.run("echo two > a")
        await project.edit("a", "two", "three")
    assert not (await project.undo()).left_alone and project.text("a") == "one\n"


async def test_pruning_drops_old_turns_and_their_contents_but_nothing_in_use(project, monkeypatch):
    project.put("untouched", "kept\n")
    project.put("a", "ancient\n")
    await project.run("echo old > a")
    (old_turn,) = project.data.glob("checkpoints/sessions/*/*.jsonl")
    project.open()
    await project.run("echo new > a")
    store = ContentStore(project.data)
    ancient = store.put(b"ancient\n")
    for file in (old_turn, *store.contents.glob("*/*")):
        os.utime(file, (0, 0))

    project.prune()
    with pytest.raises(CheckpointError):
        store.get(ancient)
    await project.run("rm untouched")
    await project.undo()
    assert (project.text("a"), project.text("untouched")) == ("old\n", "kept\n")
    assert await project.undo() is None
    project.delete("one")
    assert await project.undoer.redo() is None


async def test_a_slow_checkpoint_is_explained_once(project, monkeypatch):
    monkeypatch.setattr("acp_agent.changes.history.DELAY_NOTICE_SECONDS", 0)
    project.put("a.txt", "old")
    await project.run("echo new > a.txt")
    await project.run("echo newer > a.txt")
    assert len(project.said) == 1 and "copied for /undo" in project.said[0]
    await project.undo()
    assert project.text("a.txt") == "old"
