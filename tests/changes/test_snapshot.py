"""A snapshot copies little and walks seldom, and still misses nothing."""

import errno
import mmap
import os
import random
import sys
import threading
import time
from pathlib import Path

import pytest

from acp_agent.changes import snapshot, walk
from acp_agent.changes.store import blob_id
from acp_agent.changes.watcher import Watcher

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="other systems always walk")


@pytest.fixture
def borrowing(monkeypatch):
    """Even a few new files are worth asking git about."""
    monkeypatch.setattr(snapshot, "MIN_BORROWED_BYTES", 1)
    monkeypatch.setattr(walk, "_is_settled", lambda *_: True)


def is_copied(project, data):
    return os.path.exists(project.history.store.path_of(blob_id(data)))


def files(project):
    return {name: value for name, value in project.tree().items() if not name.startswith(".git/") and name != ".git"}


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
@pytest.mark.parametrize("packing", ["true", "git gc -q", "git update-index --split-index"])
async def test_what_git_holds_is_not_copied_and_outlasts_the_repository(project, borrowing, object_format, packing):
    project.sh(f"git init -q --object-format={object_format}; mkdir d; echo held > d/a; echo old > b; git add .")
    project.sh(f"git commit -qm one; {packing}; echo mine > b")
    before = files(project)
    await project.run("true")
    assert not is_copied(project, b"held\n") and not await project.run("touch d/a")
    project.sh("git add .")
    project.open("two")
    await project.run("true")
    await project.run("rm -rf .git d b")
    project.prune(hours_later=2)
    await project.undo()
    assert files(project) == before


@pytest.mark.parametrize("session", ["one", "new"])
async def test_no_process_prunes_what_a_snapshot_is_being_made_from(project, borrowing, monkeypatch, session):
    def prune_and_walk(*arguments, **options):
        project.prune()
        return plain_walk(*arguments, **options)

    plain_walk = walk.Tree.walk
    project.sh("git init -q; echo held > a; git add .; git commit -qm one; echo mine > b")
    await project.run("true")
    for file in project.data.rglob("*"):  # it expires just now
        os.utime(file, (expired := time.time() - 15 * 86_400, expired))
    monkeypatch.setattr(walk.Tree, "walk", prune_and_walk)
    project.open(session)
    await project.run("rm -rf .git a b")
    await project.undo()
    assert (project.text("a"), project.text("b")) == ("held\n", "mine\n")


async def test_a_copy_of_the_index_that_was_cut_short_is_not_used(project, borrowing, monkeypatch):
    def cut_short(source, target):
        Path(target).write_bytes(Path(source).read_bytes()[:20])
        raise OSError(errno.EIO, "Input/output error")

    project.sh("git init -q; echo held > a; git add .")
    with monkeypatch.context() as patch:
        patch.setattr("shutil.copy2", cut_short)
        await project.run("true")
    assert project.history.recorder.repositories.borrow(str(project.dir))[1] == {"a": b"5"}


async def test_an_unchanged_index_is_copied_once(project, borrowing):
    project.sh("git init -q; echo held > a; git add .; git commit -qm one")
    for number in range(3):
        project.put("data.db", f"{number}")
        await project.run("true")
    assert len(list(project.data.rglob("index-*"))) == 1
    await project.run("rm -rf .git a")
    await project.undo()
    assert project.text("a") == "held\n"


async def test_only_what_git_does_not_hold_byte_for_byte_is_copied(project, borrowing):
    project.put(".gitattributes", "shouted filter=shout\nid ident\n")
    contents = {
        "plain": b"plain\n",
        "crlf": b"dos\r\n",
        "shouted": b"quiet\n",
        "id": b"$Id: 1 $\n",
        "assumed": b"one\n",
        "edited": b"six\n",
    }
    for name, data in contents.items():
        os.utime(project.put(name, data), (1e9, 1e9))
    project.sh("git init -q; git config filter.shout.clean 'tr a-z A-Z'; git -c core.autocrlf=true add .")
    project.sh("git update-index --assume-unchanged assumed; echo two > assumed; echo ten > edited")
    before = files(project)
    await project.run("true")
    assert [name for name in contents if not is_copied(project, before[name][0])] == ["plain"]
    await project.run(f"rm {' '.join(contents)}")
    await project.undo()
    assert files(project) == before


