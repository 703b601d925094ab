"""What goes over the wire in each format, and what comes of it."""

import json

import pytest

from acp_agent.loop.messages import AssistantMessage, Note, Text, Thinking, ToolMessage, ToolResult, Usage, UserMessage
from acp_agent.loop.model import TextDelta, ThinkingDelta
from acp_agent.providers.settings import ProviderSettings, ThinkingBudgets
from fakes.provider import APIS, KEY, MODELS, Reply, call
from fakes.replies import chat_chunk, gemini_chunk
from tests.providers.asking import PNG, ask, results, user

THOUGHTFUL = Reply("Looking.", [("read", {"path": "a"}), ("read", {"path": "b"})], thinking="Both matter.")


async def test_deltas_arrive_one_by_one_with_usage(connect, fake, api):
    fake.script(Reply(["a", "b"], thinking="Hm.", input_tokens=100, cached_tokens=60, output_tokens=9))
    events = []
    reply = await ask(connect(api), events=events)
    deltas = [event for event in events if isinstance(event, TextDelta | ThinkingDelta) and event.text]
    assert deltas == [ThinkingDelta("Hm."), TextDelta("a"), TextDelta("b")]
    assert reply.usage == Usage(100, 9, 60)
    assert (fake.last.key, fake.last.system) == (KEY, "Be brief.")


async def test_a_refusal_is_a_stop_reason(connect, fake, api):
    fake.script(Reply("No", stop="refusal"))
    assert (await ask(connect(api))).stop_reason == "refusal"


async def test_requests_only_add_and_share_a_connection(connect, fake, api):
    providers, history = connect(api), [user("One.")]
    fake.script(THOUGHTFUL, call("read", path="c"), "Done.")
    for extra in ([], [Note("mode", "Now read-only.")], [user("Two.")], [AssistantMessage(()), user("Three.")], []):
        reply = await ask(providers, *history, thinking="high")
        history += [reply, *results(reply), *extra][-2 if len(extra) == 2 else 0 :]
    for before, after in zip(fake.requests, fake.requests[1:], strict=False):
        assert after.history[: len(before.history)] == before.history
        assert after.body["tools"] == before.body["tools"]
    assert (fake.connections, fake.refused) == (1, [])


@pytest.mark.parametrize("second", APIS)
async def test_state_returns_only_to_the_provider_that_made_it(connect, fake, api, second):
    fake.script(THOUGHTFUL)
    reply = await ask(connect(api), thinking="high")
    json.dumps([block.state for block in reply.content])
    await ask(connect(second), user("Hello."), reply, *results(reply), thinking="high")
    state = "Both matter." if api == "chat" else fake.requests[0].signature()
    assert (state.encode() in fake.last.raw) == (api == second)
    assert not fake.refused and len(fake.last.results) == 2


async def test_responses_items_keep_their_phase(connect, fake):
    providers = connect("responses")
    fake.script(THOUGHTFUL)
    reply = await ask(providers, metadata={"session_id": "s1"})
    await ask(providers, user("Hello."), reply, *results(reply))
    assert fake.last.history[2]["phase"] == "commentary"
    assert fake.requests[0].body["prompt_cache_key"] == "s1" and fake.last.body["tools"][0]["strict"] is False


async def test_anthropic_gets_back_redacted_and_empty_thinking(connect, fake):
    providers = connect("anthropic")
    await ask(providers)
    blocks = (Thinking("", {"redacted": "xyz"}), Thinking("", {"signature": fake.last.signature()}), Text("Hi."))
    await ask(providers, user("Hello."), AssistantMessage(blocks, model=MODELS["anthropic"]), user("More."))
    assert [block["type"] for block in fake.last.history[1]["content"]] == ["redacted_thinking", "thinking", "text"]
    assert fake.last.body["cache_control"] and fake.last.body["system"][0]["cache_control"]


async def test_gemini_gets_back_its_call_ids_and_text_signatures(connect, fake):
    providers = connect("gemini")
    signed = {"text": "Hi.", "thoughtSignature": "c2lnbmVkLWJ5LXRoZS1mYWtl"}
    fake.script(Reply(raw=[gemini_chunk(signed, {"functionCall": {"name": "read", "id": "g1"}}, finishReason="STOP")]))
    reply = await ask(providers)
    await ask(providers, user("Hello."), reply, *results(reply))
    assert fake.last.history[1]["parts"][0] == signed
    assert fake.last.history[2]["parts"][0]["functionResponse"]["id"] == "g1"


