"""Lines typed by the user."""

import os
import sys
from contextlib import suppress

import anyio


class Keyboard:
    def __init__(self, descriptor: int = 0) -> None:
        self._descriptor = descriptor
        self.is_terminal = os.isatty(descriptor)

    def forget_typeahead(self) -> None:
        """What was typed before a question was shown is no answer to it."""
        if sys.platform != "win32" and self.is_terminal:
            import termios

            with suppress(termios.error):
                termios.tcflush(self._descriptor, termios.TCIFLUSH)

    async def line(self) -> str | None:
        """None at the end of the input."""
        return await anyio.to_thread.run_sync(self._read_line, abandon_on_cancel=True)

    def _read_line(self) -> str | None:
        typed = bytearray()
        with suppress(OSError):
            while not typed.endswith(b"\n") and (byte := os.read(self._descriptor, 1)):
                typed += byte
        return typed.decode(errors="replace").strip() if typed else None


def find_keyboard(*, stdin_is_spent: bool) -> Keyboard | None:
    """The keyboard of a person who can see our questions."""
    if not os.isatty(2):
        return None
    if os.isatty(0):
        return Keyboard()
    if stdin_is_spent:
        with suppress(OSError):
            return Keyboard(os.open("CONIN$" if sys.platform == "win32" else "/dev/tty", os.O_RDONLY))
    return None
