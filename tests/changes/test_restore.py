"""Who is taken for the writer, taking back a part, and what undo sets aside."""

import pytest

from acp_agent.changes.record import FileStep, Version
from acp_agent.changes.restorer import Restorer
from acp_agent.loop.tools import running_call
from tests.support.file_editors import VerbatimEditor


async def test_only_new_content_that_the_line_does_not_name_is_in_doubt(project):
    project.sh("for f in named mentioned removed moved mode; do echo $f > $f; done; mkdir src; echo x > src/x")
    async with project.running("echo x > named; cp -r src copy; pytest mentioned; python -c \"open('made', 'w')\""):
        project.sh("for f in named mentioned made saved; do echo new > $f; done; cp -r src copy")
        project.sh("rm removed; mv moved there; chmod +x mode")
    assert {path.name for path in await project.undoer.in_doubt()} == {"mentioned", "saved"}
    report = await project.undoer.undo()
    assert project.left(report).keys() == {"mentioned", "saved"} and report.held_back
    assert project.tree().keys() == {"named", "mentioned", "removed", "moved", "mode", "saved", "src", "src/x"}


async def test_a_save_that_the_editor_reports_stays_without_a_question(project):
    project.put("a", "one\n")
    running_call.set("call")
    async with project.running("make"):
        project.history.user_saved(project.put("a", "mine\n"))
    assert not await project.undoer.in_doubt() and await project.history.take_observed(None) == ((), ())
    assert "you saved" in project.left(await project.undo())["a"] and project.text("a") == "mine\n"


async def test_a_listener_hears_of_each_call_with_its_prompt(project):
    heard = []
    project.put("a", "one\n")
    project.history.listen(heard.append)
    project.history.begin_prompt("Tidy up.")
    running_call.set("first")
    await project.edit("a", "one", "two")
    running_call.set("second")
    await project.run("mv a b")
    await project.undo()
    assert [(record.prompt, record.call) for record in heard] == [("Tidy up.", "first"), ("Tidy up.", "second")]


async def test_a_jobs_changes_are_reported_once_and_belong_to_the_prompt_that_started_it(project):
    project.put("a", "one\n")
    job = await project.start_job()
    project.put("typed", "between prompts")
    project.history.begin_prompt()
    await project.edit("a", "one", "two")
    project.put("built", "by the job")
    project.history.job_has_exited(job)
    for _ in range(2):
        async with project.history.waiting_for(job):
            pass
        assert [path.name for path in project.changed] == ["typed", "a", "built"]
    assert not await project.undoer.in_doubt()
    assert (await project.undo()).restored == [project.dir / "a"]
    assert [change.path for change in await project.diff()] == [f"{project.dir}/built"]
    await project.undo()
    assert project.tree().keys() == {"a"}


async def test_an_undo_while_a_job_runs_is_not_taken_for_the_jobs_work(project):
    await project.start_job()
    project.history.begin_prompt()
    await project.patch("*** Add File: new/a\n+x")
    await project.undo()
    assert await project.undo() is None
    await project.undoer.redo()
    assert project.text("new/a") == "x\n"


async def test_two_sessions_whose_commands_overlap_can_each_take_back_their_own(project):
    project.put("a", "one\n")
    await project.run("touch earlier")
    project.history.begin_prompt()
    first, formatting = project.undoer, project.running("make format")
    project.open("two")
    async with formatting, project.running("make test"):
        project.put("a", "two\n")
    await first.undo(confirmed=await first.in_doubt())
    assert project.text("a") == "one\n" and (project.dir / "earlier").exists()


async def test_paths_are_taken_back_from_the_last_prompt_that_still_shows_in_them(project):
    project.sh("echo 0 | tee a b")
    await project.run("echo 1 | tee a b; mkdir -p new/deep; touch new/deep/c")
    project.history.begin_prompt()
    await project.run("echo 2 > a")
    for expected in ("1\n", "0\n"):
        await project.undoer.undo_paths([project.dir / "a"])
        assert (project.text("a"), project.text("b")) == (expected, "1\n")
    assert await project.undoer.undo_paths([project.dir / "a"]) == ([], [project.dir / "a"])
    await project.undoer.undo_paths([project.dir / "new/deep"])
    assert project.tree().keys() == {"a", "b"}
    await project.undoer.redo()
    assert project.text("a") == "1\n" and (project.dir / "new/deep/c").exists()


async def test_what_is_replaced_is_kept_for_30_days_unsaved_text_included(project):
    project.open(editor=(editor := VerbatimEditor()))
    path = project.put("a", "one\nkeep\n")
    await project.edit("a", "one", "two")
    editor.type(path, "mine\n")
    await project.undo()
    project.delete("one")
    project.prune(hours_later=29 * 24)
    project.open("two")
    assert await project.kept() == {"a": [b"two\nkeep\nmine\n", b"two\nkeep\n"]}
    project.prune(hours_later=2 * 24)
    assert not await project.kept() and not list(project.data.glob("checkpoints/contents/*/*"))


async def test_restore_keeps_what_it_replaces_and_so_can_be_reversed(project):
    await project.patch("*** Add File: a\n+first")
    await project.undo()
    project.put("a", "second\n")
    for expected in ("first\n", "second\n"):
        await project.undoer.bring_back(await project.undoer.kept())
        assert project.text("a") == expected


async def test_a_version_that_undo_could_not_put_back_is_kept(project):
    project.put("a", "a day of work\n")
    await project.run("echo generated > a")
    project.put("a", "generated, and edited\n")
    assert project.left(await project.undo()).keys() == {"a"}
    assert await project.kept() == {"a": [b"a day of work\n"]}


async def test_a_reject_merges_with_later_typing_and_is_kept(project):
    path = project.put("a", "two\nkeep\nmine\n")
    wanted, seen = (Version(project.history.store.put(data), 0o644) for data in (b"one\nkeep\n", b"two\nkeep\n"))
    await Restorer(project.history).take_back([FileStep(path, path, wanted, seen)], "Reject")
    assert project.text("a") == "one\nkeep\nmine\n" and await project.kept() == {"a": [b"two\nkeep\nmine\n"]}


@pytest.mark.parametrize("has_server", [True, False])
async def test_what_a_server_may_have_replaced_between_its_calls_is_set_aside(project, has_server):
    project.sh("echo mine > notes; echo one > edited")
    async with project.history.command_running() if has_server else project.running("make"):
        pass
    await project.edit("edited", "one", "two")
    project.sh("rm notes")
    assert await project.kept() == ({"notes": [b"mine\n"]} if has_server else {})
    assert (await project.undo()).restored == [project.dir / "edited"]


async def test_a_save_just_after_a_command_was_allowed_is_what_undo_brings_back(project):
    project.put("a", "old\n")
    await project.history.coverage(starts_now=True)
    project.history.user_saved(project.put("a", "mine\n"))
    await project.run("echo agent > a")
    await project.undoer.undo()
    assert project.text("a") == "mine\n"
