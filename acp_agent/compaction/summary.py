"""What the summarizer is shown, and which of its answers count as a summary."""

import json
import re
from collections.abc import Sequence

from acp_agent.compaction.clipping import clip, fair_share
from acp_agent.compaction.sizes import text_size
from acp_agent.loop.messages import AssistantMessage, Message, Note, ToolMessage, UserMessage, without_thinking

SECTIONS = ("Active Task", "Goal", "Constraints", "Done So Far", "Key Decisions", "Relevant Files", "Remaining Work")
MIN_REAL_SECTIONS = 2
SHOWN_TOOL_BYTES = 1_000  # of a result, or of a call's arguments
SHOWN_MESSAGE_BYTES = 24_000

_HEADING = re.compile(rf"^ {{0,3}}## +\**({'|'.join(SECTIONS)})[*: \t\r]*$", re.IGNORECASE | re.MULTILINE)
_PLACEHOLDER = re.compile(
    r"(none|n a|na|nil|null|nothing|tbd|todo|unknown|empty|not \w+|no \w+( \w+)?)"
    r"( (yet|so far|at this time|to report|specified|stated|given|provided|identified|recorded|mentioned|made))*"
)


def transcript(messages: Sequence[Message]) -> str:
    return "\n\n".join(filter(None, map(_entry, messages)))


def _entry(message: Message) -> str:
    match message:
        case UserMessage():
            return f"USER: {clip(message.text, SHOWN_MESSAGE_BYTES)}"
        case Note():
            return f"NOTE [{message.tag}]: {clip(message.text, SHOWN_MESSAGE_BYTES)}"
        case AssistantMessage():
            lines = [f"AGENT: {clip(message.text, SHOWN_MESSAGE_BYTES)}"] if message.text else []
            for call in message.calls:
                arguments = json.dumps(call.arguments, ensure_ascii=False)
                lines.append(f"CALL {call.name}: {clip(arguments, SHOWN_TOOL_BYTES)}")
            return "\n".join(lines)
        case ToolMessage(result=result):
            return f"RESULT of {message.name} ({result.status}): {clip(result.text, SHOWN_TOOL_BYTES)}"
    return ""


def first_chunk(text: str, limit: int) -> str:
    """The longest start of the text within `limit` bytes, ending between two entries where it can."""
    chunk = text[: len(text[:limit].encode(errors="replace")[:limit].decode(errors="ignore"))]
    gap = chunk.rfind("\n\n")
    return chunk[: gap + 2] if len(chunk) < len(text) and gap > len(chunk) // 2 else chunk


def accept(answer: str, limit: int) -> str | None:
    """The summary within an answer, in at most about `limit` bytes; None if the answer is only a stub."""
    # An echo of the opening words would look like a second block.
    _, *parts = _HEADING.split(without_thinking(answer).replace("[CONTEXT COMPACTION", "[context compaction"))
    sections: dict[str, str] = {}
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        if _has_content(body):
            sections[heading.title()] = f"{sections.get(heading.title(), '')}\n{body.strip()}".strip()
    if len(sections) < MIN_REAL_SECTIONS:
        return None
    share = fair_share([text_size(body) for body in sections.values()], limit)
    return "\n\n".join(f"## {heading}\n{clip(body, share)}" for heading, body in sections.items())


def _has_content(body: str) -> bool:
    lines = (" ".join(re.findall(r"[^\W_]+", line.lower())) for line in body.splitlines())
    return any(line and not _PLACEHOLDER.fullmatch(line) for line in lines)
