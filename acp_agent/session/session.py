"""A session as front ends see it.

The answer to `session/new` waits for this module, so it imports little. The parts that do the work
are in the Runtime, which loads in the background.
"""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from acp_agent.config.home import Home, SetupError
from acp_agent.config.loading import Config
from acp_agent.json_values import present
from acp_agent.providers.registry import Providers, provider_of
from acp_agent.session.base import BadInput, Services, SessionBase, SessionSpec
from acp_agent.session.inbox import Prompt, Rejection
from acp_agent.store.database import StoreError
from acp_agent.store.rewinds import MAX_PROMPTS
from acp_agent.store.sessions import SessionInfo

if TYPE_CHECKING:
    from acp_agent.changes.review.review import ProjectReview
    from acp_agent.loop.events import LoopEvent
    from acp_agent.loop.outcomes import AwaitingApproval, Outcome
    from acp_agent.session.frontend import Frontend
    from acp_agent.session.runtime import Runtime
    from acp_agent.session.state import Plan

log = logging.getLogger(__name__)

_NO_MODEL = (
    "No model is set up. Run `acp-agent setup`, or set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, "
    "or set ACP_AGENT_MODEL to a local model such as ollama/qwen3."
)
_ANSWERED_AT_ONCE = (("status", ""), ("help", ""), ("jobs", ""))  # they change nothing, so they need not wait for a run


class NoKey(Exception):
    """There is no model to talk to, or no key for it."""


