import pytest

from tests.support.editor import World
from tests.support.fake_provider import FakeProvider


@pytest.fixture(scope="session", autouse=True)
def anyio_backend():
    return "asyncio"


@pytest.fixture
def world(tmp_path):
    with FakeProvider() as model:
        world = World(tmp_path, model)
        yield world
        world.close()
