import pytest

from acp_agent.loop.messages import Text, Thinking, ToolCall
from acp_agent.loop.reply import ReplyBuilder
from acp_agent.providers.formats.chat import ChatReader
from fakes.replies import chat_chunk

A, B = '{"path": "a"}', '{"path": "b"}'


def part(arguments=None, name=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


def read(*chunks):
    draft = ReplyBuilder()
    for event in ChatReader().read(chunks, last=True):
        draft.take(event)
    return draft.blocks()


IRREGULAR = {
    "no ids": [part(A, "read", index=0), part(B, "read", index=1)],
    "empty ids": [part(A, "read", index=0, id=""), part(B, "read", index=1, id="")],
    "one id": [part(A, "read", index=0, id="x"), part(B, "read", index=1, id="x")],
    "one index": [part(A, "read", index=0, id="x"), part(B, "read", index=0, id="y")],
    "one id and index": [part(A, "read", index=0, id="x"), part(B, "read", index=0, id="x")],
    "neither": [part(A, "read"), part(B, "read")],
    "neither, in pieces": [part("", "read"), part(A[:4]), part(A[4:]), part("", "read"), part(B[:4]), part(B[4:])],
    "objects": [part({"path": "a"}, "read", index=0), part({"path": "b"}, "read", index=1)],
    "mixed by index": [part("", "read", index=0), part("", "read", index=1), part(A, index=0), part(B, index=1)],
    "mixed by id": [part("", "read", id="x"), part("", "read", id="y"), part(A, id="x"), part(B, id="y")],
    "name echoed": [part(A[:9], "read", index=0), part(A[9:], "read", index=0), part("", "read"), part(B, "read")],
    "name last": [part(A, index=0), part(None, "read", index=0), part(B, "read", index=1)],
    "id changes": [part(A[:4], "read", index=0, id="x"), part(A[4:], index=0, id="z"), part(B, "read", index=1)],
    "index changes": [part(A[:4], "read", index=0, id="x"), part(A[4:], index=1, id="x"), part(B, "read", index=2)],
    "placeholder": [part("{}", "read", index=0), part(A, index=0), part({}, "read", index=1), part(B, index=1)],
    "said twice": [part(A, "read", index=0, id="x"), part(A, "read", index=0, id="x"), part(B, "read", index=1)],
}


@pytest.mark.parametrize("fragments", IRREGULAR.values(), ids=IRREGULAR)
def test_irregular_calls(fragments):
    calls = read(*(chat_chunk(tool_calls=[fragment]) for fragment in fragments), chat_chunk("stop"))
    assert [(call.name, call.arguments, call.cut_off) for call in calls] == [
        ("read", {"path": "a"}, False),
        ("read", {"path": "b"}, False),
    ]


def test_nested_objects_in_pieces_are_one_call():
    pieces = ['{"a": [{"b": 1}', ",", '{"b": 2}', "]}"]
    (call,) = read(*(chat_chunk(tool_calls=[part(piece, "edit")]) for piece in pieces), chat_chunk("stop"))
    assert call.arguments == {"a": [{"b": 1}, {"b": 2}]}


def test_calls_that_follow_an_early_finish_reason_are_kept():
    chunks = [chat_chunk("tool_calls", tool_calls=[part(text, "read")]) for text in (A, B)]
    assert [call.arguments["path"] for call in read(*chunks)] == ["a", "b"]


def test_empty_reasoning_is_remembered():
    blocks = read(chat_chunk(reasoning_content=""), chat_chunk("stop", tool_calls=[part(A, "read")]))
    assert isinstance(blocks[0], ToolCall) and blocks[1] == Thinking("", {"field": "reasoning_content"})


def test_content_may_be_a_list_with_thinking():
    content = [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Hi."}]
    assert read(chat_chunk("stop", content=content)) == (Thinking("Hm.", {"chunk": True}), Text("Hi."))


@pytest.mark.parametrize("also", [{}, {"reasoning": "Hm."}])
def test_reasoning_details_are_shown_once(also):
    details = [{"type": "reasoning.text", "text": "Hm."}, {"type": "reasoning.encrypted", "data": "x"}]
    blocks = read(chat_chunk(reasoning_details=details, **also), chat_chunk("stop", content="Hi."))
    assert [block.text for block in blocks] == ["Hm.", "Hi.", ""] and blocks[2].state == {"reasoning_details": details}
