import shutil

import pytest

from fakes.editor import FILES, World
from fakes.provider import FakeProvider

_UNSET = dict.fromkeys(["ACP_AGENT_MODEL", "ACP_AGENT_BASE_URL", "ACP_AGENT_API_KEY", "ACP_AGENT_LSP_ENABLED"])


@pytest.fixture(scope="session", autouse=True)
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One agent process for the tests that need none of their own, since each start costs an SDK's import."""
    with FakeProvider() as unused:
        server = World(tmp_path_factory.mktemp("server"), unused)
        server.start(**_UNSET)
        yield server
        server.close()


@pytest.fixture
def open_thread(server, world):
    """Opens a session of the shared process in `world.project` on `world.model`, whose models are `fake/NAME`."""
    (editor,) = server.editors
    editor.reset()
    opened = []

    def open_thread(config="", *, api="chat", client="tests", capabilities=FILES, **params):
        lsp = "" if "[lsp" in config else "[lsp]\nenabled = false"
        provider = f'[providers.fake]\napi = "{api}"\nbase_url = "{world.model.base_url(api)}"'
        settings = f'model = "fake/main"\ngenerate_titles = false\n{config}\n{lsp}\n{provider}'
        (server.home / "config.toml").write_text(settings)
        editor.choice = "allow"
        editor.introduce(client, capabilities)
        opened.append(editor.open(cwd=str(world.project), **params))
        return opened[-1]

    yield open_thread
    for thread in {thread.id: thread for thread in opened}.values():
        thread.ask("session/close")
    # What a test put in the shared home would reach whichever test comes next.
    (server.home / "AGENTS.md").unlink(missing_ok=True)
    for folder in ("skills", "commands", "plugins"):
        shutil.rmtree(server.home / folder, ignore_errors=True)
