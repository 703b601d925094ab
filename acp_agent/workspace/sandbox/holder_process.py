"""Keeps a session's network and mount namespaces alive. It runs as a script, so it imports only the standard library.

Its stdin is a socket, and it exits when the agent closes that. Each request is one packet of NUL-separated words:

    socket FAMILY              the answer carries a new TCP socket that belongs to the private network
    mount TYPE TARGET OPTIONS  mounts a file system

The answer is "ok" or an error message. Before the first request, it sends its pid.

With arguments, it starts one command in those namespaces instead, and hides more files than bubblewrap quickly can.
"""

import os
import signal
import socket
import sys
from contextlib import suppress

_NEW_MOUNT_NAMESPACE, _READ_ONLY, _REMOUNT, _BIND = 0x20000, 1, 32, 4096
_LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount must repeat

if sys.platform == "linux":
    with suppress(ImportError):  # without it, only `_call` fails
        import ctypes

        _LIBC = ctypes.CDLL(None, use_errno=True)

    def _call(name: str, *arguments: bytes | int | None) -> None:
        if getattr(_LIBC, name)(*(ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments)):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _launch(holder: bytes, empty: bytes, descriptor: bytes, *argv: bytes) -> None:
        for kind in ("user", "net", "mnt"):
            _call("setns", os.open(f"/proc/{int(holder)}/ns/{kind}", os.O_RDONLY), 0)
        _call("unshare", _NEW_MOUNT_NAMESPACE)
        _call("mount", empty, empty, None, _BIND, None)
        locked = os.statvfs(empty).f_flag & _LOCKED_FLAGS
        _call("mount", None, empty, None, _REMOUNT | _BIND | _READ_ONLY | locked, None)
        with open(int(descriptor), "rb") as names:
            for name in names.read().split(b"\0"):
                with suppress(FileNotFoundError):
                    _call("mount", empty, name, None, _BIND, None)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and sets LC_CTYPE
        os.execve(argv[0], argv, {name: text for name, text in os.environ.items() if name[:3] not in ("LC_", "LD_")})

    def _serve(agent: socket.socket) -> None:
        agent.send(b"%d" % os.getpid())
        while request := agent.recv(1 << 16):
            verb, *words = request.split(b"\0")
            try:
                if verb == b"socket":
                    with socket.socket(int(words[0])) as made:
                        socket.send_fds(agent, [b"ok"], [made.fileno()])
                else:  # bubblewrap can mount overlays only since 0.11, which many systems lack
                    _call("mount", words[0], words[1], words[0], 0, words[2])
                    agent.send(b"ok")
            except (OSError, NameError) as error:
                agent.send(f"failed: {error}".encode())

    if __name__ == "__main__" and sys.argv[1:]:
        _launch(*map(os.fsencode, sys.argv[1:]))
    elif __name__ == "__main__":
        _serve(socket.socket(fileno=0))
