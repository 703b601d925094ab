"""Caches encoded histories, so that each request converts and encodes only its new messages."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

from acp_agent.loop.messages import AssistantMessage, LlmMessage

MAX_HISTORIES = 8  # for each model: the conversation and its sub-agents

Encode: TypeAlias = Callable[[Sequence[LlmMessage], dict[str, None]], bytes]


@dataclass(eq=False)
class _EncodedHistory:
    messages: list[LlmMessage] = field(default_factory=list)
    used_ids: dict[str, None] = field(default_factory=dict)
    # One entry for each exchange: its bytes, and how many messages and ids there are at its end.
    chunks: list[bytes] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    id_counts: list[int] = field(default_factory=list)

    def shared_exchanges(self, messages: list[LlmMessage]) -> int:
        """How many of the cached exchanges `messages` starts with."""
        same = len(self.messages)
        if messages[:same] != self.messages:  # lists compare by identity first, so the usual case costs next to nothing
            pairs = enumerate(zip(messages, self.messages, strict=False))
            same = next((index for index, (new, old) in pairs if new is not old and new != old), len(messages))
        count = bisect_right(self.ends, same)
        if count and (end := self.ends[count - 1]) < len(messages) and not isinstance(messages[end], AssistantMessage):
            return count - 1  # the last one has grown
        return count

    def branch(self, count: int) -> "_EncodedHistory":
        if not count:
            return _EncodedHistory()
        used_ids = dict.fromkeys(islice(self.used_ids, self.id_counts[count - 1]))
        messages = self.messages[: self.ends[count - 1]]
        return _EncodedHistory(messages, used_ids, self.chunks[:count], self.ends[:count], self.id_counts[:count])

    def extend(self, messages: list[LlmMessage], encode: Encode) -> None:
        start = len(self.messages)
        # The opening exchange has no reply, and is empty if the history starts with one.
        ends = range(start + bool(self.chunks), len(messages) + 1)
        for end in ends:
            if end == len(messages) or isinstance(messages[end], AssistantMessage):
                exchange = messages[start:end]
                self.chunks.append(encode(exchange, self.used_ids))
                self.messages += exchange
                self.ends.append(end)
                self.id_counts.append(len(self.used_ids))
                start = end


class HistoryCache:
    def __init__(self, encode: Encode) -> None:
        self._encode = encode
        self._kept: list[_EncodedHistory] = []  # the least recently used first

    def encode(self, history: Sequence[LlmMessage], *, keep: bool) -> list[bytes]:
        """The bytes of each exchange, valid until the next call. The cache is updated only if `keep` is set."""
        messages = history if isinstance(history, list) else list(history)
        shares = [(encoded.shared_exchanges(messages), encoded) for encoded in reversed(self._kept)]
        count, best = max(shares, key=lambda share: share[0], default=(0, _EncodedHistory()))
        if keep and best in self._kept and count == len(best.chunks):
            self._kept.remove(best)
        else:
            best = best.branch(count)
        best.extend(messages, self._encode)
        if keep:
            self._kept = [*self._kept, best][-MAX_HISTORIES:]
        return best.chunks
