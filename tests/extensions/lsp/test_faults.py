"""Against a server that pushes its diagnostics, and misbehaves."""

import subprocess
import sys

import anyio
import psutil
import pytest

from acp_agent.extensions import server_process
from acp_agent.extensions.lsp import connection
from acp_agent.loop.tools import ToolError
from tests.support.scripted import Say, call


@pytest.fixture(autouse=True)
def _little_settling(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_SETTLE_SECONDS", 0.01)
    monkeypatch.setattr(connection, "SETTLE_SECONDS", 0.01)
    monkeypatch.setattr(connection, "SHUTDOWN_SECONDS", 0.5)


@pytest.mark.parametrize("flags", ["", "unversioned", "stale", "chatty"])
async def test_pushed_errors_are_listed(project, flags, caplog):
    project.put("a.x", "BAD_old\n")
    async with project.serving(fake=flags):
        assert await project.edit({"a.x": "😀 BAD_new MEH\nBAD_old\n"}) == ["a.x:1:3 error: found BAD_new [fake]"]
        assert await project.edit({"a.x": "\n😀 BAD_new MEH\nBAD_old\n"}) == []
    assert "textDocument/didSave" in project.log
    assert not project.notices and not psutil.pid_exists(*project.pids)
    assert len(caplog.records) <= 1


@pytest.mark.parametrize("last_runs", [True, False])
async def test_errors_are_listed_once_after_the_last_change_of_a_reply(project, last_runs):
    steps = [
        call("change", **{"a.x": "BAD_repaired\n"}),
        call("command", **{"b.x": "BAD_stays\n"}),
        call("change", **{"a.x": "fine\n"}),
        call("command" if last_runs else "unknown"),
    ]
    async with project.serving(fake=""):
        played = await project.play(Say(calls=[step.calls[0] for step in steps]))
    told = [each.text for each in (*played.results, *played.notes)]
    assert ["BAD" in text for text in told] == [False] * (len(told) - 1) + [True]
    assert "BAD_stays" in told[-1] and "BAD_repaired" not in told[-1]


async def test_a_server_that_is_silent_about_a_clean_file_is_not_waited_out(project, monkeypatch):
    monkeypatch.setattr(connection, "PUBLISH_SECONDS", 3_600)
    monkeypatch.setattr(connection, "STILL_CLEAN_SECONDS", 0.01)
    async with project.serving(fake="terse unversioned"):
        await project.edit({"a.x": "clean\n"})
        assert await project.edit({"a.x": "still clean\n"}) == []
        assert await project.ask("diagnostics", path="a.x") == "No errors or warnings."


async def test_a_server_that_is_behind_holds_up_only_one_edit(project, monkeypatch):
    async with project.serving(fake="slow", wait_seconds=0.05, request_seconds=600):
        await project.servers.available()
        await project.edit({"a.x": "one\n"})
        monkeypatch.setitem(vars(project.servers.settings), "wait_seconds", 3_600)  # a second wait would never end
        assert await project.edit({"a.x": "BAD\n"}) == []


async def test_a_check_that_takes_over_never_goes_back_to_the_old_text(project):
    """An answer without a version, still on its way, would count as the errors that were there before."""
    project.put("a.x", "fine\n")
    async with project.serving(fake="unversioned"):
        (server,) = await project.servers.available()
        for text in ("BAD\n", "BAD\nmore\n"):
            server.start_check([project.put("a.x", text)])
            await server.wait_for_check()
        assert len(await server.take_new_errors()) == 1 and project.log.count("textDocument/didChange") == 2


async def test_nothing_starts_for_a_file_that_no_server_should_see(project):
    async with project.serving(fake=""):
        assert await project.edit({"a.txt": "BAD", "../outside.x": "BAD", "huge.x": "BAD" + " " * 1_000_000}) == []
    assert not project.log


async def test_a_slow_start_holds_no_edit_and_only_errors_that_remain_come_with_the_next_turn(project):
    project.put("a.x", "BAD_old\n")
    edits = [call("change", **{"a.x": f"BAD_old\n{text}"}) for text in ("BAD_fixed\nBAD_kept\n", "BAD_kept\n")]
    async with project.serving(fake="slow", wait_seconds=0.05):
        played = await project.play(*edits, call("settle"), call("settle"))
    assert [result.text for result in played.results[:2]] == ["Edited.", "Edited."]
    (note,) = played.notes
    assert note.text.splitlines()[1:] == ["a.x:2:1 error: found BAD_kept [fake]"]
    assert project.model.requests[3].messages[-1] is note


@pytest.mark.parametrize("fixed_by_hand", [False, True])
@pytest.mark.parametrize("flags", ["slow", "second-thoughts"])
async def test_errors_that_miss_the_run_reach_the_next_unless_the_file_has_changed(project, flags, fixed_by_hand):
    async with project.serving(fake=flags, wait_seconds=0.05 if flags == "slow" else 60):
        assert await project.edit({"a.x": "BAD\n"}) == []
        await project.settled()
        if fixed_by_hand:
            project.put("a.x", "good\n")
        assert len((await project.play()).notes) == (0 if fixed_by_hand else 1)
        assert len(project.model.requests) == 1


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("crash", "exited with code 3"),
        ("crash-on-text", "exited with code 4"),
        ("huge", "more than 32 MB"),
        ("babble", "malformed messages"),
        ("endless-line", "more than 32 MB"),
    ],
)
async def test_a_failing_server_is_not_fatal_and_backs_off(project, flags, reason):
    async with project.serving(fake=flags):
        assert await project.edit({"a.x": "BAD\n"}) == []
        await project.until(lambda: project.notices)
        starts = []
        for project.now in (4, 5, 34, 35):
            with pytest.raises(ToolError, match=reason):
                await project.ask("diagnostics", path="a.x")
            with pytest.raises(ToolError, match="not started again yet"):
                await project.ask("diagnostics", path="a.x")
            starts.append(len(project.pids))
        assert starts == [1, 2, 2, 3] and not any(map(psutil.pid_exists, project.pids))
    (notice,) = project.notices
    assert reason in notice and ("no licence" in notice) == (flags == "crash")


