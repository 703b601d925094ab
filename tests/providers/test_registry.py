import subprocess
import sys

import pytest

from acp_agent.loop.messages import Usage
from acp_agent.loop.model import ModelError
from acp_agent.providers.registry import Providers
from acp_agent.providers.settings import ProviderSettings
from tests.providers.asking import ask
from tests.support.scripted import ScriptedModel


def test_the_registry_loads_nothing_slow():
    check = "import sys, acp_agent.providers.registry; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()
    assert not {"httpx2", "openai", "genai_prices", "acp_agent.loop.messages"} & set(loaded)


def test_the_first_key_present_picks_the_model_and_keys_fill_the_picker():
    providers = Providers({}, environ={"ANTHROPIC_API_KEY": " ", "GOOGLE_API_KEY": "g", "XAI_API_KEY": "x"})
    assert providers.starting_model == "gemini/gemini-4-hydrogen"
    assert {info.id.partition("/")[0] for info in providers.choices()} == {"gemini", "xai"}
    assert Providers({}, environ={}).starting_model is None


@pytest.mark.parametrize(
    ("model", "advice"),
    [("gpt", "provider/model"), ("nobody/x", "anthropic"), ("openai-compatible/x", "ACP_AGENT_BASE_URL")],
)
def test_a_model_that_cannot_work_gets_advice(model, advice):
    with pytest.raises(ValueError, match=advice):
        Providers({}, environ={}).check(model)


async def test_no_key_names_the_variable_and_sends_nothing(connect, fake):
    providers = connect(environ=fake.environ("anthropic") | {"ACP_AGENT_API_KEY": ""})
    with pytest.raises(ModelError, match="ANTHROPIC_API_KEY") as caught:
        await ask(providers)
    assert caught.value.kind == "auth" and not fake.connections


def test_a_provider_of_the_users_own():
    own = ProviderSettings(base_url="https://llm.example/v1", key_env="OWN_KEY", models=["big"], context_window=9000)
    providers = Providers({"own": own}, environ={"OWN_KEY": "k"})
    assert [(info.id, info.window) for info in providers.choices()] == [("own/big", 9000)]
    assert providers.starting_model == "own/big" and "OWN_KEY" in providers.key_variables


def test_any_id_has_a_window():
    providers = Providers({}, environ={})
    assert providers.info("openai/unheard-of").window == 128_000
    assert providers.info("anthropic/claude-haiku-4-5-20251001").window == 200_000


@pytest.mark.parametrize(
    ("api", "listing"),
    [
        ("chat", {"data": [{"id": "smol.gguf", "meta": {"n_ctx": 4096}}]}),
        ("chat", {"data": [{"id": "fake", "max_model_len": 4096}, {"id": "text-embed"}]}),
        ("anthropic", {"data": [{"id": "claude-haiku-5-5", "max_input_tokens": 4096}]}),
        ("gemini", {"models": [{"name": "models/gemini-4-hydrogen", "inputTokenLimit": 4096}]}),
    ],
)
async def test_the_providers_list_refines_the_catalogue(connect, fake, api, listing):
    providers, fake.listing = connect(api), listing
    await providers.refresh(providers.starting_model)
    assert providers.info(providers.starting_model).window == 4096
    assert not any("embed" in info.id for info in providers.choices())


async def test_listed_abilities_decide_the_form_of_thinking(connect, fake):
    yes, no = {"supported": True}, {"supported": False}
    capabilities = {"thinking": {"types": {"adaptive": yes, "disabled": no}}, "effort": {"medium": yes, "low": no}}
    fake.listing = {"data": [{"id": "new", "max_tokens": 777, "capabilities": capabilities}]}
    providers = connect("anthropic", model="anthropic/new")
    await providers.refresh("anthropic/new")
    await ask(providers, thinking="off")
    assert (fake.last.body["output_config"], fake.last.body["max_tokens"]) == ({"effort": "medium"}, 777)


@pytest.mark.parametrize("listing", [None, b"junk", {"data": [{"id": "fake", "context_length": "many"}]}])
async def test_a_bad_list_changes_nothing(connect, fake, listing):
    providers, fake.listing = connect(), listing
    await providers.refresh(providers.starting_model)
    assert fake.listings and providers.info(providers.starting_model).window == 128_000


async def test_a_plugins_stream_function_gets_retries(connect):
    providers = connect()
    providers.register("mine", ScriptedModel(ModelError("unavailable", "Down."), "Up."))
    assert (await ask(providers, model="mine/x")).text == "Up."


@pytest.mark.parametrize(("ttl", "write_price"), [("5m", 1.25), ("1h", 2)])
@pytest.mark.parametrize("name", ["anthropic", "known-by-its-url"])
async def test_cost_comes_from_the_price_library(name, ttl, write_price):
    providers = Providers({name: ProviderSettings(base_url="https://api.anthropic.com", cache_ttl=ttl)}, environ={})
    cost = await providers.cost(f"{name}/claude-haiku-4-5", Usage(1000, 9, 700, 80))
    assert cost == pytest.approx((220 * 1 + 9 * 5 + 700 * 0.1 + 80 * write_price) / 1e6)


@pytest.mark.parametrize("model", ["anthropic/claude-unheard-of", "ollama/gpt-5.5"])
async def test_an_unknown_price_is_not_guessed(model):
    providers = Providers({}, environ={})
    assert await providers.cost(model, Usage(1000, 10)) is None


async def test_the_whole_price_list_is_not_kept():
    assert await Providers({}, environ={}).cost("openai/gpt-5.5", Usage(1000, 10))
    assert "genai_prices.data" not in sys.modules
