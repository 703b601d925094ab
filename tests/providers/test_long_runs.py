"""Broken streams, rejected calls, empty replies and fallback models, through the loop."""

import socket
import time
from types import SimpleNamespace

import pytest

from acp_agent.guards.chain import EmptyReplies
from acp_agent.loop.events import MessageUpdate, Notice
from acp_agent.loop.hooks import Chain, Context, Run
from acp_agent.loop.messages import Note
from acp_agent.loop.model import ModelError, TextDelta
from acp_agent.loop.outcomes import Failed, Success
from acp_agent.loop.run import run_loop
from acp_agent.loop.tools import Tool
from acp_agent.providers.retry import FallbackModels
from acp_agent.providers.settings import RetrySettings
from fakes.provider import Reply
from fakes.replies import BREAK, chat_chunk, gemini_chunk
from tests.providers.asking import ask, user
from tests.support.scripted import Played, Say, ScriptedModel, allow_all, play


async def run(providers):
    async def write(arguments):
        return "Written."

    async def emit(event):
        played.events.append(event)

    context = Context("Be brief.", [], [Tool.from_function("write", "Write.", {"type": "object"}, write)])
    played = Played(Run(context, providers.starting_model, providers.stream, Chain(), permit=allow_all, emit=emit), [])
    played.outcome = await run_loop(played.run, [user("Go.")])
    return played


def shown(played):
    return "".join(each.delta.text for each in played.of(MessageUpdate) if isinstance(each.delta, TextDelta))


@pytest.mark.parametrize("fault", [{"fault": "drop"}, {"fault": "end"}, {"error": "Overloaded"}])
async def test_a_reply_that_breaks_after_text_is_carried_on(connect, fake, api, fault):
    fake.script(Reply("The first half, ", **fault), Reply(status=503), "and the second.")
    played = await run(connect(api))
    assert played.outcome == Success() and not fake.refused
    assert shown(played) == played.run.last_turn.reply.text == "The first half, and the second."
    assert fake.last.texts("assistant") == ["The first half, "]


async def test_what_was_signed_after_a_break_is_not_sent_back(connect, fake, api):
    fake.script(Reply("The first half, ", fault="drop"), Reply("and the second.", [("write", {})], thinking="Hm."))
    played = await run(connect(api))
    assert played.outcome == Success() and not fake.refused and fake.last.results == ["Written."]


@pytest.mark.parametrize(
    "rest",
    [
        "go home.",
        "Line one is long.\nThen we all go home.",
        list("Line one is long.\nThen we all go home."),
        ["\nlong.\nThen", " we all", " go home."],
    ],
)
async def test_what_the_model_repeats_is_not_shown_twice(connect, fake, rest):
    fake.script(Reply("Line one is long.\nThen we all ", fault="drop"), Reply(rest))
    assert shown(await run(connect())) == "Line one is long.\nThen we all go home."


async def test_a_model_that_starts_again_in_other_words_repeats_no_whole_sentence(connect, fake):
    fake.script(Reply("Line one is long. Then we", fault="drop"), Reply(list("Line one is long. Now we go.")))
    assert shown(await run(connect())) == "Line one is long. Then we\nNow we go."


HALF_A_CALL = Reply(raw=[chat_chunk(tool_calls=[{"index": 0, "function": {"name": "write", "arguments": "{}"}}])])


@pytest.mark.parametrize("broken", [Reply("More, ", fault="drop"), HALF_A_CALL])
async def test_the_model_is_asked_to_go_on_three_times_at_most(connect, fake, broken):
    fake.default = broken
    played = await run(connect())
    assert isinstance(played.outcome, Failed) and len(fake.requests) == 4
    assert all(result.is_error for result in played.results)


async def test_a_half_received_call_goes_back_to_the_model(connect, fake):
    fake.script(HALF_A_CALL)
    assert (await run(connect())).outcome == Success() and "cut off" in fake.last.results[0]


@pytest.mark.parametrize(
    ("reply", "requests"),
    [(Reply(fault="stall"), 2), (Reply("Some text", fault="hang"), 2), (Reply(fault="keep-alive"), 1)],
)
async def test_a_dead_stream_fails_within_two_idle_timeouts(connect, fake, reply, requests):
    fake.default = reply
    with pytest.raises(ModelError, match="idle_timeout"):
        await ask(connect(retry=RetrySettings(first_wait=0.001, last_wait=0.001, idle_timeout=0.2)))
    assert len(fake.requests) == requests


