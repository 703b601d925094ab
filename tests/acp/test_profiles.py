"""Client profiles, and how they decide the use of the editor's files."""

from pathlib import Path

import pytest

from acp_agent.acp.client_info import KNOWN_CLIENTS, ClientInfo
from acp_agent.cli.arguments import SNIPPETS
from acp_agent.config.settings import ClientProfile
from fakes.editor import FILES
from fakes.provider import call
from tests.editors.stage import CONFIGS

EDIT = call("edit", path="a.txt", old_text="one", new_text="ONE")


def test_every_field_and_known_client_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text(encoding="utf-8")
    assert [name for name in (*vars(ClientProfile()), *KNOWN_CLIENTS) if f"{name}`" not in page] == []


def test_a_setting_changes_only_its_own_field_and_client():
    settings = {"zed": {"terminal": False}, "new": {"request_shows": "title"}}
    assert declaring("zed", None).profile(settings) == ClientProfile(**KNOWN_CLIENTS["zed"], terminal=False)
    assert declaring("New", None).profile(settings) == ClientProfile(request_shows="title")
    assert declaring("other", None).profile(settings) == ClientProfile()


@pytest.mark.parametrize("name", KNOWN_CLIENTS)
def test_a_known_client_has_a_valid_profile(name):
    assert declaring(name, None).profile({}) == ClientProfile(**KNOWN_CLIENTS[name])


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


def declaring(name, profile):
    return ClientInfo({"clientInfo": {"name": name}, "_meta": {"acp-agent": {"profile": profile}}})


def test_a_declared_profile_outranks_the_known_one_and_settings_outrank_both():
    client = declaring("zed", {"follows_reads": False, "terminal": False})
    expected = ClientProfile(**KNOWN_CLIENTS["zed"] | {"follows_reads": False, "terminal": True})
    assert client.profile({"zed": {"terminal": True}}) == expected and not client.problems


def test_a_wrong_field_of_a_declared_profile_is_named_and_the_rest_is_used(world, open_thread):
    profile = {"writes": False, "reads": "no", "from_the_future": True}
    assert declaring("new", profile).profile({}) == ClientProfile(writes=False)
    assert "must be an object" in declaring("new", ["writes"]).problems[0]
    editor = open_thread().editor
    editor.introduce("new", FILES, _meta={"acp-agent": {"profile": profile}})
    session = editor.open(cwd=str(world.project))
    editor.wait_until(lambda: "`reads`" in session.said and "`from_the_future`" in session.said)
    session.ask("session/close")


@pytest.mark.parametrize(
    ("client", "buffer", "is_told"),
    [("vscode-acp-client", "mine\none\n", True), ("vscode-acp-client", "one\n", False), ("zed", "mine\none\n", False)],
)
def test_the_chat_says_when_a_write_has_left_a_tab_out_of_date(world, open_thread, client, buffer, is_told):
    path = world.file("a.txt", "one\n")
    world.model.script(EDIT)
    session = open_thread('mode = "accept-edits"', client=client)
    session.editor.unsaved[path] = buffer
    assert ("Your tab of a.txt is out of date" in session.answer_to("Edit.")) == is_told
    assert path.read_text() == buffer.replace("one", "ONE")


@pytest.mark.parametrize("name", [name for name, _ in SNIPPETS.values()])
def test_only_the_command_in_a_snippet_is_replaced_by_its_path(name):
    assert (CONFIGS / name).read_text(encoding="utf-8").count('"acp-agent"') == 1
