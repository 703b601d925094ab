"""Plain HTTP, the SDKs and the cloud platforms, all against loopback with dummy credentials."""

import gzip
import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import anyio
import httpx2
import pytest
from google.auth.credentials import Credentials
from google.genai import Client

from acp_agent import Agent
from acp_agent.loop.model import ModelError
from acp_agent.providers.connection import HttpConnection
from acp_agent.providers.registry import Providers
from acp_agent.providers.settings import ProviderSettings
from fakes.provider import KEY, Reply, call
from fakes.replies import chat_chunk
from tests.providers.asking import ask, results, user
from tests.providers.sdk_types import misfit

CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "ANTHROPIC_", "CLOUDSDK_")


@pytest.fixture(autouse=True)
def only_the_fake(fake, monkeypatch, tmp_path):
    """Points each credential chain at dummies, so that none goes on to a metadata service, and checks that."""
    for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES) or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    dummies = {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "DUMMYID",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "missing.json"),  # the chain stops at this error
        "GOOGLE_CLOUD_PROJECT": "p",
    }
    for name, value in dummies.items():
        monkeypatch.setenv(name, value)
    identity = SimpleNamespace(DefaultAzureCredential=object, get_bearer_token_provider=lambda _, scope: lambda: scope)
    monkeypatch.setitem(sys.modules, "azure.identity", identity)
    others = []

    def guard(function, host_of):
        def guarded(*arguments, **options):
            if (host := host_of(*arguments)) not in ("127.0.0.1", b"127.0.0.1"):
                others.append(host)
                raise OSError("Tests reach only the fake provider.")
            return function(*arguments, **options)

        return guarded

    monkeypatch.setattr(socket, "getaddrinfo", guard(socket.getaddrinfo, lambda host, *_: host))
    monkeypatch.setattr(socket.socket, "connect", guard(socket.socket.connect, lambda _, address: address[0]))
    yield
    assert not others


@pytest.mark.parametrize("key", [KEY, ""])
@pytest.mark.parametrize("suffix", ["", "/", "/gateway/v1", "/gateway?team=blue"])
async def test_both_transports_send_the_same_request(connect, fake, api, key, suffix):
    for transport in ("http", "sdk"):
        own = ProviderSettings(api=api, base_url=fake.url + suffix, transport=transport, headers={"X-Team": "blue"})
        providers = connect(model="own/a-model", custom={"own": own}, environ={"ACP_AGENT_API_KEY": key})
        await ask(providers)
        await providers.refresh("own/a-model")
    names = ("authorization", "x-api-key", "x-goog-api-key", "anthropic-version", "content-type", "x-team")
    plain, sdk = ((each.path, each.query, each.raw, *map(each.headers.get, names)) for each in fake.requests)
    assert plain == sdk and fake.last.key == key
    assert fake.listings[0] == fake.listings[1]
    assert fake.last.headers["user-agent"].startswith("acp-agent/") == (api == "gemini")  # it has no SDK


@pytest.mark.parametrize("transport", ["http", "sdk"])
async def test_a_provider_gets_only_its_own_key_and_headers(connect, fake, api, transport, monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"{vendor}_API_KEY", "ambient")
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Leak: ambient\nauthorization: ambient")
    monkeypatch.setenv("OPENAI_ORG_ID", "ambient")
    own = ProviderSettings(api=api, base_url=fake.base_url(api), transport=transport)
    await ask(connect(custom={"own": own}, environ=fake.environ() | {"OPENAI_API_KEY": "ambient"}), model="own/model")
    assert fake.last.key == "" and "ambient" not in str(fake.last.headers) and KEY not in str(fake.last.headers)


async def test_anthropics_auth_token_is_a_key(connect, fake):
    await ask(connect(environ={"ANTHROPIC_AUTH_TOKEN": "a-token", "ANTHROPIC_BASE_URL": fake.url}))
    assert fake.last.key == "a-token" and fake.last.model == "claude-sonnet-5-6"


def test_no_request_with_a_plain_key_waits_for_an_sdk(fake, api):
    script = (
        "import anyio, os, sys; from acp_agent.providers.registry import Providers;"
        "from tests.providers.asking import ask;"
        "providers = Providers({}, environ=os.environ, model=os.environ['ACP_AGENT_MODEL']);"
        "anyio.run(lambda: ask(providers, with_sdk=False)); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=fake.environ(api), capture_output=True, text=True, check=True
    )
    assert fake.requests and not {"openai", "anthropic", "google.auth"} & set(done.stdout.split())


async def test_a_session_changes_to_the_sdk_after_a_pause(fake, monkeypatch, tmp_path):
    loaded, load_sdk = anyio.Event(), HttpConnection.load_sdk

    async def load_and_tell(connection):
        await load_sdk(connection)
        loaded.set()

    monkeypatch.setattr(HttpConnection, "load_sdk", load_and_tell)
    monkeypatch.setattr("acp_agent.session.models._PAUSE_SECONDS", 0.1)
    for name, value in fake.environ("anthropic").items():
        monkeypatch.setenv(name, value)
    async with Agent(tmp_path) as agent:
        await agent.run("Hello.")
        await loaded.wait()
        await agent.run("Again.")
    assert "Anthropic" in fake.last.headers["user-agent"]


