"""Reserves the process's stdin and stdout for the protocol."""

import os
import select
import stat
import sys

import anyio

_READ_SIZE = 256 * 1024


class Stdio:
    """A call that could block runs in a thread, which works alike on pipes, sockets, files and Windows.

    A thread costs more than the call, so a pipe or socket that is known to be ready is used directly. The descriptors
    stay blocking, since other processes may share that flag.
    """

    def __init__(self) -> None:
        # The copies are not inherited. What a library or a child prints goes to stderr, and stdin is empty.
        self._input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        if sys.platform == "win32":
            import msvcrt

            msvcrt.setmode(self._input, os.O_BINARY)
            msvcrt.setmode(self._output, os.O_BINARY)
        else:
            os.set_blocking(self._input, True)
            os.set_blocking(self._output, True)
        self._polls_input, self._polls_output = _can_poll(self._input), _can_poll(self._output)
        self._threads = anyio.CapacityLimiter(2)  # its own, so that busy tools cannot starve the connection

    async def receive(self) -> bytes:
        """Empty at the end of the input."""
        if self._polls_input:
            await anyio.wait_readable(self._input)
            return os.read(self._input, _READ_SIZE)
        return await anyio.to_thread.run_sync(
            os.read, self._input, _READ_SIZE, abandon_on_cancel=True, limiter=self._threads
        )

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        if sys.platform != "win32" and self._polls_output:
            while rest and select.select([], [self._output], [], 0)[1]:
                rest = rest[os.write(self._output, rest[: select.PIPE_BUF]) :]  # this much never blocks
        if rest:
            await anyio.to_thread.run_sync(self._write, rest, abandon_on_cancel=True, limiter=self._threads)

    def _write(self, rest: memoryview) -> None:
        while rest:
            rest = rest[os.write(self._output, rest) :]


def _can_poll(descriptor: int) -> bool:
    return sys.platform != "win32" and stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)