async def test_a_server_that_floods_is_held_up_until_it_is_needed(project, monkeypatch):
    monkeypatch.setattr(server_process, "IDLE_BYTES_PER_SECOND", 1)
    project.put("a.x", "word\n")
    async with project.serving(fake="flood"):
        await project.ask("hover", path="a.x", line=1, column=1)
        await project.until(lambda: "blocked" in project.log)
        assert await project.edit({"a.x": "BAD\n"}) == ["a.x:1:1 error: found BAD [fake]"]


@pytest.mark.parametrize("flags", ["slow", "hang"])
async def test_a_hung_server_is_ended(project, flags):
    project.put("a.x", "word\n")
    async with project.serving(fake=flags, request_seconds=0.5):
        with pytest.raises(ToolError, match="did not answer"):
            await project.ask("hover", path="a.x", line=1, column=1)
        await project.until(lambda: project.notices)
        assert not any(map(psutil.pid_exists, project.pids))


async def test_a_program_that_cannot_run_is_reported(project):
    (program := project.root.parent / "broken").write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    async with project.serving(servers={"mine": {"command": [str(program)], "extensions": [".x"]}}, trusted=True):
        assert await project.edit({"a.x": "BAD\n"}) == []
    assert "mine could not be run" in project.notices[0]


async def test_an_idle_server_ends_and_starts_again_on_need(project):
    async with project.serving(fake="", idle_seconds=0.05):
        await project.edit({"a.x": "BAD_one\n"})
        await project.until(lambda: not psutil.pid_exists(*project.pids))
        assert await project.edit({"a.x": "BAD_one\nBAD_two\n"}) == ["a.x:2:1 error: found BAD_two [fake]"]
    assert len(project.pids) == 2 and not project.notices


async def test_a_server_may_save_its_state_before_it_ends(project):
    async with project.serving(fake=""):
        await project.edit({"a.x": "one\n"})
    assert project.log[-2:] == ["shutdown", "exit"] and not project.notices


@pytest.mark.parametrize(("flags", "method"), [("slow", "initialize"), ("hang", "textDocument/hover")])
async def test_a_question_can_be_cancelled_and_the_server_ends_with_the_session(project, flags, method):
    async with project.serving(fake=flags, request_seconds=600):
        project.put("a.x", "word\n")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: project.ask("hover", path="a.x", line=1, column=1))
            await project.until(lambda: method in project.log)
            tasks.cancel_scope.cancel()
        await project.servers.aclose()
        assert not psutil.pid_exists(*project.pids) and not project.notices


async def test_a_withheld_server_is_explained_once(project):
    mine = {"command": [sys.executable, "-c", "open('ran', 'w')"], "extensions": [".x"]}
    async with project.serving(servers={"mine": mine}):
        await project.edit({"a.x": "one\n"})
        await project.edit({"a.x": "two\n"})
        with pytest.raises(ToolError, match="acp-agent trust"):
            await project.ask("symbols", path="a.x")
    assert len(project.notices) == 1 and not (project.root / "ran").exists()


def test_the_client_is_not_loaded_until_a_server_is_needed():
    code = (
        "import sys, acp_agent.extensions.lsp.tool, acp_agent.extensions.lsp.manager;"
        "print({'pygls', 'lsprotocol', 'acp_agent.extensions.lsp.server'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
