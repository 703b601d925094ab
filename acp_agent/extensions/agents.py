"""Sub-agents that users define: a Markdown file with a name, a description, tools, a model and a prompt."""

from dataclasses import dataclass
from pathlib import Path

from acp_agent.extensions.commands import MAX_FILE_BYTES, command_name, is_markdown, unused_fields
from acp_agent.extensions.folders import (
    ExtensionFolders,
    ExtensionPath,
    UnusableFile,
    Unused,
    collect,
    first_of_each_name,
)
from acp_agent.extensions.front_matter import list_items, split_front_matter
from acp_agent.tool_names import built_in_name

_COMPANIONS = {"edit": "apply_patch", "bash": "job"}  # what the one name covers in other agents
_CHANGING_TOOLS = frozenset({"edit", "write", "apply_patch", "bash", "job"})


@dataclass(frozen=True, slots=True)
class CustomAgent:
    name: str
    description: str
    prompt: str
    path: Path
    tools: frozenset[str] | None  # None is all of the session's
    without: frozenset[str]
    model: str
    is_trusted: bool  # if not, it is read-only

    def offers(self, tool: str) -> bool:
        """`mcp__NAME` stands for all the tools of that server."""

        def is_among(names: frozenset[str]) -> bool:
            return tool in names or any(tool.startswith(f"{name.removesuffix('__*')}__") for name in names)

        return (self.tools is None or is_among(self.tools)) and not is_among(self.without)


def find_agents(folders: ExtensionFolders) -> tuple[list[CustomAgent], list[str]]:
    """The agents, nearest to the cwd first, and problems to tell the user. Blocks on the disk."""
    searched = (
        *folders.in_project(".acp-agent/agents", ".claude/agents"),
        folders.in_config("agents"),
        *folders.in_home(".claude/agents"),
    )
    unused: list[str] = []
    found, problems = collect(searched, is_markdown, lambda place, path: _read_agent(place, path, unused))
    return first_of_each_name(found, problems), [*problems, *unused]


def _read_agent(place: ExtensionPath, path: Path, unused: list[str]) -> CustomAgent:
    fields, body = split_front_matter(place.read_whole(path, MAX_FILE_BYTES))
    if not fields.get("description") or not body:
        raise UnusableFile("it needs a `description:` between two `---` lines at its top, and a prompt below them")
    listed = fields.get("tools", "").strip("\"'") not in ("", "*")
    tools = _tools(fields["tools"], path, unused) if listed else None
    without = _tools(fields.get("disallowedtools") or fields.get("disallowed-tools", ""), path, unused)
    model = fields.get("model", "").removeprefix("inherit")
    is_trusted = place.trusted or place.project is None
    if not is_trusted and (model or tools is None or tools & _CHANGING_TOOLS):
        advice = "To give it the tools and the model that it names, run `acp-agent trust`."
        unused.append(Unused(f"{path} is read-only and uses the session's model: the project is not trusted. {advice}"))
    unused += unused_fields(path, fields, ("permissionmode", "hooks", "skills", "mcpservers", "isolation"))
    name = command_name(fields.get("name") or path.stem)
    return CustomAgent(name, fields["description"], body, path, tools, without, model * is_trusted, is_trusted)


def _tools(listed: str, path: Path, unused: list[str]) -> frozenset[str]:
    tools: set[str] = set()
    for item in list_items(listed):
        name, bracket, _ = item.partition("(")
        for word in name.split():
            tools.add((own := built_in_name(word)) or word)
            if not own and not word.startswith("mcp__"):
                unused.append(Unused(f"{path} names the tool `{word}`, which is not built in."))
        if bracket:
            unused.append(Unused(f"In {path}, `{item}` counts as `{name}`. Use permission rules to narrow it."))
    return frozenset(tools | {companion for tool, companion in _COMPANIONS.items() if tool in tools})
