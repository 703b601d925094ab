"""Recognises slash commands and runs them."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from typing import TypeAlias

from acp_agent.loop.outcomes import Outcome, Success
from acp_agent.session.events import CommandInfo
from acp_agent.session.inbox import Prompt
from acp_agent.session.mentions import parse_uri
from acp_agent.session.runner import Runner

# It gets the text after the command's name, and returns an answer for the user or the outcome of a run.
Perform: TypeAlias = Callable[[Runner, Prompt, str], Awaitable[str | Outcome]]


@dataclass(frozen=True, slots=True)
class SlashCommand:
    name: str
    description: str
    perform: Perform
    _: KW_ONLY
    hint: str = ""
    reaches_model: bool = False  # it stores the prompt itself, as a message to the model
    names_mentions: bool = False  # its text is a request, in which a mention stands as its path


class SlashCommands:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._by_name: dict[str, SlashCommand] = {}
        self.add(SlashCommand("help", "List the commands", self._help))

    @property
    def names(self) -> set[str]:
        return set(self._by_name)

    def add(self, *commands: SlashCommand) -> None:
        """The first to take a name keeps it."""
        for command in commands:
            self._by_name.setdefault(command.name, command)

    def remove(self, *names: str) -> None:
        for name in names:
            del self._by_name[name]

    def listing(self) -> tuple[CommandInfo, ...]:
        return tuple(CommandInfo(each.name, each.description, each.hint) for each in self._by_name.values())

    async def perform(self, prompt: Prompt) -> Outcome | None:
        """None if the prompt is no command."""
        if not (found := prompt.command):
            return None
        name, text = found
        if ":" in name and name not in self._by_name:  # it may be a prompt of an MCP server that is still starting
            await self._runner.prefix.prepare()
        command, conversation = self._by_name.get(name), self._runner.conversation
        if command is None and os.path.exists(f"/{name}"):  # "/tmp is full"
            return await self._runner.chat(prompt)
        if command is None or not command.reaches_model:
            conversation.keep_from_model(prompt)
        if command and command.names_mentions:
            text = _text_with_mentions(prompt)
        answer = await command.perform(self._runner, prompt, text) if command else self._suggestion(name)
        if not isinstance(answer, str):
            return answer
        if answer:
            conversation.say(answer)
        return Success()

    async def _help(self, runner: Runner, prompt: Prompt, text: str) -> str:
        usages = ((f"/{name} [{hint}]" if hint else f"/{name}", what) for name, what, hint in self.listing())
        return "\n".join(f"- `{usage}`: {what}" for usage, what in usages)

    def _suggestion(self, name: str) -> str:
        nearest = "".join(
            f" Did you mean `/{each}`?" for each in get_close_matches(name.lower(), self._by_name, 1, 0.5)
        )
        return f"There is no command `/{name}`.{nearest} `/help` lists them."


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
