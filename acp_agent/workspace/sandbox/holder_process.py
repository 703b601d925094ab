"""Keeps a session's network and mount namespaces alive. It runs as a script, so it imports only the standard library.

Its stdin is a socket, and it exits when the agent closes that. Each request is one packet of NUL-separated words:

    socket FAMILY           the answer carries a new TCP socket that belongs to the private network
    overlay TARGET OPTIONS  mounts an overlay file system

The answer is "ok" or an error message. Before the first request, it sends its pid.
"""

import os
import socket
import sys

if sys.platform == "linux":

    def _mount_overlay(target: bytes, options: bytes) -> None:
        import ctypes  # bubblewrap can mount overlays only since 0.11, which many systems lack

        libc = ctypes.CDLL(None, use_errno=True)
        if libc.mount(b"overlay", target, b"overlay", ctypes.c_ulong(0), options):
            raise OSError(os.strerror(ctypes.get_errno()))

    def _serve(agent: socket.socket) -> None:
        agent.send(b"%d" % os.getpid())
        while request := agent.recv(1 << 16):
            verb, *words = request.split(b"\0")
            try:
                if verb == b"socket":
                    with socket.socket(int(words[0])) as made:
                        socket.send_fds(agent, [b"ok"], [made.fileno()])
                else:
                    _mount_overlay(*words)
                    agent.send(b"ok")
            except (OSError, ImportError) as error:
                agent.send(f"failed: {error}".encode())

    if __name__ == "__main__":
        _serve(socket.socket(fileno=0))
