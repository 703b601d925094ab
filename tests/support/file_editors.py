"""Editors' file quirks, as EditorFiles over the real disk, and the file tools wired to one."""

from pathlib import Path

from acp_agent.loop.messages import AssistantMessage, ToolCall, ToolMessage
from acp_agent.loop.proposals import Allow
from acp_agent.loop.tools import Invocation
from acp_agent.tools.editing import apply_patch_tool, edit_tool, write_tool
from acp_agent.tools.read import read_tool
from acp_agent.workspace.files.editor import EditorError, EditorQuirks
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.roots import Roots
from tests.support.scripted import limited

BOM = b"\xef\xbb\xbf"


class VerbatimEditor:
    """Passes UTF-8 through, and garbles the rest. `buffers` holds text that is not what the disk has."""

    can_read = can_write = True
    quirks = EditorQuirks()

    def __init__(self, quirks=None):
        self.quirks = quirks or self.quirks
        self.buffers = {}
        self.writes = []

    async def read_text(self, path):
        return self.buffers[path] if path in self.buffers else self.decode(path)

    async def write_text(self, path, text, base=None):
        self.writes.append(text)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.encode(path, text))
        self.buffers.pop(path, None)

    def decode(self, path):
        try:
            return path.read_bytes().decode(errors="replace")
        except OSError as error:
            raise EditorError(str(error)) from error

    def encode(self, path, text):
        return text.encode()

    def type(self, path, text):
        self.buffers[path] = self.decode(path) + text


class RestoringEditor(VerbatimEditor):
    """Like Zed: reads give decoded LF text, or "" for no file, and writes put the file's form back."""

    quirks = EditorQuirks(restores_format=True)

    def decode(self, path):
        data = path.read_bytes() if path.exists() else b""
        return data.decode(self._encoding(data)).replace("\r\n", "\n").replace("\r", "\n")

    def encode(self, path, text):
        data = path.read_bytes() if path.exists() else b""
        encoding = self._encoding(data)
        return text.replace("\n", "\r\n" if "\r\n" in data.decode(encoding) else "\n").encode(encoding, "replace")

    @staticmethod
    def _encoding(data):
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            return "utf-16"
        if data.decode(errors="ignore").encode() != data:
            return "latin-1"
        return "utf-8-sig" if data.startswith(BOM) else "utf-8"


class LossyEditor(VerbatimEditor):
    """Like a Neovim plugin: drops BOM and CRLF, reads invalid UTF-8, and adds a line to what it writes."""

    quirks = EditorQuirks(plain_only=True, adds_blank_line=True)

    def decode(self, path):
        return super().decode(path).removeprefix("\ufeff").replace("\r\n", "\n") if path.exists() else ""

    def encode(self, path, text):
        return f"{text}\n".encode()


EDITORS = {
    "none": lambda: None,
    "verbatim": VerbatimEditor,
    "restoring": RestoringEditor,
    "lossy": LossyEditor,
    "unknown restoring": lambda: RestoringEditor(EditorQuirks()),
    "unknown lossy": lambda: LossyEditor(EditorQuirks()),
}


class Desk:
    """A project folder with the four file tools."""

    def __init__(self, folder: Path, editor=None, watcher=None, limit=20_000):
        self.folder, self.editor = folder, editor
        self.files = Files(Roots(folder), editor, watcher)
        self.history = []  # what the model has in its context
        made = [
            limited(read_tool(self.files), limit),
            write_tool(self.files, lambda: self.history),
            edit_tool(self.files),
        ]
        self.tools = {tool.name: tool for tool in [*made, apply_patch_tool(self.files)]}

    def file(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def tree(self):
        return {
            path.relative_to(self.folder).as_posix(): path.read_bytes() if path.is_file() else None
            for path in self.folder.rglob("*")
        }

    async def call(self, name, *, same_turn=False, **arguments):
        if not same_turn:
            self.history.append(AssistantMessage(()))
        action = await self.propose(name, **arguments)
        result = await self.allow(action)
        self.history.append(ToolMessage("id", name, result, arguments=arguments, proposal=action.proposal))
        return result

    async def read(self, path, **options):
        return (await self.call("read", path=str(path), **options)).text

    async def write(self, path, content):
        return await self.call("write", path=str(path), content=content)

    async def edit(self, path, old, new, **options):
        return await self.call("edit", path=str(path), old_text=old, new_text=new, **options)

    async def patch(self, patch):
        return await self.call("apply_patch", patch=patch)

    async def propose(self, name, **arguments):
        return await self.tools[name].propose(arguments)

    async def allow(self, action, changes=None):
        invocation = Invocation(ToolCall("tool", {}), None, None)
        invocation.allowed = Allow(changes)
        return await action.run(invocation)