@pytest.mark.parametrize("transport", ["http", "sdk"])
async def test_a_compressed_stream_or_error_is_read(connect, fake, transport):
    stream = f"data: {json.dumps(chat_chunk('stop', content='Small.'))}\n\n".encode()
    for status, body in ((200, stream), (400, b"Wrong.")):
        fake.script(Reply(status=status, body=gzip.compress(body), headers={"Content-Encoding": "gzip"}))
    providers = connect(custom={"openai-compatible": ProviderSettings(transport=transport)})
    assert (await ask(providers)).text == "Small."
    with pytest.raises(ModelError, match="Wrong"):
        await ask(providers)


def test_the_type_check_finds_faults():
    body = {"model": "m", "stream": True, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
    assert misfit("anthropic", body) is None
    for change in ({"typo": 1}, {"max_tokens": "9"}, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}):
        assert misfit("anthropic", body | change)
    assert misfit("gemini", {"contents": [{"parts": [{"typo": 1}]}]})


VERTEX = "/v1/projects/p/locations/global/publishers"
# The model, the path of the base URL, the path of a request, and how its signed-in Authorization header starts.
CLOUDS = [
    (
        "bedrock/anthropic.claude-haiku-5-5",
        "/anthropic",
        "/anthropic/v1/messages",
        "AWS4-HMAC-SHA256 Credential=DUMMYID",
    ),
    ("bedrock-openai/openai.gpt-5.5", "/openai/v1", "/openai/v1/responses", "AWS4-HMAC-SHA256 Credential=DUMMYID"),
    ("vertex/gemini-4-neon", "", f"{VERTEX}/google/models/gemini-4-neon:streamGenerateContent", "Bearer google-token"),
    ("vertex-claude/claude-x", "/v1", f"{VERTEX}/anthropic/models/claude-x:streamRawPredict", "Bearer google-token"),
    ("azure/mine", "/openai/v1", "/openai/v1/responses", "Bearer https://cognitiveservices.azure.com/.default"),
    ("azure-claude/claude-x", "/anthropic", "/anthropic/v1/messages", "Bearer https://ai.azure.com/.default"),
]


class GoogleLogin(Credentials):
    issues = "google-token"

    def refresh(self, request):
        self.token = self.issues


def cloud(connect, fake, model, base="", **more):
    environ = {"ACP_AGENT_BASE_URL": fake.url + base, "AWS_REGION": "eu-west-1", "GOOGLE_CLOUD_PROJECT": "p"}
    return connect(model=model, environ=environ | more)


@pytest.mark.parametrize("key", [KEY, ""])
@pytest.mark.parametrize(("model", "base", "path", "signed_in"), CLOUDS)
async def test_a_cloud_takes_a_key_or_a_sign_in(connect, fake, monkeypatch, model, base, path, signed_in, key):
    monkeypatch.setattr("google.auth.default", lambda **_: (GoogleLogin(), "p"))
    providers = cloud(connect, fake, model, base, ACP_AGENT_API_KEY=key)
    fake.script(Reply(status=503), Reply(calls=[("read", {"path": "a"})], thinking="Look."))
    reply = await ask(providers, thinking="high")
    assert (await ask(providers, user("Hello."), reply, *results(reply), thinking="high")).text == "Done."
    assert fake.last.path == path and not fake.refused and len(fake.requests) == 3
    assert fake.last.key == key if key else fake.last.headers["authorization"].startswith(signed_in)


@pytest.mark.parametrize(("model", "base"), [row[:2] for row in CLOUDS if not row[0].startswith("bedrock")])
async def test_a_token_from_a_sign_in_is_refreshed(connect, fake, monkeypatch, model, base):
    login = GoogleLogin()
    monkeypatch.setattr("google.auth.default", lambda **_: (login, "p"))
    monkeypatch.setattr(sys.modules["azure.identity"], "get_bearer_token_provider", lambda *_: lambda: issued)
    providers = cloud(connect, fake, model, base, ACP_AGENT_API_KEY="")
    for issued in ("first-token", "second-token"):
        login.token, login.issues = None, issued  # the last one has expired
        await ask(providers)
        assert fake.last.headers["authorization"] == f"Bearer {issued}"


@pytest.mark.parametrize(("model", "base"), [row[:2] for row in CLOUDS if not row[0].startswith("vertex")])
async def test_a_clouds_key_goes_in_the_same_header_over_plain_http(connect, fake, model, base):
    for transport in ("http", "sdk"):
        own = ProviderSettings(base_url=fake.url + base, transport=transport, region="eu-west-1")
        await ask(connect(model=model, custom={model.split("/")[0]: own}, environ={"ACP_AGENT_API_KEY": KEY}))
    names = ("authorization", "x-api-key", "api-key")
    plain, sdk = ((each.path, *map(each.headers.get, names)) for each in fake.requests)
    assert plain == sdk


