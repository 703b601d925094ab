import json
import random
from functools import partial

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
from acp_agent.providers.history import Recipient, UserSide, safe_exchange
from acp_agent.providers.presets import Provider
from acp_agent.providers.request import HistoryCache, RequestBuilder
from acp_agent.providers.schemas import safe_name
from fakes.provider import MODELS, Request
from fakes.rules import refusal
from tests.providers.asking import PNG, READ, results, user
from tests.providers.sdk_types import misfit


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
    def builder():
        return RequestBuilder(MODELS[api], Provider(api))

    chance, warm, history, calls = random.Random(3), builder(), [], []
    for _ in range(300):
        if len(history) > 12 or chance.random() < 0.1:
            del history[chance.randrange(len(history) + 1) :]
        history += [random_message(chance, calls) for _ in range(chance.randrange(3))]
        spec = ModelRequest(MODELS[api], "system", history, [READ]), describe(MODELS[api], api)
        built = warm.build(*spec, warm.recipient)
        path, body = built.path, built.body
        assert misfit(api, json.loads(body)) is None
        assert refusal(Request(api, path, {"anthropic-version": "1"}, body)) is None, json.loads(body)
        assert body == builder().build(*spec, warm.recipient).body


def exchange(*messages):
    return safe_exchange(messages, Recipient("p/m"), {})


def test_results_are_put_in_order_and_ahead_of_notes():
    reply = AssistantMessage((ToolCall("a", {}, provider_id="one"), ToolCall("b", {}, provider_id="one")))
    _, side = exchange(reply, Note("tag", "Mind."), *reversed(results(reply)))
    assert [call.name for call, _ in side.results] == ["a", "b"] and side.content == (Text("[tag] Mind."),)
    assert side.results[0][0].id == "one" != side.results[1][0].id


@pytest.mark.parametrize("statuses", [[], ["interrupted"], ["skipped"]])
def test_a_cancelled_turn_is_closed_before_the_next_prompt(statuses):
    call = ToolCall("a", {})
    results = [ToolMessage(call.id, "a", ToolResult.of("No.", status)) for status in statuses]
    turns = exchange(AssistantMessage((call,)), *results, user("Next."))
    assert [type(side) for side in turns] == [tuple, UserSide, tuple, UserSide]
    assert turns[1].results[0][1].is_error and "interrupted" in turns[2][0].text


def test_a_result_without_its_call_is_kept_as_text():
    (side,) = exchange(ToolMessage("gone", "read", ToolResult.of("precious")))
    assert not side.results and Text("precious") in side.content


@pytest.mark.parametrize("claimed", ["image/jpg", "image/jpeg"])
def test_an_image_that_a_program_mislabelled_is_sent_with_its_real_type(claimed):
    assert safe_exchange([UserMessage((Image(PNG.data, claimed),))], Recipient("a/b"), {})[0].content == (PNG,)


def test_names_that_differ_stay_apart():
    assert len({safe_name(name) for name in ("a.b", "a/b", "a_b", "x" * 70, "x" * 71)}) == 5


@pytest.fixture
def counted():
    """A cache's `encode`, and the messages that it has had to encode."""
    encoded = []
    return partial(HistoryCache().encode, encode=lambda messages, _: encoded.extend(messages) or b"x"), encoded


def step():
    reply = AssistantMessage((ToolCall("read", {}),))
    return [reply, *results(reply)]


def test_each_message_is_encoded_once_among_sub_agents_and_side_requests(counted):
    encode, encoded = counted
    main = [user("Go."), *step()]
    forks = [[*main, *step()] for _ in range(3)]
    for number in range(20):
        for history in (main, *forks):
            encode(list(history), keep=True)
            history += step()
        encode([user(f"Title {number}?")], keep=False)
    assert len(encoded) == len({message.id for message in encoded})
