"""Asks the person at the terminal. Piped input answers the questions, one line each. Every question blocks."""

import getpass
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from acp_agent.cli.screen import Screen
from acp_agent.session.base import BadInput


class Keyboard:
    def __init__(self, screen: Screen, descriptor: int = 0) -> None:
        self.screen = screen
        self.has_person = os.isatty(descriptor)
        self._descriptor = descriptor

    def line(self, question: str, *, secret: bool = False) -> str | None:
        """None at the end of the input."""
        if secret and self.has_person:
            with suppress(EOFError):
                return getpass.getpass(f"{question} ").strip()
            return None
        if sys.platform != "win32" and self.has_person:
            import termios

            with suppress(termios.error):  # what was typed before a question was shown is no answer to it
                termios.tcflush(self._descriptor, termios.TCIFLUSH)
        self.screen.ask(question)
        typed = self._read_line()
        if typed is None or not self.has_person:  # no Enter was echoed
            self.screen.line()
        return typed

    def choose(self, question: str, options: Mapping[str, str]) -> str:
        """The letter of an option, typed alone or as its label's first word. The end of the input is "n"."""
        listed = "  ".join(f"[{letter}] {label}" for letter, label in options.items())
        words = {label.split()[0].lower(): letter for letter, label in options.items()}
        while True:
            typed = self.line(f"{question} {listed} >")
            letter = "n" if typed is None else words.get(typed.lower(), typed.lower())
            if letter in options:
                return letter

    def ask(self, question: str, check: Callable[[str], str], *, secret: bool = False) -> str:
        """`check` turns the typed text into the answer, or raises BadInput with advice."""
        while True:
            typed = self.line(f"{question}:", secret=secret)
            if typed is None and self.has_person:
                raise KeyboardInterrupt
            try:
                return check(typed or "")
            except BadInput as error:
                if not self.has_person:  # asking again would take the next line, maybe a key, for this answer
                    raise BadInput(f"{error} Nothing was saved.") from None
                self.screen.line(str(error), "yellow")

    def pick(self, noun: str, options: Sequence[tuple[str, str]], *, takes_others: bool = False) -> str:
        """One of (name, remark), by number or name. Enter takes the first."""
        numbered = self.show_numbered(options)

        def check(typed: str) -> str:
            name = numbered.get(typed or "1", typed)
            if name in numbered.values() or (takes_others and name and not name.isdigit()):
                return name
            raise BadInput(f"Give the {noun}'s number or name." if options else f"Give the {noun}'s name.")

        if not options:
            return self.ask(f"{noun.capitalize()} name", check)
        other = ", or any other name" if takes_others else ""
        return self.ask(f"{noun.capitalize()} [{numbered['1']}{other}]", check)

    def show_numbered(self, options: Sequence[tuple[str, str]]) -> dict[str, str]:
        """Lists each (name, remark), and returns the names by their numbers."""
        width = max((len(name) for name, remark in options if remark), default=0)
        for number, (name, remark) in enumerate(options, 1):
            self.screen.write(f"  {number:>2}  {name:<{width}}  ")
            self.screen.write(f"{remark}\n", "dim")
        return {str(number): name for number, (name, _) in enumerate(options, 1)}

    def _read_line(self) -> str | None:
        """Without a buffer, which would take the lines that answer later questions."""
        with suppress(OSError), open(self._descriptor, "rb", buffering=0, closefd=False) as keys:
            if typed := keys.readline():
                return typed.decode("utf-8-sig", "replace").strip()
        return None


class JsonKeyboard(Keyboard):
    """An editor asks for us. A line of JSON starts with a record separator, which `Screen` spells out in other text."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self.has_person = True

    def line(self, question: str, *, secret: bool = False) -> str:
        return self._answer(question=question.removesuffix(":"), secret=secret)

    def pick(self, noun: str, options: Sequence[tuple[str, str]], *, takes_others: bool = False) -> str:
        while True:
            name = self._answer(question=noun.capitalize(), options=options, takesOthers=takes_others)
            if name in dict(options) or (takes_others and name):
                return name

    def tell(self, **members: object) -> None:
        print(f"\x1e{json.dumps(members)}", flush=True)

    def _answer(self, **question: object) -> str:
        self.tell(**question)
        if (answer := self._read_line()) is None:
            raise KeyboardInterrupt
        return answer


def find_keyboard(*, stdin_is_spent: bool) -> Keyboard | None:
    """The keyboard of a person who can see the questions that `run` asks on stderr."""
    if not os.isatty(2):
        return None
    screen = Screen(sys.stderr)
    if os.isatty(0):
        return Keyboard(screen)
    if stdin_is_spent:
        with suppress(OSError):
            return Keyboard(screen, os.open("CONIN$" if sys.platform == "win32" else "/dev/tty", os.O_RDONLY))
    return None
