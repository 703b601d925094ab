"""What the built-in tools share: the schemas of their arguments, and the checks that a schema cannot make."""

from pathlib import Path

from acp_agent.loop.messages import Json
from acp_agent.loop.tools import ToolError
from acp_agent.workspace.roots import Roots

STRING = {"type": "string"}
FLAG = {"type": "boolean"}
COUNT = {"type": "integer", "minimum": 0}


def object_of(required: Json, **optional: Json) -> Json:
    schema = {"type": "object", "properties": required | optional}
    return {**schema, "required": [*required]} if required else schema


def list_of(item: Json) -> Json:
    return {"type": "array", "items": item}


def require_text(text: str) -> str:
    """Refuse characters that are valid in JSON but not in a text file."""
    if "\0" in text:
        raise ToolError("The text contains a NUL character. Write binary data with a command.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ToolError(f"The text contains half of a surrogate pair, {text[error.start]!r}.") from error
    return text


def resolve_path(roots: Roots, path: str) -> Path:
    try:
        return roots.locate(require_text(path))
    except ValueError as error:
        raise ToolError(str(error)) from error
