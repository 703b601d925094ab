"""Our tool calls under the names and arguments that a hook written for Claude Code expects."""

from contextlib import suppress
from dataclasses import dataclass

from acp_agent.loop.messages import Json, ToolResult
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.patch_syntax import FilePatch, PatchSyntaxError, parse_patch

_TOOLS = {
    "bash": "Bash", "read": "Read", "edit": "Edit", "write": "Write", "grep": "Grep", "find_files": "Glob",
    "list_dir": "LS", "web_fetch": "WebFetch", "task": "Task", "todo_write": "TodoWrite", "skill": "Skill",
    "ask_user": "AskUserQuestion", "job": "BashOutput", "lsp": "LSP",
}  # fmt: skip
_OTHER_NAMES = {"Edit": ("MultiEdit",), "Task": ("Agent",), "Bash": ("Shell",)}
_ARGUMENTS = {
    "bash": {"background": "run_in_background"},
    "read": {"path": "file_path"},
    "write": {"path": "file_path"},
    "edit": {"path": "file_path", "old_text": "old_string", "new_text": "new_string"},
    "grep": {"ignore_case": "-i"},
    "task": {"question": "prompt", "agent": "subagent_type"},
}


@dataclass(frozen=True, slots=True)
class HookCall:
    tool_name: str
    tool_input: Json
    names: tuple[str, ...]  # all that a matcher may call it


def hook_calls(tool: str, arguments: Json, roots: Roots) -> list[HookCall]:
    """A patch counts as one edit for each file, and so does each edit of a list, so that no hook misses one."""
    if tool == "apply_patch":
        with suppress(PatchSyntaxError):
            files = parse_patch(str(arguments.get("patch", "")).replace("\r\n", "\n"))
            return [_call(tool, name, each, roots) for file in files for name, each in _as_edits(file)]
    if tool == "edit" and isinstance(edits := arguments.get("edits"), list) and edits:
        whole = {key: value for key, value in arguments.items() if key != "edits"}
        parts = [*([{}] if "old_text" in whole else []), *(edit for edit in edits if isinstance(edit, dict))]
        return [_call(tool, tool, whole | part, roots) for part in parts]
    return [_call(tool, tool, arguments, roots)]


def our_arguments(tool: str, tool_input: Json) -> Json:
    """The reverse of `hook_calls`, for a hook's `updatedInput`."""
    ours = {theirs: name for name, theirs in _ARGUMENTS.get(tool, {}).items()}
    arguments = {ours.get(name, name): value for name, value in tool_input.items()}
    if tool == "bash" and isinstance(milliseconds := arguments.get("timeout"), int | float):
        arguments["timeout"] = milliseconds / 1000
    return arguments


def tool_response(call: HookCall, result: ToolResult) -> Json:
    if call.tool_name == "Bash":
        return {"stdout": result.text, "stderr": "", "interrupted": False}
    path = {"filePath": call.tool_input["file_path"]} if "file_path" in call.tool_input else {}
    return {"success": True, "output": result.text, **path}


def _call(tool: str, like: str, arguments: Json, roots: Roots) -> HookCall:
    theirs = _ARGUMENTS.get(like, {})
    tool_input = {theirs.get(name, name): value for name, value in arguments.items()}
    if isinstance(path := tool_input.get("file_path"), str) and like in _ARGUMENTS:
        with suppress(ValueError):  # the tool will refuse it
            tool_input["file_path"] = str(roots.locate(path))
    if like == "bash" and isinstance(seconds := tool_input.get("timeout"), int | float):
        tool_input["timeout"] = seconds * 1000
    name = _TOOLS.get(like, like)
    return HookCall(name, tool_input, (name, tool, *_OTHER_NAMES.get(name, ())))


def _as_edits(file: FilePatch) -> list[tuple[str, Json]]:
    lines = [line for chunk in file.chunks for line in chunk.lines]
    old, new = ("\n".join(line[1:] for line in lines if not line.startswith(sign)) for sign in "+-")
    if file.source is None:
        return [("write", {"path": file.target, "content": f"{new}\n"})]
    paths = dict.fromkeys(path for path in (file.source, file.target) if path)
    return [("edit", {"path": path, "old_text": old, "new_text": new}) for path in paths]
