import os
import random
import threading
import time

import anyio
import pytest

from acp_agent.workspace.checkpoints import git, index, packs
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.object_store import ObjectStore, blob_id
from acp_agent.workspace.checkpoints.snapshot import TreeSnapshot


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
    await project.undo.undo()
    assert project.tree() == before and not (project.home / "ran").exists() and not project.said
    assert project.data.stat().st_mode & 0o077 == 0


async def test_files_in_nested_repositories_are_covered(project):
    project.sh(
        "git init -q inner; echo a > inner/a; git init -q inner/deeper; echo b > inner/deeper/b; git init -q bare"
    )
    before = project.tree()
    await project.run("echo changed > inner/a; rm inner/deeper/b; touch bare/new")
    assert not (await project.undo.undo()).left_alone and project.tree() == before
    project.undo.begin_prompt()
    await project.run("git init -q made; touch made/file")
    assert project.left(await project.undo.undo()).keys() == {"made/.git"} and not (project.dir / "made/file").exists()


async def test_ignore_rules_above_the_root_hold_and_its_siblings_are_not_watched(project):
    project.sh("git init -q; echo '*.log' > .gitignore; echo '*.tmp' > .git/info/exclude; mkdir app")
    project.sh("echo old > app/forced.log; git add -f app/forced.log")
    project.open(cwd=project.dir / "app")
    await project.run("touch sibling app/a.log app/a.tmp app/a.py; echo new > app/forced.log")
    names = [os.path.relpath(change.path, project.dir) for change in await project.undo.prompt_changes()]
    assert names == ["app/a.py", "app/forced.log"]


async def test_a_root_that_its_repository_ignores_and_additional_roots_are_covered(project):
    project.sh("git init -q; echo '*' > .gitignore; mkdir app lib")
    project.open(cwd=project.dir / "app", additional=[project.dir / "lib"])
    before = project.tree()
    await project.run("touch app/a lib/b")
    assert len((await project.undo.undo()).removed) == 2 and project.tree() == before


async def test_our_data_folder_inside_the_project_is_left_out(project):
    project.data = project.dir / "data"
    project.open()
    await project.run("echo x > data/sessions.db; touch a")
    assert [change.path for change in await project.undo.prompt_changes()] == [f"{project.dir}/a"]


async def test_a_file_that_stops_being_ignored_is_not_taken_for_new(project):
    project.sh("printf 'local\\nbuild/\\n' > .gitignore; echo mine > local; mkdir build; echo out > build/out")
    await project.run("rm .gitignore; echo more >> build/out")
    await project.undo.undo()
    assert project.tree().keys() == {".gitignore", "local", "build", "build/out"}


async def test_the_only_copy_of_an_ignored_file_is_not_deleted(project):
    project.sh("echo local > .gitignore; echo mine > local; echo a > a; touch -t 202001010000 local a")
    await project.run("mv local renamed; mv a b")
    assert project.left(await project.undo.undo()).keys() == {"local", "renamed"}
    assert project.tree().keys() == {".gitignore", "renamed", "a"}


async def test_very_large_files_are_named_and_left(project, monkeypatch):
    monkeypatch.setattr(index, "MAX_FILE_BYTES", 100)
    for name in ("shrinks", "stays"):
        project.put(name, "x" * 200)
    project.put("grows", "small")
    await project.run("echo small > shrinks; cat stays > grows")
    after = project.tree()
    assert project.left(await project.undo.undo()).keys() == {"shrinks", "grows"} and project.tree() == after


async def test_an_ignored_file_that_we_edited_is_covered_also_against_commands(project):
    project.put(".gitignore", "local\n")
    project.put("local", "one\n")
    await project.edit("local", "one", "two")
    await project.run("rm local")
    assert not (await project.undo.undo()).left_alone and project.text("local") == "one\n"


@pytest.mark.parametrize("why", ["not installed", "home folder", "more than 1 files"])
async def test_where_commands_cannot_be_covered_that_is_said_once_and_edits_still_are(project, monkeypatch, why):
    if why == "not installed":
        monkeypatch.setattr(git, "find_program", lambda *_: None)
    elif why == "home folder":
        project.environ["HOME"] = str(project.dir)
    else:
        monkeypatch.setattr(index, "MAX_NEW_FILES", 1)
    project.put("a", "one\n")
    project.put("b", "one\n")
    await project.run("echo two > b")
    await project.edit("a", "one", "two")
    await project.run("echo three > a")
    await project.undo.undo()
    assert (project.text("a"), project.text("b")) == ("one\n", "two\n")
    assert len(project.said) == 1 and why in project.said[0]


