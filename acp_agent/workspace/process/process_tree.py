"""Finds and kills the descendants of a child process, on Linux and macOS.

A process group is not enough: `timeout` makes a group of its own, and a daemon a session of its own. So a process
belongs to a child if it is in the child's session, or inherited the marker variable in the child's environment.

The watchdog runs this file as a script once the agent is gone, so it imports only the standard library.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress

EXITED = "~"  # in the watchdog's list, the prefix of a leader that has exited while its group still runs
_MAX_SCANS = 20  # a process may fork during a scan
_POLL_SECONDS = 0.005

if sys.platform != "win32":

    def kill_group(leader: int, number: int = signal.SIGKILL) -> None:
        with suppress(OSError):
            os.killpg(leader, number)

    def finish_termination(leaders: Collection[int], mark: str, seconds: float) -> None:
        """The leaders' groups have had SIGTERM. Send it to the rest, and SIGKILL to all that outlast `seconds`."""
        deadline = time.monotonic() + seconds
        time.sleep(_POLL_SECONDS)  # so that scanning all processes does not delay the answer to a cancel
        dying = _descendants(leaders, mark)
        for pid in dying:
            with suppress(OSError):
                if os.getpgid(pid) not in leaders:
                    os.kill(pid, signal.SIGTERM)
        while dying and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            dying = set(filter(_is_alive, dying)) or set(filter(_is_alive, _descendants(leaders, mark)))
        kill_descendants(leaders, mark)

    def group_survives(leader: int) -> bool:
        """Whether the group of an exited leader still runs. If its pid has been reused, the group is not ours."""
        with suppress(OSError):
            os.killpg(leader, 0)
            return _session(leader) is None
        return False

    def kill_descendants(leaders: Collection[int], mark: str) -> None:
        killed = {os.getpid()}
        for _ in range(_MAX_SCANS):
            found = _descendants(leaders, mark)
            if found <= killed:
                return
            for pid in found - killed:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            killed |= found

    def _descendants(leaders: Collection[int], mark: str) -> set[int]:
        found = [pid for pid, environ in _processes() if mark.encode() in environ or _session(pid) in leaders]
        for pid in found:  # it grows; in the sandbox, a daemon that has shed both is still a child of one of them
            with suppress(OSError), open(f"/proc/{pid}/task/{pid}/children", "rb") as file:
                found += set(map(int, file.read().split())).difference(found)
        return set(found)

    def _is_alive(pid: int) -> bool:
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:  # a container may never reap its zombies
            return not file.read().rpartition(b") ")[2].startswith(b"Z")
        return _session(pid) is not None

    def _session(pid: int) -> int | None:
        """None if there is no such process."""
        try:
            return os.getsid(pid)
        except OSError:
            return None

    def _processes() -> Iterator[tuple[int, bytes]]:
        """Each process, with its environment if we may read that."""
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
        leaders += filter(group_survives, (int(word[1:]) for word in listed if word.startswith(EXITED)))
        for leader in leaders:
            kill_group(leader)
        kill_descendants(leaders, f"{variable}=")
        shutil.rmtree(folder, ignore_errors=True)

    if __name__ == "__main__":
        _clean_up_after_agent(*sys.argv[1:])
