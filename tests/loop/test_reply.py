from dataclasses import replace

import pytest

from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Context, Hooks
from acp_agent.loop.messages import Text, Thinking, ToolCall, UserMessage
from acp_agent.loop.model import (
    CallDelta,
    CallEnd,
    CallStart,
    Done,
    ModelError,
    Retrying,
    TextDelta,
    TextEnd,
    ThinkingDelta,
    ThinkingEnd,
)
from acp_agent.loop.outcomes import Failed, Success
from tests.loop.toys import echo, streaming
from tests.support.scripted import ScriptedModel, play

WHOLE_CALL = (CallStart(0, "echo"), CallDelta(0, '{"text": "hi"}'))


class Shrinks(Hooks):
    async def recover_from_error(self, run, error):
        return Context("", [UserMessage.of("smaller")])


async def test_blocks_are_assembled_in_the_order_in_which_they_opened():
    stream = streaming(
        *(ThinkingDelta("H"), ThinkingDelta("m"), ThinkingEnd({"s": 1}), ThinkingEnd({"redacted": 2})),
        *(TextDelta("A"), CallStart(7, "echo", "same"), CallStart(3, "echo", "same"), TextDelta("B"), TextEnd()),
        *(
            CallDelta(3, '{"text":'),
            CallDelta(7, '{"text": "a"}'),
            CallDelta(3, '"b"}'),
            CallEnd(3),
            CallEnd(7),
            Done(),
        ),
    )
    played = await play(stream, tools=[echo()])
    *spoken, first, second = played.run.added[1].content
    assert spoken == [Thinking("Hm", {"s": 1}), Thinking("", {"redacted": 2}), Text("AB")]
    assert first.id != second.id and [result.text for result in played.results] == ["a", "b"]


@pytest.mark.parametrize("ending", [(Done(),), (CallEnd(0), Done("length"))])
async def test_a_call_that_was_cut_off_never_runs_even_if_it_parses(ending):
    played = await play(streaming(*WHOLE_CALL, *ending), tools=[echo()])
    assert played.results[0].status == "invalid" and "cut off" in played.results[0].text


async def test_a_stream_without_its_end_fails_and_keeps_what_the_user_saw():
    played = await play(
        streaming(ThinkingDelta("unsigned"), TextDelta("Half"), *WHOLE_CALL, CallEnd(0)), tools=[echo()]
    )
    assert isinstance(played.outcome, Failed) and played.run.added[1].content[0] == Text("Half")
    assert [result.status for result in played.results] == ["skipped"]


async def test_a_retry_voids_what_had_streamed_and_tells_the_user():
    played = await play(streaming(ThinkingDelta("old"), ThinkingEnd(), Retrying("Waiting."), TextDelta("new"), Done()))
    assert played.run.added[1].content == (Text("new"),) and played.of(Notice) == [Notice("Waiting.", "warning")]


async def test_an_error_can_be_recovered_from_with_a_new_context():
    model = ScriptedModel(ModelError("overflow", "too long"))
    played = await play(model, Shrinks())
    assert played.outcome == Success() and [message.text for message in played.run.context.messages] == [
        "smaller",
        "Done.",
    ]


async def test_there_is_no_recovery_once_text_has_streamed():
    played = await play(streaming(TextDelta("Half"), ModelError("overflow", "too long")), Shrinks())
    assert isinstance(played.outcome, Failed)


async def test_an_amended_reply_is_the_one_that_is_kept_and_acted_on():
    class AddsCall(Hooks):
        async def amend_reply(self, run, reply):
            return replace(reply, content=(ToolCall("echo", {"text": "added"}),)) if reply.text == "call" else reply

    played = await play(ScriptedModel("call"), AddsCall(), tools=[echo()])
    assert played.results[0].text == "added" and played.run.added[1].calls
