"""How sandboxed commands start and end, locally and in the editor's terminal."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from acp_agent.loop.tools import ToolError
from acp_agent.store.database import Database
from acp_agent.workspace.sandbox import holder
from tests.acp.test_terminal import LAUNCHES, Editor
from tests.sandbox.conftest import CANARY, processes_with
from tests.support.commands import until

REPOSITORY = Path(__file__).parents[2]
AGENT = """
import anyio, contextlib, pathlib, sys
from tests.sandbox.conftest import Scratch
anyio.run(Scratch(pathlib.Path(sys.argv[1]), contextlib.AsyncExitStack()).run, open(sys.argv[2]).read())
"""


@pytest.fixture
def word():
    """An argument of `sleep` that finds this test's processes."""
    return f"100.{int.from_bytes(os.urandom(4))}"


def detached(word):
    return f"setsid env -i /bin/sh -c 'echo > up; exec /bin/sleep {word}' &"


async def in_terminal(scratch):
    editor = Editor(scratch.root / "screen", LAUNCHES["no shell"])
    editor.may_answer.set()
    await scratch.open(shell=editor.shell)
    return editor


async def test_a_command_in_the_editors_terminal_is_confined_too(scratch):
    outside = scratch.file("../outside.txt", "kept")
    scratch.commit()
    scratch.file(".env", CANARY)
    editor = await in_terminal(scratch)
    text = await scratch.run(
        f"echo $PLACE $(ls /proc/self/fd); cat .env; echo lost 2>&- > {outside}; echo > made; exit 3"
    )
    await editor.released()
    assert text.startswith("editor 0 1 2 3\n[Exit code 3.]") and editor.screen.read_text() == "editor 0 1 2 3\n"
    assert outside.read_text() == "kept" and (scratch.project / "made").exists()


async def test_a_stopped_command_may_clean_up(scratch):
    await scratch.run("trap 'sleep 0.1; touch cleaned; exit' TERM; sleep 100 & wait", timeout=1)
    await until((scratch.project / "cleaned").exists)


@pytest.mark.parametrize("ending", ["cancel", "timeout", "terminal"])
async def test_no_process_outlives_a_stopped_command(scratch, word, ending):
    editor = await in_terminal(scratch) if ending == "terminal" else None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(
            lambda: scratch.run(f"{detached(word)} sleep {word}", timeout=1 if ending == "timeout" else 60)
        )
        await until((scratch.project / "up").exists)
        if editor:
            editor.stop()
        elif ending == "cancel":
            tasks.cancel_scope.cancel()
    await until(lambda: not processes_with(word))


async def test_what_a_command_leaves_running_lasts_until_the_session_ends(scratch, word):
    assert "left a process running" in await scratch.run(detached(word))
    await scratch.run("true")
    assert processes_with(word)
    await scratch.close()
    await until(lambda: not processes_with(word))


async def test_killing_the_agent_leaves_no_process_and_no_extra_file(scratch, word):
    script = scratch.file("script", f"{detached(word)} sleep {word}")
    with subprocess.Popen([sys.executable, "-c", AGENT, scratch.root / "other", script], cwd=REPOSITORY) as agent:
        try:
            await until((scratch.root / "other/home/work/project/up").exists)
        finally:
            agent.kill()
    await until(lambda: not processes_with(word))
    assert os.listdir(scratch.root / "other/home/work/project") == ["up"]


async def test_a_dead_holder_is_replaced_or_nothing_runs(scratch, monkeypatch):
    async def kill_holder():
        running = scratch.bench.commands.sandbox()._network.holder
        os.kill(running.pid, signal.SIGKILL)
        await running._process.wait()

    scratch.file("~/secret", CANARY)
    scratch.file("~/.cache/pip/wheel", "warm")
    await scratch.run("true")
    await kill_holder()
    assert (await scratch.run("cat ~/.cache/pip/wheel ~/secret")).startswith("warmcat:")
    await kill_holder()
    monkeypatch.setattr(holder, "_PROGRAM_FOLDERS", str(scratch.root))
    with pytest.raises(ToolError, match=r"was not run.*not installed"):
        await scratch.run("touch made")
    assert not (scratch.project / "made").exists()


async def test_a_refusal_is_reported_with_its_message(scratch, monkeypatch):
    for name in ("bwrap", "nsenter"):
        scratch.file(f"~/bin/{name}", "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1").chmod(0o755)
    monkeypatch.setattr(holder, "_PROGRAM_FOLDERS", str(scratch.home / "bin"))
    problem = await (await scratch.open()).commands.sandbox().problem()
    assert "refused (bwrap: No permissions)" in problem and "user namespaces" in problem


async def test_a_temporary_folder_that_cannot_be_written_is_reported(scratch, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(scratch.file("~/no-folder")))
    assert "temporary folder" in await (await scratch.open()).commands.sandbox().problem()


