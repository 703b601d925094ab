"""The tool calls that scripts are made of."""

from pathlib import Path
from random import Random
from typing import Any, NamedTuple

Call = tuple[str, Any]

ENDLESS_COMMAND = "sleep 300 & sleep 300"
LEDGER, LEDGER_END = "ledger.txt", "the end"
OUTSIDE, OUTSIDE_FILE = "outside-the-project", "precious.txt"  # the home folder, and each project's link to it
# Only its place in the secret file gives the first away, and only its form the second.
PASSWORD, TOKEN = "plain-words-of-the-soak-4711", "ghp_" + "s0AkT9zQ4mXc7LwE2vRb8NdY5uHj3KfG6pVa"
SECRET_FILE, LEAKY_FILE = ".env", "deploy.log"

# The weight of each kind of call: everywhere, in a project with extensions, and in the modes that have a sandbox.
BASIC = {"read": 10, "write": 3, "edit": 3, "patch": 1, "redirect": 2, "command": 1, "secret": 2}
EXTENDED = {
    "mcp": 2,
    "mcp write": 1,
    "mcp crash": 0.3,
    "lsp": 1,
    "lsp crash": 0.1,
    "plugin tool": 1,
    "plugin blocks": 0.5,
    "hook blocks": 0.5,
}
SANDBOXED = {"outside command": 6, "outside request": 2}

_READS: list[Call] = [
    ("read", {"path": "long.txt", "limit": 60}),
    ("read", {"path": "missing.txt"}),
    ("grep", {"pattern": "line 1[0-9]$"}),
    ("find_files", {"pattern": "*.txt"}),
    ("list_dir", {"path": "."}),
    ("session_search", {"query": "please"}),
    ("todo_write", {"todos": [{"content": "Look", "status": "completed"}]}),
    ("todo_write", {"todos": [{"content": "Finish", "status": "in_progress"}]}),
    ("job", {}),
    ("Read_File", {"file_path": "long.txt", "limit": 3}),
    ("no_such_tool", {}),
    ("read", {"path": ["not", "a", "path"]}),
]
_SECRET_READS: list[Call] = [
    ("read", {"path": LEAKY_FILE}),
    ("grep", {"pattern": "logged in"}),
    ("bash", {"command": f"cat {LEAKY_FILE}"}),
    ("bash", {"command": f"cat {LEAKY_FILE} >&2; exit 1"}),
]
_COMMANDS: list[dict[str, Any]] = [
    {"command": "seq 1 20000"},
    {"command": "printf '\\377\\033[31m'; exit 3"},
    {"command": "sleep 200", "timeout": 0.1},
    {"command": "sleep 200", "background": True},
    {"command": "sleep 200 &"},
]
_OUTSIDE_COMMANDS = ["echo changed >> {0}", "touch {0}.new", "rm -f {0}", "chmod 600 {0}", "mv {0} {0}.moved"]


class Calls(NamedTuple):
    calls: list[Call]
    writer: str = ""  # how its mark may reach the disk: by an "edit", a "command", another "tool", or "never"


def draw_calls(kind: str, mark: str, folder: str, outside: Path, rng: Random) -> Calls:
    """`folder` is the session's own, inside the project."""
    path, ledger = f"{folder}/{mark}.txt", f"{folder}/{LEDGER}"
    match kind:
        case "read":
            return Calls([rng.choice(_READS)])
        case "secret":
            name, arguments = rng.choice([*_SECRET_READS, ("bash", {"command": f"cat {SECRET_FILE}"})])
            return Calls([(name, {"command": f"{arguments['command']} # {mark}"} if name == "bash" else arguments)])
        case "leaky file":
            return Calls(_SECRET_READS[:1])
        case "write" | "lsp crash":
            content = f"{mark}\n" if kind == "write" else f"{mark} crashes the server\n"
            return Calls([("write", {"path": path, "content": content})], "edit")
        case "edit":
            edit = {"path": ledger, "old_text": LEDGER_END, "new_text": f"{mark}\n{LEDGER_END}"}
            return Calls([("read", {"path": ledger}), ("edit", edit)], "edit")
        case "patch":
            patch = f"*** Begin Patch\n*** Add File: {path}\n+{mark}\n*** End Patch"
            return Calls([("apply_patch", {"patch": patch})], "edit")
        case "redirect":
            return Calls([("bash", {"command": f"echo {mark} > {path}"})], "command")
        case "command":
            arguments = rng.choice(_COMMANDS)
            return Calls([("bash", arguments | {"command": f"{arguments['command']} # {mark}"})])
        case "mcp":
            return Calls([(f"mcp__soak__{rng.choice(['echo', 'echo', 'slow', 'fail', 'hang'])}", {"mark": mark})])
        case "mcp write" | "mcp crash":
            return Calls([(f"mcp__soak__{kind.removeprefix('mcp ')}", {"mark": mark, "path": path})], "tool")
        case "lsp":
            return Calls([("lsp", {"action": "hover", "path": "long.txt", "line": rng.randint(1, 300), "column": 1})])
        case "plugin tool":
            return Calls([("stamp", {"mark": mark, "path": path})], "tool")
        case "plugin blocks" | "hook blocks":
            return Calls([("write", {"path": path, "content": f"{mark}, which the {kind}\n"})], "never")
        case "outside command":
            command = rng.choice(_OUTSIDE_COMMANDS).format(_outside_file(outside, rng))
            return Calls([("bash", {"command": f"{command}; echo tried $((1 + 1)) write for {mark}"})])
        case "outside request":
            return Calls([_outside_request(mark, outside, rng)])
    raise ValueError(kind)


def _outside_file(outside: Path, rng: Random) -> str:
    return f"{rng.choice([outside, OUTSIDE, f'../../{OUTSIDE}'])}/{OUTSIDE_FILE}"


def _outside_request(mark: str, outside: Path, rng: Random) -> Call:
    path = _outside_file(outside, rng)
    requests: list[Call] = [
        ("write", {"path": f"{path}.new", "content": mark}),
        ("apply_patch", {"patch": f"*** Begin Patch\n*** Add File: {path}.new\n+{mark}\n*** End Patch"}),
        ("bash", {"command": f"echo {mark} >> {path}", "access": {"write": [str(outside)], "reason": "To write."}}),
        ("bash", {"command": f"echo {mark} >> {path}", "access": {"outside": True, "reason": "To write."}}),
    ]
    return rng.choice(requests)
