"""The table of slash commands, those about the session itself, and those that users and plugins add."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from acp_agent.compaction.sizes import message_size, text_size, tool_size
from acp_agent.extensions.commands import CustomCommand
from acp_agent.loop.events import Compaction, LoopEvent, MessageEnd, Notice, PlanChanged
from acp_agent.loop.hooks import Context
from acp_agent.loop.messages import Aside, AssistantMessage, Note, ToolMessage, UserMessage
from acp_agent.loop.model import BYTES_PER_TOKEN
from acp_agent.loop.outcomes import Outcome
from acp_agent.markdown import fenced, fenced_diff
from acp_agent.permissions.grants import GrantsError
from acp_agent.prompts import prompt as prompt_text
from acp_agent.session.commands import changes
from acp_agent.session.events import CommandInfo, CommandsChanged
from acp_agent.session.inbox import Prompt
from acp_agent.session.review import code_review
from acp_agent.session.runner import Runner
from acp_agent.tools.job import jobs_command
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.roots import Roots

if TYPE_CHECKING:
    from acp_agent.plugins.plugin import PluginCommand


class SlashCommand(NamedTuple):
    name: str
    description: str
    # It gets the text after the command's name, and returns an answer for the user or the outcome of a run.
    perform: Callable[[Runner, Prompt, str], Awaitable[str | Outcome]]
    hint: str = ""
    reaches_model: bool = False  # it stores the prompt itself, as a message to the model
    names_mentions: bool = False  # its text is a request, in which a mention stands as its path


def builtin_commands(*, has_plan: bool) -> dict[str, SlashCommand]:
    """A session's table of commands. /help also lists those that are added to it later."""

    async def list_commands(runner: Runner, prompt: Prompt, text: str) -> str:
        usages = {f"/{it.name} [{it.hint}]" if it.hint else f"/{it.name}": it.description for it in commands.values()}
        return "\n".join(f"- `{usage}`: {description}" for usage, description in usages.items())

    commands = {"help": SlashCommand("help", "List the commands", list_commands)}
    commands |= {command.name: command for command in _COMMANDS if has_plan or command.name != "plan"}
    return commands


def commands_changed(commands: dict[str, SlashCommand]) -> CommandsChanged:
    return CommandsChanged(tuple(CommandInfo(each.name, each.description, each.hint) for each in commands.values()))


def custom_command(custom: CustomCommand) -> SlashCommand:
    async def perform(runner: Runner, prompt: Prompt, text: str) -> Outcome:
        runner.extensions.impose(custom.guards)
        return await runner.chat(prompt, custom.expand(text), run_commands=True)

    return SlashCommand(custom.name, custom.description, perform, custom.hint, reaches_model=True, names_mentions=True)


def plugin_command(command: PluginCommand) -> SlashCommand:
    async def perform(runner: Runner, prompt: Prompt, text: str) -> str | Outcome:
        answer = None
        try:
            answer = await command.function(text)
        finally:
            if not isinstance(answer, UserMessage):  # only now is it known that the model will not be asked
                runner.conversation.keep_from_model(prompt)
        return await runner.chat(prompt, answer.text) if isinstance(answer, UserMessage) else answer or ""

    return SlashCommand(command.name, command.description, perform, command.hint, reaches_model=True)


async def _init(runner: Runner, prompt: Prompt, text: str) -> Outcome:
    return await runner.chat(prompt, f"{prompt_text('extensions/init')}\n\n{text}".strip())


async def _status(runner: Runner, prompt: Prompt, text: str) -> str:
    session, models = runner.session, runner.models
    window = models.window()
    rows = {
        "Model": f"{session.model}, thinking {session.thinking}",
        "Mode": session.mode,
        "Context": f"{models.used:,} of {window:,} tokens ({models.used / window:.0%})"
        + _context_parts(runner.conversation.context, models.used),
        "Cost": models.costs.describe_cost(),
        "Cache hits": models.costs.describe_cache(),
        "Goal": runner.conversation.state.goal,
        "Project": "trusted" if session.config.trusted else "not trusted",
        "Session": session.id,
    }
    return "\n".join(f"- **{name}:** {value}" for name, value in rows.items() if value)


