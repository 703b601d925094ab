"""One agent process for a whole module. Each test still has its own `world`, settings and session."""

import pytest

from tests.support.editor import World
from tests.support.fake_provider import FakeProvider

_UNSET = dict.fromkeys(["ACP_AGENT_MODEL", "ACP_AGENT_BASE_URL", "ACP_AGENT_API_KEY", "ACP_AGENT_LSP_ENABLED"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with FakeProvider() as unused:
        server = World(tmp_path_factory.mktemp("server"), unused)
        server.start(**_UNSET)
        yield server
        server.close()


@pytest.fixture
def open_thread(server, world):
    """Opens a session in `world.project` on `world.model`, whose models are `fake/NAME`."""
    (editor,) = server.editors
    opened = []

    def open_thread(config="", **params):
        lsp = "" if "[lsp" in config else "[lsp]\nenabled = false"
        provider = f'[providers.fake]\nbase_url = "{world.model.base_url()}"'
        settings = f'model = "fake/main"\ngenerate_titles = false\n{config}\n{lsp}\n{provider}'
        (server.home / "config.toml").write_text(settings)
        editor.choice = "allow"
        opened.append(editor.open(cwd=str(world.project), **params))
        return opened[-1]

    yield open_thread
    for thread in opened:
        thread.ask("session/close")
