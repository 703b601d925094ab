import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import psutil
import pytest

from acp_agent.workspace.process.children import Children
from tests.support.commands import ended, pid_in, sleeper, until

AGENT = """
import anyio, os, sys
from acp_agent.workspace.process.children import Children

async def main():
    children = Children()
    for command in sys.argv[2:]:
        await children.spawn(["sh", "-c", command], cwd=sys.argv[1], env=os.environ)
    print(children.folder(), flush=True)
    await anyio.sleep_forever()

anyio.run(main)
"""


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
async def test_children_end_after_kill_9(tmp_path, kill):
    argv = [sys.executable, "-c", AGENT, tmp_path, f"env -i {sleeper('a')} & {sleeper('b')}"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, start_new_session=True) as agent:
        try:
            folder = Path(agent.stdout.readline().strip())
            pids = [await pid_in(tmp_path / name) for name in "ab"]
            family = [child.pid for child in psutil.Process(agent.pid).children()]
        finally:
            kill(agent.pid, signal.SIGKILL)
    await ended(*pids, *family)
    await until(lambda: not folder.exists())


async def test_the_folder_goes_after_a_kill_9_that_came_before_any_child():
    with subprocess.Popen([sys.executable, "-c", AGENT], stdout=subprocess.PIPE, text=True) as agent:
        folder = Path(agent.stdout.readline().strip())
        was_made = folder.name.startswith("acp-agent-") and folder.is_dir()
        agent.kill()
    assert was_made
    await until(lambda: not folder.exists())


async def test_no_folder_is_made_after_the_end():
    children = Children()
    folder = children.folder()
    await children.aclose()
    with pytest.raises(OSError, match="has ended"):
        children.folder()
    assert not folder.exists()


async def test_a_child_talks_over_pipes_and_closing_leaves_nothing(tmp_path):
    me = psutil.Process()
    before = set(me.children())
    children = Children()
    process = await children.spawn(["cat"], cwd=tmp_path, env=os.environ, stdin=subprocess.PIPE)
    await process.stdin.send(b"hello")
    assert await process.stdout.receive() == b"hello"
    await children.stop(process)
    await children.aclose()
    assert set(me.children()) <= before
    with pytest.raises(OSError, match="has ended"):
        await children.spawn(["cat"], cwd=tmp_path, env=os.environ)


async def test_threads_that_first_use_the_folder_together_leave_no_watchdog():
    before, children, together = set(psutil.Process().children()), Children(), threading.Barrier(4)

    def first_use():
        together.wait()
        children.folder()

    async with anyio.create_task_group() as threads:
        for _ in range(together.parties):
            threads.start_soon(anyio.to_thread.run_sync, first_use)
    await children.aclose()
    assert set(psutil.Process().children()) <= before
