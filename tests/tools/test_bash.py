import os
import re
import stat
import sys
import tracemalloc
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from acp_agent.loop.events import ToolUpdate
from acp_agent.loop.tools import ToolError
from acp_agent.workspace.process.output import MAX_LOG_BYTES
from tests.support.commands import ended, is_running, pid_in, sleeper, until, workbench
from tests.support.scripted import ScriptedModel, call, play, use

OWN_GROUP = f"{sys.executable} -c 'import os, sys; os.setpgid(0, 0); os.execvp(sys.argv[1], sys.argv[1:])'"
OWN_SESSION = OWN_GROUP.replace("setpgid(0, 0)", "setsid()")


@pytest.fixture
async def bench(tmp_path):
    async with workbench(tmp_path) as bench:
        yield bench


async def test_both_streams_in_order_and_the_exit_code(bench):
    result = await use(bench.bash, command="echo one; echo two >&2; echo three; exit 3")
    assert (result.text, result.status, result.exit_code) == ("one\ntwo\nthree\n[Exit code 3.]", "error", 3)


async def test_a_signal_reads_as_a_shell_reports_it(bench):
    assert (await use(bench.bash, command="kill -TERM $$")).exit_code == 143


async def test_stdin_is_closed_pagers_are_off_and_keys_are_gone(bench, tmp_path):
    result = await use(bench.bash, command='cat; echo "$GIT_PAGER ${MODEL_KEY-unset} ${CDPATH-unset}$PWD"')
    assert result.text == f"cat unset {tmp_path}"


async def test_the_proposal_holds_the_whole_command(bench):
    proposal = (await bench.bash.propose({"command": "echo a\nrm b"})).proposal
    assert (proposal.kind, proposal.title, proposal.command) == ("execute", "echo a …", "echo a\nrm b")


@pytest.mark.parametrize("command", [" \n", "echo \0", "echo \ud800"])
async def test_a_command_that_cannot_run_is_refused_before_asking(bench, command):
    with pytest.raises(ToolError):
        await bench.bash.propose({"command": command})


async def test_a_command_longer_than_an_argument_may_be(bench):
    assert (await use(bench.bash, command=f"wc -c <<END\n{'x' * 299_999}\nEND")).text.strip() == "300000"


async def test_a_missing_working_directory_is_named(tmp_path):
    async with workbench(tmp_path / "gone") as bench:
        with pytest.raises(ToolError, match="gone no longer exists"):
            await use(bench.bash, command="true")


@pytest.mark.parametrize("background", [False, True])
async def test_workdir_is_proposed_and_used(bench, tmp_path, background):
    (tmp_path / "pkg").mkdir()
    arguments = {"command": "touch made", "workdir": "pkg", "background": background}
    proposal = (await bench.bash.propose(arguments)).proposal
    assert (proposal.cwd, proposal.title) == (str(tmp_path / "pkg"), "touch made (in pkg)")
    await use(bench.bash, **arguments)
    await until((tmp_path / "pkg/made").exists)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("workdir", ["missing", "a\0"])
async def test_a_workdir_that_is_no_folder_is_refused_before_asking(bench, workdir):
    with pytest.raises(ToolError, match=r"`workdir`|contains a NUL"):
        await bench.bash.propose({"command": "ls", "workdir": workdir})


@pytest.mark.parametrize("entry", ["project/bin", "link-in", "project/link-out", "bin"])
async def test_the_projects_own_bash_is_never_the_shell(tmp_path, entry):
    project = tmp_path / "project"
    for folder in (project / "bin", project / "sub/bin", tmp_path / "downloads"):
        folder.mkdir(parents=True)
        (folder / "bash").write_text("#!/bin/sh\necho planted")
        (folder / "bash").chmod(0o755)
    (project / ".git").mkdir()
    (tmp_path / "link-in").symlink_to(project / "bin")
    (project / "link-out").symlink_to(tmp_path / "downloads")
    path = f"{entry if entry == 'bin' else tmp_path / entry}:/usr/bin:/bin"
    async with workbench(project / "sub", environ={"HOME": str(tmp_path), "PATH": path}) as bench:
        assert (await use(bench.bash, command="echo real")).text == "real"


async def test_a_timeout_kills_and_says_so(bench, tmp_path):
    result = await use(bench.bash, command=f"echo so-far; {sleeper('pid')}", timeout=1)
    assert (result.status, result.exit_code) == ("timeout", None)
    assert result.text.startswith("so-far\n[Timed out after 1 s")
    await ended(await pid_in(tmp_path / "pid"))


async def test_cancel_ends_descendants_wherever_they_went(bench, tmp_path):
    ways = {"plain": "", "group": f"{OWN_GROUP} env -i", "daemon": OWN_SESSION}
    command = "".join(f"({way} {sleeper(name)} &); " for name, way in ways.items()) + "sleep 100"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: use(bench.bash, command=command))
        pids = [await pid_in(tmp_path / name) for name in ways]
        tasks.cancel_scope.cancel()
    await ended(*pids)


async def test_what_a_command_leaves_running_lasts_until_the_session_ends(tmp_path):
    async with workbench(tmp_path) as bench:
        chatty = "(until [ -e go ]; do sleep 0.01; done; seq 50000 && env -i " + sleeper("pid") + ") &"
        result = await use(bench.bash, command=f"{chatty} echo started")
        assert result.status == "ok" and result.text.startswith("started\n[It left a process running")
        (tmp_path / "go").touch()
        pid = await pid_in(tmp_path / "pid")
        await use(bench.bash, command="sleep 100", timeout=0.01)
        assert is_running(pid)
    await ended(pid)