async def test_keep_alives_after_a_silent_try_get_only_the_time_that_is_left(connect, fake):
    fake.script(Reply(fault="stall"), Reply(fault="keep-alive"))
    with pytest.raises(ModelError, match=r"nothing for 0\.1 s"):
        await ask(connect(retry=RetrySettings(first_wait=0.001, last_wait=0.001, idle_timeout=0.1)))


@pytest.mark.slow
async def test_silence_after_keep_alives_gets_only_the_time_that_is_left(connect, fake):
    gaps = iter([0.1] * 12 + [3])
    pause = SimpleNamespace(wait=lambda _: time.sleep(next(gaps)))
    fake.script(Reply(raw=[b": keep-alive\n\n", BREAK] * 13, pause=pause))
    with pytest.raises(ModelError, match="nothing for 2 s"):
        await ask(connect(retry=RetrySettings(idle_timeout=1)))
    assert len(fake.requests) == 1


async def test_a_server_that_does_not_read_the_request_fails_as_soon(connect):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        environ = {"ACP_AGENT_BASE_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        retry, events = RetrySettings(first_wait=0.001, last_wait=0.001, idle_timeout=0.1), []
        with pytest.raises(ModelError, match="idle_timeout"):
            await ask(connect(model="vllm/x", environ=environ, retry=retry), user("x" * 16_000_000), events=events)
    assert len(events) == 1


ROUTED = {"choices": [{"delta": {}, "finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}
GROQ = {"code": "tool_use_failed", "message": "It lacks a path", "failed_generation": '{"name": "write"}'}
GEMINI = [gemini_chunk({"text": "I will."}), gemini_chunk(finishReason="MALFORMED_FUNCTION_CALL")]
CLAUDE = [
    {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "id": "a", "name": "write"}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "schema_enforcement_failed"}},
    {"type": "message_stop"},
]


@pytest.mark.parametrize(
    ("api", "reply", "name", "told"),
    [
        ("chat", Reply(status=400, body={"error": GROQ}), "write", "lacks a path"),
        ("chat", Reply(raw=[chat_chunk(content="Now."), {"error": GROQ}]), "write", "lacks a path"),
        ("chat", Reply(status=500, error="error parsing tool call: raw='{'"), "unknown", "error parsing"),
        ("chat", Reply(status=400, error="Failed to generate a valid tool call"), "unknown", "Failed to"),
        ("chat", Reply(raw=[ROUTED]), "unknown", "MALFORMED"),
        ("chat", Reply(raw=[chat_chunk("malformed_function_call")]), "unknown", "malformed"),
        ("gemini", Reply(raw=GEMINI), "unknown", "MALFORMED"),
        ("anthropic", Reply(raw=CLAUDE), "write", "schemas"),
    ],
)
async def test_a_call_that_the_server_rejects_goes_back_as_failed(connect, fake, api, reply, name, told):
    fake.script(reply)
    played = await run(connect(api))
    assert played.outcome == Success() and [result.status for result in played.results] == ["invalid"]
    assert told in fake.last.results[0] and [item.name for item in fake.last.items if item.kind == "call"] == [name]


@pytest.mark.parametrize("empty", [Say(), Say(" \n"), Say(thinking="Hm.")])
async def test_an_empty_reply_is_asked_for_again_once(empty):
    recovered = await play(ScriptedModel(empty), EmptyReplies())
    assert recovered.run.last_turn.reply.text == "Done." and not recovered.of(Notice)
    model = ScriptedModel(default=empty)
    played = await play(model, EmptyReplies())
    assert len(model.requests) == 2 and isinstance(model.requests[1].messages[-1], Note)
    assert "no answer" in played.of(Notice)[0].text


@pytest.mark.parametrize(
    "error",
    [
        ModelError("quota", "No."),
        ModelError("unavailable", "No."),
        ModelError("overflow", "No.", exceeded="rate_limit"),
    ],
)
async def test_fallback_models_are_tried_in_order(error):
    model = ScriptedModel(error, ModelError("auth", "No key."))
    played = await play(model, FallbackModels(["test/model", "a/keyless", "b/spare"], lambda _: None))
    assert [request.model for request in model.requests] == ["test/model", "a/keyless", "b/spare"]
    assert played.run.last_turn.reply.model == "b/spare" and "to b/spare" in played.of(Notice)[1].text


@pytest.mark.parametrize(("kind", "requests"), [("auth", 1), ("refusal", 1), ("quota", 2)])
async def test_an_error_stands_if_no_fallback_can_help(kind, requests):
    model = ScriptedModel(default=ModelError(kind, "No."))
    assert isinstance((await play(model, FallbackModels(["b/spare"], lambda _: None))).outcome, Failed)
    assert len(model.requests) == requests
