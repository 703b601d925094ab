from math import inf

import pytest

from acp_agent.providers.registry import Providers
from acp_agent.providers.settings import RetrySettings
from fakes.provider import APIS, FakeProvider
from tests.providers.sdk_types import misfit

QUICK = RetrySettings(first_wait=0.001, last_wait=0.001)


@pytest.fixture
def fake():
    """Every request that it gets is checked against the SDK's own type."""
    with FakeProvider() as fake:
        yield fake
    for request in (*fake.requests, *fake.side_requests):
        assert misfit(request.api, {"model": request.model} | request.body) is None


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
async def connect(fake, monkeypatch):
    """Makes registries that point at the fake, and closes them afterwards."""
    # The fake always names its window, so wait for that however busy the machine is.
    monkeypatch.setattr("acp_agent.providers.client.WINDOW_SECONDS", inf)
    made = []

    def connect(api="chat", *, model=None, custom=None, environ=None, retry=QUICK, **options):
        environ = fake.environ(api) if environ is None else environ
        model = model or environ.get("ACP_AGENT_MODEL")
        made.append(Providers(custom or {}, environ=environ, model=model, retry=retry, **options))
        return made[-1]

    yield connect
    for providers in made:
        await providers.aclose()
