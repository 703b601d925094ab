"""Everything behind a session, wired: a prompt goes in, and becomes a command or a run of the loop."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskGroup

from acp_agent.compaction.sizes import BYTES_PER_TOKEN
from acp_agent.config.misspellings import misspelt_names, unusable_models
from acp_agent.loop.events import HistoryReplaced, LoopEvent, Notice, TurnEnd
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import Message, UserMessage
from acp_agent.loop.outcomes import Outcome, Success, ToolLoopLimit
from acp_agent.loop.run import run_loop
from acp_agent.loop.state import Run
from acp_agent.session.commands.builtin import builtin_commands, custom_command
from acp_agent.session.commands.registry import SlashCommands, split_command
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import CommandsChanged, PromptEnded, PromptStarted
from acp_agent.session.extensions import Extensions
from acp_agent.session.frontend import Frontend
from acp_agent.session.inbox import Prompt
from acp_agent.session.mentions import MAX_TOTAL_BYTES, user_content
from acp_agent.session.models import Models
from acp_agent.session.plan.workflow import continue_plan
from acp_agent.session.policies import policies
from acp_agent.session.refusals import withdraw_if_refused
from acp_agent.session.review import review_turn
from acp_agent.session.session import BadInput, Session
from acp_agent.session.subagents import Subagents
from acp_agent.session.titles import Titles
from acp_agent.session.tools import ToolSet
from acp_agent.session.workspace import SessionWorkspace

log = logging.getLogger(__name__)

_MENTIONS_SHARE = 0.4  # of the window


@asynccontextmanager
async def open_runtime(session: Session, frontend: Frontend) -> AsyncIterator[Runtime]:
    async with anyio.create_task_group() as tasks:
        runtime = Runtime(session, frontend, tasks)
        try:
            await runtime.start()
            yield runtime
        finally:
            with anyio.CancelScope(shield=True):
                await runtime.aclose()
            tasks.cancel_scope.cancel()


class Runtime:
    def __init__(self, session: Session, frontend: Frontend, tasks: TaskGroup) -> None:
        self.session = session
        self.frontend = frontend
        self._tasks = tasks
        self.thread = Conversation(session.id, session.host.store, frontend)
        self.models = Models(session, self.thread, self.background)
        self.bench = SessionWorkspace(session, frontend, self.thread.warn)
        self.addons = Extensions(session, self.thread, self.bench, tasks)
        self.titles = Titles(session, self.thread, self.models.asking(quietly=True))
        self.commands = SlashCommands(builtin_commands(session.settings))
        self.forks = Subagents(self)
        self.thread.listeners += [self.models.hear, self._hear]
        self._toolbox = ToolSet(self)
        self._reviews: list[anyio.Event] = []

    async def start(self) -> None:
        self._load()
        await self.addons.start(self.commands.names, self.models.compactor.result_bytes)
        self.commands.add(*self.addons.plugin_commands, *map(custom_command, self.addons.commands))
        self.models.prepare(self.session.model)

    def problems(self) -> list[str]:
        """What is wrong in the settings, and in what the user and the project bring."""
        config, tools = self.session.config, [*self.addons.plugin_tools, *self.addons.embedder_tools]
        return [
            *config.problems,
            *misspelt_names(config, [tool.name for tool in tools]),
            *unusable_models(config, self.session.providers),
            *self.addons.problems,
        ]

    def announce(self) -> None:
        """What the user should know on opening the session."""
        self.thread.show(CommandsChanged(self.commands.listing()))
        for problem in self.problems():
            self.thread.warn(problem)
        if self.thread.context.messages:
            self.models.show_usage(self.models.compactor.estimate(self.thread.context, self.session.model))

    async def perform(self, prompt: Prompt) -> Outcome:
        with self.session.host.store.turn(self.session.id) as stale:
            if stale:
                self._load()
            self.thread.begin_prompt()
            self.thread.show(PromptStarted())
            try:
                self.titles.give_way()
                outcome = await self._command_or_chat(prompt)
                await self.models.settle_cost()
                return outcome
            finally:
                self._keep_settled_files()
                self.thread.show(PromptEnded())

    async def chat(self, prompt: Prompt, text: str | None = None) -> Outcome:
        """Send a prompt to the model; `text` stands in for what was typed."""
        self.titles.name_after(prompt.text)
        if prompt.blocks:  # a resumed run goes on with its turn, so one /undo takes back all of it
            self.bench.checkpoints.begin_turn(prompt.text)
        outcome = await self.run(await self.opening_messages(prompt, text) if prompt.blocks else [])
        self.follow_up(outcome, text or prompt.text)
        return outcome

    async def opening_messages(self, prompt: Prompt, text: str | None = None) -> list[Message]:
        """Fix the prefix, and gather all that is due to the model. The caller adds it before any other wait."""
        await self.prepare()
        unheard = self.session.inbox.unheard()
        earlier = [message for each in unheard if (message := await self.steering_message(each))]
        message = await self.user_message(prompt, text)
        for each in (*unheard, prompt):
            each.heard = True
        return [*self.thread.take_notes(), *earlier, message]

    async def run(
        self, messages: Sequence[Message], callers: Sequence[Hooks] = (), *, steer_at_once: bool = False
    ) -> Outcome:
        """One run of the loop on the session's own context, with every policy."""
        if self._toolbox.offered is None:
            await self.prepare()
        run = Run(
            self.thread.context,
            self.session.model,
            self.session.providers.stream,
            policies(self, callers, steer_at_once=steer_at_once),
            permit=self.bench.gatekeeper.for_run(),
            emit=self.thread.emit,
            options=self.models.options(),
            sequential=self.session.settings.sequential_tools,
        )
        outcome = await run_loop(run, messages)
        await withdraw_if_refused(run, outcome)
        if isinstance(outcome, ToolLoopLimit):
            self.thread.record(Notice(outcome.reason, "warning"))
        return outcome

    def follow_up(self, outcome: Outcome, request: str) -> None:
        """Start the work that follows a prompt and never delays its answer."""
        if outcome == Success() and self.models.judge and self.session.settings.code_review == "advisory":
            self._reviews.append(done := anyio.Event())
            self.background(self._review, request, done)
        if isinstance(outcome, Success | ToolLoopLimit) and self.titles.is_wanted:
            self.background(self._title_when_idle)

    async def wait_for_reviews(self) -> None:
        while self._reviews:
            await self._reviews[0].wait()

    async def prepare(self) -> None:
        """Settle the system prompt and the tools for the coming prompt."""
        self.models.prepare(self.session.model)
        await self._toolbox.settle()

    async def user_message(self, prompt: Prompt, text: str | None = None) -> UserMessage:
        blocks = prompt.blocks
        if text is not None:
            blocks = [{"type": "text", "text": text}, *(block for block in blocks if block["type"] != "text")]
        room = int(self.models.compactor.window(self.session.model) * _MENTIONS_SHARE) * BYTES_PER_TOKEN
        try:
            content = await user_content(
                blocks, self.bench.files, self.bench.gatekeeper.may_mention, max_bytes=min(room, MAX_TOTAL_BYTES)
            )
        except ValueError as error:
            raise BadInput(str(error)) from None
        return UserMessage(content, as_sent=tuple(prompt.blocks))

    async def steering_message(self, prompt: Prompt) -> UserMessage | None:
        """None for a prompt that needs a turn of its own: a command, or one that will be refused."""
        try:
            return None if split_command(prompt) or not prompt.blocks else await self.user_message(prompt)
        except BadInput:
            return None

    def background(self, work: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run work that ends with the session, and whose failure spoils nothing else."""

        async def guarded() -> None:
            try:
                await work(*arguments)
            except Exception:
                log.exception("Background work failed")

        self._tasks.start_soon(guarded)

    async def aclose(self) -> None:
        try:
            await self.addons.aclose()
        finally:
            await self.bench.aclose()
            await self.session.providers.aclose()

    async def _command_or_chat(self, prompt: Prompt) -> Outcome:
        if command := split_command(prompt):
            return await self.commands.perform(self, prompt, *command)
        return await continue_plan(self, prompt) or await self.chat(prompt)

    def _load(self) -> None:
        self.bench.recall(self.thread.load())
        self.bench.files.tracker.restore_accepted(self.thread.recall("settled_files") or {})
        self.models.cost = self.session.host.store.get(self.session.id).cost
        self._toolbox.offered = None

    def _hear(self, event: LoopEvent) -> None:
        if isinstance(event, HistoryReplaced) and self.session.mode == "read-only":
            self.thread.remember("told_read_only", False)  # the note may have been folded away
        elif isinstance(event, TurnEnd):
            self._keep_settled_files()

    def _keep_settled_files(self) -> None:
        """Or a reload would report the work of commands and of /undo as the user's."""
        self.thread.remember("settled_files", self.bench.files.tracker.accepted_digests() or None)

    async def _review(self, request: str, done: anyio.Event) -> None:
        try:
            await review_turn(self, request)
        finally:
            self._reviews.remove(done)
            done.set()

    async def _title_when_idle(self) -> None:
        await self.session.inbox.wait_until_idle()
        await self.titles.generate()