@pytest.mark.parametrize(("model", "base"), [row[:2] for row in CLOUDS if not row[0].startswith("vertex/")])
async def test_a_cloud_with_a_key_does_not_wait_for_its_sdk(connect, fake, model, base):
    providers = cloud(connect, fake, model, base, ACP_AGENT_API_KEY=KEY)
    for with_sdk in (False, True):
        await ask(providers, with_sdk=with_sdk)
    assert [each.headers["user-agent"].startswith("acp-agent/") for each in fake.requests] == [True, False]
    names = ("authorization", "x-api-key", "api-key", "anthropic-version")
    plain, sdk = ((each.path, each.raw, *map(each.headers.get, names)) for each in fake.requests)
    assert plain == sdk


def test_bedrock_has_an_address_over_plain_http():
    own = {"bedrock": ProviderSettings(transport="http", region="eu-west-1")}
    provider = Providers(own, environ={}).configured["bedrock"]
    assert provider.base_url == "https://bedrock-mantle.eu-west-1.api.aws/anthropic"


@pytest.mark.parametrize(
    ("name", "api", "path"), [("bedrock", "chat", "/openai/v1"), ("bedrock-openai", "anthropic", "/anthropic")]
)
def test_bedrocks_address_follows_the_chosen_api(name, api, path):
    provider = Providers({name: ProviderSettings(api=api, region="eu-west-1")}, environ={}).configured[name]
    assert provider.base_url == f"https://bedrock-mantle.eu-west-1.api.aws{path}"


@pytest.mark.parametrize("region", ["global", "eu", "us-central1"])
@pytest.mark.parametrize(
    "model", ["gemini-x", "meta/llama", "publishers/a/models/b", "projects/q/locations/r/endpoints/1"]
)
async def test_vertex_is_addressed_as_googles_sdk_does(connect, monkeypatch, region, model):
    def answer(request):
        urls.append(request.url)
        return httpx2.Response(200, content=b"data: {}\n\n")

    urls, network = [], httpx2.MockTransport(answer)
    options = {"api_version": "v1", "httpx_client": httpx2.Client(transport=network)}
    with Client(vertexai=True, project="p", location=region, credentials=GoogleLogin(), http_options=options) as sdk:
        list(sdk.models.generate_content_stream(model=model, contents="."))
    monkeypatch.setattr("acp_agent.providers.connection.new_client", lambda: httpx2.AsyncClient(transport=network))
    environ = {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": region, "ACP_AGENT_API_KEY": KEY}
    with pytest.raises(ModelError, match="ended before"):
        await ask(connect(model=f"vertex/{model}", environ=environ))
    assert urls[0] == urls[1]


async def test_no_sdk_trips_over_network_variables_that_it_does_not_need(connect, fake, api, monkeypatch):
    for name, value in {"ALL_PROXY": "socks4://127.0.0.1:1", "HTTPS_PROXY": "http://[", "SSL_CERT_FILE": "no"}.items():
        monkeypatch.setenv(name, value)
    assert (await ask(connect(api))).text == "Done."


async def test_claude_on_a_cloud_gets_its_cache_marker_on_the_last_block(connect, fake):
    providers = cloud(connect, fake, "bedrock/anthropic.claude-haiku-5-5", ACP_AGENT_API_KEY=KEY)
    fake.script(call("read", path="a"))
    reply = await ask(providers)
    await ask(providers, user("Hello."), reply, *results(reply))
    assert ["cache_control" in each["content"][-1] for each in fake.last.history] == [False, False, True]


@pytest.mark.parametrize(
    ("model", "module", "package"), [("bedrock/x", "boto3", "boto3"), ("azure/x", "azure.identity", "azure-identity")]
)
async def test_a_missing_extra_is_named_with_its_install_command(connect, fake, monkeypatch, model, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModelError, match=f"pip install.* {package}`"):
        await ask(cloud(connect, fake, model))


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("bedrock/x", "AWS_PROFILE"),
        ("bedrock-openai/x", "AWS_PROFILE"),
        ("vertex/x", "gcloud"),
        ("vertex-claude/x", "gcloud"),
    ],
)
async def test_missing_credentials_say_how_to_sign_in(connect, fake, monkeypatch, model, advice):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(ModelError, match=advice) as caught:
        await ask(cloud(connect, fake, model, AWS_REGION="us-east-2"))  # the SDK caches credentials by region
    assert caught.value.kind == "auth" and not fake.connections


@pytest.mark.parametrize(("model", "name"), [("bedrock/x", "region"), ("vertex/x", "project"), ("azure/x", "resource")])
async def test_a_missing_location_is_named(connect, model, name):
    with pytest.raises(ValueError, match=f"needs a {name}"):
        connect(model=model, environ={}).check(model)
    connect(model=model, environ={}, custom={model[:-2]: ProviderSettings(**{name: "one"})}).check(model)


async def test_a_users_own_provider_named_like_a_cloud_stays_as_it_was(connect, fake):
    own = ProviderSettings(base_url=fake.base_url(), key_env="OWN")
    await ask(connect(model="azure/x", custom={"azure": own}, environ={"OWN": KEY}))
    assert (fake.last.api, fake.last.headers["authorization"]) == ("chat", f"Bearer {KEY}")
