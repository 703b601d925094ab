"""The embedding API. All that is public here is a promise."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

import anyio

from acp_agent.config.home import Home, SetupError
from acp_agent.config.loading import load_config
from acp_agent.config.settings import Settings
from acp_agent.embedding.frontend import ProgramFrontend
from acp_agent.embedding.rejection import Rejection
from acp_agent.loop.events import LoopEvent, Notice
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.model import StreamFunction
from acp_agent.loop.outcomes import Cancelled, Outcome
from acp_agent.loop.tools import Tool
from acp_agent.permissions.approver import Approver
from acp_agent.permissions.modes import Mode
from acp_agent.plugins.plugin import check_tool
from acp_agent.providers.configuration import provider_of
from acp_agent.providers.registry import Providers
from acp_agent.session.session import BadInput, Host, NoKey, Place, Session, make_providers, require_key
from acp_agent.store.errors import StoreError
from acp_agent.store.store import Store

_OWN_MODEL = "custom/model"


class AgentError(Exception):
    """The agent cannot start, or cannot take this request. The message says what to do."""


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    text: str  # the last thing that the agent said in this run


class Agent:
    """One conversation in one folder. Use it as `async with Agent(folder) as agent:`, on asyncio."""

    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        model: str | None = None,
        mode: Mode = "ask",
        tools: Sequence[Tool] = (),
        builtin_tools: bool | Sequence[str] = True,
        approver: Approver | None = None,
        stream: StreamFunction | None = None,
        hooks: Sequence[Hooks] = (),
        on_event: Callable[[LoopEvent], object] | None = None,
        system_prompt: str | None = None,
        settings: Mapping[str, Any] | None = None,
        home: str | os.PathLike[str] | None = None,
        session_id: str | None = None,
    ) -> None:
        for tool in tools:
            check_tool(tool)
        if isinstance(builtin_tools, str):
            raise TypeError("builtin_tools is True, False or a list of names")
        self._place = Place(Path(os.path.abspath(cwd)), system_prompt=system_prompt)
        self._flags: dict[str, Any] = {"generate_titles": False, **deepcopy(dict(settings or {})), "mode": mode}
        if model or stream:
            self._flags["model"] = model or _OWN_MODEL
        if builtin_tools is not True:
            self._flags["tools"] = [*(builtin_tools or ()), *(tool.name for tool in tools)]
        Settings.model_validate(self._flags)  # in code, a wrong setting is a bug and not a thing to skip
        self._tools, self._hooks, self._stream = list(tools), list(hooks), stream
        self._home, self._session_id = home, session_id
        self._frontend = ProgramFrontend(approver, on_event)
        self._session: Session | None = None
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._session:
            raise AgentError("This agent is already open.")
        async with AsyncExitStack() as exits:
            with _as_agent_error():
                session = self._make_session(self._make_host(exits))
                # Not in a task group, which would wrap the caller's own exceptions in an ExceptionGroup.
                exits.push_async_callback(_close, session, asyncio.create_task(session.serve(lambda: self._frontend)))
                runtime = await session.runtime()
            runtime.addons.embedder_tools, runtime.addons.embedder_hooks = self._tools, self._hooks
            for problem in runtime.problems():
                self._frontend.show(Notice(problem, "warning"))
            self._session, self._exits = session, exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._session = None
        await self._exits.aclose()

    @property
    def session_id(self) -> str:
        """With the same `home`, this opens the conversation again, also in another process."""
        return self._opened().id

    async def run(self, prompt: str) -> Result:
        """Answer a prompt. A model's failure and a cancel are outcomes, not exceptions."""
        if not prompt.strip():
            raise AgentError("The prompt is empty.")
        return await self._send([{"type": "text", "text": prompt}])

    async def resume(self, decision: Literal["allow", "always", "reject"]) -> Result:
        """Carry on from AwaitingApproval. If the proposal has changed meanwhile, it needs approval anew."""
        if decision not in ("allow", "always", "reject"):
            raise ValueError('the decision is "allow", "always" or "reject"')
        session = self._opened()
        with _as_agent_error():
            paused = session.host.store.awaiting(session.id)
        if paused is None:
            raise AgentError("No call awaits approval.")
        hooks = list(self._hooks)
        if decision == "reject":
            ends_run = not session.settings.permissions.continue_after_rejection
            self._hooks.insert(0, Rejection(paused.call.id, ends_run=ends_run))
        else:
            self._frontend.approved = paused, decision
        try:
            return await self._send([])
        finally:
            self._hooks[:], self._frontend.approved = hooks, None

    def cancel(self) -> None:
        """End the run in progress, which returns Cancelled. Call it on the agent's event loop."""
        if self._session:
            self._session.inbox.cancel()

    async def _send(self, blocks: list[dict[str, Any]]) -> Result:
        session = self._opened()
        self._frontend.last_words = ""
        with _as_agent_error():
            outcome = await session.prompt(blocks)
        return Result(outcome or Cancelled(), self._frontend.last_words)

    def _opened(self) -> Session:
        if self._session is None:
            raise AgentError("Use the agent inside `async with Agent(...) as agent:`.")
        return self._session

    def _make_host(self, exits: AsyncExitStack) -> Host:
        if not self._place.cwd.is_dir():
            raise AgentError(f"{self._place.cwd} is not a folder.")
        folder = self._home or exits.enter_context(TemporaryDirectory(prefix="acp-agent-", ignore_cleanup_errors=True))
        home = Home({"ACP_AGENT_HOME": os.fspath(folder)})
        store = Store(home.sessions_file)
        exits.callback(store.close)
        return Host(home, store, dict(os.environ))

    def _make_session(self, host: Host) -> Session:
        place, flags = self._place, self._flags
        config = load_config(host.home, place.cwd, host.environ, flags)
        settings = config.settings
        if self._session_id:
            session = Session.open(host, place, config, self._session_id)
            session.mode, session.model = settings.mode, flags.get("model") or session.model
            self._add_stream(session.providers, session.model)
            return session
        providers = make_providers(config, host.home, host.environ)
        self._add_stream(providers, providers.starting_model or "")
        info = host.store.create(
            place.cwd, model=require_key(providers), mode=settings.mode, thinking=settings.thinking
        )
        return Session(host, place, config, providers, info)

    def _add_stream(self, providers: Providers, model: str) -> None:
        if self._stream:
            providers.register(provider_of(model), self._stream)


async def _close(session: Session, serving: asyncio.Task[None]) -> None:
    with anyio.CancelScope(shield=True):
        await session.close()
        await serving


@contextmanager
def _as_agent_error() -> Iterator[None]:
    try:
        yield
    except (SetupError, NoKey, BadInput, StoreError) as error:
        raise AgentError(str(error)) from error