async def test_huge_output_takes_little_memory_and_leaves_a_capped_private_log(tmp_path):
    async with workbench(tmp_path, limit=3000) as bench:
        tracemalloc.start()
        result = await use(bench.bash, command="echo first; yes 0123456789 | head -c 200000000; echo; echo last")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        log = Path(re.search(r"in (\S+\.log)", result.text)[1])
        assert result.text.startswith("first\n") and result.text.endswith("\nlast")
        assert len(result.text.encode()) <= 3000 and peak < 20 << 20
        assert (log.stat().st_size, stat.S_IMODE(log.stat().st_mode)) == (MAX_LOG_BYTES, 0o600)
    assert not log.parent.exists()


async def test_output_is_shown_while_it_runs(bench, tmp_path):
    def release(event):
        if isinstance(event, ToolUpdate) and event.output.endswith("20000\n"):
            (tmp_path / "go").touch()

    model = ScriptedModel(call("bash", command="seq 20000; until [ -e go ]; do sleep 0.01; done"))
    played = await play(model, tools=[bench.bash], on_event=release)
    assert played.results[0].status == "ok"
    assert all(len(update.output) <= 4000 for update in played.of(ToolUpdate))


async def test_change_tracking_encloses_a_command(tmp_path):
    seen = []

    @asynccontextmanager
    async def track(facts):
        seen.append((tmp_path / "made").exists())
        yield None
        seen.append((tmp_path / "made").exists())

    async with workbench(tmp_path, history=lambda: SimpleNamespace(command_running=track)) as bench:
        await use(bench.bash, command="touch made")
    assert seen == [False, True]


@pytest.mark.parametrize(
    ("command", "is_watched"),
    [
        ("ls -l && cat a | wc -l 2>/dev/null", False),
        ("cat bin/*", False),
        ("nl a", True),  # the project's own program
        ("cat a > b", True),
        ("ls; touch b", True),
        ("sort *", True),  # a file may be named like an option that writes
        ("echo $(touch b)", True),
        ("cat <<END\n$(touch b)\nEND", True),
        ("LD_PRELOAD=x ls", True),
    ],
)
async def test_a_command_that_only_reads_takes_no_checkpoint(tmp_path, command, is_watched):
    entered = []

    @asynccontextmanager
    async def track(facts):
        entered.append(facts)
        yield None

    (tmp_path / "-o").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nl").write_text("#!/bin/sh\n")
    (tmp_path / "bin/nl").chmod(0o755)
    environ = {"HOME": str(tmp_path), "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    async with workbench(tmp_path, environ=environ, history=lambda: SimpleNamespace(command_running=track)) as bench:
        await use(bench.bash, command=command)
    assert bool(entered) == is_watched


async def test_a_job_gives_each_piece_of_output_once(bench, tmp_path):
    command = "echo early; until [ -e go ]; do sleep 0.01; done; echo late; exit 4"
    started = await use(bench.bash, command=command, background=True)
    assert started.text.endswith("[Background job 1 is running.]") and started.exit_code is None
    (tmp_path / "go").touch()
    finished = await use(bench.job, id=1, wait=30)
    assert (started.text + finished.text).count("early") == 1
    assert finished.text.endswith("late\n[Background job 1 exited with code 4.]") and finished.exit_code == 4


async def test_jobs_end_when_stopped_or_with_the_session(tmp_path):
    async with workbench(tmp_path) as bench:
        for name in "ab":
            await use(bench.bash, command=sleeper(name), background=True)
        first, second = await pid_in(tmp_path / "a"), await pid_in(tmp_path / "b")
        assert (await use(bench.job, id=1, stop=True)).status == "ok"
        await ended(first)
        assert re.fullmatch(r"Job 1 was stopped: .*\nJob 2 is running: .*", (await use(bench.job)).text)
    await ended(second)


async def test_job_mistakes_say_what_to_do(bench, monkeypatch):
    monkeypatch.setattr("acp_agent.tools.commands.MAX_RUNNING", 1)
    await use(bench.bash, command="sleep 100", background=True)
    with pytest.raises(ToolError, match="Stop one"):
        await use(bench.bash, command="sleep 100", background=True)
    with pytest.raises(ToolError, match=r"no job 7.*\nJob 1 is running"):
        await use(bench.job, id=7)
    with pytest.raises(ToolError, match="Give the `id`"):
        await use(bench.job, stop=True)


async def test_a_job_is_awaited_until_it_prints_a_pattern(bench, tmp_path):
    command = "echo early; until [ -e go ]; do sleep 0.01; done; echo port $((6 * 7)); seq 100; sleep 100"
    await use(bench.bash, command=command, background=True)
    assert (await use(bench.job, id=1, until="^early")).text.endswith("[Matched: early]")
    assert (await use(bench.job, id=1, until="^early", wait=0)).text.endswith("[Nothing has matched `until`.]")
    (tmp_path / "go").touch()
    assert (await use(bench.job, id=1, until=r"port \d+|error")).text.endswith("[Matched: port 42]")
    with pytest.raises(ToolError, match="not a valid regex"):
        await use(bench.job, id=1, until="(")


async def test_a_job_gives_a_short_tail_with_repeats_folded(bench, tmp_path):
    repeats = "for n in $(seq 10 59); do echo 12:00:$n failed; echo retrying; done"
    await use(bench.bash, command=f"until [ -e go ]; do sleep 0.01; done; seq 500; {repeats}", background=True)
    (tmp_path / "go").touch()
    note, *lines = (await use(bench.job, id=1, wait=30)).text.splitlines()
    assert len(lines) == 41 and ".log" in note
    assert lines[-5:-1] == ["500", "12:00:59 failed", "retrying", "[The 2 lines above were printed 50 times in a row.]"]
