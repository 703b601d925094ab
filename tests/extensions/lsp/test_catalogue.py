import os
from datetime import date
from types import SimpleNamespace

import pytest

from acp_agent.extensions.lsp.catalogue import find_servers, plan_launch
from acp_agent.extensions.lsp.settings import LspSettings
from acp_agent.settings_schema import validate
from acp_agent.workspace.process.programs import without_project_on_path
from acp_agent.workspace.roots import Roots


def install(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch(0o755)
    return folder


def find(project, *folders, trusted=False, **settings):
    environ = {"PATH": os.pathsep.join(map(str, folders))}
    found = find_servers(validate(LspSettings, settings), Roots(project.root), environ, trusted=trusted)
    return {each.name: each for each in found}


def starting(found):
    return [name for name, each in found.items() if not each.skip_reason]


def test_servers_that_run_project_code_need_trust_and_one_type_checker_is_enough(project, tmp_path):
    folder = install(tmp_path / "bin", "basedpyright-langserver", "ty", "ruff", "rust-analyzer", "clangd")
    assert starting(find(project, folder, trusted=True)) == ["basedpyright", "ruff", "rust-analyzer", "clangd"]
    found = find(project, folder)
    assert starting(found) == ["ty", "ruff", "clangd"] and "basedpyright" not in found
    assert "acp-agent trust" in found["rust-analyzer"].skip_reason
    workspace = SimpleNamespace(roots=Roots(project.root), trusted=False)
    assert plan_launch(found["ty"], {}, workspace).options == {"untrustedWorkspace": True}


def test_a_program_inside_the_project_needs_trust(project, tmp_path):
    inside, outside = install(project.root / ".venv/bin", "ruff"), install(tmp_path / "bin", "ruff")
    assert "inside the project" in find(project, inside)["ruff"].skip_reason
    assert find(project, inside, outside)["ruff"].program == str(outside / "ruff")
    assert find(project, outside, trusted=True)["ruff"].program == str(inside / "ruff")


def test_a_program_elsewhere_in_the_sessions_repository_needs_trust(project):
    (project.root / ".git").mkdir()
    environ = {"PATH": str(install(project.root / "bin", "ruff"))}
    (found,) = find_servers(LspSettings(), Roots(install(project.root / "src")), environ, trusted=False)
    assert "inside the project" in found.skip_reason


def test_links_do_not_hide_where_a_program_is(project, tmp_path):
    outside = install(tmp_path / "bin", "other")
    (outside / "ruff").symlink_to(install(project.root / "tools", "mine") / "mine")
    (project.root / "tools/ty").symlink_to(outside / "other")
    found = find(project, outside, project.root / "tools")
    assert set(found) == {"ruff", "ty"} and not starting(found)


def test_the_path_of_a_server_does_not_lead_into_an_untrusted_project(project, tmp_path):
    folder = install(tmp_path / "bin", "ruff")
    environ = {"PATH": os.pathsep.join([".", "", str(project.root / "bin"), str(folder)])}
    assert without_project_on_path(environ, Roots(project.root))["PATH"] == str(folder)


def test_settings_add_replace_and_remove_servers(project, tmp_path):
    folder = install(tmp_path / "bin", "ruff", "ty", "zls")
    servers = {"zig": {"command": ["zls"], "extensions": [".ZIG"]}, "ruff": {"command": ["x"], "extensions": [".py"]}}
    found = find(project, folder, trusted=True, servers=servers, disabled_servers=["ty"])
    assert starting(found) == ["zig"] and found["zig"].covers(project.root / "a.zig")
    assert "was not found as `x`" in found["ruff"].skip_reason
    assert not find(project, folder, enabled=False)


@pytest.mark.parametrize("server", [{"command": [], "extensions": [".x"]}, {"command": ["x"], "extensions": ["x"]}])
def test_a_malformed_server_is_refused(server):
    with pytest.raises(ValueError, match=r"servers\.mine"):
        validate(LspSettings, {"servers": {"mine": server}})


def test_a_date_among_the_options_is_sent_as_text(project):
    mine = {"command": ["x"], "extensions": [".x"], "options": {"since": date(2024, 1, 2)}}
    workspace = SimpleNamespace(roots=Roots(project.root), trusted=False)
    assert plan_launch(find(project, servers={"mine": mine})["mine"], {}, workspace).options == {"since": "2024-01-02"}
