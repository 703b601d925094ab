"""Measures requests and shortens text. Sizes are in bytes, converted to tokens by the provider's last count."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from acp_agent.loop.hooks import Context
from acp_agent.loop.messages import Aside, Block, Content, Image, Message, Text, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.model import BYTES_PER_TOKEN
from acp_agent.loop.tools import Tool

IMAGE_BYTES = 1_500 * BYTES_PER_TOKEN  # providers charge an image by its pixels, not by its base64
ENVELOPE_BYTES = 48  # the role, ids and punctuation around a message, a call or a tool
MIN_CREDIBLE_SHARE = 0.25  # some servers count only the part of a prompt that missed their cache
MIN_SHARE = 200  # bytes; room for the marker and a little of each end
# Tokenizers split a text at least this often: around words and short numbers, and inside very long words.
_AT_LEAST_A_TOKEN = r"\d{1,3}|[^\W\d_][^\s!-@\[-`{-~]{0,15}"


def has_more_tokens(text: str, tokens: int) -> bool:
    """Whether that is sure. Bytes cannot tell: indentation, ruled lines and some scripts have far longer tokens."""
    return any(islice(re.finditer(_AT_LEAST_A_TOKEN, text), tokens, None))


def text_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def size_of(messages: Iterable[Message]) -> int:
    return sum(map(message_size, messages))


def message_size(message: Message) -> int:
    if isinstance(message, Aside):
        return 0
    blocks = message.result.content if isinstance(message, ToolMessage) else message.content
    return ENVELOPE_BYTES + sum(map(_block_size, blocks))


def _block_size(block: Block | Content) -> int:
    if isinstance(block, Image):
        return IMAGE_BYTES
    if isinstance(block, ToolCall):
        arguments = block.unparsed or json.dumps(block.arguments, ensure_ascii=False)
        return ENVELOPE_BYTES + len(block.name) + text_size(arguments)
    return text_size(block.text)


def tool_size(tool: Tool) -> int:
    return ENVELOPE_BYTES + len(tool.name) + text_size(tool.description) + len(json.dumps(tool.parameters))


def prefix_size(context: Context) -> int:
    return text_size(context.system) + sum(map(tool_size, context.tools))


class TokenEstimator:
    """Follows one growing context, counting each message once.

    Usage is taken only as it arrives, never read from the history: what a stored reply carries may
    describe a prefix that has been compacted since, or another model's tokenizer.
    """

    def __init__(self) -> None:
        self.reported: int | None = None  # the provider's count of the last request, until the history is rewritten
        self._model = self._system = ""
        self._tools: Sequence[Tool] = ()
        self.prefix_size = self._history_size = 0
        self._counted = 0  # messages
        self._last: Message | None = None  # of those
        self._correction = 0  # what the provider counted, less what we would have guessed

    @property
    def size(self) -> int:
        return self.prefix_size + self._history_size

    @property
    def tokens(self) -> int:
        return max(1, self.size // BYTES_PER_TOKEN + self._correction)

    def follow(self, context: Context, model: str) -> None:
        """Catch up with the context. A history that did more than grow, as after an undo, is counted afresh."""
        messages = context.messages
        if self._counted and (len(messages) < self._counted or messages[self._counted - 1] is not self._last):
            self._forget_history()
        if model != self._model:
            self._model = model
            self.reported, self._correction = None, 0
        if context.system is not self._system or context.tools is not self._tools:
            self._system, self._tools = context.system, context.tools
            self.prefix_size = prefix_size(context)
        if fresh := messages[self._counted :]:
            self._history_size += size_of(fresh)
            self._counted = len(messages)
            self._last = fresh[-1]

    def report(self, prompt_tokens: int | None) -> None:
        """Take the provider's count of the context as it was last followed."""
        self.reported = prompt_tokens or None
        guess = self.size // BYTES_PER_TOKEN
        if prompt_tokens and prompt_tokens >= guess * MIN_CREDIBLE_SHARE:
            self._correction = prompt_tokens - guess

    def rewritten(self, context: Context) -> None:
        """Count a compacted history again, with the tokens per byte that applied before."""
        rate = self.tokens / max(1, self.size)
        self._forget_history()
        self.follow(context, self._model)
        self._correction = int(self.size * rate) - self.size // BYTES_PER_TOKEN

    def _forget_history(self) -> None:
        self.reported = self._last = None
        self._history_size = self._counted = self._correction = 0


def clip(text: str, limit: int, advice: str = "") -> str:
    """Keeps both ends, and marks the cut."""
    if text_size(text) <= limit:
        return text
    data = text.encode(errors="replace")
    kept = max(0, limit - text_size(_marker(len(data), advice)))
    head = data[: kept // 2].decode(errors="ignore")
    tail = data[len(data) - kept // 2 :].decode(errors="ignore")
    # Whole lines read better, unless they are so long that little would be left.
    if (end := head.rfind("\n")) > len(head) // 2:
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < len(tail) // 2:
        tail = tail[start + 1 :]
    return head + _marker(len(data) - text_size(head) - text_size(tail), advice) + tail


def _marker(size: int, advice: str) -> str:
    return f"\n[... {size:,} bytes cut{advice and '; '}{advice} ...]\n"


def fair_share(sizes: Sequence[int], budget: int) -> int:
    """The largest limit that brings the sizes within the budget, so that small ones stay whole."""
    for index, size in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - index)
        if size > share:
            return max(share, MIN_SHARE)
        budget -= size
    return max(sizes, default=0)


def result_size(result: ToolResult) -> int:
    return sum(text_size(block.text) for block in result.content if isinstance(block, Text))


def clip_result(result: ToolResult, limit: int, advice: str) -> ToolResult:
    """Short blocks, such as a policy's remark on a long output, survive whole."""
    if result_size(result) <= limit:
        return result
    texts = [block.text for block in result.content if isinstance(block, Text)]
    if len(texts) * MIN_SHARE > limit:
        texts = [result.text]
    share = fair_share([text_size(text) for text in texts], limit - len(texts) + 1)
    images = [block for block in result.content if not isinstance(block, Text)]
    return replace(result, content=(*(Text(clip(text, share, advice)) for text in texts), *images))
