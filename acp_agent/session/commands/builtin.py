"""The table of built-in commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from acp_agent.config.settings import Settings
from acp_agent.extensions.commands import CustomCommand
from acp_agent.extensions.instructions import init_prompt
from acp_agent.loop.outcomes import Outcome
from acp_agent.session.commands import changes, export, housekeeping
from acp_agent.session.commands.registry import SlashCommand
from acp_agent.session.inbox import Prompt
from acp_agent.session.plan.workflow import plan_command

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime


def custom_command(custom: CustomCommand) -> SlashCommand:
    async def perform(runtime: Runtime, prompt: Prompt, text: str) -> Outcome:
        return await runtime.chat(prompt, custom.expand(text))

    return SlashCommand(
        custom.name, custom.description, perform, hint=custom.hint or "", reaches_model=True, names_mentions=True
    )


async def _init(runtime: Runtime, prompt: Prompt, text: str) -> Outcome:
    return await runtime.chat(prompt, init_prompt(text))


def builtin_commands(settings: Settings) -> list[SlashCommand]:
    return [command for command in _COMMANDS if command.name != "plan" or settings.plan.enabled]


_COMMANDS = (
    SlashCommand("help", "List the commands", housekeeping.list_commands),
    SlashCommand("status", "Show the model, mode, context and cost", housekeeping.status),
    SlashCommand(
        "plan", "Explore, plan, implement and review", plan_command, hint="[--confirm] request", names_mentions=True
    ),
    SlashCommand("undo", "Take back the last turn's changes", changes.undo),
    SlashCommand("redo", "Take back the last undo", changes.redo),
    SlashCommand("diff", "Show the last turn's changes", changes.diff),
    SlashCommand("code-review", "Review the uncommitted changes", changes.code_review, hint="what to look for"),
    SlashCommand(
        "goal", "Set a condition that must hold before the agent stops", housekeeping.goal, hint="text | clear"
    ),
    SlashCommand("compress", "Fold the conversation to free context", housekeeping.compress, hint="what to keep"),
    SlashCommand("compact", "The same as /compress", housekeeping.compress, hint="what to keep"),
    SlashCommand(
        "permissions", "List or revoke what is always allowed", housekeeping.permissions, hint="revoke N | all"
    ),
    SlashCommand("init", "Draft an AGENTS.md for this project", _init, reaches_model=True),
    SlashCommand("rename", "Give this session a title", housekeeping.rename, hint="title"),
    SlashCommand("export", "Save this session as Markdown", export.export, hint="file"),
)
