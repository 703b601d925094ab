"""What search sees of a message, and how free text becomes an FTS5 query."""

import re
from itertools import islice

from acp_agent.loop.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage

MAX_TERMS = 32
MAX_QUERY_CHARACTERS = 1000
MARKS = ("\x01", "\x02")

_MAX_ARGUMENT_DEPTH = 16
_BEFORE_CHARACTERS, _AFTER_CHARACTERS = 80, 240
_MATCHES_WEIGHED = 200

# Its own calls and results would match every later search for the same words.
_SEARCH_TOOL = "session_search"
# Thai, kana, Han and Hangul join words without spaces. An invisible gap makes each character a token.
_UNSPACED = "[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"  # too slow to compile at start-up
_GAP = "\u200b"
_UNSTORABLE = re.compile("[\0-\x02\ud800-\udfff]")


def describe(message: Message) -> tuple[str, str]:
    """Who spoke, and the text. The text is empty for a message that search leaves out."""
    match message:
        case UserMessage():
            return "user", message.text
        case AssistantMessage():
            calls = [_spell_out(call) for call in message.calls if call.name != _SEARCH_TOOL]
            return "assistant", "\n".join([message.text, *calls]).strip()
        case ToolMessage(name=name) if name != _SEARCH_TOOL:
            return f"result of {message.proposal.title if message.proposal else name}", message.result.text
    return "", ""


def for_index(text: str) -> str:
    return re.sub(_UNSPACED, rf"{_GAP}\g<0>{_GAP}", _UNSTORABLE.sub(" ", text))


def excerpt(marked: str) -> str:
    """The first stretch of indexed text that holds the most different matches, which stand between MARKS."""
    text = " ".join(marked.replace(_GAP, "").split())
    matches = list(islice(re.finditer("{}(.*?){}".format(*MARKS), text), _MATCHES_WEIGHED))

    def variety(start: int) -> int:
        return len({match[1].lower() for match in matches if 0 <= match.start() - start < _AFTER_CHARACTERS})

    best = max((match.start() for match in matches), key=variety, default=0)
    start, end = max(0, best - _BEFORE_CHARACTERS), best + _AFTER_CHARACTERS
    return "…" * (start > 0) + _UNSTORABLE.sub("", text[start:end]) + "…" * (end < len(text))


def phrases(query: str) -> list[str]:
    """Each word or "quoted phrase" as an FTS5 string, so that nothing in the query is syntax."""
    found = re.findall(r'"([^"]*)"|([^\s"]+)', query[:MAX_QUERY_CHARACTERS])
    terms = [quoted or word for quoted, word in found if word not in ("AND", "OR")]
    return [
        f'"{for_index(term)}"' + ("*" if term.endswith("*") else "") for term in terms if re.search(r"[^\W_]", term)
    ][:MAX_TERMS]


def _spell_out(call: ToolCall) -> str:
    return f"{call.name}({_plain(call.arguments)})"


def _plain(value: object, depth: int = 0) -> str:
    """Not JSON, whose escapes would glue an `n` to the first word of every line."""
    if depth > _MAX_ARGUMENT_DEPTH:
        return "…"
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_plain(item, depth + 1)}" for name, item in value.items())
    if isinstance(value, list):
        return "; ".join(_plain(item, depth + 1) for item in value)
    return str(value)