async def test_a_router_gets_back_whole_reasoning_details_for_the_same_model(connect, fake):
    providers = connect(model="openrouter/anthropic/claude-x")
    piece = {"type": "reasoning.text", "index": 0}
    signed = {"function": {"name": "read"}, "extra_content": {"google": {"thought_signature": "t"}}}
    chunks = [
        chat_chunk(reasoning="a", reasoning_details=[piece | {"text": "a"}]),
        chat_chunk(reasoning="b", reasoning_details=[piece | {"text": "b", "signature": "s"}]),
        chat_chunk("tool_calls", tool_calls=[signed]),
    ]
    fake.script(Reply(raw=chunks))
    reply = await ask(providers)
    await ask(providers, user("Hello."), reply, *results(reply))
    sent = fake.last.history[2]
    assert sent["reasoning_details"] == [piece | {"text": "ab", "signature": "s"}] and sent["reasoning"] == "ab"
    assert sent["tool_calls"][0]["extra_content"] == signed["extra_content"] and "cache_control" in fake.last.body
    await ask(providers, user("Hello."), reply, *results(reply), model="openrouter/openai/gpt-x")
    assert b"reasoning" not in fake.last.raw


@pytest.mark.parametrize("model", ["deepseek/deepseek-v4-pro", "mistral/mistral-large-4"])
async def test_presets_with_quirks_take_a_foreign_history(connect, fake, model):
    fake.script(THOUGHTFUL)
    reply = await ask(connect("anthropic"))
    await ask(connect(model=model), user("Hello."), reply, *results(reply))
    assert not fake.refused


async def test_images_reach_the_model_from_prompts_and_results(connect, fake, api):
    providers, prompt = connect(api), UserMessage((Text("See."), PNG))
    fake.script(call("read", path="a.png"))
    reply = await ask(providers, prompt)
    await ask(providers, prompt, reply, ToolMessage(reply.calls[0].id, "read", ToolResult((PNG,))))
    assert fake.last.texts("image") == [PNG.data, PNG.data]


async def test_a_text_only_model_gets_a_note_for_an_image(connect, fake):
    providers = connect(custom={"openai-compatible": ProviderSettings(images=False)})
    await ask(providers, UserMessage((PNG,)))
    assert "image was left out" in fake.last.text and not fake.last.texts("image")


def adaptive(effort):
    return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}


def gemini(**config):
    return {"generationConfig": {"thinkingConfig": config | {"includeThoughts": True}}}


@pytest.mark.parametrize(
    ("api", "model", "level", "expected"),
    [
        ("anthropic", "anthropic/claude-opus-5-6", "off", adaptive("low")),
        ("anthropic", "anthropic/claude-opus-5-6", "max", adaptive("max")),
        ("anthropic", "anthropic/claude-sonnet-4-6", "xhigh", adaptive("high")),
        ("anthropic", "anthropic/claude-sonnet-4-6", "off", {"thinking": None}),
        ("anthropic", "anthropic/claude-haiku-5-5", "off", {"thinking": {"type": "disabled"}}),
        ("anthropic", "anthropic/claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 2222}}),
        ("anthropic", "anthropic/other", "max", {"thinking": {"type": "enabled", "budget_tokens": 12_288}}),
        ("responses", "openai/gpt-5.5", "max", {"reasoning": {"effort": "xhigh", "summary": "auto"}}),
        ("responses", "openai/gpt-5.5", "off", {"reasoning": {"effort": "none"}}),
        ("responses", "openai/gpt-4.1", "high", {"reasoning": None, "include": None}),
        ("gemini", "gemini/gemini-4-carbon", "minimal", gemini(thinkingLevel="LOW")),
        ("gemini", "gemini/gemini-4-carbon", "xhigh", gemini(thinkingLevel="HIGH")),
        ("gemini", "gemini/gemini-2.5-pro", "max", gemini(thinkingBudget=32_768)),
        ("chat", "ollama/qwen3", "max", {"reasoning_effort": "high"}),
        ("chat", "ollama/qwen3", "off", {"reasoning_effort": "none"}),
        ("chat", "vllm/qwen3", "off", {"reasoning_effort": None}),
        ("chat", "xai/grok-4.7", "off", {"reasoning_effort": "low"}),
        ("chat", "xai/grok-4.7", "max", {"reasoning_effort": "xhigh"}),
        ("chat", "mistral/mistral-medium-latest", "medium", {"reasoning_effort": "none"}),
        ("chat", "mistral/mistral-medium-latest", "max", {"reasoning_effort": "high"}),
        ("anthropic", "anthropic/claude-sonnet-5-6", "off", adaptive("low")),
        ("anthropic", "anthropic/claude-sonnet-5-5", "off", {"thinking": {"type": "between_tools"}}),
        ("responses", "openai/gpt-6.1-sol", "off", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("chat", "openrouter/a/b", "low", {"reasoning": {"effort": "low"}}),
        ("chat", "deepseek/deepseek-v4-pro", "off", {"thinking": {"type": "disabled"}}),
    ],
)
async def test_thinking_takes_the_models_own_form(connect, fake, api, model, level, expected):
    await ask(connect(api, model=model, budgets=ThinkingBudgets(low=2222)), thinking=level)
    assert {key: fake.last.body.get(key) for key in expected} == expected


async def test_thinking_does_not_eat_a_small_output_limit(connect, fake):
    await ask(connect("anthropic", model="anthropic/claude-haiku-4-5"), thinking="low", max_tokens=30)
    assert fake.last.body["max_tokens"] - fake.last.body["thinking"]["budget_tokens"] == 30
