"""The `/mcp` command, and a command for each prompt of an MCP server."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from acp_agent.loop.messages import Image, text_of
from acp_agent.loop.outcomes import Outcome
from acp_agent.loop.tools import ToolError
from acp_agent.session.commands.builtin import SlashCommand, commands_changed
from acp_agent.session.conversation import Conversation
from acp_agent.session.extensions import SessionMcp
from acp_agent.session.inbox import Prompt
from acp_agent.session.runner import Runner
from acp_agent.shortening import shorten

if TYPE_CHECKING:  # loaded only in a session that has a server
    from acp_agent.extensions.mcp.listing import McpPrompt
    from acp_agent.extensions.mcp.manager import McpServers

_HINT = "login | logout | reconnect NAME"
_MAX_DESCRIPTION_LENGTH = 120


class McpCommands:
    def __init__(self, commands: dict[str, SlashCommand], mcp: SessionMcp, conversation: Conversation) -> None:
        self._commands = commands
        self._mcp = mcp
        self._conversation = conversation
        self._prompts: dict[str, tuple[str, McpPrompt]] = {}  # the server and the prompt behind each command
        commands["mcp"] = SlashCommand("mcp", "Show the MCP servers, or sign in to one", self._perform, _HINT)

    def refresh(self) -> None:
        """Make the commands match the prompts that the servers now have."""
        if not (manager := self._mcp.manager):
            return
        before, self._prompts = self._prompts, {}
        for name in before:
            del self._commands[name]
        for server, listing in sorted(manager.listings.items()):
            for offered in listing.prompts:
                self._add(manager, server, offered)
        if self._prompts != before:
            self._conversation.show(commands_changed(self._commands))

    def _add(self, manager: McpServers, server: str, offered: McpPrompt) -> None:
        name = offered.command_name(server)
        if name not in self._commands:
            self._prompts[name] = server, offered
            description = shorten(offered.description, _MAX_DESCRIPTION_LENGTH)
            perform, hint = partial(_send_prompt, manager, server, offered), offered.usage
            self._commands[name] = SlashCommand(
                name, description, perform, hint, reaches_model=True, names_mentions=True
            )
        else:
            notice = f"A prompt of the MCP server “{server}” is left out: /{name} is already a command."
            self._conversation.warn_once(notice)

    async def _perform(self, runner: Runner, prompt: Prompt, text: str) -> str:
        manager, (action, _, name) = self._mcp.manager, " ".join(text.split()).partition(" ")
        if manager:
            await manager.started()
        if not action:
            return self._report()
        if action not in ("login", "logout", "reconnect") or not name:
            return "Send `/mcp` alone, or `/mcp login NAME`, `/mcp logout NAME` or `/mcp reconnect NAME`."
        if not manager or not (server := manager.servers.get(name)):
            return f"There is no MCP server “{name}” in this session.\n\n{self._report()}"
        if action == "reconnect":
            await server.reconnect()
        elif not self._mcp.found.servers[name].uses_oauth:
            return f"“{name}” does not use OAuth: it is a local program, or has an `Authorization` header."
        elif not server.account:  # its `oauth` settings are not valid
            return self._describe(manager, name)
        elif action == "login":
            show_link = partial(_show_link, runner.conversation, name)
            await manager.start_sign_in(name, show_link).wait()
        else:
            return await server.sign_out()
        return self._describe(manager, name)

    def _report(self) -> str:
        manager, found = self._mcp.manager, self._mcp.found
        lines = [self._describe(manager, name) for name in found.servers] if manager else []
        lines += [*found.problems, *found.remarks]
        if self._mcp.index_tools:
            lines.append("The tools are too many to send with every request, so the model looks them up in an index.")
        return "\n".join(f"- {line}" for line in lines) or "There are no MCP servers. Add one under `[mcp.NAME]`."

    def _describe(self, manager: McpServers, name: str) -> str:
        server, listing = manager.servers.get(name), manager.listings.get(name)
        label = f"**{name}**, from {self._mcp.found.sources[name]}"
        if not server:
            return f"{label}: {'failed' if listing else 'starting'}."
        if server.state != "connected" or not listing:
            return f"{label}: {server.state}{'' if server.state == 'starting' else f' ({server.reason})'}."
        tools = [tool for tool in listing.tools if not tool.reads_resources]
        offers = [_count(len(tools), "tool"), *[_count(len(listing.prompts), "prompt")] * bool(listing.prompts)]
        offers += ["resources"] * (len(tools) < len(listing.tools)) + ["instructions"] * bool(listing.instructions)
        return "\n  - ".join([f"{label}: connected, with {', '.join(offers)}.", *listing.problems])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _show_link(conversation: Conversation, server: str, url: str) -> None:
    conversation.say(f"To sign in to “{server}”, open this in a browser on the machine where the agent runs:\n\n{url}")


async def _send_prompt(
    manager: McpServers, server: str, offered: McpPrompt, runner: Runner, prompt: Prompt, text: str
) -> str | Outcome:
    parts = []
    try:
        arguments, rest = offered.parse_arguments(text)
        parts = await manager.get_prompt(server, offered.name, arguments)
    except ValueError as error:
        return f"{error}: `/{offered.command_name(server)} {offered.usage}`"
    except (ToolError, TimeoutError) as error:
        return str(error)
    finally:
        if not parts:  # only now is it known that the model will not be asked
            runner.conversation.keep_from_model(prompt)
    if not parts:
        return f"The MCP server “{server}” gave an empty prompt."
    images = [
        {"type": "image", "data": each.data, "mimeType": each.mime_type} for each in parts if isinstance(each, Image)
    ]
    message = f"{text_of(tuple(parts))}\n\n{rest}".strip()
    return await runner.chat(prompt._replace(blocks=[*prompt.blocks, *images]), message)
