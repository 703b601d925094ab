"""What single vendors refuse or report, and the limits and prices of their models."""

from base64 import b64decode, b64encode

import anyio
import pytest

from acp_agent.loop.messages import Image, Note, Text, Thinking, ToolMessage, ToolResult, Usage, UserMessage
from acp_agent.loop.model import ModelError, Retrying, StreamNotice
from acp_agent.providers.registry import Providers
from acp_agent.providers.settings import ModelPrices, ProviderSettings
from fakes.provider import Reply, call
from fakes.replies import chat_chunk
from tests.providers.asking import PNG, READ, ask, results, tool, user


def notices(events):
    return [each.text for each in events if isinstance(each, StreamNotice)]


@pytest.mark.parametrize(
    ("api", "model"),
    [("gemini", "gemini/gemini-3.8-flash"), ("gemini", "gemini/gemini-2.5-pro"), ("chat", "deepseek/deepseek-v4-pro")],
)
async def test_a_note_and_an_image_may_follow_a_result(connect, fake, api, model):
    providers = connect(api, model=model)
    fake.script(call("read", path="a.png"))
    reply = await ask(providers)
    result = ToolMessage(reply.calls[0].id, "read", ToolResult((PNG,)))
    await ask(providers, user("Hello."), reply, result, Note("folder", "Use tabs."))
    assert not fake.refused and "Use tabs." in fake.last.text
    assert len(fake.last.texts("image")) == (api == "gemini")


@pytest.mark.parametrize(("api", "model"), [("anthropic", None), ("chat", "openrouter/anthropic/claude-x")])
async def test_claude_gets_other_names_for_odd_arguments_and_the_tool_gets_its_own(connect, fake, api, model):
    names = ["filter[id]", "filter(id)", "x" * 65, "plain"]
    tools = [tool("find", {"type": "object", "properties": {name: {} for name in names}, "required": names})]
    fake.script(lambda request: call("find", **dict.fromkeys(request.schemas["find"]["required"], 1)))
    providers = connect(api, model=model)
    reply = await ask(providers, tools=tools)
    assert list(reply.calls[0].arguments) == names
    await ask(providers, user("Hello."), reply, *results(reply), tools=tools)
    sent = next(item for item in fake.last.items if item.kind == "call")
    assert not fake.refused and sent.arguments.keys() == fake.last.schemas["find"]["properties"].keys()


async def test_odd_names_deeper_in_a_schema_move_to_its_description_if_they_are_refused(connect, fake):
    row = {"type": "object", "properties": {"$gt": {"type": "number"}, "id": {}}, "additionalProperties": False}
    tools = [tool("find", {"type": "object", "properties": {"rows": {"type": "array", "items": row}}})]
    fake.script(Reply(status=400, error="input_schema.properties: Property keys should match pattern"))
    await ask(connect("anthropic"), tools=tools)
    first, second = (each.schemas["find"]["properties"]["rows"]["items"] for each in fake.requests)
    assert first == row and '"$gt": {"type": "number"}' in second.pop("description")
    assert second == {"type": "object", "properties": {"id": {}}}


@pytest.mark.parametrize(
    ("api", "model", "limit", "refusals"),
    [
        ("chat", "groq/openai/gpt-oss-120b", 128, 0),
        ("chat", "xai/grok-4.7", 200, 0),
        ("gemini", "gemini/gemini-4-neon", 512, 0),
        ("chat", "openai-compatible/gpt-5.5", 128, 1),
    ],
)
async def test_tools_beyond_the_limit_are_left_out_with_one_notice(connect, fake, api, model, limit, refusals):
    providers, events = connect(api, model=model), []
    tools = [tool(f"t{number}", READ.parameters) for number in range(limit + 2)]
    for _ in range(2):
        await ask(providers, tools=tools, events=events)
    assert len(fake.last.tools) == limit and len(fake.refused) == refusals
    assert [f"starting with t{limit}" in text for text in notices(events)] == [True]


async def test_geminis_limit_on_tools_is_known_behind_a_gateway(connect, fake):
    fake.script(Reply(status=400, error="At most 512 function declarations can be specified."))
    await ask(connect(), tools=[tool(f"t{number}", READ.parameters) for number in range(513)])
    assert len(fake.last.tools) == 128


