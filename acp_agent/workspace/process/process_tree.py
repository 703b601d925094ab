"""Finds and kills all that a child started, on Linux and macOS.

A process group is not enough: `timeout` makes a group of its own, and a daemon a session of its own. So a process
belongs to a child if it is in the child's session, or inherited the mark in the child's environment.

The watchdog runs this file as a script once the agent is gone, so it imports only the standard library.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial

EXITED = "~"  # in the watchdog's list, before a leader that has exited and left others behind
_MAX_SWEEPS = 20  # a process may fork while we look

if sys.platform != "win32":

    def kill_group(leader: int) -> None:
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)

    def left_others_behind(leader: int) -> bool:
        """Whether the group of an exited leader lives on. If its pid is in use again, the group is a stranger's."""
        return _succeeds(partial(os.killpg, leader, 0)) and not _succeeds(partial(os.getpgid, leader))

    def sweep(leaders: Collection[int], mark: str) -> None:
        killed = {os.getpid()}
        for _ in range(_MAX_SWEEPS):
            found = {pid for pid, environ in _processes() if mark.encode() in environ or _session(pid) in leaders}
            if found <= killed:
                return
            for pid in found - killed:
                _succeeds(partial(os.kill, pid, signal.SIGKILL))
            killed |= found

    def _succeeds(call: Callable[[], object]) -> bool:
        try:
            call()
        except OSError:
            return False
        return True

    def _session(pid: int) -> int | None:
        try:
            return os.getsid(pid)
        except OSError:
            return None

    def _processes() -> Iterator[tuple[int, bytes]]:
        """Each process, with its environment where we may see that."""
        if os.path.exists("/proc/self/environ"):
            for name in filter(str.isdigit, os.listdir("/proc")):
                environ = b""
                with suppress(OSError), open(f"/proc/{name}/environ", "rb", buffering=0) as file:
                    environ = file.read()
                yield int(name), environ
            return
        with suppress(OSError):
            ps = subprocess.run(["/bin/ps", "-axEww", "-o", "pid=,command="], input=b"", capture_output=True)
            for line in ps.stdout.splitlines():
                pid, _, rest = line.strip().partition(b" ")
                if pid.isdigit():
                    yield int(pid), rest

    def _clean_up_after_agent(variable: str, folder: str, *listed: str) -> None:
        leaders = [int(word) for word in listed if word.isdigit()]
        leaders += filter(left_others_behind, (int(word[1:]) for word in listed if word.startswith(EXITED)))
        for leader in leaders:
            kill_group(leader)
        sweep(leaders, f"{variable}=")
        shutil.rmtree(folder, ignore_errors=True)

    if __name__ == "__main__":
        _clean_up_after_agent(*sys.argv[1:])
