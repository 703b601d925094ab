"""What differs on Windows and macOS, as far as it can be shown anywhere. `scripts/check-windows` shows the rest."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from acp_agent.changes.disk import version_of
from acp_agent.permissions.rules import rules_from
from acp_agent.workspace.files import disk
from acp_agent.workspace.process import children as children_module
from acp_agent.workspace.process.children import Child, Children
from acp_agent.workspace.process.programs import startable, which
from acp_agent.workspace.process.shell import shell_arguments
from acp_agent.workspace.roots import native_path
from tests.permissions.project import Project, bash


@pytest.fixture
def windows(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("acp_agent.") and "WINDOWS" in vars(module):
            monkeypatch.setattr(module, "WINDOWS", True)
    monkeypatch.setattr("acp_agent.commands.analysis.find_shell", lambda *_: Path("bash.exe"))


@pytest.fixture
async def children():
    yield (children := Children())
    await children.aclose()


def program(path, text=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("/c/a/b", "C:/a/b"),
        ("/d", "D:/"),
        ("/cygdrive/c/a", "C:/a"),
        ("\\\\?\\c:\\a", "C:/a"),
        ("/tmp/a", f"{tempfile.gettempdir()}/a"),
        *((same, same) for same in ("/cd/a", "a/c/b", "/tmpfile", "//host/c/a", "C:/c/a")),
    ],
)
def test_git_bashs_paths_mean_drives_only_on_windows(request, written, meant):
    assert native_path(written) == written
    request.getfixturevalue("windows")
    assert native_path(written) == meant


@pytest.fixture
def drive(tmp_path, windows):
    """Here `C:/` is a relative path, so the drive is a folder of the project."""
    project = Project(tmp_path)
    (project.dir / "C:/private").mkdir(parents=True)
    (project.dir / "C:/private/plan.txt").write_text("")
    return project


@pytest.mark.parametrize("rule", ["Read(//c/private/**)", "read(C:/private/**)"])
@pytest.mark.parametrize(
    "line", ["cat /c/private/plan.txt", "cat /c/pr*/*.txt", "cd /c && cat private/plan.txt", "wc </c/private/plan.txt"]
)
def test_a_deny_rule_covers_git_bashs_paths(drive, rule, line):
    assert drive.verdict(bash(line)) == "allow"
    assert drive.verdict(bash(line), deny=[rule]) == "deny"


def test_a_deny_rule_from_the_root_covers_every_drive(drive):
    (rule,) = rules_from(["Read(//**/*.key)"], drive.roots, allows=False)
    assert rule.matches_path(path := Path("D:/a/b.key"), path)
    assert not rule.matches_path(path := Path("D:/a/b.txt"), path)


def test_a_file_is_the_same_whichever_call_describes_it(tmp_path, monkeypatch, windows):
    (file := tmp_path / "a.cmd").write_text("")
    monkeypatch.setattr(os, "fstat", lambda _: os.stat_result(file.stat(), {"st_mtime_ns": file.stat().st_mtime_ns}))
    assert disk.read_file(file, 1).stamp == disk.stamp(file)
    assert version_of("blob", 0o100777) == version_of("blob", 0o100666)


def test_the_file_tools_take_git_bashs_paths(drive):
    assert drive.roots.locate("/c/private/plan.txt") == drive.dir / "C:/private/plan.txt"


def test_a_projects_exe_is_not_taken_for_a_read_only_program(drive, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join(["src", os.environ["PATH"]]))
    assert drive.verdict(bash("ls")) == "allow"
    program(drive.dir / "src/ls.exe")
    assert drive.verdict(bash("ls")) == "ask"


def test_a_bare_name_is_never_found_in_the_working_directory(tmp_path, monkeypatch, windows):
    planted, installed = program(tmp_path / "npx.cmd"), program(tmp_path / "node/npx.cmd")
    program(tmp_path / "node/npx")  # npm's script for bash, which Windows cannot start
    monkeypatch.chdir(tmp_path)
    environ = {"PATH": "/replaced", "Path": os.pathsep.join([".", "", str(installed.parent)])}
    assert which("npx", environ, tmp_path) == installed
    assert which("./npx", environ, tmp_path) == planted
    with pytest.raises(FileNotFoundError, match="npx"):
        startable(["npx"], {"PATH": "."}, tmp_path)


async def test_a_batch_file_gets_its_arguments_quoted(tmp_path, children, windows):
    npx = program(tmp_path / "npx.cmd")
    program(
        tmp_path / "System32/cmd.exe", 'printf "%s\\n" "$*" "$ACP_AGENT_BATCH_LINE" $NODEFAULTCURRENTDIRECTORYINEXEPATH'
    )
    environ = {"PATH": str(tmp_path), "SystemRoot": str(tmp_path)}
    with (tmp_path / "out").open("w") as out:
        argv = ["npx", "-y", "a?b=1&c=%20", "", 'say "x"', "C:\\a b\\"]
        await (process := await children.spawn(argv, cwd=tmp_path, env=environ, stdout=out)).wait()
    await children.stop(process)
    line = f'{npx} -y "a?b=1&c=%20" "" "say ""x""" "C:\\a b\\\\"'
    assert (tmp_path / "out").read_text().splitlines() == ["/d /v:off /c %ACP_AGENT_BATCH_LINE%", line, "1"]
    with pytest.raises(OSError, match="line break"):
        startable(["npx", "a\nb"], environ, tmp_path)


async def test_bash_reads_its_script_from_a_file(children, windows):
    _, file = shell_arguments(Path("bash.exe"), script := "echo 'a\\\\b'\necho é", children)
    assert Path(file).read_bytes() == script.encode()


@pytest.mark.parametrize("padding", ["", " # " + "x" * 100_000], ids=["short", "long"])
@pytest.mark.parametrize(("script", "code"), [("sh -c 'exit 2'", 2), ("exit 2", 2), ("no-such", 1), ("echo a", 0)])
async def test_powershell_keeps_the_exit_code(children, script, code, padding):
    if not (pwsh := shutil.which("pwsh")):
        pytest.skip("needs PowerShell")
    environ = os.environ | {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    argv = shell_arguments(Path(pwsh), script + padding, children)
    assert subprocess.run(argv, env=environ, capture_output=True).returncode == code


def test_a_job_objects_handle_is_closed_once(monkeypatch):
    monkeypatch.setattr(children_module, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(children_module, "windows_job", jobs := Mock())
    child = Child({}, "MARK", "1", lambda _: None)
    child.started(4)
    child.kill_group()
    child.terminate().result()
    jobs.WindowsJob.return_value.kill.assert_called_once()


def test_a_write_on_macos_copies_the_attributes_before_the_rename(tmp_path, monkeypatch):
    (file := tmp_path.resolve() / "a").write_text("old")
    copies = []
    library = SimpleNamespace(
        copyfile=lambda *words: copies.append([Path(os.fsdecode(w)).read_text() for w in words[:2]])
    )
    monkeypatch.setattr(disk, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(disk, "ctypes", SimpleNamespace(CDLL=lambda _: library), raising=False)
    disk.write_atomically(file, b"new")
    assert copies == [["old", "new"]]
