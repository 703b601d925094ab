"""Shortens text to a number of bytes, keeping both ends and marking the cut."""

from collections.abc import Sequence
from dataclasses import replace

from acp_agent.compaction.sizes import text_size
from acp_agent.loop.messages import Text, ToolResult

MIN_SHARE = 200  # bytes; room for the marker and a little of each end


def clip(text: str, limit: int, advice: str = "") -> str:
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
