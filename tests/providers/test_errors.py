import json
import random
from functools import partial

import anyio
import pytest

from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.model import ModelError, ModelRequest
from acp_agent.loop.reply import stream_reply
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats import reader
from acp_agent.providers.retry import IdleBudget, is_temporary, with_idle_timeout, with_retries
from acp_agent.providers.settings import RetrySettings
from tests.support.scripted import Say, ScriptedModel


async def complete(stream, request):
    return (await stream_reply(Run(Context(), request.model, stream, Hooks(), options=request.options))).text


REQUEST = ModelRequest("p/m", "", [])


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        ("input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000, decrease one", 200_000),
        ("This model's maximum context length is 8192 tokens. However, you requested 9000 tokens", 8192),
        ("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", 1_048_576),
        ("request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it", 4096),
        ("the model is loaded with context length of only 4096 tokens", 4096),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32_768),
        ("This model's maximum prompt length is 131072 but the request contains 140000 tokens.", 131_072),
        ("prompt token count of 140000 exceeds the limit of 128000", 128_000),
        ("Input length 140000 exceeds the maximum allowed input length of 131,072 tokens.", 131_072),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192),
        ("Prompt has 9000 tokens, but the configured context size is 8,192 tokens", 8192),
        ("Range of input length should be [1, 98304]", 98_304),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens", 4096),
        ("Input tokens exceed the configured limit of 272000 tokens.", 272_000),
        ("Your request exceeded model token limit: 262144 (requested: 300000)", 262_144),
        ("max tokens of 8192 exceeded", 8192),
        ("too many tokens: size limit exceeded by 90 tokens", None),
        ("Prompt exceeds max length", None),
        ("Token limit exceeded", None),
        ("The total length of all messages is too long.", None),
        ("Please reduce the length of the messages or completion.", None),
    ],
)
def test_overflow_wordings(message, window):
    error = VendorError({"error": {"message": message}}, 400).as_error("p", [])
    assert (error.kind, error.window) == ("overflow", window)


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, {"message": "API key not valid. Please pass a valid API key."}, "auth"),
        (400, {"message": "Your credit balance is too low"}, "quota"),
        (429, {"error_code": "enforced_spend_limit_reached"}, "quota"),
        (429, {"message": "Rate limit reached: reduce the length of the messages"}, "rate_limit"),
        (429, {"message": "You exceeded your current quota."}, "quota"),
        (429, {"message": "You exceeded your current quota. Please retry in 9s."}, "rate_limit"),
        (
            429,
            {"message": "Rate limit reached on tokens per min (TPM): Limit 900, Used 800, Requested 200"},
            "rate_limit",
        ),
        (429, {"message": "Request too large on tokens per min (TPM): Limit 900, Requested 1,200."}, "overflow"),
        (429, {"message": "Request too large for gpt-5.5 on tokens per min (TPM): Limit 900."}, "overflow"),
        (429, {"message": "Rate limit reached on tokens per min (TPM): Limit 900."}, "rate_limit"),
        (403, {"message": "Your team has reached its monthly spending limit."}, "quota"),
        (403, {"message": "Your newly created team doesn't have any credits yet."}, "quota"),
        (403, {"message": "Key limit exceeded (total limit)."}, "quota"),
        (429, {"message": "Rate limit exceeded: free-models-per-day."}, "quota"),
        (429, {"message": "You have reached your weekly usage limit."}, "quota"),
        (429, {"message": "Too many tokens per day, please wait before trying again."}, "quota"),
        (None, {"type": "throttlingException", "message": "Too many tokens, please wait."}, "rate_limit"),
        (403, {"code": "model_not_found"}, "other"),
        (403, {"message": "The security token is expired"}, "auth"),
        (None, {"type": "rate_limit_error"}, "rate_limit"),
        (None, {"type": "overloaded_error"}, "unavailable"),
        (None, {"type": "invalid_request_error"}, "other"),
        (None, {"code": 401, "message": "No"}, "auth"),
        (None, {"code": "misalignment_policy_violation"}, "refusal"),
    ],
)
def test_kinds(status, error, kind):
    assert VendorError({"error": error}, status).kind == kind


@pytest.mark.parametrize(
    ("body", "headers", "seconds"),
    [
        ({}, {"retry-after": "7"}, 7),
        ({}, {"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({}, {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({}, {"retry-after": "soon"}, None),
        ({}, {"retry-after": "inf"}, None),
        ({"error": {"details": [{"retryDelay": "12s"}]}}, {}, 12),
        ("Please try again in 250ms.", {}, 0.25),
        ("Please try again in 1h14m2.5s.", {}, 4442.5),
        ("Please retry after 6 seconds.", {}, 6),
        ("Please try again in 2 months.", {}, None),
    ],
)
def test_retry_after(body, headers, seconds):
    assert VendorError(body, 429, headers).as_error("p", []).retry_after == seconds


@pytest.fixture
def waits(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    return waits


async def test_five_tries_with_waits_from_one_to_sixteen_seconds(waits):
    model = ScriptedModel(default=ModelError("unavailable", "Down."))
    with pytest.raises(ModelError, match="Down"):
        await complete(partial(with_retries, model, RetrySettings()), REQUEST)
    assert len(model.requests) == 5 and waits == sorted(waits)
    assert 0.8 <= waits[0] <= 1 and 12.8 <= waits[-1] <= 16


@pytest.mark.parametrize("seconds", [0, 300])
async def test_the_wait_that_a_server_asks_for_is_kept(waits, seconds):
    model = ScriptedModel(ModelError("rate_limit", "Slow.", retry_after=seconds), "Through.")
    assert await complete(partial(with_retries, model, RetrySettings()), REQUEST) == "Through."
    assert waits == [seconds]


async def test_a_wait_can_be_cancelled():
    model = ScriptedModel(ModelError("rate_limit", "Slow.", retry_after=300))
    with anyio.CancelScope() as scope:
        async for _ in with_retries(model, RetrySettings(), REQUEST):
            scope.cancel()
    assert scope.cancelled_caught and len(model.requests) == 1


async def test_any_silent_stream_fails():
    budget = IdleBudget("local", 0.01)
    with pytest.raises(ModelError, match="sent nothing"):
        await complete(partial(with_idle_timeout, ScriptedModel(Say(hang=True)), budget), REQUEST)


@pytest.mark.parametrize(("waited", "next_timeout"), [(300, 300), (400, 200), (500, None)])
def test_a_retry_gets_what_is_left_of_two_idle_timeouts(waited, next_timeout):
    budget = IdleBudget("local", 300)
    assert (budget.timeout if is_temporary(budget.spend(waited)) else None) == next_timeout


def test_events_survive_any_framing():
    chance = random.Random(1)
    for _ in range(200):
        events = [{"text": chance.choice(["é😀", "}\n\n", "\u2028", "data: x"])} for _ in range(4)]
        lines = []
        for event in events:
            text = json.dumps(event, ensure_ascii=False, indent=chance.choice([None, 1]))
            lines += [": ping", "event: x", *(f"data:{line}" for line in text.split("\n")), ""]
        data = chance.choice(["\n", "\r\n"]).join(lines).rstrip().encode()
        parser, size = reader.EventParser(), chance.randrange(1, 40)
        found = [event for at in range(0, len(data), size) for event in parser.feed(data[at : at + size])]
        assert found + parser.feed(b"\n") == events


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(reader, "MAX_EVENT", 10)
    with pytest.raises(VendorError):
        reader.EventParser().feed(b"data: " + b"x" * 10)
