"""What is particular to rust-analyzer, pyright and clangd, against a stand-in with each one's name."""

import json

import anyio
import pytest

from acp_agent.cli.doctor import examine_servers
from acp_agent.config.loading import Config
from acp_agent.config.settings import Settings
from acp_agent.extensions.lsp import activity
from acp_agent.loop.tools import ToolError

CLEAN = "No errors or warnings."


@pytest.fixture(autouse=True)
def _little_settling(monkeypatch):
    monkeypatch.setattr(activity, "BUILD_SETTLE_SECONDS", 0.01)
    monkeypatch.setattr(activity, "BUILD_START_SECONDS", 60)


async def late_errors(project):
    with anyio.fail_after(30):
        while not (found := await project.servers.take_new_errors()):
            await anyio.sleep(0.01)
    return [error.message for each in found for error in each.errors]


async def test_a_builds_errors_are_reported_once_and_in_any_file(project):
    project.install("rust-analyzer")
    project.put("a.rs", "fine\n")
    async with project.serving(trusted=True):
        assert await project.ask("diagnostics", path="a.rs") == CLEAN
        assert await project.edit({"a.rs": "BAD\nMOVED\n"}) == [
            "a.rs:1:1 error: BAD [rust-analyzer]",
            "a.rs:2:1 error: MOVED [build]",
        ]
        assert await project.edit({"a.rs": "\nBAD\nMOVED\n"}) == []
        assert len((await project.ask("diagnostics", path="a.rs")).splitlines()) == 2
        project.put("caller.rs", "MOVED\n")
        assert await project.edit({"a.rs": "fine\n"}) == ["caller.rs:1:1 error: MOVED [build]"]
        answer = await project.ask("diagnostics", path="a.rs")
        assert CLEAN not in answer and "caller.rs" in answer
        project.put("caller.rs", "fine\n")
        assert await project.ask("diagnostics", path="a.rs") == CLEAN


async def test_a_slow_first_build_is_not_called_clean_and_its_errors_come_later(project):
    project.install("rust-analyzer")
    project.put(".slow-build", "")
    project.put("a.rs", "fine\n")
    async with project.serving(trusted=True, wait_seconds=0.05):
        assert await project.edit({"a.rs": "MOVED\n"}) == []
        await project.until(lambda: len(project.log) == 2)
        project.shorten_waits()
        answer = await project.ask("diagnostics", path="a.rs")
        assert CLEAN not in answer and "still building" in answer
        project.put(".gate", "")
        assert await late_errors(project) == ["MOVED (it may be older than your edits)"]


async def test_a_loading_server_is_not_believed(project):
    project.install("pyright-langserver")
    project.put(".loading", "")
    project.put("a.py", "BAD\n")
    async with project.serving("pyright", wait_seconds=0.05):
        with pytest.raises(ToolError, match="offers hover"):  # only to start it
            await project.ask("hover", path="a.py", line=1, column=1)
        project.shorten_waits()
        answer = await project.ask("diagnostics", path="a.py")
        assert CLEAN not in answer and "still loading" in answer
        assert await project.edit({"a.py": "BAD\nBAD\n"}) == []
        project.put(".gate", "")
        assert await late_errors(project) == ["BAD"]


async def test_a_refresh_is_honoured(project):
    project.install("pyright-langserver")
    for name in (".loading", ".silently"):
        project.put(name, "")
    async with project.serving("pyright"):
        assert await project.edit({"a.py": "BAD\n"}) == []
        project.put(".gate", "")
        assert await late_errors(project) == ["BAD"]


@pytest.mark.parametrize("trusted", [True, False])
async def test_pyright_is_shown_the_environment_but_runs_it_only_if_trusted(project, trusted):
    project.install("pyright-langserver")
    async with project.serving("pyright", trusted=trusted):
        await project.edit({"a.py": "one\n"})
        for name in ("pyvenv.cfg", "bin/python", "lib/python3.11/site-packages/dep.py"):
            project.put(f".venv/{name}", "")
        await project.edit({"a.py": "two\n"})
    python, venv = json.loads(project.log[-1]), project.root / ".venv"
    assert python.get("pythonPath") == (str(venv / "bin/python") if trusted else None)
    assert python["analysis"].get("extraPaths") == (None if trusted else [str(venv / "lib/python3.11/site-packages")])


async def test_clangd_checks_no_edit_without_a_compile_database(project):
    project.install("clangd")
    async with project.serving():
        assert await project.edit({"src/a.c": "BAD\n"}) == await project.edit({"src/b.c": "BAD\n"}) == []
        assert "guesses the compiler's flags" in await project.ask("diagnostics", path="src/a.c")
        project.put("build/compile_commands.json", "[]")
        assert await project.edit({"src/c.c": "BAD\n"}) == ["src/c.c:1:1 error: BAD [clangd]"]
    assert len(project.notices) == 1 and json.loads(project.log[0])["arguments"] == ["--background-index=false"]


async def test_a_server_is_restarted_without_its_build_when_the_mode_becomes_read_only(project):
    project.install("rust-analyzer")
    project.put("a.rs", "MOVED\n")
    async with project.serving(trusted=True):
        assert "MOVED" in await project.ask("diagnostics", path="a.rs")
        project.workspace.mode = "read-only"
        answer = await project.ask("diagnostics", path="a.rs")
    assert CLEAN not in answer and "has not built" in answer and not project.notices
    assert [json.loads(line)["options"].get("checkOnSave") for line in project.log[::2]] == [None, False]


@pytest.mark.parametrize(
    ("server", "file", "is_offered"), [("ty", "src/a.py", True), ("ty", "a.go", False), ("ruff", "a.py", False)]
)
async def test_the_tool_is_offered_only_where_a_server_can_answer(project, server, file, is_offered):
    project.put(file, "")
    async with project.serving(server):
        assert await project.servers.can_answer() == is_offered


def test_doctor_names_the_missing_server_and_sees_through_rustups_placeholder(project, tmp_path):
    for name in ("rustup", "ruff"):
        project.install(name)
    (project.programs / "rust-analyzer").symlink_to("rustup")
    for name in ("main.rs", "a.py", "b.go"):
        project.put(name, "")
    environ = {"PATH": str(project.programs), "HOME": str(tmp_path)}
    lines = examine_servers(Config(Settings(), trusted=True, problems=[]), project.root, tmp_path, environ)
    report = "\n".join(text for _, _, text in lines)
    assert all(words in report for words in ("rustup component add", "Install gopls", "Python files. Install pyright"))
