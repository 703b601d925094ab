"""Takes the process's stdin and stdout for the protocol alone."""

import os
import sys

import anyio

_READ_SIZE = 256 * 1024


class Stdio:
    """Blocking calls in threads, which work alike on pipes, sockets, files and Windows."""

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
        self._threads = anyio.CapacityLimiter(2)  # its own, so that busy tools cannot starve the connection

    async def receive(self) -> bytes:
        """Empty at the end of the input."""
        return await anyio.to_thread.run_sync(
            os.read, self._input, _READ_SIZE, abandon_on_cancel=True, limiter=self._threads
        )

    async def send(self, data: bytes) -> None:
        await anyio.to_thread.run_sync(self._write, data, abandon_on_cancel=True, limiter=self._threads)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._output, rest) :]
