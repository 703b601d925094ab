"""The holder is a small process that owns a session's private network and its copy-on-write package caches.

Each command first joins the holder's namespaces with `nsenter`, and then starts a bubblewrap of its own.
"""

import os
import platform
import shutil
import socket
import sys
from collections.abc import Collection
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Self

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


class SandboxUnavailable(Exception):
    """The message says why, and how to fix it where that is possible."""


class Holder:
    def __init__(self, children: Children, process: Process, control: socket.socket, bwrap: str, nsenter: str) -> None:
        self.process = process
        self._children = children
        self._control = control
        self._bwrap, self._nsenter = bwrap, nsenter
        self._lock = anyio.Lock(fast_acquire=True)
        self.pid = 0  # of the script inside, once that has answered
        self._covered: dict[Path, object] = {}  # with their stamps

    def launcher(self, empty_file: Path = Path(), covered: Collection[Path] = ()) -> list[linux.Argument]:
        """Starts a command's bubblewrap in these namespaces, with `empty_file` in the place of each `covered` file."""
        join = [self._nsenter, f"--target={self.pid}", "--user", "--net", "--mount", "--preserve-credentials"]
        cover: list[linux.Argument] = [*_HELPER, str(self.pid), str(empty_file), b"\0".join(map(os.fsencode, covered))]
        # No --new-session or --die-with-parent: the first hides processes from a kill, the second ends `&`.
        return [*(cover if covered else join), self._bwrap, *_ISOLATION]

    @classmethod
    async def start(cls, children: Children) -> Self:
        """Start it, and run one command through it. Raises SandboxUnavailable."""
        bwrap, nsenter = _find_programs()
        argv = [bwrap, "--unshare-user", "--unshare-net", "--cap-add", "ALL", "--dev-bind", "/", "/"]
        # Covering the password files once saves each of root's commands four mounts.
        secrets = (Path(name) for name in mounts.SYSTEM_SECRETS if os.path.isfile(name) and os.access(name, os.R_OK))
        covered: dict[Path, object] = {path: stamp(path) for path in secrets if not path.is_symlink()}
        argv += [*(word for path in covered for word in ("--ro-bind", os.devnull, str(path))), *_HELPER]
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        try:
            async with AsyncExitStack() as on_failure:
                on_failure.enter_context(control)
                with theirs:
                    process = await children.spawn(argv, cwd=Path("/"), env={}, stdin=theirs.fileno(), stderr=PIPE)
                holder = cls(children, process, control, bwrap, nsenter)
                holder._covered = covered
                on_failure.push_async_callback(holder.aclose)
                with anyio.fail_after(_START_SECONDS):
                    await holder._probe()
                on_failure.pop_all()
        except OSError as error:
            raise SandboxUnavailable(f"bubblewrap did not start: {str(error) or 'it timed out'}.") from error
        return holder

    @property
    def is_alive(self) -> bool:
        return self.process.returncode is None and os.path.exists(f"/proc/{self.pid}/ns/net")

    def covers(self, path: Path) -> bool:
        """Replacing a file takes its cover away."""
        return path in self._covered and self._covered[path] == stamp(path)

    async def new_socket(self, family: socket.AddressFamily = socket.AF_INET) -> socket.socket:
        """A TCP socket in the private network. Raises OSError."""
        (descriptor,) = await self._request("socket", str(family.value))
        made = socket.socket(fileno=descriptor)
        made.set_inheritable(False)
        made.setblocking(False)
        return made

    async def mount_overlay(self, lower: Path, layer: Path, target: Path) -> None:
        """Show `lower` at `target`, with all writes going to `layer`. Raises OSError."""
        layers = {"lowerdir": lower, "upperdir": layer / "upper", "workdir": layer / "work"}
        for folder in (*layers.values(), target):
            folder.mkdir(parents=True, exist_ok=True)
        if any(set(str(path)) & set(",:\\") for path in layers.values()):
            raise OSError("a path contains a separator of the mount options")
        options = ",".join(f"{name}={path}" for name, path in layers.items())
        await self._request("overlay", str(target), f"{options},userxattr")

    async def aclose(self) -> None:
        anyio.notify_closing(self._control)
        self._control.close()
        await self._children.stop(self.process)

    async def _request(self, *words: str) -> list[int]:
        async with self._lock:
            self._control.send(os.fsencode("\0".join(words)))
            with anyio.CancelScope(shield=True):  # an unread answer would be taken for the next one
                try:
                    await anyio.wait_readable(self._control)
                except anyio.ClosedResourceError:
                    raise OSError("the sandbox has closed") from None
            answer, descriptors = linux.receive(self._control)
        if answer != b"ok":
            raise OSError(answer.decode(errors="replace") or "the sandbox's holder process has died")
        return list(descriptors)

    async def _probe(self) -> None:
        """Use every feature that a command needs, since a system may refuse any one of them."""
        await anyio.wait_readable(self._control)
        if not (pid := self._control.recv(32)):
            assert self.process.stderr
            raise _refused(b"".join([chunk async for chunk in self.process.stderr]))
        self.pid = int(pid)
        view: list[linux.Argument] = ["--ro-bind-fd", Path("/"), "/", "--proc", "/proc", "--dev", "/dev"]
        with ExitStack() as descriptors:
            words = linux.opened([*self.launcher(), *view, "--seccomp", linux.seccomp_filter()], descriptors)
            argv = [*map(str, words), "/bin/sh", "-c", ":"]
            passed = [word for word in words if isinstance(word, int)]
            done = await anyio.run_process(argv, stdin=DEVNULL, cwd="/", env={}, pass_fds=passed, check=False)
        if done.returncode:
            raise _refused(done.stderr)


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
