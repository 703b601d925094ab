"""Lines typed by the user."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

import anyio

from acp_agent.cli.screen import Screen


class Keyboard:
    def __init__(self, descriptor: int = 0) -> None:
        self._descriptor = descriptor
        self._is_terminal = os.isatty(descriptor)

    async def choose(self, screen: Screen, question: str, options: Mapping[str, str]) -> str:
        """The letter of an option, typed alone or as its label's first word. The end of the input is "n"."""
        listed = "  ".join(f"[{letter}] {label}" for letter, label in options.items())
        words = {label.split()[0].lower(): letter for letter, label in options.items()}
        while True:
            typed = await self.ask(screen, f"{question} {listed} >")
            letter = "n" if typed is None else words.get(typed.lower(), typed.lower())
            if letter in options:
                return letter

    async def ask(self, screen: Screen, question: str) -> str | None:
        """None at the end of the input."""
        self._forget_typeahead()
        screen.ask(question)
        typed = await anyio.to_thread.run_sync(self._read_line, abandon_on_cancel=True)
        if typed is None or not self._is_terminal:  # nothing was echoed
            screen.line(typed or "")
        return typed

    def _forget_typeahead(self) -> None:
        """What was typed before a question was shown is no answer to it."""
        if sys.platform != "win32" and self._is_terminal:
            import termios

            with suppress(termios.error):
                termios.tcflush(self._descriptor, termios.TCIFLUSH)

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