class Session(SessionBase):
    """Make one with `create` or `open`, and run `serve` as a task. Await `ready` before all but `prompt`."""

    def __init__(
        self, services: Services, spec: SessionSpec, config: Config, providers: Providers, info: SessionInfo
    ) -> None:
        super().__init__(services, spec, config, providers, info)
        if spec.stream:
            providers.register(provider_of(self.model), spec.stream)
        self._runtime_or_error: Runtime | Exception | None = None
        self._loaded = anyio.Event()
        self._closing = anyio.Event()
        self._closed = anyio.Event()

    @classmethod
    def create(cls, services: Services, spec: SessionSpec, config: Config, *, session_id: str | None = None) -> Session:
        providers = make_providers(config, services.home, services.environ, spec.long_cache)
        model = providers.starting_model if spec.stream else require_key(providers, config.problems)
        create = partial(services.store.create, spec.cwd, spec.additional_directories, session_id=session_id)
        info = create(model=model or "", mode=config.settings.mode, thinking=config.settings.thinking)
        return cls(services, spec, config, providers, info)

    @classmethod
    def open(
        cls, services: Services, spec: SessionSpec, config: Config, info: SessionInfo, *, model: str | None = None
    ) -> Session:
        """A stored session, with its mode, its thinking level and by default its model. It opens without a key."""
        if info.cwd.is_dir() and not info.cwd.samefile(spec.cwd):
            raise BadInput(f"This session belongs to {info.cwd}. Open it from there.")
        if (info.cwd, info.additional_directories) != (spec.cwd, spec.additional_directories):
            from acp_agent.changes.pruning import move_checkpoints

            if not info.cwd.is_dir():
                move_checkpoints(services.home.data_dir, info.id, info.cwd, spec.cwd)
            services.store.update(info.id, cwd=spec.cwd, additional_directories=spec.additional_directories)
        providers = make_providers(config, services.home, services.environ, spec.long_cache)
        return cls(services, spec, config, providers, info._replace(model=model or info.model))

    async def serve(self, make_frontend: Callable[[], Frontend]) -> None:
        """Keep the session open until `close` is called or this task is cancelled."""
        try:
            await anyio.lowlevel.checkpoint()  # the answer to `session/new` leaves before the import takes the GIL
            await anyio.to_thread.run_sync(import_module, "acp_agent.session.runtime", abandon_on_cancel=True)
            from acp_agent.session.runtime import Runtime

            async with anyio.create_task_group() as self.tasks:
                runtime = Runtime(self, make_frontend())
                try:
                    await runtime.start()
                    self._runtime_or_error = runtime
                    self._loaded.set()
                    await self._closing.wait()
                finally:
                    with anyio.CancelScope(shield=True):
                        await runtime.aclose()
                    self.tasks.cancel_scope.cancel()
        except Exception as error:
            log.exception("The session failed")
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self._runtime_or_error = error
        finally:
            self.inbox.cancel()
            await self.saved()
            self.store.forget(self.id)
            self._loaded.set()
            self._closed.set()

    async def ready(self) -> None:
        """Wait until the session has loaded. Raises SetupError if it could not."""
        if not self._loaded.is_set():
            await self._loaded.wait()
        _ = self._runtime

    def prompt(self, blocks: list[dict[str, Any]], message_id: str | None = None) -> Awaitable[Outcome | None]:
        """Answer a prompt of ACP content blocks; None if it was cancelled. No blocks resume the last run."""
        prompt = Prompt(blocks, id=message_id or os.urandom(12).hex())
        if self.inbox.busy and prompt.command in _ANSWERED_AT_ONCE and self._runtime_or_error:
            return self._runtime.dispatch(prompt)
        return self.inbox.submit(prompt, self._answer)

    def reject(self, paused: AwaitingApproval, *, end_run: bool = False) -> Awaitable[Outcome | None]:
        """Resume a paused run with a no. The run then ends, unless `continue_after_rejection` is set."""
        ends_run = end_run or not self.settings.permissions.continue_after_rejection
        return self.inbox.submit(Prompt([], Rejection(paused.call.id, ends_run)), self._answer)

    def awaiting(self) -> AwaitingApproval | Plan | None:
        """The paused call or the plan that waits for the user's decision."""
        plan = self._runtime.conversation.state.plan
        return self.store.awaiting(self.id) or (plan if plan and plan.stage == "held" else None)

    def edit_plan(self) -> None:
        """Take the next prompt as what should change in the waiting plan."""
        if plan := self._runtime.conversation.state.plan:
            self._runtime.conversation.update_state(plan=replace(plan, stage="editing"))

    @property
    def goal(self) -> str | None:
        return self._runtime.conversation.state.goal

    @property
    def review(self) -> ProjectReview:
        """The project's pending changes."""
        return self._runtime.workspace.review

    def set_goal(self, goal: str) -> None:
        self._runtime.conversation.set_goal(goal)

    async def transcript(self) -> AsyncIterator[LoopEvent]:
        """The events that were stored when the session opened, to replay. They can be read once."""
        pages = self._runtime.transcript
        while (page := await self.store.run(lambda: next(pages, None))) is not None:
            for event in page:
                yield event

    async def outline(self) -> dict[str, Any]:
        """What a chat needs beside the transcript. docs/protocol.md explains it."""
        conversation, title = self._runtime.conversation, self._runtime.titles.title
        jobs = sum(job.running for job in self._runtime.workspace.commands.jobs.values())
        return {
            "prompts": [each.message_id for each in await conversation.latest_prompts(MAX_PROMPTS)],
            "rewound": conversation.state.rewound,
            "unsent": [{"messageId": each.id, "prompt": each.blocks} for each in self.inbox.undelivered.values()],
        } | present(title=title or None, jobs=jobs or None)

    def may_attach(self, path: Path) -> bool:
        return self._runtime.workspace.policy.may_attach(path)

    def rename(self, title: str) -> None:
        self._runtime.titles.set(title, "user")

    def announce(self) -> None:
        """Show the slash commands, the problems in the user's setup, and the size of the context."""
        self._runtime.announce()

    async def warn_of_lost_cache(self) -> None:
        if self._runtime_or_error:  # a picker does not wait for the session to load
            await self._runtime.models.warn_of_lost_cache()

    def warn(self, text: str) -> None:
        self._runtime.conversation.warn(text)

    async def saved(self) -> None:
        """Wait briefly for the store, also while cancelled. A write that fails is reported by the next prompt."""
        with suppress(StoreError):
            await self.store.saved(self.id, briefly=True)

    async def wait_for_reviews(self) -> None:
        while self._runtime.reviews:
            await self._runtime.reviews.pop().wait()

    async def close(self) -> None:
        self.inbox.cancel()
        await self.inbox.wait_until_idle()
        self._closing.set()
        await self._closed.wait()

    @property
    def _runtime(self) -> Runtime:
        if self._runtime_or_error is None or isinstance(self._runtime_or_error, Exception):
            raise SetupError(f"The session cannot go on: {self._runtime_or_error or 'it was closed'}")
        return self._runtime_or_error

    async def _answer(self, prompt: Prompt) -> Outcome:
        await self.ready()
        return await self._runtime.answer(prompt)


def make_providers(config: Config, home: Home, environ: Mapping[str, str], long_cache: bool = False) -> Providers:
    settings = config.settings
    return Providers(
        settings.providers,
        environ=environ,
        stored_key=lambda provider: home.stored_keys().get(provider),
        model=settings.model,
        budgets=settings.thinking_budgets,
        retry=settings.retry,
        long_cache=long_cache,
    )


def require_key(providers: Providers, problems: Sequence[str] = ()) -> str:
    """The starting model. Raises NoKey, which repeats the settings' `problems` since one may be the cause."""
    model = providers.starting_model or ""
    if advice := providers.missing_key(model) if model else _NO_MODEL:
        raise NoKey("\n".join([*problems, advice]))
    return model


async def delete_session(services: Services, session_id: str) -> None:
    from acp_agent.changes.pruning import delete_checkpoints

    store = services.store
    await store.run(store.get, session_id)  # which raises if there is none
    await store.run(store.delete, session_id)
    await anyio.to_thread.run_sync(delete_checkpoints, services.home.data_dir, session_id)
