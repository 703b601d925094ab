"""Questions for `setup`. Piped input answers them one line each."""

import getpass
import sys
from collections.abc import Callable, Sequence

from acp_agent.cli.screen import Screen
from acp_agent.session.base import BadInput


class Questions:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.is_terminal = sys.stdin.isatty()

    def ask(self, question: str, check: Callable[[str], str], *, secret: bool = False) -> str:
        """`check` turns the typed text into the answer, or raises ValueError with advice."""
        while True:
            try:
                return check(self._line(f"{question}:", secret).strip())
            except ValueError as error:
                if not self.is_terminal:  # asking again would take the next line, maybe a key, for this answer
                    raise BadInput(f"{error} Nothing was saved.") from None
                self._screen.line(str(error), "yellow")
            except EOFError:
                raise KeyboardInterrupt from None

    def pick(self, noun: str, options: Sequence[tuple[str, str]], *, takes_others: bool = False) -> str:
        """One of (name, remark), by number or name. Enter takes the first."""
        names = [name for name, _ in options]
        numbered = {str(number): name for number, name in enumerate(names, 1)}
        for number, (name, remark) in enumerate(options, 1):
            self._screen.write(f"  {number:>2}  {name:<{max(map(len, names))}}  ")
            self._screen.write(f"{remark}\n", "dim")

        def check(typed: str) -> str:
            name = numbered.get(typed or "1", typed)
            if name in names or (takes_others and name and not name.isdigit()):
                return name
            raise ValueError(f"Give the {noun}'s number or name." if names else f"Give the {noun}'s name.")

        other = ", or any other name" if takes_others else ""
        return self.ask(f"{noun.capitalize()} [{names[0]}{other}]" if names else f"{noun.capitalize()} name", check)

    def _line(self, question: str, secret: bool) -> str:
        if not self.is_terminal:
            self._screen.line(question, "bold")
            return sys.stdin.readline()
        if secret:
            return getpass.getpass(f"{question} ")
        self._screen.ask(question)
        return input()
