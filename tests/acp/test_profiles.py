"""The rows of the profile table, and the editor's files as they use them."""

from pathlib import Path

import pytest

from acp_agent.acp.profiles import PROFILES, Profile, profile_of
from acp_agent.config.clients import ClientSettings
from fakes.provider import call
from tests.editors.stage import CONFIGS

EDIT = call("edit", path="a.txt", old_text="one", new_text="ONE")


def test_every_column_can_be_overridden_and_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "editors.md").read_text(encoding="utf-8")
    assert set(ClientSettings.model_fields) == set(Profile._fields)
    assert [name for name in (*Profile._fields, *PROFILES) if f"`{name}`" not in page] == []


def test_an_override_changes_only_its_own_column_and_row():
    overrides = {"zed": ClientSettings(terminal=False), "new": ClientSettings(request_shows="title")}
    assert profile_of("zed", overrides) == PROFILES["zed"]._replace(terminal=False)
    assert profile_of("new", overrides) == Profile(request_shows="title")
    assert profile_of("New", overrides) == Profile(request_shows="title")
    assert profile_of("other", overrides) == Profile()


def test_stock_codecompanion_is_sent_no_write_that_would_replace_its_buffer(world, open_thread):
    path = world.file("a.txt", "one\n")
    world.model.script(EDIT)
    thread = open_thread(client="CodeCompanion.nvim")
    editor = thread.editor
    thread.prompt()
    assert path.read_text() == "ONE\n"
    assert not editor.received("fs/write_text_file")


def test_the_shipped_module_names_a_row_that_uses_its_buffers(world, open_thread):
    module = (CONFIGS / "codecompanion.lua").read_text(encoding="utf-8")
    name = module.partition('local CLIENT_NAME = "')[2].partition('"')[0]
    path = world.file("a.txt", b"one\r\n")
    world.model.script(EDIT)
    thread = open_thread(client=name)
    editor = thread.editor
    editor.unsaved[path] = "mine\none\n"
    thread.prompt()
    assert name in PROFILES
    assert [write["content"] for write in editor.received("fs/write_text_file")] == ["mine\nONE\n"]
    assert path.read_bytes() == b"mine\r\nONE\r\n"


@pytest.mark.parametrize("answer", [lambda _: 1 / 0, lambda _: None, lambda _: {"content": 3}])
def test_after_an_unusable_read_the_disk_is_used(world, open_thread, answer):
    path = world.file("a.txt", "one\n")
    world.model.script(EDIT)
    thread = open_thread()
    editor = thread.editor
    editor.answers["fs/read_text_file"] = answer
    thread.prompt()
    assert path.read_text() == "ONE\n"
    assert not editor.received("fs/write_text_file")
