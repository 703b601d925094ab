"""The `/mcp` command, and a command for each prompt of an MCP server."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from acp_agent.extensions.commands import MAX_SUMMARY
from acp_agent.extensions.mcp.manager import McpServers
from acp_agent.loop.messages import Image, text_of
from acp_agent.loop.outcomes import Outcome
from acp_agent.loop.tools import ToolError
from acp_agent.session.commands.builtin import SlashCommand, commands_changed
from acp_agent.session.conversation import Conversation
from acp_agent.session.inbox import Prompt
from acp_agent.session.runner import Runner
from acp_agent.shortening import shorten

if TYPE_CHECKING:  # loaded only in a session that has a server
    from acp_agent.extensions.mcp.listing import McpPrompt
    from acp_agent.extensions.mcp.server import McpServer

_HINT = "login | logout | reconnect NAME"


class McpCommands:
    def __init__(self, commands: dict[str, SlashCommand], mcp: McpServers, conversation: Conversation) -> None:
        self._commands = commands
        self._mcp = mcp
        self._conversation = conversation
        self._prompts: dict[str, McpPrompt] = {}  # by the name of its command
        commands["mcp"] = SlashCommand("mcp", "Show the MCP servers, or sign in to one", self._perform, _HINT)

    def refresh(self) -> None:
        """Make the commands match the prompts that the servers have, now and from now on."""
        self._mcp.on_change = self.refresh
        before, self._prompts = self._prompts, {}
        for name in before:
            del self._commands[name]
        for _, server in sorted(self._mcp.servers.items()):
            for offered in server.listing.prompts:
                self._add(server, offered)
        if self._prompts != before:
            self._conversation.show(commands_changed(self._commands))

    def _add(self, server: McpServer, offered: McpPrompt) -> None:
        if (name := offered.command_name(server.name)) in self._commands:
            notice = f"A prompt of the MCP server “{server.name}” is left out: /{name} is already a command."
            self._conversation.warn_once(notice)
            return
        self._prompts[name] = offered
        summary, perform = shorten(offered.description, MAX_SUMMARY), partial(_send, server, offered)
        command = SlashCommand(name, summary, perform, offered.usage, reaches_model=True, names_mentions=True)
        self._commands[name] = command

    async def _perform(self, runner: Runner, prompt: Prompt, text: str) -> str:
        action, _, name = " ".join(text.split()).partition(" ")
        await self._mcp.started()
        if not action:
            return self._report()
        if action not in ("login", "logout", "reconnect") or not name:
            return "Send `/mcp` alone, or `/mcp login NAME`, `/mcp logout NAME` or `/mcp reconnect NAME`."
        if not (server := self._mcp.servers.get(name)):
            return f"There is no MCP server “{name}” in this session.\n\n{self._report()}"
        if action == "reconnect":
            await server.reconnect()
        elif not server.account:
            return f"“{name}” does not use OAuth: it is a local program, or has an `Authorization` header."
        elif action == "login":
            advice = f"To sign in to “{name}”, open this in a browser on the machine where the agent runs"
            await server.sign_in(lambda url: runner.conversation.say(f"{advice}:\n\n{url}"))
        else:
            return await server.sign_out()
        return self._describe(name)

    def _report(self) -> str:
        lines = [*map(self._describe, self._mcp.found.servers), *self._mcp.found.problems, *self._mcp.found.remarks]
        if self._mcp.index_tools:
            lines.append("The tools are too many to send with every request, so the model looks them up in an index.")
        return "\n".join(f"- {line}" for line in lines) or "There are no MCP servers. Add one under `[mcp.NAME]`."

    def _describe(self, name: str) -> str:
        label, server = f"**{name}**, from {self._mcp.found.sources[name]}", self._mcp.servers.get(name)
        if not server or server.state == "starting":
            return f"{label}: starting."
        if server.state != "connected":
            return f"{label}: {server.state} ({server.reason})."
        counts = f"tools: {len(server.tools)}, prompts: {len(server.listing.prompts)}"
        return "\n  - ".join([f"{label}: connected ({counts}).", *server.listing.problems])


async def _send(server: McpServer, offered: McpPrompt, runner: Runner, prompt: Prompt, text: str) -> str | Outcome:
    parts = []
    try:
        arguments, rest = offered.parse_arguments(text)
        parts = await server.get_prompt(offered.name, arguments)
    except ValueError as error:
        return f"{error}: `/{offered.command_name(server.name)} {offered.usage}`"
    except (ToolError, TimeoutError) as error:
        return str(error)
    finally:
        if not parts:  # only now is it known that the model will not be asked
            runner.conversation.keep_from_model(prompt)
    if not parts:
        return f"The MCP server “{server.name}” gave an empty prompt."
    images = [{"type": "image", "data": it.data, "mimeType": it.mime_type} for it in parts if isinstance(it, Image)]
    message = f"{text_of(tuple(parts))}\n\n{rest}".strip()
    return await runner.chat(prompt._replace(blocks=[*prompt.blocks, *images]), message)
