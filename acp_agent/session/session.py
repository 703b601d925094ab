"""A session as front ends see it.

This module is on the way to the `session/new` answer, so it holds only what that answer needs.
The rest is the Runtime, which loads in the background.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import anyio

from acp_agent.config.home import Home, SetupError
from acp_agent.config.loading import Config
from acp_agent.loop.thinking import THINKING_LEVELS, ThinkingLevel
from acp_agent.permissions.modes import MODES, Mode
from acp_agent.providers.registry import Providers
from acp_agent.session.inbox import Inbox, Prompt
from acp_agent.store.sessions import SessionInfo
from acp_agent.store.store import Store

if TYPE_CHECKING:
    from acp_agent.loop.outcomes import Outcome
    from acp_agent.session.frontend import Frontend
    from acp_agent.session.runtime import Runtime

log = logging.getLogger(__name__)

_NO_MODEL = (
    "No model is set up. Run `acp-agent setup`, or set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, "
    "or set ACP_AGENT_MODEL to a local model such as ollama/qwen3."
)


class NoKey(Exception):
    """There is no model to talk to, or no key for it."""


class BadInput(Exception):
    """A prompt or a choice that cannot be taken."""


class Host(NamedTuple):
    """What all the sessions of one process share."""

    home: Home
    store: Store
    environ: Mapping[str, str]


class Place(NamedTuple):
    """Where a session works, and what its client brings to it."""

    cwd: Path
    additional_directories: tuple[Path, ...] = ()
    mcp_servers: Sequence[Any] = ()
    system_prompt: str | None = None


def make_providers(config: Config, home: Home, environ: Mapping[str, str]) -> Providers:
    settings = config.settings
    return Providers(
        settings.providers,
        environ=environ,
        stored_key=lambda provider: home.stored_keys().get(provider),
        model=settings.model,
        budgets=settings.thinking_budgets,
        retry=settings.retry,
    )


def require_key(providers: Providers, problems: Sequence[str] = ()) -> str:
    """The starting model, if it can be talked to. If not, one of the settings' `problems` may be the cause."""
    model = providers.starting_model or ""
    if advice := providers.missing_key(model) if model else _NO_MODEL:
        raise NoKey("\n".join([*problems, advice]))
    return model


async def delete_session(host: Host, session_id: str) -> None:
    from acp_agent.workspace.checkpoints.pruning import delete_checkpoints

    host.store.delete(session_id)
    await anyio.to_thread.run_sync(delete_checkpoints, host.home.data_dir, session_id)


class Session:
    def __init__(self, host: Host, place: Place, config: Config, providers: Providers, info: SessionInfo) -> None:
        self.id = info.id
        self.host = host
        self.place = place
        self.config = config
        self.settings = config.settings
        self.providers = providers
        self.model = info.model or providers.starting_model or ""
        self.mode: Mode = info.mode if info.mode in MODES else self.settings.mode
        self.thinking: ThinkingLevel = info.thinking if info.thinking in THINKING_LEVELS else self.settings.thinking
        self.inbox = Inbox()
        self._runtime: Runtime | Exception | None = None
        self._loaded = anyio.Event()
        self._closing = anyio.Event()
        self._closed = anyio.Event()

    @classmethod
    def create(cls, host: Host, place: Place, config: Config) -> Session:
        providers = make_providers(config, host.home, host.environ)
        model, settings = require_key(providers, config.problems), config.settings
        info = host.store.create(
            place.cwd, place.additional_directories, model=model, mode=settings.mode, thinking=settings.thinking
        )
        return cls(host, place, config, providers, info)

    @classmethod
    def open(cls, host: Host, place: Place, config: Config, session_id: str) -> Session:
        """A stored session, with the model, mode and thinking level that it had. It opens without a key."""
        info = host.store.get(session_id)
        if info.cwd.is_dir() and not info.cwd.samefile(place.cwd):
            raise BadInput(f"This session belongs to {info.cwd}. Open it from there.")
        if (info.cwd, info.additional_directories) != (place.cwd, place.additional_directories):
            host.store.update(session_id, cwd=place.cwd, additional_directories=place.additional_directories)
        return cls(host, place, config, make_providers(config, host.home, host.environ), info)

    async def serve(self, make_frontend: Callable[[], Frontend]) -> None:
        """The session's life: run it as a task, which ends at `close` or when it is cancelled."""
        try:
            await anyio.lowlevel.checkpoint()  # the answer to `session/new` leaves before the import takes the GIL
            await anyio.to_thread.run_sync(import_module, "acp_agent.session.runtime", abandon_on_cancel=True)
            from acp_agent.session.runtime import open_runtime

            async with open_runtime(self, make_frontend()) as self._runtime:
                self._loaded.set()
                await self._closing.wait()
        except Exception as error:
            log.exception("The session failed")
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self._runtime = error
        finally:
            self.inbox.cancel()
            self.host.store.forget(self.id)
            self._loaded.set()
            self._closed.set()

    async def runtime(self) -> Runtime:
        if not self._loaded.is_set():
            await self._loaded.wait()
        if self._runtime is None or isinstance(self._runtime, Exception):
            raise SetupError(f"The session cannot go on: {self._runtime or 'it was closed'}")
        return self._runtime

    def prompt(self, blocks: list[dict[str, Any]]) -> Awaitable[Outcome | None]:
        """Answer a prompt of ACP content blocks; None if it was cancelled. No blocks resume a paused run."""

        async def perform(prompt: Prompt) -> Outcome:
            return await (await self.runtime()).perform(prompt)

        return self.inbox.submit(Prompt(blocks), perform)

    def choose(self, option: str, value: str) -> None:
        """Set "mode", "model" or "thinking". It holds from the next model request or tool call."""
        model, mode, thinking = self.model, self.mode, self.thinking
        if option == "model":
            try:
                self.providers.check(value)
            except ValueError as error:
                raise BadInput(str(error)) from None
            model = value
        elif option == "mode":
            mode = cast(Mode, _one_of(list(MODES), value, "mode"))
        elif _one_of(["mode", "model", "thinking"], option, "option"):
            thinking = cast(ThinkingLevel, _one_of(THINKING_LEVELS, value, "thinking level"))
        self.host.store.update(self.id, model=model, mode=mode, thinking=thinking)
        self.model, self.mode, self.thinking = model, mode, thinking

    async def close(self) -> None:
        self.inbox.cancel()
        await self.inbox.wait_until_idle()
        self._closing.set()
        await self._closed.wait()


def _one_of(choices: Sequence[str], value: str, noun: str) -> str:
    if value not in choices:
        raise BadInput(f"There is no {noun} {value!r}. Use one of {', '.join(choices)}.")
    return value
