"""Whatever the history, a compaction keeps its promises."""

import json
import random
from dataclasses import replace

import pytest

from acp_agent.compaction.history import is_summary
from acp_agent.compaction.sizes import size_of
from acp_agent.loop.events import HistoryReplaced, MessageEnd
from acp_agent.loop.messages import (
    Aside,
    AssistantMessage,
    Image,
    Note,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    ToolResult,
    Usage,
    UserMessage,
)
from acp_agent.loop.model import ModelError
from acp_agent.loop.outcomes import Failed
from tests.compaction.support import STUB, SUMMARY, Chat, assert_paired
from tests.support.scripted import Say


def some_text(rng):
    size = rng.choice([0, 5, 40, 40, 300, 300, 2_500, 9_000, rng.choice([100, 70_000])])
    return f"<{rng.random()}>" + rng.choice(["word ", "é😀\n", "x"]) * (size // 5)


def some_content(rng):
    return (Text(some_text(rng)), *[Image("AAAA", "image/png")] * (rng.random() < 0.1))


def some_messages(rng):
    match rng.randrange(8):
        case 0 | 1:
            return [UserMessage(some_content(rng))]
        case 2:
            return [rng.choice([Note("nudge", some_text(rng)), Aside("user", "/help")])]
    calls = [ToolCall("read", {"text": some_text(rng)}) for _ in range(rng.choice([0, 1, 1, 4]))]
    reply = AssistantMessage((*[Thinking("hm", {})] * rng.randrange(2), Text(some_text(rng)), *calls))
    results = [ToolMessage(call.id, "read", ToolResult(some_content(rng))) for call in calls]
    return [reply, *[Aside("user", "/cost")] * (rng.random() < 0.1), *results]


def check(before, after, said, known):
    assert_paired(after)
    assert size_of(after) < size_of(before)
    blocks = list(filter(is_summary, after))
    assert len(blocks) == 1 if any(map(is_summary, before)) else len(blocks) <= 1
    assert not any(isinstance(block, Thinking) for message in after for block in getattr(message, "content", ()))

    visible = "\n".join(message.text for message in after if isinstance(message, UserMessage) or is_summary(message))
    cut = sum("bytes cut" in message.text for message in after if isinstance(message, UserMessage))
    missing = sum(text not in visible for text in said) - cut
    assert missing == (blocks[0].data["omitted"] if blocks else 0)
    assert not missing or f"lack of room: {missing}." in blocks[0].text
    assert not blocks or sum(map(len, json.loads(json.dumps(blocks[0].data))["words"])) <= 6_000

    for message in after:
        original = known.setdefault(message.id, message)
        if isinstance(original, AssistantMessage):
            original = replace(original, content=tuple(b for b in original.content if not isinstance(b, Thinking)))
        assert message == original


@pytest.mark.parametrize("seed", range(120))
async def test_random_histories(seed):
    rng = random.Random(seed)
    window = rng.choice([8_000, 16_000, 128_000])
    chat = Chat(window, summary=rng.choice([SUMMARY, SUMMARY, SUMMARY, STUB, None]), cooldown_seconds=0)
    said, known = [], {}
    for _ in range(4):
        grown = [message for _ in range(rng.randrange(14)) for message in some_messages(rng)]
        chat.context.messages += grown
        said += [message.content[0].text for message in grown if isinstance(message, UserMessage)]
        known |= {message.id: message for message in grown}
        current, request = list(chat.context.messages), None
        chat.events.clear()
        if rng.random() < 0.3:
            await chat.compress()
        else:
            said.append(request := some_text(rng))
            usage = Usage(int(window * rng.choice([0.76, 0.79, 0.85])))
            first = rng.choice([Say(calls=[("read", {"size": 900})], usage=usage), ModelError("overflow", "Too long.")])
            outcome = (await chat.say(request, first)).outcome
            assert not isinstance(outcome, Failed) or getattr(outcome.error, "kind", outcome.error) == "overflow"
        for event in chat.of(MessageEnd | HistoryReplaced):
            if isinstance(event, MessageEnd):
                current.append(event.message)
                continue
            check(current, event.messages, said, known)
            current = list(event.messages)
            assert request is None or UserMessage.of(request) in current
        assert current == chat.context.messages
