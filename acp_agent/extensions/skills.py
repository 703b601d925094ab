"""Skills: the model is told each one's name and purpose, and loads the rest when it needs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from acp_agent.extensions.commands import FILE_BYTES, SUMMARY_LENGTH, CustomCommand, command_name, shorten
from acp_agent.extensions.discovery import collect
from acp_agent.extensions.folders import ExtensionFolders, ExtensionPath, UnusableFile
from acp_agent.extensions.front_matter import is_yes, split_front_matter
from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import real_path

SECTION_BYTES = 8 * 1024
_DESCRIPTION_LENGTHS = (1024, 400, 200, 100, 50)  # the longest that lets every skill fit is used
_PARAMETERS = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    body: str
    path: Path
    folder: Path  # a real path; the body may refer to files in it
    hint: str = ""
    for_model: bool = True
    for_user: bool = True

    @property
    def text(self) -> str:
        return prompt("extensions/skill", name=self.name, folder=self.folder, body=self.body)


def find_skills(places: ExtensionFolders) -> tuple[list[Skill], list[str]]:
    """The skills, nearest to the cwd first, and problems to tell the user. Blocks on the disk."""
    names = (".agents/skills", ".claude/skills")
    searched = (*places.in_project(*names), ExtensionPath(places.config_dir / "skills"), *places.in_home(*names))
    found, problems = collect(searched, lambda name: name.lower() == "skill.md", _read_skill, one_per_folder=True)
    skills: dict[str, Skill] = {}
    for skill in found:
        skills.setdefault(skill.name, skill)
    return list(skills.values()), problems


def skill_commands(skills: Sequence[Skill]) -> list[CustomCommand]:
    return [
        CustomCommand(skill.name, shorten(skill.description, SUMMARY_LENGTH), skill.hint, skill.text, skill.path)
        for skill in skills
        if skill.for_user
    ]


def skills_section(skills: Sequence[Skill]) -> str:
    """For the system prompt. When it is empty, the `skill` tool has no use either."""
    offered = [skill for skill in skills if skill.for_model]
    if not offered:
        return ""
    for length in _DESCRIPTION_LENGTHS:
        listing = "\n".join(f"- {skill.name}: {shorten(skill.description, length)}" for skill in offered)
        if len(listing.encode()) <= SECTION_BYTES:
            break
    else:
        listing = _whole_lines(listing, SECTION_BYTES)
        left_out = len(offered) - len(listing.splitlines())
        listing += f"\n{left_out} more are not listed; call `skill` with an empty name for all names."
    return prompt("extensions/skills", listing=listing)


def skill_tool(skills: Sequence[Skill], limit: Callable[[], int]) -> Tool:
    by_name = {skill.name.lower(): skill for skill in skills if skill.for_model}

    async def propose(arguments: Json) -> Action:
        skill = by_name.get(arguments["name"].strip().removeprefix("/").lower())
        if skill is None:
            names = ", ".join(each.name for each in by_name.values()) or "none"
            raise ToolError(shorten(f"There is no such skill. The skills are: {names}.", limit()))

        async def run(_: Invocation) -> ToolResult:
            if len(skill.text.encode()) <= limit():
                return ToolResult.of(skill.text)
            rest = f"\n[Cut here. Read {skill.path} for the rest.]"
            return ToolResult.of(_whole_lines(skill.text, limit() - len(rest.encode())) + rest)

        return Action(Proposal(f"Use the skill {skill.name}", "think"), run)

    return Tool("skill", prompt("extensions/skill_tool"), _PARAMETERS, propose, kind="think")


def _whole_lines(text: str, most_bytes: int) -> str:
    return text.encode()[: max(0, most_bytes)].decode(errors="ignore").rpartition("\n")[0]


def _read_skill(place: ExtensionPath, path: Path) -> Skill:
    fields, body = split_front_matter(place.read_whole(path, FILE_BYTES))
    if not fields.get("description"):
        raise UnusableFile("it needs a `description:` between two `---` lines at its top")
    return Skill(
        command_name(fields.get("name") or path.parent.name),
        fields["description"],
        body or fields["description"],
        path,
        real_path(path.parent),
        hint=fields.get("argument-hint", ""),
        for_model=not is_yes(fields.get("disable-model-invocation", "no")),
        for_user=is_yes(fields.get("user-invocable", "yes")),
    )
