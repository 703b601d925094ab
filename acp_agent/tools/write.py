"""The `write` tool: a new file, or a whole new text for one that the model has read."""

from functools import partial

from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Tool, ToolError
from acp_agent.tools.file_changes import EditMismatch, EditPlan, as_lf, editing_tool, require_text, resolve_path
from acp_agent.workspace.files.editor_text import BOM
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.reader import offload
from acp_agent.workspace.files.revisions import Revision
from acp_agent.workspace.text.document import Document

_PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
    "required": ["path", "content"],
}


def write_tool(files: Files) -> Tool:
    return editing_tool(files, "write", _PARAMETERS, partial(_plan, files))


async def _plan(files: Files, arguments: Json) -> EditPlan:
    path, content = resolve_path(files, arguments["path"]), require_text(arguments["content"])
    seen, name = await files.load(path), files.roots.display(path)
    if arguments["path"].endswith("/"):
        raise ToolError(f"{name}/ names a folder. Write a file in it; folders are made as needed.")
    if seen.disk is None:
        return EditPlan(f"Create {name}", [Revision(seen, Document.decode(content.encode()))])
    document, text = files.document_of(seen), as_lf(content.removeprefix(BOM))
    if not files.tracker.was_read(seen.real):
        raise ToolError(f"{name} exists. Read it before you replace it, or use `edit`.")
    if text == document.text:
        raise EditMismatch(f"{name} has this text already. Line endings and encoding are always kept.", path)
    if not files.tracker.is_as_read(seen.real, document.text):
        raise ToolError(f"{name} has changed since you read it. Read it again before you replace it, or use `edit`.")
    return EditPlan(f"Write {name}", [Revision(seen, await offload(len(text), partial(document.rewritten, text)))])
