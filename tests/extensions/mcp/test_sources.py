import json
import os
from dataclasses import replace

import pytest

from acp_agent.cli.doctor import examine_servers
from acp_agent.config.loading import Config
from acp_agent.config.settings import Settings
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.mcp.sources import gather_servers
from acp_agent.settings_schema import validate


def gather(*arguments):
    found = gather_servers(*arguments)
    return found.servers, found.problems


def project(put, **servers):
    return put("repo/.mcp.json", json.dumps({"mcpServers": servers}))


def test_a_projects_servers_need_trust(places, put):
    project(put, a={"command": "run"})
    servers, (problem,) = gather(places, {}, [], {})
    assert not servers and "acp-agent trust" in problem
    servers, problems = gather(replace(places, trusted=True), {}, [], {})
    assert servers["a"].cwd == str(places.root) and not problems


def test_a_file_as_people_write_it(places, put):
    text = """// ours
    {"servers": {
        "web": {"type": "sse", "url": "${HOST:-https://a.example}/*x*/,}", "headers": {"Key": "${env:KEY}"},},
        /* later */ "off": {"command": "${UNSET}", "disabled": true},
        "local": {"command": "x", "args": ["${workspaceFolder}", "$KEY", 3.10], "env": {"PORT": 80, "X": null}},
    }}"""
    put("repo/.mcp.json", text.replace("\n", "\r\n").encode("utf-8-sig"))
    servers, problems = gather(replace(places, trusted=True), {}, [], {"KEY": "k"})
    assert list(servers) == ["web", "local"] and not problems
    assert (servers["web"].url, servers["web"].headers) == ("https://a.example/*x*/,}", {"Key": "k"})
    assert servers["web"].sse and servers["local"].args == (str(places.root), "$KEY", "3.10")
    assert servers["local"].env == {"PORT": "80"}


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"command": "${UNSET}"}, "UNSET is not set"),
        ({"command": "x", "args": "--key=hush"}, "`args`"),
        ({"args": []}, "either `command` or `url`"),
        ({"url": "ftp://hush"}, "http://"),
        ({"type": "ws", "url": "ws://a"}, "stdio, http or sse"),
        ({"command": "x", "env": {"A": "${input:token}"}}, "needs ${input:token}"),
        ({"command": "x", "args": ["${config:python.path}"]}, "only the editor"),
        ({"command": "x", "envFile": "gone.env"}, "gone.env, and it cannot be read"),
        ("x", "not a JSON object"),
    ],
)
def test_a_bad_entry_is_named_alone_and_without_its_values(places, put, entry, reason):
    project(put, bad=entry, good={"command": "x"})
    servers, (problem,) = gather(replace(places, trusted=True), {}, [], {})
    assert list(servers) == ["good"] and "“bad”" in problem and reason in problem and "hush" not in problem


@pytest.mark.parametrize(
    "text", ["{\n/* a\nb */ nope}", "[]", '{"a": {"command": "x"}}', "[" * 100_000, '{"servers": {"a": {}, "a": 1}}']
)
def test_a_bad_file_is_named(places, put, text):
    path = put("repo/.mcp.json", text)
    servers, (problem,) = gather(replace(places, trusted=True), {}, [], {})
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
        {"name": "b", "command": "other"},
        {"name": "e", "type": "http", "url": "https://a.example", "headers": [{"name": "H", "value": "v"}]},
        {"name": "c", "command": "editor", "args": [], "env": []},
        {"name": "d", "command": "editor", "env": ["K=v"]},
    ]
    servers, (twice, problem) = gather(replace(places, trusted=True), configured, from_editor, {"TOOL": "mine"})
    assert {name: server.command for name, server in servers.items()} == {"a": "mine", "b": "editor", "e": ""}
    assert servers["b"].env == {"K": "${TOOL}"} and servers["e"].headers == {"H": "v"} and "“d”" in problem
    assert "“b”" in twice