async def test_mistral_gets_its_thinking_back_while_it_thinks(connect, fake):
    providers = connect(model="mistral/mistral-medium-latest")
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Weigh both."}]}
    fake.script(Reply(raw=[chat_chunk(content=[thought]), chat_chunk("stop", content="The second.")]))
    history = [user("Hello."), await ask(providers, thinking="high"), user("Why?")]
    await ask(providers, *history, thinking="high")
    assert fake.last.history[2]["content"] == [thought, {"type": "text", "text": "The second."}]
    await ask(providers, *history, thinking="off")
    assert fake.last.history[2]["content"] == "The second."


async def test_max_output_is_sent_where_it_is_set(connect, fake, api):
    await ask(
        connect(api, custom={fake.environ(api)["ACP_AGENT_MODEL"].split("/")[0]: ProviderSettings(max_output=777)})
    )
    body = fake.last.body | fake.last.body.get("generationConfig", {})
    assert 777 in map(body.get, ("max_tokens", "max_output_tokens", "maxOutputTokens"))


async def test_groq_gets_an_output_limit_unless_its_rate_limit_has_no_room_for_one(connect, fake):
    fake.script(Reply(status=413, error="Request too large on tokens per minute (TPM): Limit 8000, Requested 19000"))
    await ask(connect(model="groq/openai/gpt-oss-120b"))
    assert [each.body.get("max_completion_tokens") for each in fake.requests] == [16_384, None]


@pytest.mark.parametrize("status", [403, 404, 500])
async def test_only_a_bad_request_drops_a_part(connect, fake, status):
    fake.default = Reply(status=status, error="The model `small-thinking` does not exist")
    with pytest.raises(ModelError):
        await ask(connect(), thinking="low")
    assert {each.body["reasoning_effort"] for each in fake.requests} == {"low"}


async def test_a_dropped_part_returns_if_dropping_it_did_not_help(connect, fake):
    providers, events = connect(), []
    fake.script(*[Reply(status=400, error="No model named `small-thinking`")] * 2)
    with pytest.raises(ModelError):
        await ask(providers, thinking="low", events=events)
    await ask(providers, thinking="low")
    assert [each.body.get("reasoning_effort") for each in fake.requests] == ["low", None, "low"] and not events


async def test_a_rule_that_would_change_nothing_is_skipped(connect, fake):
    fake.script(Reply(status=422, error="Do not disable thinking. Updates arrive as thinking blocks."))
    events = []
    await ask(connect("anthropic"), thinking="off", events=events)
    assert "thinking" not in fake.last.body and isinstance(events[0], Retrying) and "thinking level" in events[0].reason


async def test_the_one_hour_cache_is_a_setting_and_arguments_stream_unbuffered(connect, fake):
    await ask(connect("anthropic", custom={"anthropic": ProviderSettings(cache_ttl="1h")}))
    body = fake.last.body
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert body["tools"][0]["eager_input_streaming"] is True


async def test_claudes_reason_for_a_refusal_is_passed_on(connect, fake):
    delta = {"stop_reason": "refusal", "stop_details": {"explanation": "It reads like an exploit."}}
    fake.script(Reply(raw=[{"type": "message_delta", "delta": delta}, {"type": "message_stop"}]))
    events = []
    assert (await ask(connect("anthropic"), events=events)).stop_reason == "refusal"
    assert "like an exploit" in notices(events)[0]


@pytest.mark.parametrize(
    ("stated", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, 1.25),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5_000_000_000}, 0.5),
        ({"cost": "free"}, None),
    ],
)
async def test_usage_and_the_end_marker_finish_a_stream_and_may_state_its_cost(connect, fake, stated, cost):
    fake.script(Reply(raw=[chat_chunk(content="Four."), {"choices": [], "usage": {"prompt_tokens": 22, **stated}}]))
    events = []
    assert (await ask(connect(), events=events)).text == "Four."
    assert events[-1].cost == cost and len(fake.requests) == 1


