"""Commands and skills: Markdown files whose body becomes a prompt.

A skill is a command that the model may load too. It is told each one's name and purpose, and asks for the rest.
"""

import json
import re
import shlex
from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from acp_agent.extensions.folders import ExtensionFolders, ExtensionPath, UnusableFile, Unused, files_in, skipping
from acp_agent.extensions.front_matter import is_yes, list_items, split_front_matter
from acp_agent.extensions.hooks.sources import HookFile, ShellHook
from acp_agent.loop.messages import Json, Message, Note, ToolMessage, ToolResult, UserMessage
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import first_lines, shorten
from acp_agent.workspace.roots import real_path

T = TypeVar("T")

MAX_FILE_BYTES = 128 * 1024
MAX_NAME = 64
MAX_SUMMARY = 120
MAX_LISTING_BYTES = 8 * 1024
_DESCRIPTION_LENGTHS = range(50, 1025)
_UNUSED_FIELDS = ("allowed-tools", "tools", "model", "effort", "context", "agent", "paths", "arguments")
INLINE_COMMAND = re.compile(
    r"""(?: (?<![^\s(\[:="'*])!`(?=\S) | ^```!\n )  # !`command`, or a fenced block that is marked with a `!`
        ( (?<=`)[^`\n]+ | (?<=\n).+?(?=\n```) )
        (?: ` | \n``` )""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)

# The first branch passes over a quoted script, whose `$1` is awk's own. The last does not match a price.
_PLACEHOLDER = r"'[^'\n]*\{[^'\n]*\$\d[^'\n]*\}[^'\n]*'|\$ARGUMENTS\[(\d{1,3})\]|(\$ARGUMENTS)|\$(\d)(?![.,]?\d)"
_OPENING = re.compile(r"Follow the skill `(.+?)`")  # as prompts/extensions/skill.md begins
_PARAMETERS = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


class FileGuards(NamedTuple):
    """What the front matter of a skill, a command or a sub-agent holds the model to."""

    disallowed: tuple[str, ...] = ()  # permission rules
    hooks: tuple[ShellHook, ...] = ()


class CustomCommand(NamedTuple):
    name: str  # without the slash
    description: str
    hint: str  # what to type after the name; may be empty
    body: str
    path: Path
    guards: FileGuards
    for_user: bool = True
    for_model: bool = False

    def expand(self, arguments: str) -> str:
        """`$1` is the first word, as in a shell, unless the body has a `$0` and so counts as Claude Code now does."""
        arguments = arguments.strip()
        words = _words(arguments)
        unused = set(range(len(words)))
        first = 0 if any(found[3] == "0" for found in re.finditer(_PLACEHOLDER, self.body)) else 1

        def fill(found: re.Match[str]) -> str:
            if found[2]:
                unused.clear()
                return arguments
            index = int(found[1]) if found[1] else int(found[3]) - first if found[3] else len(words)
            unused.discard(index)
            return words[index] if index < len(words) else "" if found[1] else found[0]

        text = re.sub(_PLACEHOLDER, fill, self.body)
        return f"{text}\n\nArguments: {arguments}" if unused else text


class MarkdownFile:
    """A command, a skill or a sub-agent, while it is read. Raises UnusableFile."""

    def __init__(self, place: ExtensionPath, path: Path, problems: list[str]) -> None:
        self.fields, self.body = split_front_matter(place.read_whole(path, MAX_FILE_BYTES))
        self.is_trusted = place.trusted or place.project is None
        self.place = place
        self.path = path
        self.problems = problems

    def guards(self, unused_fields: Collection[str]) -> FileGuards:
        """Also tells of the `unused_fields`, which change what another agent does and do nothing here."""
        if unused := ", ".join(f"`{name}`" for name in self.fields if name in unused_fields):
            reason = "that is not supported here, so the session's own settings apply"
            self.problems.append(Unused(f"Not using {unused} in {self.path}: {reason}."))
        listed = ",".join(list_items(self.fields.get("disallowed-tools") or self.fields.get("disallowedtools", "")))
        hooks = HookFile(self.path, self.place.project or Path())
        hooks.add_events(json.loads(self.fields.get("hooks", "{}")))
        rules = re.findall(r"[^\s,(]+(?:\([^)]*\))?", listed)
        return FileGuards(tuple(rules), tuple(hooks.if_trusted(self.is_trusted, self.problems)))


def find_skills(folders: ExtensionFolders) -> tuple[list[CustomCommand], list[str]]:
    """The skills, nearest to the cwd first, and problems to tell the user. Blocks on the disk."""
    shared = (".agents/skills", ".claude/skills", ".cursor/skills", ".codex/skills")
    of_project = folders.in_project(".acp-agent/skills", *shared, ".github/skills")
    searched = [*of_project, folders.in_config("skills"), *folders.in_home(*shared, ".copilot/skills")]
    problems: list[str] = []
    return first_of_each_name(read_files(searched, _skill, problems, only="skill.md"), problems), problems


def find_commands(
    folders: ExtensionFolders, skills: Iterable[CustomCommand] = (), reserved: Collection[str] = ()
) -> tuple[list[CustomCommand], list[str]]:
    """The commands by name, and problems to tell the user. Blocks on the disk.

    Among those of one name, the nearest to the cwd wins, then the user's, then a skill.
    """
    of_project = folders.in_project(".acp-agent/commands", ".claude/commands", ".cursor/commands", ".github/prompts")
    of_home = folders.in_home(".claude/commands", ".cursor/commands", ".codex/prompts")
    searched = [*of_project, folders.in_config("commands"), *of_home]
    commands = []
    problems: list[str] = []
    for command in (*read_files(searched, _command, problems), *(skill for skill in skills if skill.for_user)):
        name = command.name.replace(".", "-").lstrip("-:")  # with a dot, it would be taken for a file's name
        if name in reserved:
            problems.append(Unused(f"/{name} is built in, so {command.path} is /custom:{name}."))
            name = f"custom:{name}"
        commands.append(command._replace(name=name, description=shorten(command.description, MAX_SUMMARY)))
    return sorted(first_of_each_name(commands, problems)), problems


def read_files(
    places: list[ExtensionPath], parse: Callable[[MarkdownFile], T], problems: list[str], only: str = ""
) -> Iterator[T]:
    for place, path in files_in(places, problems, only):
        with skipping(path, problems):
            yield parse(MarkdownFile(place, path, problems))


def first_of_each_name(found: Iterable[Any], problems: list[str]) -> list[Any]:
    by_name: dict[str, Any] = {}
    for each in found:
        if (first := by_name.setdefault(each.name, each)) is not each:
            problems.append(Unused(f"Not using {each.path}: {first.path} has the same name, and comes first."))
    return list(by_name.values())


def command_name(words: str) -> str:
    """A name that can be typed after a slash."""
    name = re.sub(r"[^\w:.-]+", "-", words).strip("-")
    if not any(character.isalnum() for character in name) or len(name) > MAX_NAME:
        raise UnusableFile(f"its name must have a letter or digit, and at most {MAX_NAME} characters")
    return name


def _words(arguments: str) -> list[str]:
    """Quotes group words. A backslash stays, since it may be part of a Windows path."""
    try:
        return shlex.split(arguments.replace("\\", "\\\\"))
    except ValueError:  # an apostrophe
        return arguments.split()


def _command(file: MarkdownFile) -> CustomCommand:
    fields, body, folder = file.fields, file.body, file.place.folder
    if not body:
        raise UnusableFile("it has no prompt")
    name = command_name(":".join(file.path.relative_to(folder).with_suffix("").parts).removesuffix(".prompt"))
    description = fields.get("description") or body.partition("\n")[0].lstrip("# ").strip() or name
    hint = fields.get("argument-hint") or ("arguments" if re.search(r"\$(ARGUMENTS|[01]\b)", body) else "")
    return CustomCommand(name, description, hint, body, file.path, file.guards(_UNUSED_FIELDS))


def _skill(file: MarkdownFile) -> CustomCommand:
    fields, folder = file.fields, real_path(file.path.parent)
    if not (description := fields.get("description")):
        raise UnusableFile("it needs a `description:` between two `---` lines at its top")
    name = command_name(fields.get("name") or file.path.parent.name)
    body = re.sub(r"\$\{(?:CLAUDE_)?SKILL_DIR\}|\$CLAUDE_SKILL_DIR\b", lambda _: str(folder), file.body or description)
    summary = f"{description} {fields.get('when-to-use', '')}".strip()
    hint = fields.get("argument-hint", "")
    text = prompt("extensions/skill", name=name, folder=folder, body=body)
    for_user = is_yes(fields.get("user-invocable") or "yes")
    for_model = not is_yes(fields.get("disable-model-invocation", "no"))
    return CustomCommand(name, summary, hint, text, file.path, file.guards(_UNUSED_FIELDS), for_user, for_model)


def skills_section(skills: Sequence[CustomCommand]) -> str:
    """For the system prompt. When it is empty, the `skill` tool has no use either."""
    offered = {skill.name: skill.description for skill in skills if skill.for_model}
    listing = bounded_listing(offered, "call `skill` with an empty name for all names")
    return prompt("extensions/skills", listing=listing) if offered else ""


def bounded_listing(descriptions: Mapping[str, str], how_to_list_all: str) -> str:
    """Short descriptions stay whole, and the long ones are all cut to the one length that fits."""

    def listing(length: int) -> str:
        return "\n".join(f"- {name}: {shorten(text, length)}" for name, text in descriptions.items())

    fitting = bisect(_DESCRIPTION_LENGTHS, MAX_LISTING_BYTES, key=lambda length: len(listing(length).encode()))
    if fitting:
        return listing(_DESCRIPTION_LENGTHS[fitting - 1])
    start = first_lines(listing(_DESCRIPTION_LENGTHS[0]), MAX_LISTING_BYTES)
    return f"{start}\n{len(descriptions) - len(start.splitlines())} more are not listed; {how_to_list_all}."


def loaded_skills(messages: Sequence[Message]) -> dict[str, str]:
    """The name of each skill in these messages, with the id of the latest message that holds it."""
    loaded = {}
    for message in messages:
        text = message.text if isinstance(message, UserMessage | Note) else ""
        if isinstance(message, ToolMessage) and message.name == "skill":
            text = message.result.text
        if found := _OPENING.match(text):
            loaded[found[1]] = message.id
    return loaded


def skill_tool(skills: Sequence[CustomCommand], impose: Callable[[FileGuards], None]) -> Tool:
    by_name = {skill.name.lower(): skill for skill in skills if skill.for_model}

    async def propose(arguments: Json) -> Action:
        skill = by_name.get("-".join(arguments["name"].lower().split()).removeprefix("/"))
        if skill is None:
            names = ", ".join(each.name for each in by_name.values()) or "none"
            raise ToolError(shorten(f"There is no such skill. The skills are: {names}.", MAX_LISTING_BYTES))

        async def run(invocation: Invocation) -> ToolResult:
            impose(skill.guards)
            remark = f"\n\n{prompt('extensions/skill_commands')}" if INLINE_COMMAND.search(skill.body) else ""
            if len(skill.body.encode()) <= invocation.max_bytes:
                return ToolResult.of(skill.body + remark)
            rest = f"\n[Cut here. Read {skill.path} for the rest.]"
            return ToolResult.of(first_lines(skill.body, invocation.max_bytes - len(rest.encode())) + rest)

        return Action(Proposal(f"Use the skill {skill.name}", "think"), run)

    return Tool("skill", prompt("extensions/skill_tool"), _PARAMETERS, propose, kind="think")