@pytest.mark.parametrize("name", [".cursor/mcp.json", ".vscode/mcp.json"])
def test_other_editors_files_with_their_variables(places, put, name):
    local = {
        "command": "${userHome}${/}x",
        "args": ["${workspaceFolderBasename}", "${workspaceFolder}${pathSeparator}a"],
        "envFile": "${workspaceFolder}/.env",
        "env": {"OWN": "entry", "DEBUG": True},
    }
    remote = {"url": "https://a.example", "auth": {"CLIENT_ID": "${env:ID}", "scopes": "read write"}}
    path = put(f"repo/{name}", json.dumps({"inputs": [], "servers": {"local": local, "remote": remote}}))
    put("repo/.env", "# keys\r\nexport A = 1 # one\nB='$x #y'\nC=\"two\nlines\\n\"\n\nD=a#b=c\nE=\nOWN=file")
    servers, (problem,) = gather(places, {}, [], {})
    assert not servers and str(path) in problem
    servers, problems = gather(replace(places, trusted=True), {}, [], {"ID": "mine"})
    server, oauth = servers["local"], servers["remote"].oauth
    assert (server.command, server.args) == (f"{places.home}/x", ("repo", f"{places.root}/a")) and not problems
    assert server.env == {
        "A": "1",
        "B": "$x #y",
        "C": "two\nlines\n",
        "D": "a#b=c",
        "E": "",
        "OWN": "entry",
        "DEBUG": "true",
    }
    assert (oauth.client_id, oauth.scopes, server.cwd) == ("mine", ("read", "write"), str(places.root))


@pytest.mark.parametrize("line", ["hush", 'B="hush', "B: hush", 'B="hush"more'])
def test_a_bad_line_of_an_environment_file_is_named_but_not_shown(places, put, line):
    project(put, a={"command": "x", "envFile": ".env"})
    put("repo/.env", f"A=1\n{line}\n")
    servers, (problem,) = gather(replace(places, trusted=True), {}, [], {})
    assert not servers and "line 2" in problem and "hush" not in problem


@pytest.mark.parametrize("quote", ["", '"', "'"])
def test_an_environment_file_keeps_a_windows_path_and_a_dollar(places, put, quote):
    project(put, a={"command": "x", "envFile": ".env"})
    put("repo/.env", rf"A={quote}C:\tools\bin;${{HOME}}{quote}")
    servers, _ = gather(replace(places, trusted=True), {}, [], {})
    assert servers["a"].env == {"A": r"C:\tools\bin;${HOME}"}


def test_a_bad_line_after_blank_ones_is_named_by_its_own_number(places, put):
    project(put, a={"command": "x", "envFile": ".env"})
    put("repo/.env", "A=1\n\n\nB: 2\n")
    _, (problem,) = gather(replace(places, trusted=True), {}, [], {})
    assert "line 4" in problem


def test_what_goes_unused_is_reported(places, put):
    project(put, same={"command": "x"}, other={"command": "x", "headersHelper": "y"}, off={"disabled": True})
    put("repo/.cursor/mcp.json", json.dumps({"mcpServers": {"same": {"command": "x"}, "other": {"command": "y"}}}))
    found = gather_servers(replace(places, trusted=True), {}, [], {})
    unsupported, conflict = found.problems
    assert "`headersHelper`" in unsupported and "“other”" in conflict and ".cursor" in conflict
    assert ["“off”" in found.remarks[0], "“same”" in found.remarks[1]] == [True, True]


def test_doctor_lists_every_server_and_what_became_of_it(places, put):
    far, asks = {"url": "https://me:hush@a.example/hush"}, {"command": "${input:x}"}
    project(put, here={"command": "sh"}, gone={"command": "no-such-program"}, far=far, asks=asks, off={"disabled": 1})
    config = Config(validate(Settings, {"lsp": {"enabled": False}}), trusted=True, problems=[])
    lines = list(examine_servers(config, places.root, places.config_dir, {"PATH": os.defpath}))
    assert [state for state, topic, _ in lines if topic == "mcp"] == ["ok", "FIX", "ok", "FIX", "note"]
    assert "at a.example" in lines[2][2] and "hush" not in str(lines)


def test_a_variable_that_is_given_twice_is_not_taken_for_a_comment(places, put):
    put("repo/.mcp.json", '{"mcpServers": {"a": {"command": "x", "env": {"_OPTIONS": "1", "_OPTIONS": "2"}}}}')
    servers, (problem,) = gather(replace(places, trusted=True), {}, [], {})
    assert not servers and "twice" in problem
