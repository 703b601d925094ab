"""Slash commands that users write: a Markdown file whose body becomes the prompt."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from acp_agent.extensions.discovery import collect
from acp_agent.extensions.folders import ExtensionFolders, ExtensionPath, UnusableFile
from acp_agent.extensions.front_matter import split_front_matter

FILE_BYTES = 128 * 1024
NAME_LENGTH = 64
SUMMARY_LENGTH = 120


@dataclass(frozen=True, slots=True)
class CustomCommand:
    name: str  # without the slash
    description: str
    hint: str  # what to type after the name; may be empty
    body: str
    path: Path

    def expand(self, arguments: str) -> str:
        arguments = arguments.strip()
        if "$ARGUMENTS" in self.body:
            return self.body.replace("$ARGUMENTS", arguments)
        return f"{self.body}\n\nArguments: {arguments}" if arguments else self.body


def find_commands(
    places: ExtensionFolders, *, of_skills: Sequence[CustomCommand] = (), reserved: Collection[str] = ()
) -> tuple[list[CustomCommand], list[str]]:
    """The commands by name, and problems to tell the user. Blocks on the disk.

    Among those of one name, the nearest to the cwd wins, then the user's, then a skill.
    """
    searched = (
        *places.in_project(".acp-agent/commands", ".claude/commands"),
        ExtensionPath(places.config_dir / "commands"),
        *places.in_home(".claude/commands"),
    )
    found, problems = collect(searched, _is_command, _read_command, one_per_folder=False)
    commands: dict[str, CustomCommand] = {}
    for command in (*found, *of_skills):
        if command.name in reserved:
            problems.append(f"/{command.name} is built in, so {command.path} needs another name to be a command.")
        else:
            commands.setdefault(command.name, command)
    return [commands[name] for name in sorted(commands)], problems


def command_name(words: str) -> str:
    """A name that can be typed after a slash."""
    name = re.sub(r"[^\w:.-]+", "-", words).strip("-")
    if not any(character.isalnum() for character in name) or len(name) > NAME_LENGTH:
        raise UnusableFile(f"its name must have a letter or digit, and at most {NAME_LENGTH} characters")
    return name


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"


def _is_command(name: str) -> bool:
    return name.lower().endswith(".md") and name.lower() != "readme.md"


def _read_command(place: ExtensionPath, path: Path) -> CustomCommand:
    fields, body = split_front_matter(place.read_whole(path, FILE_BYTES))
    if not body:
        raise UnusableFile("it has no prompt")
    name = command_name(":".join(path.relative_to(place.folder).with_suffix("").parts))
    description = fields.get("description") or body.partition("\n")[0].lstrip("# ").strip() or name
    hint = fields.get("argument-hint") or ("arguments" if "$ARGUMENTS" in body else "")
    return CustomCommand(name, shorten(description, SUMMARY_LENGTH), hint, body, path)
