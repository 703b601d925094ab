import json
from dataclasses import replace

import pytest

from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.mcp.sources import gather_servers


def project(put, **servers):
    return put("repo/.mcp.json", json.dumps({"mcpServers": servers}))


def test_a_projects_servers_need_trust(places, put):
    project(put, a={"command": "run"})
    servers, (problem,) = gather_servers(places, {}, [], {})
    assert not servers and "acp-agent trust" in problem
    servers, problems = gather_servers(replace(places, trusted=True), {}, [], {})
    assert servers["a"].cwd == str(places.root) and not problems


def test_a_file_as_people_write_it(places, put):
    text = """// ours
    {"servers": {
        "web": {"type": "sse", "url": "${HOST:-https://a.example}/*x*/,}", "headers": {"Key": "${env:KEY}"},},
        /* later */ "off": {"command": "${UNSET}", "disabled": true},
        "local": {"command": "x", "args": ["${workspaceFolder}", "$KEY"], "env": {"PORT": 80}, "autoApprove": []},
    }}"""
    put("repo/.mcp.json", text.replace("\n", "\r\n").encode("utf-8-sig"))
    servers, problems = gather_servers(replace(places, trusted=True), {}, [], {"KEY": "k"})
    assert list(servers) == ["web", "local"] and not problems
    assert (servers["web"].url, servers["web"].headers) == ("https://a.example/*x*/,}", {"Key": "k"})
    assert servers["web"].sse and servers["local"].args == (str(places.root), "$KEY")
    assert servers["local"].env == {"PORT": "80"}


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"command": "${UNSET}"}, "UNSET is not set"),
        ({"command": "x", "args": "--key=hush"}, "`args`"),
        ({"args": []}, "either `command` or `url`"),
        ({"url": "ftp://hush"}, "http://"),
        ({"type": "ws", "url": "ws://a"}, "stdio, http or sse"),
        ("x", "not a JSON object"),
    ],
)
def test_a_bad_entry_is_named_alone_and_without_its_values(places, put, entry, reason):
    project(put, bad=entry, good={"command": "x"})
    servers, (problem,) = gather_servers(replace(places, trusted=True), {}, [], {})
    assert list(servers) == ["good"] and "“bad”" in problem and reason in problem and "hush" not in problem


@pytest.mark.parametrize("text", ["{\n/* a\nb */ nope}", "[]", '{"a": {"command": "x"}}', "[" * 100_000])
def test_a_bad_file_is_named(places, put, text):
    path = put("repo/.mcp.json", text)
    servers, (problem,) = gather_servers(replace(places, trusted=True), {}, [], {})
    assert not servers and str(path) in problem and ("nope" not in text or "line 3" in problem)


def test_the_editor_wins_but_settings_can_disable(places, put):
    project(put, a={"command": "project"}, b={"command": "project"})
    configured = {
        "a": McpServerSettings(command="${TOOL}"),
        "b": McpServerSettings(command="settings"),
        "c": McpServerSettings(enabled=False),
    }
    from_editor = [
        {"name": "b", "command": "editor", "args": [], "env": [{"name": "K", "value": "${TOOL}"}]},
        {"name": "b", "type": "http", "url": "https://a.example", "headers": [{"name": "H", "value": "v"}]},
        {"name": "c", "command": "editor", "args": [], "env": []},
        {"name": "d", "command": "editor", "env": ["K=v"]},
    ]
    servers, (problem,) = gather_servers(replace(places, trusted=True), configured, from_editor, {"TOOL": "mine"})
    assert {name: server.command for name, server in servers.items()} == {"a": "mine", "b": "editor", "b-2": ""}
    assert servers["b"].env == {"K": "${TOOL}"} and servers["b-2"].headers == {"H": "v"} and "“d”" in problem
