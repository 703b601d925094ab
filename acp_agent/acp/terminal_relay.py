"""Runs in the editor's terminal, and stands for one command there: it has that command's output and exit code.

It is run as a script, so it imports only the standard library. Over the Unix socket that is its argument, it sends
the terminal's environment as a line of JSON. The agent sends what is to be displayed, a NUL, and the exit code's byte.
"""

import json
import os
import socket
import sys
from contextlib import suppress


def _relay() -> int:
    # With the agent gone there is nobody to tell, and a traceback would only clutter the terminal.
    with suppress(OSError, IndexError, KeyboardInterrupt), socket.socket(socket.AddressFamily["AF_UNIX"]) as agent:
        agent.connect(sys.argv[1])
        agent.sendall(json.dumps(dict(os.environ)).encode() + b"\n")
        while data := agent.recv(1 << 16):
            shown, has_ended, code = data.partition(b"\0")
            sys.stdout.buffer.write(shown)
            sys.stdout.buffer.flush()
            if has_ended:
                return (code or agent.recv(1))[0]
    return 1


if __name__ == "__main__":
    sys.exit(_relay())
