import json
import random

import pytest

from acp_agent.loop.messages import (
    AssistantMessage,
    Image,
    Note,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from acp_agent.loop.model import ModelRequest
from acp_agent.providers.catalogue import describe
from acp_agent.providers.formats.anthropic import AnthropicFormat
from acp_agent.providers.formats.base import COMMON_IMAGE_TYPES
from acp_agent.providers.formats.chat import ChatFormat
from acp_agent.providers.formats.gemini import GeminiFormat
from acp_agent.providers.formats.responses import ResponsesFormat
from acp_agent.providers.history import Audience, ModelTurn, UserTurn, safe_exchange
from acp_agent.providers.presets import Provider
from acp_agent.providers.request import RequestBuilder
from acp_agent.providers.sanitize import legal_image, legal_name
from acp_agent.providers.settings import ThinkingBudgets
from acp_agent.providers.transcripts import Transcripts
from fakes.provider import MODELS, Request
from fakes.rules import refusal
from tests.providers.asking import PNG, READ, answers, user

FORMATS = {"chat": ChatFormat, "responses": ResponsesFormat, "anthropic": AnthropicFormat, "gemini": GeminiFormat}


def random_message(chance, calls):
    text = chance.choice(["", " \n", "words", "half \ud83d"])
    content = tuple(chance.sample([Text(text), PNG, Image("?", "image/svg+xml")], chance.randrange(3)))
    match chance.randrange(5):
        case 0:
            return UserMessage(content)
        case 1:
            return Note("tag", text)
        case 2:
            status = chance.choice(["ok", "error", "interrupted"])
            return ToolMessage(chance.choice(calls[-3:] or ["none"]), "other", ToolResult(content, status))
    blocks = [Text(text), Thinking(text), Thinking(text, {"signature": "x", "item": {"type": "reasoning"}})]
    for _ in range(2):
        name, own_id = chance.choice(["read", "", "a b", "x" * 99]), chance.choice(["", "same", "a:b", "y" * 99])
        blocks.append(ToolCall(name, chance.choice([{}, {"n": float("inf")}, {"s": text}]), provider_id=own_id))
    reply = AssistantMessage(tuple(chance.sample(blocks, chance.randrange(5))), model="other/model")
    calls += [call.id for call in reply.calls]
    return reply


def test_any_history_is_accepted_and_the_cache_never_shows(api):
    def composer():
        return RequestBuilder(Provider(api), FORMATS[api], ThinkingBudgets())

    chance, warm, history, calls = random.Random(3), composer(), [], []
    for _ in range(300):
        if len(history) > 12 or chance.random() < 0.1:
            del history[chance.randrange(len(history) + 1) :]
        history += [random_message(chance, calls) for _ in range(chance.randrange(3))]
        order = ModelRequest(MODELS[api], "system", history, [READ]), describe(MODELS[api], api)
        path, body, _ = warm.compose(*order)
        assert refusal(Request(api, path, {"anthropic-version": "1"}, body)) is None, json.loads(body)
        assert body == composer().compose(*order)[1]


def exchange(*messages):
    return safe_exchange(messages, Audience("p/m"), {})


def test_results_are_put_in_order_and_ahead_of_notes():
    reply = AssistantMessage((ToolCall("a", {}, provider_id="one"), ToolCall("b", {}, provider_id="one")))
    _, turn = exchange(reply, Note("tag", "Mind."), *reversed(answers(reply)))
    assert [answer.call.name for answer in turn.answers] == ["a", "b"] and turn.content == (Text("[tag] Mind."),)
    assert turn.answers[0].call.id == "one" != turn.answers[1].call.id


@pytest.mark.parametrize("statuses", [[], ["interrupted"], ["skipped"]])
def test_a_cancelled_turn_is_closed_before_the_next_prompt(statuses):
    call = ToolCall("a", {})
    results = [ToolMessage(call.id, "a", ToolResult.of("No.", status)) for status in statuses]
    turns = exchange(AssistantMessage((call,)), *results, user("Next."))
    assert [type(turn) for turn in turns] == [ModelTurn, UserTurn, ModelTurn, UserTurn]
    assert turns[1].answers[0].is_error and "interrupted" in turns[2].blocks[0].text


def test_a_result_without_its_call_is_kept_as_text():
    (turn,) = exchange(ToolMessage("gone", "read", ToolResult.of("precious")))
    assert not turn.answers and Text("precious") in turn.content


def test_an_image_goes_under_its_true_type():
    assert legal_image(Image(PNG.data, "image/jpeg"), COMMON_IMAGE_TYPES) == PNG


def test_names_that_differ_stay_apart():
    assert len({legal_name(name) for name in ("a.b", "a/b", "a_b", "x" * 70, "x" * 71)}) == 5


@pytest.fixture
def counted():
    """A cache, and the messages that it has had to encode."""
    encoded = []
    return Transcripts(lambda messages, _: encoded.extend(messages) or b"x"), encoded


def step():
    reply = AssistantMessage((ToolCall("read", {}),))
    return [reply, *answers(reply)]


def test_each_message_is_encoded_once_among_forks_and_side_requests(counted):
    transcripts, encoded = counted
    main = [user("Go."), *step()]
    forks = [[*main, *step()] for _ in range(3)]
    for number in range(20):
        for history in (main, *forks):
            transcripts.encode(history, keep=True)
            history += step()
        transcripts.encode([user(f"Title {number}?")], keep=False)
    assert len(encoded) == len({message.id for message in encoded})
