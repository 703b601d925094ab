"""Keeps what plugins print out of stdout, which belongs to the protocol or to the embedding program.

Python has one `sys.stdout`, so this is the one piece of process-wide state. It is set only once a plugin
runs, and passes on what anyone else writes.
"""

import sys
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any

_on_print: ContextVar[Callable[[str], None]] = ContextVar("on_print")


class _RedirectingStream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        on_print = _on_print.get(None)
        if on_print is None:
            return int(self._stream.write(text))
        on_print(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def context_for(on_print: Callable[[str], None]) -> Context:
    """A fresh context. What is printed in it, or in the tasks that it starts, goes to `on_print`."""
    if sys.stdout is not None and not isinstance(sys.stdout, _RedirectingStream):
        sys.stdout = _RedirectingStream(sys.stdout)
    context = Context()
    context.run(_on_print.set, on_print)
    return context
