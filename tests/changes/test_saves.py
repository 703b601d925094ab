"""Saves that no editor reports, and that the running command overwrites."""

import anyio
import pytest

from acp_agent.changes import saves
from acp_agent.changes.recorder import Recorder


@pytest.fixture(params=["reported by the kernel", "searched for"])
def look(request, project, monkeypatch):
    """Looks are taken when the test says so."""
    monkeypatch.setattr("acp_agent.changes.history.LOOK_SECONDS", 60)
    monkeypatch.setattr(saves, "_LISTING_SECONDS", 60)
    if request.param == "searched for":
        monkeypatch.setattr("acp_agent.changes.watcher._LOCAL_FILE_SYSTEMS", ())
    return lambda: project.history.run(project.history.recorder.look_for_saves, project.files.recent())


@pytest.mark.parametrize("is_job", [False, True])
async def test_a_lasting_command_is_looked_at_unasked(project, monkeypatch, is_job):
    def hold_and_tell(catcher, path):
        versions = hold(catcher, path)
        held.append(versions[-1][0])
        return versions

    async def save_and_overwrite():
        project.put("a", "mine\n")
        with anyio.fail_after(10):
            while b"mine\n" not in held:
                await anyio.sleep(0.01)
        project.put("a", "generated\n")

    held, hold = [], saves.SaveCatcher._hold
    monkeypatch.setattr(saves.SaveCatcher, "_hold", hold_and_tell)
    project.put("a", "old\n")
    if is_job:
        await project.start_job()
        await save_and_overwrite()
    else:
        async with project.running("make"):
            await save_and_overwrite()
    assert await project.kept() == {"a": [b"mine\n"]}


async def test_a_short_command_is_not_looked_at(project, monkeypatch):
    looks = []
    monkeypatch.setattr(Recorder, "look_for_saves", lambda *_: looks.append(1) or 0)
    monkeypatch.setattr("acp_agent.changes.history.LOOK_SECONDS", 0.3)
    await project.history.coverage()
    async with project.running("make"):
        task = project.history._looking
    await task
    assert not looks


@pytest.mark.parametrize("script", ["echo generated > src/a", "echo old > src/a", "rm -r src", "mv b src/a"])
@pytest.mark.parametrize("saved", [b"mine\r\n", "mine\n".encode("utf-16")])
async def test_an_overwritten_save_can_be_restored(project, look, script, saved):
    project.sh("mkdir src; echo old | tee src/a b")
    async with project.running("make"):
        project.put("src/a", saved)
        await look()
        project.sh(script)
    await project.undoer.bring_back(await project.undoer.kept())
    assert (project.dir / "src/a").read_bytes() == saved


async def test_a_change_that_a_look_has_heard_of_is_still_recorded(project, look):
    project.sh("mkdir src")
    async with project.running("make"):
        project.put("src/new", "made\n")
        await look()
    assert project.changed == [project.dir / "src/new"] and not await project.kept()


async def test_logs_databases_and_scratch_files_are_not_set_aside(project, look):
    project.put(".gitignore", "*.tmp\n")
    async with project.running("make"):
        for number in range(3):
            project.sh(f"echo {number} >> out; printf '{number}\\0' > db; echo {number} > a.tmp")
            await look()
    assert not await project.kept()


async def test_a_build_sets_little_aside_and_crowds_out_no_save(project, look):
    def build(text):
        for name in [
            *(f"crowded/{number}" for number in range(30)),
            *(f"{number % 30}/{number}" for number in range(90)),
        ]:
            project.put(name, text)

    build("first\n")
    project.sh("mkdir src; echo old | tee src/a crowded/edited")
    await project.edit("crowded/edited", "old", "new")
    async with project.running("make"):
        build("second\n")
        for name in ("src/a", "crowded/edited"):
            project.put(name, "mine\n")
        await look()
        build("third\n")
        for number in range(20):
            project.sh(f"echo {number} | tee src/a crowded/edited")
            await look()
    kept = await project.kept()
    assert len(kept) == saves.MAX_FILES and list(kept)[:2] == ["crowded/edited", "src/a"]
    assert all(b"mine\n" in kept[name] and len(kept[name]) == saves.MAX_VERSIONS for name in list(kept)[:2])
    assert [name for name in kept if name.startswith("crowded")] == ["crowded/edited"]


async def test_what_is_held_in_memory_is_limited(project, look, monkeypatch):
    monkeypatch.setattr(saves, "MAX_HELD_BYTES", 250_000)
    async with project.running("make"):
        for text in "ab":
            for number in range(4):
                project.put(f"{number}", text * 100_000)
            await look()
    assert len(await project.kept()) == 3


async def test_a_save_that_the_editor_reports_does_not_set_the_last_one_aside(project, look):
    project.put("a", "old\n")
    await project.start_job()
    project.put("b", "built\n")
    await look()
    for text in ("one\n", "two\n", "three\n"):
        project.put("a", text)
        await project.history.run(project.history.recorder.user_saved, project.dir / "a", text)
        await look()
    assert not await project.kept()


@pytest.mark.parametrize(("is_windows", "kept"), [(False, {"a", "draft"}), (True, {"a"})])
async def test_on_windows_a_new_file_is_not_opened_since_that_could_fail_its_rename(
    project, look, monkeypatch, is_windows, kept
):
    monkeypatch.setattr(saves, "WINDOWS", is_windows)
    project.put("a", "old\n")
    async with project.running("make"):
        project.sh("echo mine | tee a draft")
        await look()
        project.sh("echo generated > a; rm draft")
    assert (await project.kept()).keys() == kept