async def test_a_router_may_state_the_cost_in_anthropics_format(connect, fake):
    usage = {"output_tokens": 3, "cost": 0.25}
    fake.script(Reply(raw=[{"type": "message_delta", "delta": {}, "usage": usage}, {"type": "message_stop"}]))
    events = []
    await ask(connect("anthropic"), events=events)
    assert events[-1].cost == 0.25


async def test_the_users_own_prices_come_first():
    own = ProviderSettings(prices={"claude-haiku-5-5": ModelPrices(input=2, output=10, cache_read=1)})
    providers, model = Providers({"anthropic": own}, environ={}), "anthropic/claude-haiku-5-5"
    assert await providers.cost(model, Usage(3_000_000, 1_000_000, 1_000_000, 1_000_000)) == 2 + 10 + 1 + 2


@pytest.mark.parametrize(
    ("model", "window"),
    [
        ("openai/gpt-6.1-sol", 922_000),
        ("azure/gpt-5.6-sol", 922_000),
        ("openai/gpt-5-2025-08-07", 272_000),
        ("bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0", 200_000),
        ("vertex-claude/claude-opus-4-5@20251101", 200_000),
        ("openrouter/anthropic/claude-opus-4.8", 1_000_000),
        ("own/claude-sonnet-5-6", 1_000_000),
        ("own/DeepSeek-V4-Pro", 1_000_000),
        ("own/claude-haiku-4.5-thinking", 200_000),
        ("gemini/gemini-flash-latest", 1_048_576),
        ("own/moonshotai/Kimi-K2.6", 262_144),
        ("own/zai-org/GLM-5.3", 1_000_000),
        ("own/MiniMax-M2.7", 204_800),
        ("xai/grok-4-1-fast-reasoning", 2_000_000),
        ("ollama/qwen2.5-coder:7b", 128_000),
    ],
)
def test_a_known_model_has_its_window_under_any_provider(model, window):
    assert Providers({}, environ={}).info(model).window == window


def loaded(provider, window):
    if provider == "ollama":
        return {"/api/ps": {"models": [{"name": "other"}, {"name": "qwen3:latest", "context_length": window}]}}
    instance = {"id": "qwen3", "config": {"context_length": window}}
    return {"/api/v1/models": {"models": [{"key": "qwen3", "loaded_instances": [instance]}]}}


@pytest.mark.parametrize(("provider", "advice"), [("ollama", "OLLAMA_CONTEXT_LENGTH"), ("lmstudio", "lms load")])
async def test_a_local_server_is_asked_for_its_window_once_the_model_is_loaded(connect, fake, provider, advice):
    providers, events = connect(model=f"{provider}/qwen3"), []
    await providers.refresh(providers.starting_model)
    for window in (32_768, 4096, 4096):
        fake.pages = loaded(provider, window)
        await ask(providers, events=events)
        assert providers.info(providers.starting_model).window == window
    assert [advice in text and "4,096" in text for text in notices(events)] == [True]


async def test_a_request_that_loads_a_model_with_too_small_a_window_overflows(connect, fake):
    def load(request):
        fake.pages = loaded("ollama", 32_768)
        return "An answer to half of the request."

    providers, events = connect(model="ollama/qwen3"), []
    fake.script(load)
    with pytest.raises(ModelError) as caught:
        await ask(providers, user("word " * 40_000), events=events)
    assert (caught.value.kind, caught.value.window, events) == ("overflow", 32_768, [])
    large_image = Image(b64encode(b64decode(PNG.data) + bytes(200_000)).decode(), "image/png")
    assert (await ask(providers, UserMessage((large_image, Text("word " * 20_000))))).text == "Done."


async def test_the_window_of_a_model_that_only_summarizes_is_learned_too(connect, fake):
    providers, events = connect(model="ollama/qwen3"), []
    fake.pages = loaded("ollama", 4096)
    await ask(providers, tools=(), events=events)
    assert providers.info("ollama/qwen3").window == 4096 and not notices(events)


THINKING = "<think>Is 4 < 5? </thin</think>\n\nIt is <think>."


