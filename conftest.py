"""What the tests of the product and those of the benchmarks share."""

import signal

import pytest

from acp_agent.extensions import claude_settings
from fakes.editor import World
from fakes.provider import FakeProvider

# `scripts/test --quick` leaves these out: they install the package, soak, start a real server or sandbox, load the
# SDKs, or start the agent anew for nearly every test. A single test is marked with `@pytest.mark.slow`.
SLOW = (
    "benchmarks/tests",
    "tests/cli",
    "tests/end_to_end",
    "tests/extensions/lsp/test_faults.py",
    "tests/extensions/lsp/test_real_servers.py",
    "tests/extensions/mcp/test_manager.py",
    "tests/plugins/test_faults.py",
    "tests/providers/test_transports.py",
    "tests/sandbox",
    "tests/store/test_processes.py",
    "tests/test_install.py",
)

# A shell starts a background job with SIGINT ignored, which the agents that the tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for a child or a timeout, which leaves room for one more worker."""
    return (yield) + 1


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    paths = [config.rootpath / path for path in SLOW]
    for item in items:
        if any(item.path.is_relative_to(path) for path in paths):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True, scope="session")
def unmanaged_machine(tmp_path_factory):
    """The managed settings of this machine's organisation do not apply to tests."""
    claude_settings.MANAGED_FOLDER = str(tmp_path_factory.mktemp("managed"))


@pytest.fixture
def world(tmp_path):
    with FakeProvider() as model:
        world = World(tmp_path, model)
        yield world
        world.close()
