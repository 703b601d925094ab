"""Sub-agents that users define: a Markdown file with a name, a description, tools, a model and a prompt."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from acp_agent.extensions.commands import MarkdownFile, command_name, first_of_each_name, read_files
from acp_agent.extensions.folders import ExtensionFolders, UnusableFile, Unused
from acp_agent.extensions.front_matter import is_yes, list_items
from acp_agent.extensions.hooks.sources import ShellHook
from acp_agent.tool_names import built_in_name

READ_TOOLS = frozenset({"read", "grep", "find_files", "list_dir", "lsp", "skill", "bash"})  # of a read-only sub-agent
PARENTS_TOOLS = frozenset({"task", "todo_write", "ask_user"})  # no sub-agent of the user's gets these

_UNUSED_FIELDS = ("permissionmode", "skills", "mcpservers", "isolation", "maxturns", "memory", "effort")
_COMPANIONS = {"edit": "apply_patch", "bash": "job"}  # what the one name covers in other agents
# Copilot's tools and sets of tools. Its search shows code and its edits need the text, so both come with `read`.
_COPILOT_TOOLS = {
    name: tools.split()
    for tools, names in {
        "read": "read readFile getNotebookSummary readNotebookCellOutput viewImage",
        "read grep find_files list_dir": "search codebase textSearch fileSearch listDirectory searchResults",
        "read edit write": "edit editFiles editNotebook",
        "write": "createFile createDirectory createJupyterNotebook",
        "lsp": "problems usages",
        "bash": "execute runCommands runInTerminal runTasks runTask createAndRunTask runTests",
        "job": "getTerminalOutput awaitTerminal killTerminal getTaskOutput",
        "web_fetch": "web fetch",
    }.items()
    for name in names.split()
}
_COPILOT_SETS = ("read", "search", "edit", "execute", "web", "agent", "vscode", "runCommands", "runTasks")


class CustomAgent(NamedTuple):
    name: str
    description: str
    prompt: str
    path: Path
    tools: frozenset[str] | None  # None is all of the session's
    without: frozenset[str]
    model: str
    may_change: bool  # not in plan mode, nor in an untrusted project
    hooks: tuple[ShellHook, ...] = ()

    def offers(self, tool: str, *own_names: str) -> bool:
        """A name in the lists may hold `*`, and `mcp__NAME` stands for all the tools of that server."""

        def is_among(names: frozenset[str]) -> bool:
            patterns = [pattern for name in names for pattern in (name, f"{name}__*")]
            return any(fnmatchcase(each, pattern) for each in (tool, *own_names) for pattern in patterns)

        if tool in PARENTS_TOOLS or not (self.may_change or tool in READ_TOOLS):
            return False
        return (self.tools is None or is_among(self.tools)) and not is_among(self.without)


def find_agents(folders: ExtensionFolders) -> tuple[list[CustomAgent], list[str]]:
    """The agents, nearest to the cwd first, and problems to tell the user. Blocks on the disk."""
    of_project = folders.in_project(".acp-agent/agents", ".claude/agents", ".cursor/agents", ".github/agents")
    searched = [*of_project, folders.in_config("agents"), *folders.in_home(".claude/agents", ".cursor/agents")]
    problems: list[str] = []
    return first_of_each_name(read_files(searched, _agent, problems), problems), problems


def _agent(file: MarkdownFile) -> CustomAgent:
    fields, body, path, problems, is_trusted = file.fields, file.body, file.path, file.problems, file.is_trusted
    if not fields.get("description") or not body:
        raise UnusableFile("it needs a `description:` between two `---` lines at its top, and a prompt below them")
    lists_all = fields.get("tools", "").lower() in ("", "all", "all tools") or "*" in list_items(fields["tools"])
    tools = None if lists_all else _tools(fields["tools"], path, problems)
    if is_yes(fields.get("readonly", "")):  # Cursor's field
        tools = (READ_TOOLS if tools is None else tools & READ_TOOLS) - {"bash"}
    without = _tools(fields.get("disallowedtools") or fields.get("disallowed-tools", ""), path, problems)
    without |= {"apply_patch"} if "write" in without else set()  # a patch can create a file too
    if plans := (fields.get("permissionmode") or fields.get("permission-mode", "")).lower() == "plan":
        fields.pop("permissionmode", None)
    model = "" if fields.get("model", "").lower() == "inherit" else fields.get("model", "")
    if not is_trusted and (model or tools is None or tools - PARENTS_TOOLS - (READ_TOOLS - {"bash"})):
        advice = "the project is not trusted. To give it the tools and the model that it names, run `acp-agent trust`"
        problems.append(Unused(f"{path} is read-only and uses the session's model: {advice}."))
    name = command_name(fields.get("name") or path.stem.removesuffix(".agent"))
    model, hooks = model if is_trusted else "", file.guards(_UNUSED_FIELDS).hooks
    return CustomAgent(name, fields["description"], body, path, tools, without, model, is_trusted and not plans, hooks)


def _meant_by(name: str, path: Path) -> list[str]:
    """Copilot writes `SET/TOOL` or `SERVER/TOOL`, and means a whole set by a name such as `edit`."""
    group, _, tool = name.rpartition("/")
    if group and group not in _COPILOT_SETS:
        return [f"mcp__{group.rpartition('/')[2]}__{tool}"]
    own, copilots = built_in_name(tool), _COPILOT_TOOLS.get(group if tool == "*" else tool)
    if copilots and (group or not own or ".github" in path.parts or path.name.endswith(".agent.md")):
        return copilots
    return [own] if own else [name] if name.startswith("mcp__") or "*" in name else []


def _tools(listed: str, path: Path, problems: list[str]) -> frozenset[str]:
    """Commas or spaces separate the names."""
    if re.search(r":\s*(true|false)\b", listed):
        raise UnusableFile("its tools must be a list of names, such as `tools: Read, Grep`")
    tools: set[str] = set()
    lacking = []
    for name, narrowing in re.findall(r"([^\s,(]+)\s*(\([^)]*\))?", ",".join(list_items(listed))):
        tools.update(meant := _meant_by(name, path))
        if not meant or meant[0] in PARENTS_TOOLS:
            lacking.append(f"`{name}`")
        elif narrowing:
            advice = "Use permission rules to narrow it."
            problems.append(Unused(f"In {path}, `{name}{narrowing}` counts as `{name}`. {advice}"))
    if lacking:
        problems.append(Unused(f"{path} names {', '.join(lacking)}, and sub-agents have no such built-in tool."))
    return frozenset(tools | {companion for tool, companion in _COMPANIONS.items() if tool in tools})