@pytest.mark.parametrize("size", [1, 2, 5, 100])
async def test_think_tags_become_thinking_however_they_are_split(connect, fake, size):
    fake.script(Reply([THINKING[at : at + size] for at in range(0, len(THINKING), size)]))
    assert (await ask(connect())).content == (Thinking("Is 4 < 5? </thin"), Text("It is <think>."))


@pytest.mark.parametrize("pieces", [["<", "b>Bold"], ["<thi"], ["\n", "Use ", "<think>"]])
async def test_other_text_is_left_as_it_is(connect, fake, api, pieces):
    fake.script(Reply(pieces))
    assert (await ask(connect(api))).text == "".join(pieces)


async def test_llama_cpp_refuses_an_image_with_a_500(connect, fake):
    fake.script(Reply(status=500, error="image input is not supported - hint: you may need to provide the mmproj"))
    await ask(connect(), UserMessage((PNG,)))
    assert not fake.last.texts("image")


@pytest.mark.parametrize(("can", "effort"), [([], None), (["thinking", "vision"], "medium")])
async def test_ollama_is_asked_what_a_model_can_do_and_wants(connect, fake, can, effort):
    parameters = 'stop                           "top_p 3"\ntemperature                    0.15'
    fake.pages = {"/api/show": {"capabilities": ["tools", *can], "parameters": parameters}}
    await ask(providers := connect(model="ollama/small"), thinking="medium")
    (request,) = fake.requests
    assert [request.body.get(name) for name in ("reasoning_effort", "temperature", "top_p")] == [effort, 0.15, 0.9]
    assert providers.info("ollama/small").images == bool(can)


async def test_ollama_is_asked_about_a_model_once(connect, fake):
    class Pages(dict):
        def __getitem__(self, path):
            asked.append(path)
            return super().__getitem__(path)

    providers, asked = connect(model="ollama/small"), []
    fake.pages = Pages({"/api/show": {"capabilities": ["tools"]}})
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(providers.refresh, "ollama/small")
        tasks.start_soon(ask, providers)
    assert asked == ["/api/show"]


async def test_extra_body_is_merged_into_tables_too(connect, fake):
    extra = {"thinking": {"display": "omitted"}, "service_tier": "auto"}
    providers = connect("anthropic", custom={"anthropic": ProviderSettings(extra_body=extra)})
    await ask(providers, model="anthropic/claude-opus-5-6", thinking="high")
    assert fake.last.body.items() >= (extra | {"thinking": {"type": "adaptive", "display": "omitted"}}).items()
    with pytest.raises(ValueError, match="cannot replace `messages`"):
        ProviderSettings(extra_body={"messages": []})


async def test_a_deployment_is_treated_as_its_model(connect, fake):
    own = ProviderSettings(deployments={"ours": "claude-opus-5-5"})
    providers = connect("anthropic", model="anthropic/ours", custom={"anthropic": own})
    await ask(providers, thinking="high")
    assert (fake.last.model, fake.last.body["thinking"]["type"]) == ("ours", "adaptive")
    assert providers.info("anthropic/ours").window == 1_000_000 and await providers.cost("anthropic/ours", Usage(1000))


async def test_an_hours_cache_that_is_refused_becomes_five_minutes(connect, fake):
    fake.script(Reply(status=400, body={"error": {"message": "cache_control.ttl: Extra inputs are not permitted"}}))
    await ask(connect("anthropic", long_cache=True))
    assert [request.body["cache_control"].get("ttl") for request in fake.requests] == ["1h", None]


async def test_bedrock_takes_the_profiles_region_and_says_which_ids_work(connect, fake, tmp_path):
    (config := tmp_path / "config").write_text("[default]\nregion=a-1\n[profile work]\noutput = json\nregion = b-2\n")
    own = {"bedrock": ProviderSettings(transport="http", base_url=fake.url)}
    providers = connect(custom=own, environ={"AWS_CONFIG_FILE": str(config), "AWS_PROFILE": "work"})
    assert providers.configured["bedrock"].location == {"region": "b-2"}
    fake.script(Reply(status=404))
    with pytest.raises(ModelError, match=r"would be bedrock/anthropic\.claude-haiku-4-5\.$"):
        await ask(providers, model="bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0")