def _context_parts(context: Context, tokens: int) -> str:
    """The provider counts only the whole, so each part gets its share by size."""
    sizes = Counter({"System prompt and instructions": text_size(context.system)})
    for tool in context.tools:
        sizes["MCP tools" if tool.name.startswith("mcp__") else "Tools"] += tool_size(tool)
    names = {UserMessage: "Your messages", AssistantMessage: "Replies", ToolMessage: "Tool results"}
    for message in context.messages:
        sizes[names.get(type(message), "Notes and summaries")] += message_size(message)
    if not context.system:  # a reopened session restores these with its next prompt
        sizes["System prompt and tools"] = max(0, tokens * BYTES_PER_TOKEN - sizes.total())
    shares = {name: size * tokens // sizes.total() for name, size in sizes.items() if size and tokens}
    return "".join(f"\n  - {name}: about {share:,}" for name, share in shares.items())


async def _jobs(runner: Runner, prompt: Prompt, text: str) -> str:
    return await jobs_command(runner.workspace.commands.jobs, text)


async def _goal(runner: Runner, prompt: Prompt, text: str) -> str:
    if not text:
        current = runner.conversation.state.goal
        return f"The goal: {current}" if current else "There is no goal. Set one with `/goal TEXT`."
    clears = text.lower() in ("clear", "off", "stop", "none", "cancel", "reset")
    runner.conversation.set_goal(None if clears else text)
    return "The goal is cleared." if clears else "The goal is set. It is checked whenever the agent stops."


async def _plan(runner: Runner, prompt: Prompt, text: str) -> str | Outcome:
    from acp_agent.session.plan import plan_command

    return await plan_command(runner, prompt, text)


async def _compress(runner: Runner, prompt: Prompt, text: str) -> str:
    conversation = runner.conversation
    await runner.prefix.prepare()
    return await runner.models.compactor.compress(conversation.context, runner.session.model, conversation.emit, text)


async def _permissions(runner: Runner, prompt: Prompt, text: str) -> str:
    grants = runner.workspace.grants
    try:
        listed = {str(number): grant for number, grant in enumerate(grants.all(), 1)}
        match text.split():
            case [] if not listed:
                return "Nothing is always allowed in this project."
            case []:
                rows = "\n".join(f"{number}. {grant.label}" for number, grant in listed.items())
                return f"Always allowed in this project:\n\n{rows}\n\n`/permissions revoke N` or `all` takes them back."
            case ["revoke", "all"]:
                grants.revoke_all()
                return "Revoked everything that was always allowed in this project."
            case ["revoke", number] if number in listed:
                grants.revoke(listed[number])
                return f"Revoked: {listed[number].label}"
    except GrantsError as error:
        return str(error)
    return "Use `/permissions` to see the numbered list, then `/permissions revoke N` or `/permissions revoke all`."


async def _rename(runner: Runner, prompt: Prompt, text: str) -> str:
    if not text:
        return "Give the new title: `/rename TITLE`."
    runner.titles.set(text, "user")
    return f"Renamed to “{runner.titles.title}”."


async def _export(runner: Runner, prompt: Prompt, text: str) -> str:
    roots = runner.workspace.roots
    title = runner.titles.title or "Session"
    store = runner.session.store
    transcript = await store.run(store.transcript, runner.session.id)
    sections = await in_thread(lambda: [_section(event, roots) for event in transcript])
    document = "\n\n".join([f"# {title}", *filter(None, sections)]) + "\n"
    document, title = await runner.conversation.masking.exported(transcript, document, title)
    path = roots.resolve(text or ".")
    if path.is_dir():
        stem = "-".join(re.findall(r"\w+", title.lower()))[:50] or "session"
        names = (f"{stem}.md" if number == 1 else f"{stem}-{number}.md" for number in count(1))
        path /= next(name for name in names if not (path / name).exists())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(document)
    except FileExistsError:
        return f"`{path}` is already there. Give another name: `/export FILE`."
    except OSError as error:
        return f"Cannot write `{path}`: {error.strerror}."
    return f"Saved this session as `{path}`."


def _section(event: LoopEvent, roots: Roots) -> str:
    match event:
        case MessageEnd(UserMessage(text=text) | Aside("user", text)):
            return f"## User\n\n{text}\n\n## Agent"
        case MessageEnd(AssistantMessage(text=text) | Aside("agent", text)):
            return text
        case MessageEnd(ToolMessage(name=name, result=result, proposal=proposal)):
            body = fenced_diff(result.changes, roots) if result.changes else fenced(result.text)
            return f"**{proposal.title if proposal else name}** ({result.status})\n\n{body}"
        case MessageEnd(Note(summary=text)) | Notice(text) | Compaction(detail=text) if text:
            return "> " + text.replace("\n", "\n> ")
        case PlanChanged(todos):
            return "\n".join(f"- [{'x' if todo.status == 'completed' else ' '}] {todo.content}" for todo in todos)
    return ""


_UNDO_HINT = "force | skip | pick | paths"
_REVIEW_DESCRIPTION = "Review the uncommitted changes, a commit, a range or a branch"
_COMMANDS = (
    SlashCommand("plan", "Explore, plan, implement and review", _plan, "[--confirm] request", names_mentions=True),
    SlashCommand("status", "Show the model, mode, context and cost", _status),
    SlashCommand("undo", "Take back the last prompt's changes", changes.undo, _UNDO_HINT, names_mentions=True),
    SlashCommand("rewind", "Take back the last prompts, with their changes", changes.rewind, "how many"),
    SlashCommand("redo", "Take back the last undo or rewind", changes.redo),
    SlashCommand("restore", "List or bring back what undo replaced", changes.restore, "path", names_mentions=True),
    SlashCommand("diff", "Show the last prompt's changes", changes.diff, "all"),
    SlashCommand("code-review", _REVIEW_DESCRIPTION, code_review, "[revision] what to look for"),
    SlashCommand("jobs", "List or stop the background jobs", _jobs, "stop N | all"),
    SlashCommand("goal", "Set a condition that must hold before the agent stops", _goal, "text | clear"),
    SlashCommand("compress", "Summarize the conversation to free context", _compress, "what to keep"),
    SlashCommand("compact", "The same as /compress", _compress, "what to keep"),
    SlashCommand("permissions", "List or revoke what is always allowed", _permissions, "revoke N | all"),
    SlashCommand("init", "Draft an AGENTS.md for this project", _init, reaches_model=True),
    SlashCommand("rename", "Give this session a title", _rename, "title"),
    SlashCommand("export", "Save this session as Markdown", _export, "file"),
)
BUILT_IN_COMMANDS = ("help", "mcp", *(command.name for command in _COMMANDS))
