"""The table of built-in commands, and the commands that users and plugins add."""

from __future__ import annotations

from typing import TYPE_CHECKING

from acp_agent.extensions.commands import CustomCommand
from acp_agent.loop.messages import UserMessage
from acp_agent.loop.outcomes import Outcome
from acp_agent.prompts import prompt as prompt_text
from acp_agent.session.commands import changes, export, session_commands
from acp_agent.session.commands.registry import CommandContext, Perform, SlashCommand, SlashCommands
from acp_agent.session.inbox import Prompt

if TYPE_CHECKING:
    from acp_agent.plugins.plugin import HostedCommand


def builtin_commands(context: CommandContext, plan: Perform) -> SlashCommands:
    commands = SlashCommands(context)
    if context.session.settings.plan.enabled:
        description, hint = "Explore, plan, implement and review", "[--confirm] request"
        commands.add(SlashCommand("plan", description, plan, hint=hint, names_mentions=True))
    commands.add(*_COMMANDS)
    return commands


def custom_command(custom: CustomCommand) -> SlashCommand:
    async def perform(context: CommandContext, prompt: Prompt, text: str) -> Outcome:
        return await context.chat(prompt, custom.expand(text), run_commands=True)

    return SlashCommand(
        custom.name, custom.description, perform, hint=custom.hint or "", reaches_model=True, names_mentions=True
    )


def plugin_command(command: HostedCommand) -> SlashCommand:
    async def perform(context: CommandContext, prompt: Prompt, text: str) -> str | Outcome:
        answer = None
        try:
            answer = await command.run(text)
        finally:
            if not isinstance(answer, UserMessage):  # only now is it known that the model will not be asked
                context.conversation.keep_from_model(prompt.text)
        return await context.chat(prompt, answer.text) if isinstance(answer, UserMessage) else answer or ""

    return SlashCommand(command.name, command.description, perform, hint=command.hint, reaches_model=True)


async def _init(context: CommandContext, prompt: Prompt, text: str) -> Outcome:
    return await context.chat(prompt, f"{prompt_text('extensions/init')}\n\n{text}".strip())


_COMMANDS = (
    SlashCommand("status", "Show the model, mode, context and cost", session_commands.status),
    SlashCommand("undo", "Take back the last prompt's changes", changes.undo, hint="force | skip"),
    SlashCommand("rewind", "Take back the last prompts, with their changes", changes.rewind, hint="how many"),
    SlashCommand("redo", "Take back the last undo or rewind", changes.redo),
    SlashCommand("diff", "Show the last prompt's changes", changes.diff, hint="all"),
    SlashCommand(
        "code-review",
        "Review the uncommitted changes, a commit, a range or a branch",
        session_commands.code_review,
        hint="[revision] what to look for",
    ),
    SlashCommand(
        "goal", "Set a condition that must hold before the agent stops", session_commands.goal, hint="text | clear"
    ),
    SlashCommand(
        "compress", "Summarize the conversation to free context", session_commands.compress, hint="what to keep"
    ),
    SlashCommand("compact", "The same as /compress", session_commands.compress, hint="what to keep"),
    SlashCommand(
        "permissions", "List or revoke what is always allowed", session_commands.permissions, hint="revoke N | all"
    ),
    SlashCommand("init", "Draft an AGENTS.md for this project", _init, reaches_model=True),
    SlashCommand("rename", "Give this session a title", session_commands.rename, hint="title"),
    SlashCommand("export", "Save this session as Markdown", export.export, hint="file"),
)
BUILT_IN_COMMANDS = ("help", "plan", "mcp", *(command.name for command in _COMMANDS))
