"""The embedding API: a session as a library."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

import anyio

from acp_agent.config.home import Home, SetupError
from acp_agent.config.loading import load_config
from acp_agent.config.settings import Settings
from acp_agent.loop.events import LoopEvent
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.model import StreamFunction
from acp_agent.loop.outcomes import AwaitingApproval, Cancelled, Outcome
from acp_agent.loop.tools import Tool
from acp_agent.permissions.approver import Answer, ApprovalRequest, Approver
from acp_agent.permissions.settings import Mode
from acp_agent.plugins.plugin import check_tool
from acp_agent.session.base import BadInput, Services, SessionSpec
from acp_agent.session.events import FinalText, SessionEvent
from acp_agent.session.frontend import Frontend, PlanAnswer
from acp_agent.session.session import NoKey, Session
from acp_agent.settings_schema import validate
from acp_agent.store.database import StoreError
from acp_agent.store.store import Store

log = logging.getLogger(__name__)

_OWN_MODEL = "custom/model"


class AgentError(Exception):
    """The agent cannot start, or cannot take this request. The message says what to do."""


@dataclass(frozen=True, slots=True)
class Result:
    """What `Agent.run` and `Agent.resume` return."""

    outcome: Outcome
    text: str  # the agent's answer: what it said last, after its earlier summary if a gate sent it back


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
        folder = Path(os.path.abspath(cwd))
        self._spec = SessionSpec(folder, system_prompt=system_prompt, tools=[*tools], hooks=[*hooks], stream=stream)
        self._flags: dict[str, Any] = {"generate_titles": False, **deepcopy(dict(settings or {})), "mode": mode}
        if model or stream:
            self._flags["model"] = model or _OWN_MODEL
        if builtin_tools is not True:
            self._flags["tools"] = [*(builtin_tools or ()), *(tool.name for tool in tools)]
        validate(Settings, self._flags)  # in code, a wrong setting is a bug and not a thing to skip
        self._home, self._session_id = home, session_id
        self._frontend = ProgramFrontend(approver, on_event)
        self._session: Session | None = None
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._session:
            raise AgentError("This agent is already open.")
        async with AsyncExitStack() as exits:
            with _as_agent_error():
                session = self._make_session(exits)
                await exits.enter_async_context(serving(session, self._frontend))
            session.announce()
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
        return await self._result(self._opened().prompt([{"type": "text", "text": prompt}]))

    async def resume(self, decision: Literal["allow", "always", "reject"]) -> Result:
        """Carry on from AwaitingApproval. If the proposal has changed meanwhile, it needs approval anew."""
        if decision not in ("allow", "always", "reject"):
            raise ValueError('the decision is "allow", "always" or "reject"')
        session = self._opened()
        with _as_agent_error():
            paused = session.awaiting()
        if not isinstance(paused, AwaitingApproval):
            raise AgentError("No call awaits approval.")
        if decision == "reject":
            return await self._result(session.reject(paused))
        self._frontend.approved = paused, decision
        try:
            return await self._result(session.prompt([]))
        finally:
            self._frontend.approved = None

    def cancel(self) -> None:
        """End the run in progress, which returns Cancelled. Call it on the agent's event loop."""
        if self._session:
            self._session.inbox.cancel()

    async def _result(self, answer: Awaitable[Outcome | None]) -> Result:
        self._frontend.answer.text = ""
        with _as_agent_error():
            outcome = await answer
        return Result(outcome or Cancelled(), self._frontend.answer.text)

    def _opened(self) -> Session:
        if self._session is None:
            raise AgentError("Use the agent inside `async with Agent(...) as agent:`.")
        return self._session

    def _make_session(self, exits: AsyncExitStack) -> Session:
        spec = self._spec
        if not spec.cwd.is_dir():
            raise AgentError(f"{spec.cwd} is not a folder.")
        folder = self._home or exits.enter_context(TemporaryDirectory(prefix="acp-agent-", ignore_cleanup_errors=True))
        home = Home({"ACP_AGENT_HOME": os.fspath(folder)})
        services = Services(home, exits.enter_context(closing(Store(home.sessions_file))), dict(os.environ))
        config = load_config(home, spec.cwd, services.environ, self._flags)
        if not self._session_id:
            return Session.create(services, spec, config)
        info = services.store.get(self._session_id)
        session = Session.open(services, spec, config, info, model=self._flags.get("model"))
        session.mode = config.settings.mode
        return session


class ProgramFrontend(Frontend):
    """An embedding program as a session's front end."""

    def __init__(self, approver: Approver | None, on_event: Callable[[LoopEvent], object] | None) -> None:
        self.answer = FinalText()
        self.approved: tuple[AwaitingApproval, Answer] | None = None
        self.can_ask = approver is not None
        self._approver = approver
        self._on_event = on_event

    async def approver(self, request: ApprovalRequest, /) -> Answer:
        if self.approved and self.approved[0].call.id == request.call.id:
            (paused, answer), self.approved = self.approved, None
            # A yes holds only for what was shown: the file may have changed during the pause.
            if paused.proposal in (request.proposal, request.as_stored):
                return answer
            if self._approver is None:
                return "defer"
        return await self._approver(request) if self._approver else "unattended"

    async def approve_plan(self, request: ApprovalRequest) -> PlanAnswer:
        answer = await self._approver(request) if self._approver else "defer"
        if answer in ("allow", "always"):
            return "approve"
        return "defer" if answer == "defer" else "cancel"

    def show(self, event: SessionEvent) -> None:
        self.answer.on_event(event)
        if self._on_event and isinstance(event, LoopEvent):
            try:
                self._on_event(event)
            except Exception:  # raised into the loop, it could leave a call without its result
                log.exception("on_event raised")


@asynccontextmanager
async def serving(session: Session, frontend: Frontend) -> AsyncIterator[None]:
    """Keeps a session open and ready. A task group would wrap the caller's own exceptions in an ExceptionGroup."""
    task = asyncio.create_task(session.serve(lambda: frontend))
    try:
        await session.ready()
    except BaseException:
        task.cancel()  # `close` would wait for the session to load
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task])
        raise
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await session.close()
            await task


@contextmanager
def _as_agent_error() -> Iterator[None]:
    try:
        yield
    except (SetupError, NoKey, BadInput, StoreError) as error:
        raise AgentError(str(error)) from error
