"""Client profiles, and how they decide the use of the editor's files."""

from pathlib import Path

import pytest

from acp_agent.acp.client_info import KNOWN_CLIENTS, ClientInfo
from acp_agent.config.clients import ClientProfile
from fakes.provider import call
from tests.editors.stage import CONFIGS

EDIT = call("edit", path="a.txt", old_text="one", new_text="ONE")


def test_every_field_and_known_client_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "editors.md").read_text(encoding="utf-8")
    assert [name for name in (*ClientProfile.model_fields, *KNOWN_CLIENTS) if f"{name}`" not in page] == []


def test_a_setting_changes_only_its_own_field_and_client():
    settings = {"zed": ClientProfile(terminal=False), "new": ClientProfile(request_shows="title")}
    assert ClientInfo("zed").profile(settings) == ClientProfile(**KNOWN_CLIENTS["zed"], terminal=False)
    assert ClientInfo("New").profile(settings) == ClientProfile(request_shows="title")
    assert ClientInfo("other").profile(settings) == ClientProfile()


@pytest.mark.parametrize("name", KNOWN_CLIENTS)
def test_a_known_client_has_a_valid_profile(name):
    assert ClientInfo(name).profile({}) == ClientProfile(**KNOWN_CLIENTS[name])


def test_stock_codecompanion_is_sent_no_write_that_would_replace_its_buffer(world, open_thread):
    path = world.file("a.txt", "one\n")
    world.model.script(EDIT)
    session = open_thread(client="CodeCompanion.nvim")
    editor = session.editor
    session.prompt()
    assert path.read_text() == "ONE\n"
    assert not editor.received("fs/write_text_file")


def test_the_shipped_module_names_a_row_that_uses_its_buffers(world, open_thread):
    module = (CONFIGS / "codecompanion.lua").read_text(encoding="utf-8")
    name = module.partition('local CLIENT_NAME = "')[2].partition('"')[0]
    path = world.file("a.txt", b"one\r\n")
    world.model.script(EDIT)
    session = open_thread(client=name)
    editor = session.editor
    editor.unsaved[path] = "mine\none\n"
    session.prompt()
    assert name in KNOWN_CLIENTS
    assert [write["content"] for write in editor.received("fs/write_text_file")] == ["mine\nONE\n"]
    assert path.read_bytes() == b"mine\r\nONE\r\n"


@pytest.mark.parametrize("answer", [lambda _: 1 / 0, lambda _: None, lambda _: {"content": 3}])
def test_after_an_unusable_read_the_disk_is_used(world, open_thread, answer):
    path = world.file("a.txt", "one\n")
    world.model.script(EDIT)
    session = open_thread()
    editor = session.editor
    editor.answers["fs/read_text_file"] = answer
    session.prompt()
    assert path.read_text() == "ONE\n"
    assert not editor.received("fs/write_text_file")
