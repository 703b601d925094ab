"""Recognises slash commands and runs them."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING

from acp_agent.loop.outcomes import Outcome, Success
from acp_agent.session.events import CommandInfo
from acp_agent.session.inbox import Prompt
from acp_agent.session.mention_uris import parse_uri

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime

_COMMAND = re.compile(r"\s*/(\w[\w:-]*)(?:\s|$)")


@dataclass(frozen=True, slots=True)
class SlashCommand:
    """`perform` gets the text after the name, and returns an answer for the user or the outcome of a run."""

    name: str
    description: str
    perform: Callable[[Runtime, Prompt, str], Awaitable[str | Outcome]]
    _: KW_ONLY
    hint: str = ""
    reaches_model: bool = False  # it becomes a user's message, and so needs no aside in the thread
    names_mentions: bool = False  # its text is a request, in which a mention stands as its path


def split_command(prompt: Prompt) -> tuple[str, str] | None:
    """A command's name and the text after it. A path such as `/src/x.py` is no command."""
    if not prompt.blocks or prompt.blocks[0]["type"] != "text" or not (match := _COMMAND.match(text := prompt.text)):
        return None
    return match[1], text[match.end() :].strip()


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
    return _COMMAND.sub("", text, count=1).strip()


class SlashCommands:
    def __init__(self, commands: Iterable[SlashCommand]) -> None:
        self._by_name: dict[str, SlashCommand] = {}
        self.add(*commands)

    @property
    def names(self) -> set[str]:
        return set(self._by_name)

    def add(self, *commands: SlashCommand) -> None:
        """The first to take a name keeps it."""
        for command in commands:
            self._by_name.setdefault(command.name, command)

    def listing(self) -> tuple[CommandInfo, ...]:
        return tuple(CommandInfo(each.name, each.description, each.hint) for each in self._by_name.values())

    async def perform(self, runtime: Runtime, prompt: Prompt, name: str, text: str) -> Outcome:
        command = self._by_name.get(name)
        if command is None and os.path.exists(f"/{name}"):  # "/tmp is full"
            return await runtime.chat(prompt)
        if command is None or not command.reaches_model:
            runtime.thread.set_aside(prompt)
        if command and command.names_mentions:
            text = _text_with_mentions(prompt)
        answer = await command.perform(runtime, prompt, text) if command else self._suggestion(name)
        if not isinstance(answer, str):
            return answer
        if answer:
            runtime.thread.say(answer)
        return Success()

    def _suggestion(self, name: str) -> str:
        nearest = "".join(
            f" Did you mean `/{each}`?" for each in get_close_matches(name.lower(), self._by_name, 1, 0.5)
        )
        return f"There is no command `/{name}`.{nearest} `/help` lists them."