async def test_a_cancel_does_not_wait_for_the_checkpoint_and_later_work_is_not_charged(project, monkeypatch):
    released, changes = threading.Event(), TreeSnapshot.changes
    monkeypatch.setattr(TreeSnapshot, "changes", lambda *arguments: released.wait(30) and changes(*arguments))
    with anyio.CancelScope() as scope:
        async with project.undo.command_running():
            project.put("by the command", "x")
            scope.cancel()
            await anyio.sleep_forever()
    stopped = time.time()
    while project.put("by the user", "x").stat().st_ctime <= stopped:
        pass
    project.undo.begin_prompt()
    released.set()
    await project.undo.undo()
    assert project.tree().keys() == {"by the user"}


async def test_a_cancel_before_the_command_starts_charges_it_with_nothing(project):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await project.run("touch never")
    assert await project.undo.undo() is None
    assert not list(project.data.glob("checkpoints/indexes/*/*-*"))


async def test_sessions_that_share_a_folder_do_not_take_each_others_checkpoints(project):
    project.put("a", "one\n")
    first, second = project.undo, project.open("two")
    async with first.command_running():
        project.put("a", "two\n")
        await project.run("true")
    assert await second.undo() is None
    await first.undo()
    assert project.text("a") == "one\n"


async def test_overlapping_commands_and_edits_are_undone_together(project):
    project.put("a", "one\n")
    async with project.undo.command_running():
        await project.run("echo two > a")
        await project.edit("a", "two", "three")
    assert not (await project.undo.undo()).left_alone and project.text("a") == "one\n"


async def test_a_damaged_index_is_rebuilt(project):
    await project.run("echo one > a")
    (latest,) = project.data.glob("checkpoints/indexes/*/latest.index")
    latest.write_bytes(b"rubbish" * 20)
    project.undo.begin_prompt()
    await project.run("rm a")
    await project.undo.undo()
    assert project.text("a") == "one\n" and not project.said


async def test_pruning_drops_old_turns_and_their_contents_but_nothing_in_use(project, monkeypatch):
    project.put("untouched", "kept\n")
    project.put("a", "ancient\n")
    await project.run("echo old > a")
    (old_turn,) = project.data.glob("checkpoints/sessions/*/*")
    project.undo.begin_prompt()
    await project.run("echo new > a")
    store = ObjectStore(project.data)
    ancient = store.put(b"ancient\n")
    for file in (old_turn, *store.objects.glob("*/*")):
        os.utime(file, (0, 0))

    project.prune()
    with pytest.raises(CheckpointError):
        store.get(ancient)
    await project.run("rm untouched")
    await project.undo.undo()
    assert (project.text("a"), project.text("untouched")) == ("old\n", "kept\n")
    assert await project.undo.undo() is None
    project.delete("one")
    assert await project.undo.redo() is None


async def test_a_slow_checkpoint_is_explained_once(project, monkeypatch):
    monkeypatch.setattr("acp_agent.workspace.checkpoints.checkpoints.DELAY_NOTICE_SECONDS", 0)
    project.put("a.txt", "old")
    await project.run("echo new > a.txt")
    await project.run("echo newer > a.txt")
    assert len(project.said) == 1 and "copied for /undo" in project.said[0]
    await project.undo.undo()
    assert project.text("a.txt") == "old"


async def test_many_files_are_packed_restored_exactly_and_pruned_only_when_unnamed(project, monkeypatch):
    monkeypatch.setattr(packs, "MIN_FILES", 100)
    seeded = random.Random(1)
    for number in range(300):
        project.put(f"many/{number}", seeded.randbytes(number) + b"\r\n" * number)
    for size in (65_536, 65_537):
        project.put(f"many/large-{size}", seeded.randbytes(size))
    (project.dir / "many/link").symlink_to("1")
    before, store = project.tree(), ObjectStore(project.data)

    def prune_much_later():
        for file in (*store.objects.glob("*/*"), *store.folder.glob("pruned")):
            os.utime(file, (0, 0))
        project.prune()

    await project.run("rm -r many")
    prune_much_later()
    assert packs.indexes_in(store.objects)
    await project.undo.undo()
    assert project.tree() == before

    project.delete("one")
    prune_much_later()
    assert not list(store.objects.glob("*/*"))


@pytest.mark.parametrize("suffix", [".idx", ".pack"])
@pytest.mark.parametrize("kept_bytes", [0, 100, 1100])
async def test_a_damaged_pack_is_reported_and_never_read_as_content(project, monkeypatch, suffix, kept_bytes):
    monkeypatch.setattr(packs, "MIN_FILES", 100)
    for number in range(200):
        project.put(f"{number:03}", f"text {number}")
    await project.run("true")
    store = ObjectStore(project.data)
    assert store.get(blob_id(b"text 199")) == b"text 199"
    (file,) = store.objects.glob(f"pack/*{suffix}")
    file.chmod(0o600)
    os.truncate(file, kept_bytes)
    with pytest.raises(CheckpointError, match="damaged"):
        store.get(blob_id(b"text 199"))
