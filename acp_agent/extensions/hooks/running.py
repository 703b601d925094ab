"""Runs one shell hook, showing it our tool calls under Claude Code's names, and reads its answer.

The event is JSON on stdin. Exit code 2 objects, with the reason on stderr, and a JSON answer counts with any exit code.
Any other ending but 0 is a failure, which the user is told about. The call that such a hook guards then asks.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import anyio

from acp_agent.commands import analyze
from acp_agent.extensions.hooks.sources import ShellHook
from acp_agent.extensions.host import Workspace
from acp_agent.json_values import to_bytes
from acp_agent.loop.messages import Json, ToolResult
from acp_agent.permissions.rules import Rule, host_of, rules_from
from acp_agent.workspace.process.programs import find_program, is_powershell, without_project_on_path
from acp_agent.workspace.process.shell import shell_arguments
from acp_agent.workspace.roots import Roots, native_path, real_path
from acp_agent.workspace.text.patches import FilePatch, PatchSyntaxError, parse_patch

_OBJECTS = 2
_MAX_OUTPUT_BYTES = 4 << 20  # an `updatedInput` may hold a whole file
MAX_TEXT = 10_000  # characters of one hook's words that the model or the user is given
_ANSWER_KEYS = r'"(decision|permission\w*|hookSpecificOutput|continue|updatedInput|additionalContext|systemMessage)"'
_TOOLS = {
    "bash": "Bash", "read": "Read", "edit": "Edit", "write": "Write", "grep": "Grep", "find_files": "Glob",
    "list_dir": "LS", "web_fetch": "WebFetch", "task": "Task", "todo_write": "TodoWrite", "skill": "Skill",
    "ask_user": "AskUserQuestion", "job": "BashOutput", "lsp": "LSP",
}  # fmt: skip
_OTHER_NAMES = {"Edit": ("MultiEdit",), "Bash": ("Shell",)}
_ARGUMENTS = {
    "bash": {"background": "run_in_background"},
    "read": {"path": "file_path"},
    "write": {"path": "file_path"},
    "edit": {"path": "file_path", "old_text": "old_string", "new_text": "new_string"},
    "grep": {"ignore_case": "-i"},
    "task": {"question": "prompt", "agent": "subagent_type"},
}


@dataclass(slots=True)
class HookAnswer:
    objection: str | None = None  # why it blocks the call, the prompt or the stop
    question: str | None = None  # why the user should be asked about the call
    context: str = ""  # for the model
    updated_input: Json | None = None
    halt: str | None = None  # why the whole run should end
    notice: str = ""  # for the user
    failure: str = ""

    @classmethod
    def failed(cls, how: str) -> "HookAnswer":
        return cls(question=f"it {how}", failure=how)


async def run_hook(hook: ShellHook, event: Json, workspace: Workspace) -> HookAnswer:
    """What a finished hook leaves running ends with the session."""
    if hook.fault:  # the user was told when the session opened
        return HookAnswer(question=f"one in {hook.source} cannot run, since {hook.fault}")
    roots, children = workspace.roots, workspace.children
    env = await workspace.environment.get() | {"CLAUDE_PROJECT_DIR": str(roots.cwd / hook.project)}
    env = env if workspace.trusted else without_project_on_path(env, roots)
    try:
        # Files, not pipes: a hook may ignore its input, or leave a process behind that holds its output open.
        with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
            stdin.write(to_bytes(event) + b"\n")  # without spaces, since hooks grep for `"key":"value`
            stdin.seek(0)
            argv, code = _argv(hook, env, workspace), None
            process = await children.spawn(argv, cwd=roots.cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
            try:
                with anyio.move_on_after(hook.seconds):
                    code = await process.wait()
            finally:
                await children.stop(process, spare_leftovers=True)
            return _read_answer(hook, code, _text_of(stdout), _text_of(stderr))
    except (OSError, ValueError) as error:
        return HookAnswer.failed(f"could not start: {error}")


def _argv(hook: ShellHook, env: dict[str, str], workspace: Workspace) -> list[str]:
    if hook.args is not None:
        return [word.replace("${CLAUDE_PROJECT_DIR}", env["CLAUDE_PROJECT_DIR"]) for word in (hook.command, *hook.args)]
    names = ("pwsh", "powershell") if is_powershell(Path(hook.shell)) else (hook.shell,)
    found = filter(None, (find_program(name, env, workspace.roots) for name in names))
    if shell := workspace.shell_path if hook.shell == "bash" else next(found, None):
        return shell_arguments(shell, hook.command, workspace.children)
    raise ValueError(f"there is no shell `{hook.shell}`")


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(_MAX_OUTPUT_BYTES).decode("utf-8-sig", "replace").strip()


def _read_answer(hook: ShellHook, code: int | None, stdout: str, stderr: str) -> HookAnswer:
    if code is None:
        return HookAnswer.failed(f"was stopped after {hook.seconds:g} s. Give it a longer `timeout` if it needs one")
    printed = None
    with suppress(ValueError, RecursionError):
        printed = json.loads(stdout)
    answer = _from_json(printed) if isinstance(printed, dict) else HookAnswer()
    if code == _OBJECTS:
        answer.objection = _cut(stderr) or answer.objection or "It gave no reason."
    elif re.search(_ANSWER_KEYS, stdout):
        if not isinstance(printed, dict):
            answer = HookAnswer.failed("printed an answer that is not one valid JSON object")
    elif code:
        last_line = stderr.rpartition("\n")[2][:300].rstrip(".")
        answer = HookAnswer.failed(f"failed with exit code {code}" + (f": {last_line}" if last_line else ""))
        if code == 1 and not stderr:  # how `grep -q X && exit 2` ends when it has no objection
            answer.question = None
    if code == 0 and not isinstance(printed, dict) and hook.event in ("SessionStart", "UserPromptSubmit"):
        answer.context = _cut(stdout)
    return answer


def _from_json(printed: dict[str, Any]) -> HookAnswer:
    specific = printed.get("hookSpecificOutput")
    fields = printed | specific if isinstance(specific, dict) else printed
    answer = HookAnswer(context=_cut(fields.get("additionalContext")), notice=_cut(fields.get("systemMessage")))
    reason = _cut(fields.get("permissionDecisionReason") or fields.get("reason")) or "It gave no reason."
    for key in ("permissionDecision", "decision", "permission"):
        match str(fields.get(key) if fields.get(key) not in (None, "") else "allow").lower():
            case "deny" | "block":
                answer.objection = reason
            case "ask":
                answer.question = reason
            case decision if decision not in ("allow", "approve"):
                answer.failure = f"answered with the unknown decision {json.dumps(fields[key])[:80]}"
                answer.question = "its answer could not be read"
    if isinstance(updated := fields.get("updatedInput"), dict):
        answer.updated_input = updated
    if fields.get("continue") is False:
        answer.halt = _cut(fields.get("stopReason")) or "It gave no reason."
    return answer


def _cut(value: object) -> str:
    text = str(value or "").encode(errors="replace").decode().strip()
    if len(text) <= MAX_TEXT:
        return text
    kept = text[:MAX_TEXT].rsplit(maxsplit=1)[0]  # whole words, since half a secret would not be masked
    return f"{kept}\n[{len(text) - len(kept):,} more characters were cut.]"


class HookCall(NamedTuple):
    labels: tuple[str, ...]  # its names in Claude Code; a hook is told the first that it matches
    tool_input: Json
    names: tuple[str, ...]  # all that a matcher may call it
    cwd: Path

    def met(self, conditions: Iterable[str], roots: Roots) -> set[str]:
        """Those `if` conditions of hooks that may cover the call. In doubt, one does. Blocks."""
        given = self.tool_input
        analysis = analyze(str(given.get("command")), self.cwd, roots, {}) if "Bash" in self.labels else None

        def covers(rule: Rule) -> bool:
            if not rule.is_for(*self.names, *["edit"] * ("Write" in self.labels)):
                return False
            if rule.meaning.argument or rule.subject is None:
                return True
            if analysis:
                return analysis.has_unknown_programs or rule.covers_line(analysis.line, analysis.programs)
            if "WebFetch" in self.labels:
                return not (host := host_of(str(given.get("url")))) or rule.matches_host(host)
            path = self.cwd / native_path(str(given.get("file_path") or given.get("path") or ""))
            return rule.matches_path(path, real_path(path))

        anchored = partial(re.sub, r"^(\w+)\((?=[\w.-]+/\*\*\)$)", r"\1(/")  # here `src/**` is one folder
        return {each for each in conditions if any(map(covers, rules_from([anchored(each)], roots, allows=False)))}


def hook_calls(tool: str, arguments: Json, roots: Roots, own_names: Sequence[str] = ()) -> list[HookCall]:
    """A patch counts as one edit for each file, and so does each edit of a list, so that no hook misses one."""
    if own_names:  # of an MCP tool
        return [HookCall((own_names[-1], *own_names, tool), arguments, (*own_names, tool), roots.cwd)]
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
    added = ("notebook_path", "new_source") if tool in ("edit", "write") else ()
    arguments = {ours.get(name, name): value for name, value in tool_input.items() if name not in added}
    if tool == "bash" and isinstance(milliseconds := arguments.get("timeout"), int | float):
        arguments["timeout"] = milliseconds / 1000
    return arguments


def tool_response(call: HookCall, result: ToolResult) -> Json:
    if "Bash" in call.labels:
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
    labels, cwd = [name := _TOOLS.get(like, like), *["Agent"] * (like == "task")], roots.cwd
    if like in ("edit", "write") and str(path).lower().endswith(".ipynb"):
        labels.append("NotebookEdit")
        source = tool_input.get("new_string", tool_input.get("content"))
        tool_input |= {"notebook_path": tool_input["file_path"], "new_source": source}
    if like == "bash" and arguments.get("workdir"):
        with suppress(ValueError):
            cwd = roots.locate(arguments["workdir"])
    return HookCall(tuple(labels), tool_input, (*labels, tool, *_OTHER_NAMES.get(name, ())), cwd)


def _as_edits(file: FilePatch) -> list[tuple[str, Json]]:
    lines = [line for chunk in file.chunks for line in chunk.lines]
    old, new = ("\n".join(line[1:] for line in lines if not line.startswith(sign)) for sign in "+-")
    if file.source is None:
        return [("write", {"path": file.target, "content": f"{new}\n"})]
    paths = dict.fromkeys(path for path in (file.source, file.target) if path)
    return [("edit", {"path": path, "old_text": old, "new_text": new}) for path in paths]