async def test_a_job_can_be_read_after_the_sandbox_has_stopped_working(scratch, monkeypatch):
    await scratch.run("echo started; sleep 60", background=True)
    sandbox = scratch.bench.commands.sandbox()
    os.kill(sandbox._network.holder.pid, signal.SIGKILL)
    await sandbox._network.holder._process.wait()
    monkeypatch.setattr(holder, "_PROGRAM_FOLDERS", str(scratch.root))
    assert await sandbox.problem()
    assert "was stopped" in (await scratch.call("job", id=1, stop=True)).text


async def test_a_session_in_the_home_folder_has_no_sandbox(scratch):
    assert "your whole home folder" in await (await scratch.open(scratch.home)).commands.sandbox().problem()


@pytest.mark.parametrize(
    ("program", "files", "command"),
    [
        ("pytest", {"test_a.py": "def test_a(tmp_path): assert tmp_path.is_dir()"}, "pytest -q"),
        ("npm", {"package.json": '{"scripts": {"test": "node -p 1"}}'}, "npm test --no-update-notifier"),
        ("cargo", {"Cargo.toml": '[package]\nname = "a"', "src/main.rs": "fn main() {}"}, "cargo build"),
    ],
)
async def test_ordinary_tools_run_with_no_question(scratch, program, files, command):
    search_path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    found = shutil.which(program, path=search_path) or pytest.skip(f"{program} is not installed")
    scratch.environ["PATH"] += f":{os.path.dirname(found)}"
    scratch.environ["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    for name, text in files.items():
        scratch.file(name, text)
    result = await scratch.call("bash", "project", command=command)
    assert result.exit_code == 0 and not scratch.asked, result.text


# The tests in which root's rights could hide a fault.
BY_USER = "out_of_reach or hundreds or a_cache or beside or unlistable or hooks_and or jobs_s or dev_ or a_pty"


@pytest.mark.timeout(600)
def test_files_and_namespaces_behave_the_same_for_an_ordinary_user(needs_sandbox):
    if os.getuid() or not shutil.which("setpriv"):
        pytest.skip("only root can run the tests again as another user")
    # A private mount namespace lets that user reach this Python, even below a folder that only root may enter.
    needed = [Path(path).resolve() for path in (sys.base_prefix, REPOSITORY, sys.prefix)]
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH}
    argv = ["bwrap", "--dev-bind", "/", "/", "--perms", "1777", "--tmpfs", "/var/tmp"]
    argv += [word for folder in sorted(closed) for word in ("--tmpfs", folder)]
    for path in needed:
        argv += [
            word for folder in reversed(path.parents) if closed & set(folder.parents) for word in ("--dir", folder)
        ]
        argv += ["--ro-bind", path, path]
    if subprocess.run([*argv, "setpriv", "--reuid=65534", "true"], capture_output=True).returncode:
        pytest.skip("this root cannot become another user")
    argv += ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    if subprocess.run([*argv, "bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"], capture_output=True).returncode:
        pytest.skip("this system gives an ordinary user no sandbox")
    argv += [sys.executable, "-m", "pytest"]
    argv += ["-q", "-rs", "-p", "no:cacheprovider", "--basetemp=/var/tmp/t", "tests/sandbox", "-k", BY_USER]
    env = {"PATH": "/usr/bin:/bin", "HOME": "/var/tmp", "LANG": "C.UTF-8"}
    done = subprocess.run(argv, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "There is no sandbox" not in done.stdout, done.stdout[-6000:] + done.stderr


async def test_a_command_is_the_first_to_go_when_memory_runs_out(scratch):
    assert await scratch.run("sh -c 'cat /proc/self/oom_score_adj'") == "1000"


@pytest.mark.parametrize("terminal", [False, True])
async def test_a_command_is_stopped_before_it_fills_a_disk(scratch, monkeypatch, terminal):
    def disk_usage(folder):
        return SimpleNamespace(total=40 << 20, free=(2 if (scratch.project / "log").exists() else 30) << 20)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    if terminal:
        await in_terminal(scratch)
    text = await scratch.run("trap '' TERM; touch log; sleep 100")
    assert "Exit code 137" in text and "was nearly full" in text
    assert await scratch.run("rm log; echo cleaned") == "cleaned"


async def test_the_store_gets_the_reserve_when_its_disk_is_full(scratch, monkeypatch):
    await scratch.run("true")
    reserve = scratch.home / ".local/share/acp-agent/reserve"
    with closing(Database(reserve.with_name("sessions.db"))) as database:
        assert reserve.stat().st_blocks
        monkeypatch.setattr(os, "statvfs", lambda folder: SimpleNamespace(f_bavail=0, f_frsize=4096))
        with database.writing():
            assert not reserve.exists()
