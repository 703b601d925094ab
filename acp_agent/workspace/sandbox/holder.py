"""The holder is a small process that owns a session's private network and its copy-on-write package caches.

Each command first joins the holder's namespaces with `nsenter`, and then starts a bubblewrap of its own.
"""

import os
import platform
import shutil
import socket
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import anyio
from anyio.abc import Process

from acp_agent.workspace.files.disk import stamp
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.sandbox import linux, mounts

_START_SECONDS = 20
# Not PATH, which may name folders that a command can write.
_PROGRAM_FOLDERS = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_SCRIPT = str(Path(__file__).with_name("holder_process.py"))
_HELPER = ("/usr/bin/env", f"LD_LIBRARY_PATH={os.getenv('LD_LIBRARY_PATH', '')}", sys.executable, "-I", "-S", _SCRIPT)
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_ISOLATION = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_DEVICE_LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}


class SandboxUnavailable(Exception):
    """The message says why, and how to fix it where that is possible."""


class Holder:
    _process: Process | None = None
    _has_passed = False  # the trial, which a cancel may cut short
    pid = 0  # of the script inside, once that has answered

    def __init__(self, children: Children) -> None:
        """Raises SandboxUnavailable. Next comes `start`, and whatever that does, `aclose`."""
        self._children = children
        self._bwrap, self._nsenter = _find_programs()
        self._control, self._their_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._lock = threading.Lock()
        self._devices = ["--dev", "/dev"]
        secrets = (Path(name) for name in mounts.SYSTEM_SECRETS if os.path.isfile(name) and os.access(name, os.R_OK))
        self._covered = {path: stamp(path) for path in secrets if not path.is_symlink()}

    def launcher(self, empty_file: Path = Path(), covered: Collection[Path] = ()) -> list[linux.Argument]:
        """Starts a command's bubblewrap in these namespaces, with `empty_file` in the place of each `covered` file."""
        join = [self._nsenter, f"--target={self.pid}", "--user", "--net", "--mount", "--preserve-credentials"]
        cover: list[linux.Argument] = [*_HELPER, str(self.pid), str(empty_file), b"\0".join(map(os.fsencode, covered))]
        # No --new-session or --die-with-parent: the first hides processes from a kill, the second ends `&`.
        return [*(cover if covered else join), self._bwrap, *_ISOLATION, "--proc", "/proc", *self._devices]

    async def start(self) -> None:
        """Start it, and run one command through it. Raises SandboxUnavailable."""
        argv = [self._bwrap, "--unshare-user", "--unshare-net", "--cap-add", "ALL", "--dev-bind", "/", "/"]
        argv += [*self._shared_mounts(), *_HELPER]
        try:
            with self._their_end as theirs:
                process = await self._children.spawn(argv, cwd=Path("/"), env={}, stdin=theirs.fileno(), stderr=PIPE)
            self._process = process
            with anyio.fail_after(_START_SECONDS):
                await self._probe(process)
        except OSError as error:
            raise SandboxUnavailable(f"bubblewrap did not start: {str(error) or 'it timed out'}.") from error

    @property
    def is_alive(self) -> bool:
        is_running = self._process is not None and self._process.returncode is None
        return self._has_passed and is_running and os.path.exists(f"/proc/{self.pid}/ns/net")

    def covers(self, path: Path) -> bool:
        """Replacing a file takes its cover away."""
        return path in self._covered and self._covered[path] == stamp(path)

    def new_socket(self, family: socket.AddressFamily = socket.AF_INET) -> socket.socket:
        """A TCP socket in the private network. Raises OSError."""
        (descriptor,) = self._request("socket", str(family.value))
        os.set_inheritable(descriptor, False)
        return socket.socket(fileno=descriptor)

    def mount_overlay(self, lower: Path, layer: Path, target: Path) -> None:
        """Show `lower` at `target`, with all writes going to `layer`. Raises OSError."""
        layers = {"lowerdir": lower, "upperdir": layer / "upper", "workdir": layer / "work"}
        for folder in (*layers.values(), target):
            folder.mkdir(parents=True, exist_ok=True)
        if any(set(str(path)) & set(",:\\") for path in layers.values()):
            raise OSError("a path contains a separator of the mount options")
        options = ",".join(f"{name}={path}" for name, path in layers.items())
        self._request("mount", "overlay", str(target), f"{options},userxattr")

    async def aclose(self) -> None:
        self._control.close()
        if self._process:
            await self._children.stop(self._process)

    def _shared_mounts(self) -> Iterator[str]:
        """Each mount takes a command time. These are made once: a small /dev, and covers for the password files."""
        yield from ("--tmpfs", "/dev", "--dir", "/dev/pts", "--dir", "/dev/shm")
        for path in (*_DEVICES, "/dev/shm"):  # the project or the temporary folder may be in /dev/shm
            yield from ("--dev-bind-try", path, path)
        for name, target in _DEVICE_LINKS.items():
            yield from ("--symlink", target, f"/dev/{name}")
        for secret in self._covered:
            yield from ("--ro-bind", os.devnull, str(secret))
        yield from ("--remount-ro", "/dev")

    def _request(self, *words: str) -> list[int]:
        """The holder answers sooner than a thread could be woken."""
        with self._lock:
            self._control.send(os.fsencode("\0".join(words)))
            answer, descriptors, *_ = linux.receive(self._control, 4096, 1)
        if answer != b"ok":
            raise OSError(answer.decode(errors="replace") or "the sandbox's holder process has died")
        return list(descriptors)

    async def _probe(self, process: Process) -> None:
        """Use every feature that a command needs, since a system may refuse any one of them."""
        await anyio.wait_readable(self._control)
        if not (pid := self._control.recv(32)):
            assert process.stderr
            raise _refused(b"".join([chunk async for chunk in process.stderr]))
        self.pid = int(pid)
        with suppress(OSError):  # without terminals in the shared /dev, each command makes its own
            self._request("mount", "devpts", "/dev/pts", "newinstance,ptmxmode=0666,mode=620")
            self._devices = ["--dev-bind", "/dev", "/dev", "--tmpfs", "/dev/shm"]
        passed: list[int] = []
        try:
            trial: list[linux.Argument] = ["--ro-bind-fd", Path("/"), "/", "--seccomp", linux.seccomp_filter()]
            argv = linux.opened([*self.launcher(), *trial, "/bin/sh", "-c", ":"], passed)
            done = await anyio.run_process(argv, stdin=DEVNULL, cwd="/", env={}, pass_fds=passed, check=False)
        finally:
            linux.close_all(passed)
        if done.returncode:
            raise _refused(done.stderr)
        self._has_passed = True


def _find_programs() -> tuple[str, str]:
    if platform.system() != "Linux":
        raise SandboxUnavailable("it needs Linux.")
    if platform.machine() not in linux.PROCESSORS:
        raise SandboxUnavailable(f"it does not support {platform.machine()} processors.")
    bwrap, nsenter = (shutil.which(name, path=_PROGRAM_FOLDERS) for name in ("bwrap", "nsenter"))
    if not (bwrap and nsenter):
        package = "util-linux" if bwrap else "bubblewrap"
        raise SandboxUnavailable(f"{package} is not installed. Install it, as with `sudo apt install {package}`.")
    return bwrap, nsenter


def _refused(stderr: bytes) -> SandboxUnavailable:
    message = " ".join(stderr.decode(errors="replace").split())[:300]
    if "Unknown option" in message:
        fix = "Upgrade bubblewrap."
    elif _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        fix = "AppArmor restricts user namespaces: load the profile `bwrap-userns-restrict` from `apparmor-profiles`."
    else:
        fix = "It needs unprivileged user namespaces, which containers and some kernels turn off."
    return SandboxUnavailable(f"bubblewrap was refused ({message}). {fix}")
