"""Turns the blocks of an ACP prompt into what the model is given."""

from collections.abc import Callable
from pathlib import Path

from acp_agent.loop.messages import Content, Json, Text
from acp_agent.workspace.files.files import Files

MAX_TOTAL_BYTES = 256 * 1024


async def user_content(
    blocks: list[Json], files: Files, may_read: Callable[[Path], bool], *, max_bytes: int = MAX_TOTAL_BYTES
) -> tuple[Content, ...]:
    """`max_bytes` is shared by all mentions; typed text is never cut. Raises ValueError for a malformed block."""
    mentions = None
    content: list[Content] = []
    for number, block in enumerate(blocks, 1):
        match block:
            case {"type": "text", "text": str(text)}:
                content += [Text(text)] if text else []
            case _:
                from acp_agent.session.mentions import Mentions  # most prompts are only text

                mentions = mentions or Mentions(files, may_read, max_bytes)
                try:
                    content += await mentions.convert(block)
                except ValueError as error:
                    raise ValueError(f"Block {number} of the prompt is malformed: {error}.") from error
    return tuple(content)
