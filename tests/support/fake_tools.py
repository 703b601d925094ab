"""Stand-ins for the tools, with files in a dict, for tests of the gates and guards."""

from pathlib import Path

from acp_agent.commands import analyze
from acp_agent.loop.messages import Text, ToolResult
from acp_agent.loop.proposals import ChangedPath, FileChange, Proposal
from acp_agent.loop.tools import Action, Tool, ToolError
from acp_agent.tools.coordination import todo_write_tool
from acp_agent.workspace.roots import Roots
from tests.support.scripted import call

ROOTS = Roots(Path("/project"))


def bash(command, exits=0):
    """`exits` is the exit code, or "timeout"."""
    return call("bash", command=command, exits=exits)


def edit(path="a.py", text="new"):
    return call("edit", path=path, text=text)


def read(path):
    """Fails for a path that starts with "missing"."""
    return call("read", path=path)


def todos(**statuses):
    return call("todo_write", todos=[{"content": content, "status": status} for content, status in statuses.items()])


def tags(played):
    return [note.tag for note in played.notes]


def statuses(played):
    return [result.status for result in played.results]


class Workbench:
    def __init__(self, check_commands=(), roots=ROOTS):
        self.check_commands, self.roots = check_commands, roots
        self.files = {}
        self.tools = [
            Tool("bash", "", {}, self._bash, sequential=True),
            Tool("edit", "", {}, self._edit, sequential=True),
            Tool.from_function("read", "", {"required": ["path"]}, self._read),
            Tool.from_function("job", "", {}, self._job),
            todo_write_tool(),
        ]

    async def changes(self):
        return [FileChange(path, None, text) for path, text in self.files.items()]

    async def _bash(self, arguments):
        async def run(_):
            if arguments.get("background"):
                return ToolResult.of("[Background job 1 is running.]")
            if (code := arguments["exits"]) == "timeout":
                return ToolResult.of("Timed out.", "timeout")
            changed = tuple(ChangedPath(str(path), path.name, "changed") for path in analysis.writes)
            output = Text("FAILED test_login - ConnectionError: the server is down" if code == 3 else f"exit {code}")
            return ToolResult((output,), "error" if code else "ok", exit_code=code, changed_paths=changed)

        analysis = analyze(arguments["command"], self.roots.cwd, self.roots, {}, self.check_commands)
        return Action(Proposal("Run", "execute", command=analysis.line, analysis=analysis), run)

    async def _edit(self, arguments):
        path = f"/project/{arguments['path']}"
        changes = (FileChange(path, self.files.get(path), arguments["text"]),)

        async def run(_):
            self.files[path] = arguments["text"]
            return ToolResult((Text("Edited."),), changes=changes)

        return Action(Proposal("Edit", "edit", changes=changes), run)

    async def _read(self, arguments):
        if arguments["path"].startswith("missing"):
            raise ToolError(f"There is no {arguments['path']}.")
        return f"text of {arguments['path']}"

    async def _job(self, arguments):
        code = arguments.get("exits")
        return ToolResult((Text("Job 1"),), "error" if code else "ok", exit_code=code)
