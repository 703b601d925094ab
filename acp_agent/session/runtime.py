"""Opens and closes a session's parts, and sends each prompt to a slash command, a waiting plan or the model."""

import os
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack
from math import inf

import anyio

from acp_agent.config.misspellings import misspelt_names, unusable_models
from acp_agent.loop.events import LoopEvent, MessageEnd, Notice, TurnEnd
from acp_agent.loop.messages import Aside, Image, UserMessage
from acp_agent.loop.model import ModelError
from acp_agent.loop.outcomes import Failed, Outcome, Success, ToolLoopLimit
from acp_agent.session.base import SessionBase
from acp_agent.session.commands.builtin import builtin_commands, commands_changed, custom_command, plugin_command
from acp_agent.session.commands.mcp import McpCommands
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import PromptEnded, PromptStarted
from acp_agent.session.frontend import Frontend
from acp_agent.session.inbox import Prompt
from acp_agent.session.mentions import parse_uri
from acp_agent.session.review import advise
from acp_agent.session.runner import Runner
from acp_agent.session.subagents import Delegation
from acp_agent.spelling import nearest
from acp_agent.tools.coordination import ask_user_tool, task_tool

_SAVING_SECONDS = 5  # that a closing session waits for a busy store


class Runtime(Runner):
    """A Runner with the features that are built on one: commands, sub-agents, plans and reviews."""

    def __init__(self, session: SessionBase, frontend: Frontend) -> None:
        super().__init__(Conversation(session, frontend))
        self.transcript: Iterator[list[LoopEvent]] = iter(())  # see LoadedSession
        self.reviews: list[anyio.Event] = []  # each is set when a review in the background has ended
        self.commands = builtin_commands(has_plan=session.settings.plan.enabled)
        self._mcp_commands = McpCommands(self.commands, self.extensions.mcp, self.conversation)
        self._builtin_names = set(self.commands)
        self.prefix.added.append(task_tool(Delegation(self).answer))
        if frontend.asker:
            self.prefix.added.append(ask_user_tool(frontend.asker))
        self.conversation.listeners.append(self._on_event)

    async def start(self) -> None:
        extensions = self.extensions
        self.transcript = await self._load()
        self.session.inbox.store_waiting(self.conversation.masking.unsent)
        if not self.conversation.context.messages:
            self.prefix.gather_overview()
        await extensions.start(self._builtin_names)
        for command in (*map(plugin_command, extensions.plugin_commands), *map(custom_command, extensions.commands)):
            self.commands.setdefault(command.name, command)
        self.models.preload(self.session.model)
        await self.workspace.report_left_files()

    def announce(self) -> None:
        session, conversation = self.session, self.conversation
        conversation.show(commands_changed(self.commands))
        added_tools = [tool.name for tool in (*self.extensions.plugin_tools, *session.spec.tools)]
        problems = (*misspelt_names(session.config, added_tools), *unusable_models(session.config, session.providers))
        conversation.announce(*session.config.problems, *problems)
        self._mcp_commands.refresh()
        if conversation.context.messages:
            self.models.show_stored_usage()

    async def answer(self, prompt: Prompt) -> Outcome:
        session, conversation, known_mode = self.session, self.conversation, self.session.stored_mode
        async with AsyncExitStack() as unlocked, session.store.locked(session.id) as (changed_elsewhere, stored):
            if changed_elsewhere:
                await self._load()
            conversation.begin_prompt(prompt)
            conversation.show(PromptStarted())
            unlocked.push_async_callback(self._end)  # releasing the lock already waits for the last writes
            self.workspace.take_narrower_mode(stored.mode, known_mode)
            outcome: Outcome | None = None
            try:
                outcome = await self.dispatch(prompt) if await self._begin(prompt) else Success()
                self._follow_up(outcome)
                await conversation.saved()
                return outcome
            finally:
                if ending := _ending(outcome):
                    conversation.keep_for_replay(ending)
                self._save_state()

    async def _end(self) -> None:
        await self.conversation.saved(briefly=True)
        self.conversation.show(PromptEnded())

    async def _begin(self, prompt: Prompt) -> bool:
        """Get the parts ready. False if one of the user's hooks blocks the prompt."""
        self.request = None
        self.titles.cancel_generation()
        self.extensions.begin_prompt(resumes=not prompt.blocks)
        if prompt.blocks:
            self.models.costs.begin_prompt()
        await self.read_disk()
        name, arguments = prompt.command or ("", "")
        has_users_words = prompt.blocks and (arguments or name not in self._builtin_names)  # /undo has none
        if has_users_words and (hooks := self.extensions.shell_hooks):
            if not await hooks.admit(await self.text_for_hooks(prompt)):
                return False
            await self.read_disk()  # a hook may have written instructions
        return True

    async def dispatch(self, prompt: Prompt) -> Outcome:
        if prompt.command:
            return await self._perform(prompt, *prompt.command)
        if (plan := self.conversation.state.plan) and self.session.settings.plan.enabled:
            from acp_agent.session.plan import take_if_waiting

            if outcome := await take_if_waiting(self, plan, prompt):
                return outcome
        return await self.chat(prompt)

    async def _perform(self, prompt: Prompt, name: str, text: str) -> Outcome:
        if ":" in name and name not in self.commands:  # it may be a prompt of an MCP server that is still starting
            await self.prefix.prepare()
        command = self.commands.get(name)
        if command is None and os.path.exists(f"/{name}"):  # "/tmp is full"
            return await self.chat(prompt)
        if command is None or not command.reaches_model:
            self.conversation.keep_from_model(prompt)
        if command:
            text = _text_with_mentions(prompt) if command.names_mentions else text
            answer = await command.perform(self, prompt, text)
        else:
            hint = "".join(f" Did you mean `/{each}`?" for each in nearest(name.lower(), self.commands, least=0.5))
            answer = f"There is no command `/{name}`.{hint} `/help` lists them."
        if answer and isinstance(answer, str):
            self.conversation.say(answer)
        return Success() if isinstance(answer, str) else answer

    def _follow_up(self, outcome: Outcome) -> None:
        """Start the work that follows a request without delaying its answer."""
        settings = self.session.settings
        if self.request is None or not isinstance(outcome, Success | ToolLoopLimit):
            return
        if outcome == Success() and settings.critic_model and settings.code_review == "advisory":
            self.reviews.append(self.session.in_background(advise, self, self.request))
        self.titles.start_generation()

    async def aclose(self) -> None:
        try:
            await self.extensions.aclose()
        finally:
            await self.workspace.aclose()
            await self.session.providers.aclose()
            with anyio.move_on_after(_SAVING_SECONDS):
                await self.conversation.saved()

    async def _load(self) -> Iterator[list[LoopEvent]]:
        loaded = await self.conversation.load()
        self.workspace.recall(loaded.changes, self.conversation.state.settled_files)
        self.models.costs.total = loaded.info.cost
        self.models.used = self.conversation.state.context_tokens
        self.session.inbox.restore(loaded.unsent)
        self.titles.take_from(loaded.info)
        self.prefix.offered = None
        return loaded.transcript

    def _on_event(self, event: LoopEvent) -> None:
        match event:
            case MessageEnd(UserMessage() | Aside("user") as message):
                self.session.inbox.mark_delivered(message.id)
                model = self.session.model
                parts = message.content if isinstance(message, UserMessage) else ()
                if any(isinstance(part, Image) for part in parts) and not self.session.providers.info(model).images:
                    warning = f"{model} cannot see images, so it gets your message without."
                    self.conversation.record(Notice(warning, "warning"))
            case TurnEnd():
                self._save_state()

    def _save_state(self) -> None:
        """Without this, a reload would report the work of commands and of /undo as the user's, and reset the meter."""
        settled = self.workspace.files.tracker.accepted_digests()
        self.conversation.update_state(settled_files=settled, context_tokens=self.models.used)


def _text_with_mentions(prompt: Prompt) -> str:
    """What follows the command's name. A mention comes after a space; what an editor attaches by itself does not."""
    text, is_in_sentence = "", False
    for block in prompt.blocks:
        if block["type"] == "text":
            text += block["text"] if is_in_sentence or not text else f"\n{block['text']}"
            is_in_sentence = False
        elif text.endswith(" ") and (uri := block.get("uri") or block.get("resource", {}).get("uri")):
            text += next(iter(parse_uri(uri).paths), uri)
            is_in_sentence = True
    return re.sub(r"\s*\S+", "", text, count=1).strip()


def _ending(outcome: Outcome | None) -> Notice | None:
    """What a replay shows in place of the prompt's response, unless the run has explained itself."""
    if anyio.current_effective_deadline() == -inf:
        return Notice("Stopped.")
    match outcome:
        case Success("output_limit"):
            return Notice("The reply reached the model's output limit.", "warning")
        case Failed(error) if not (isinstance(error, ModelError) and error.kind == "refusal"):
            return Notice(str(error), "error")
    return None
