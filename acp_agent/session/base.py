"""What every part of a session may know: its folders, settings, store and inbox, and the user's choices."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import anyio
from anyio.abc import TaskGroup

from acp_agent.config.home import Home
from acp_agent.config.loading import Config
from acp_agent.loop.thinking import THINKING_LEVELS, ThinkingLevel
from acp_agent.permissions.settings import MODES, NARROWEST_FIRST, Mode
from acp_agent.providers.registry import Providers
from acp_agent.session.inbox import Inbox
from acp_agent.store.sessions import SessionInfo
from acp_agent.store.store import Store

if TYPE_CHECKING:
    from acp_agent.loop.hooks import Hooks
    from acp_agent.loop.model import StreamFunction
    from acp_agent.loop.tools import Tool
    from acp_agent.workspace.files.editor import EditorState

Choice = TypeVar("Choice", bound=str)


class BadInput(Exception):
    """A prompt or a choice that cannot be used. The message says why."""


class PromptTooLong(BadInput):
    """No compaction could make room for it."""


class Services(NamedTuple):
    """What all the sessions of one process share."""

    home: Home
    store: Store
    environ: Mapping[str, str]


class SessionSpec(NamedTuple):
    """Where a session works, and what the editor or the embedding program adds to it."""

    cwd: Path
    additional_directories: tuple[Path, ...] = ()
    mcp_servers: Sequence[Any] = ()
    system_prompt: str | None = None
    tools: Sequence[Tool] = ()
    hooks: Sequence[Hooks] = ()
    stream: StreamFunction | None = None  # serves the provider of the session's model
    keeps_review: bool = False  # what it changes is pending until the user keeps or rejects it
    editor: EditorState | None = None
    long_cache: bool = False  # its user may pause for longer than five minutes


class SessionBase:
    tasks: TaskGroup  # for work that ends with the session; set once it is served

    def __init__(
        self, services: Services, spec: SessionSpec, config: Config, providers: Providers, info: SessionInfo
    ) -> None:
        self.id = info.id
        self.home, self.store, self.environ = services
        self.spec = spec
        self.config = config
        self.settings = config.settings
        self.providers = providers
        self.model = info.model or providers.starting_model or ""
        self.mode: Mode = info.mode if info.mode in MODES else self.settings.mode
        self.thinking: ThinkingLevel = info.thinking if info.thinking in THINKING_LEVELS else self.settings.thinking
        self.inbox = Inbox(self.store, self.id)
        self.stored_mode = info.mode  # as this process last read or wrote it

    def choose(self, option: str, value: str) -> None:
        """Set "mode", "model" or "thinking". It holds from the next model request or tool call."""
        if _one_of(["mode", "model", "thinking"], option, "option") == "model":
            try:
                self.providers.check(value)
            except ValueError as error:
                raise BadInput(str(error)) from None
            self.model = value
        elif option == "thinking":
            self.thinking = _one_of(THINKING_LEVELS, value, "thinking level")
        else:  # the mode is stored only here, or another choice would undo what another window chose
            self.mode = self.stored_mode = _one_of(list(MODES), value, "mode")
            self.store.update(self.id, mode=self.mode)
        self.store.update(self.id, model=self.model, thinking=self.thinking)

    def take_narrower_mode(self, stored: str | None, known: str | None) -> bool:
        """Whether another window has narrowed the mode, which then holds here too. A wider one stays its own.

        `known` is the `stored_mode` from before the store was read, since the user may have chosen here meanwhile.
        """
        before = self.mode
        if stored != known == self.stored_mode and stored in MODES:
            self.stored_mode = stored
            self.mode = min(stored, self.mode, key=NARROWEST_FIRST.index)
        return self.mode != before

    def in_background(self, work: Callable[..., Awaitable[object]], *arguments: Any) -> anyio.Event:
        """Run work whose failure is only logged. The event is set when it has ended."""

        async def logged() -> None:
            try:
                await work(*arguments)
            except Exception:
                logging.getLogger(__name__).exception("Background work failed")
            finally:
                ended.set()

        ended = anyio.Event()
        self.tasks.start_soon(logged)
        return ended


def _one_of(choices: Sequence[Choice], value: str, noun: str) -> Choice:
    if value not in choices:
        raise BadInput(f"There is no {noun} {value!r}. Use one of {', '.join(choices)}.")
    return cast(Choice, value)