@linux_only
async def test_files_with_odd_names_and_links_come_back_from_git(project, borrowing):
    for number, name in enumerate(["a\nb", "a\r", "1:a", " a b ", "H a", os.fsdecode(b"\xff"), "a", "a^{}", "a@{1}"]):
        project.put(name, str(number))
    project.sh("ln -s a link; git init -q; git add .")
    before = files(project)
    await project.run("rm -rf .git ./*")
    await project.undo()
    assert files(project) == before


async def test_borrowed_objects_keep_their_modes_and_times(project, borrowing):
    def objects():
        statuses = {path: path.stat() for path in project.dir.glob(".git/objects/*/*")}
        return {path: (status.st_mode, status.st_mtime_ns) for path, status in statuses.items()}

    project.sh("git init -q; echo packed > a; git add .; git commit -qm one; git gc -q; echo loose > b; git add .")
    before = objects()
    await project.run("rm a b")
    assert any(path.stat().st_nlink == 2 for path in before)
    await project.undo()
    project.delete("one")
    assert objects() == before


async def test_files_are_copied_where_no_link_can_be_made(project, borrowing, monkeypatch):
    def on_another_disk(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", on_another_disk)
    project.sh("git init -q; echo held > a; git add .")
    await project.run("rm -rf .git a")
    await project.undo()
    assert project.text("a") == "held\n"


@pytest.fixture
def listed(monkeypatch):
    names, statuses = [], walk.statuses
    monkeypatch.setattr(walk, "statuses", lambda folder: names.append(Path(folder).name) or statuses(folder))
    return names


@linux_only
async def test_a_later_command_lists_only_what_has_changed_and_a_wait_lists_once(project, listed, borrowing):
    project.sh("mkdir -p a/deep b; echo x | tee a/deep/x b/x; git init -q; git add .")
    job = await project.start_job()
    if project.history.recorder._snapshot.tree.watcher.changed():
        pytest.skip("this file system is not watched")
    listed.clear()
    async with project.history.waiting_for(job):
        project.put("a/deep/x", "new")
    assert listed == ["project", "deep"] and project.changed == [project.dir / "a/deep/x"]


@linux_only
async def test_a_change_is_found_after_more_events_than_the_kernel_keeps(project, borrowing):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 100_000:
        pytest.skip("the queue is too long to fill")
    noisy, quiet = [project.put(f"noisy/{name}", "") for name in "ab"], project.put("quiet/a", "old")
    project.sh("git init -q; git add .")
    async with project.running("make"):
        for number in range(limit + 1):
            os.utime(noisy[number % 2])
        quiet.write_text("new")
    assert project.changed == [quiet]


async def test_a_change_under_another_name_is_found(project, borrowing):
    project.sh("mkdir a b c; echo old | tee a/x b/x; ln a/x ../home/link; git init -q; git add .")
    await project.run("true")
    for script, changed in {"echo new > ../home/link": {"a"}, "ln b/x c/x; echo new > c/x": {"b", "c"}}.items():
        assert {path.parent.name for path in await project.run(script)} == changed


@linux_only
@pytest.mark.parametrize("adding", ["true", "git add ."])
async def test_writes_through_an_open_memory_map_are_found(project, borrowing, adding):
    with project.put("data/db", bytes(4096)).open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        project.sh(f"git init -q; {adding}")
        for number in (1, 2):
            async with project.running("make"):
                time.sleep(0.02)  # a tick of the file system's clock
                memory[0] = number
            assert project.changed == [project.dir / "data/db"]


async def test_a_write_through_a_new_link_elsewhere_is_found(project, borrowing):
    project.sh("mkdir a b c; echo old | tee a/x b/x c/x; git init -q; git add a c")
    for name in "bc":
        script = f"ln {name}/x ../home/{name}; echo new > ../home/{name}"
        assert await project.run(script) == [project.dir / name / "x"]
    assert await project.run("cp -al a ../home/copy; echo new > ../home/copy/x") == [project.dir / "a/x"]


async def test_a_link_that_a_long_command_makes_is_found(project, borrowing, monkeypatch):
    project.sh("mkdir a; echo old > a/x; git init -q; git add .")
    async with project.running("make"):
        project.sh("ln a/x ../home/x; echo new > ../home/x")
        monkeypatch.setattr(snapshot, "_SECONDS_PER_FILE", 1e-4)
        time.sleep(0.03)
    assert project.changed == [project.dir / "a/x"]


async def test_undo_brings_back_what_the_user_wrote_through_a_new_link(project, borrowing, monkeypatch):
    project.sh("mkdir a; echo old > a/x; git init -q; git add .")
    await project.run("true")
    project.sh("ln a/x ../home/x; echo mine > ../home/x")
    monkeypatch.setattr(snapshot, "_SECONDS_PER_FILE", 1e-9)
    await project.run("echo new > a/x")
    await project.undo()
    assert project.text("a/x") == "mine\n"


async def test_a_change_within_one_tick_of_the_clock_is_found(project, monkeypatch):
    monkeypatch.setattr(walk, "file_stamp", lambda status: status.st_size)
    monkeypatch.setattr(walk, "change_time", lambda status: time.time())
    project.put("a", "one\n")
    assert await project.run("echo two > a")


@pytest.mark.parametrize("is_watched", [True, False])
@pytest.mark.parametrize("seed", range(3))
async def test_the_record_is_the_difference_between_the_trees(project, monkeypatch, seed, is_watched):
    # As if git held every file, or as if there were no watcher.
    monkeypatch.setattr(Watcher, "distrust" if is_watched else "changed", lambda *_: None)
    rng, names = random.Random(seed), ["a", "b", "a/a", "a/b", "b/a", "a/a/b", "../home/out"]
    scripts = [
        *("mkdir -p {0}; echo {2} > {0}/f", "echo {2} >> {0}/f", "mv {0} {1}", "rm -rf {0}", "ln -s {2} {0}"),
        *("mv {0} t; mv {1} {0}; mv t {1}", "rm -rf {0}; mkdir -p {0}/a; echo {2} > {0}/a/f", "chmod +x {0}/f"),
    ]
    for number in range(25):
        script = "; ".join(rng.choice(scripts).format(*rng.sample(names, 2), number) for _ in range(3))
        before = {name: value for name, value in project.tree().items() if value != "folder"}
        recorded = await project.run(f"set +e; {script}; true")
        after = {name: value for name, value in project.tree().items() if value != "folder"}
        changed = {name for name in {*before, *after} if before.get(name) != after.get(name)}
        assert {os.path.relpath(path, project.dir) for path in recorded} == changed, script


async def test_a_session_goes_on_after_its_snapshot_was_pruned(project):
    project.put("a", "one\n")
    await project.run("true")
    project.prune(hours_later=15 * 24)
    assert not is_copied(project, b"one\n")
    await project.run("rm a")
    await project.undo()
    assert project.text("a") == "one\n"


async def test_changes_that_a_full_disk_kept_from_being_recorded_are_found_later(project, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    project.put("a", "one\n")
    with monkeypatch.context() as patch:
        async with project.running("make"):
            project.put("a", "two\n")
            patch.setattr(snapshot, "store_content", full)
    assert "No space" in project.said[0]
    await project.undo()
    assert project.text("a") == "one\n"


async def test_a_damaged_snapshot_does_not_make_old_files_look_new(project):
    project.put("mine", "one\n")
    with project.killed():
        await project.run("touch made")
        for file in project.data.glob("checkpoints/sessions/*/*.snapshot"):
            file.write_bytes(b"rubbish")
    report = await project.undoer.undo(force=True)
    assert project.text("mine") == "one\n" and "not recorded" in project.left(report)["."]


async def test_a_log_that_git_stops_tracking_between_a_servers_calls_does_not_end_the_checkpoints(project, borrowing):
    project.sh("git init -q; echo one > a.log; git add .")
    async with project.history.command_running():
        pass
    project.sh("git rm -q --cached a.log; echo '*.log' > .gitignore; echo two >> a.log")
    assert not (await project.history.coverage()).roots


async def test_closing_does_not_wait_for_a_snapshot_that_no_command_needed(project, monkeypatch):
    may_end = threading.Event()
    monkeypatch.setattr("acp_agent.changes.history.CLOSING_SECONDS", 60)
    monkeypatch.setattr(project.history.recorder, "coverage", lambda: may_end.wait(5))
    snapshots = []
    monkeypatch.setattr(project.history.recorder, "close", lambda: snapshots.append("ended"))
    project.history.prepare()
    await project.history.aclose()
    assert not snapshots
    may_end.set()
    project.opened.clear()
