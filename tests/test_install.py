"""Installs outside the checkout, and runs the demo from there.

Nothing is downloaded: each install borrows the dependencies of the environment that runs the tests.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

CHECKOUT = Path(__file__).parent.parent
DEPENDENCIES = sysconfig.get_path("purelib")


def run(*command, cwd, **environ):
    environ = {"PATH": os.environ["PATH"], "HOME": str(cwd), **environ}
    done = subprocess.run(command, cwd=cwd, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The package as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(CHECKOUT / "acp_agent", folder / "acp_agent", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(
        CHECKOUT / "editor-configs", folder / "editor-configs", ignore=shutil.ignore_patterns("node_modules")
    )
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Test", cwd=folder)
    return folder


def wheel(repository, folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=repository)
    return next(folder.glob("*.whl"))


def git_url(repository, folder):
    return f"git+{repository.as_uri()}"


def lend_dependencies(environment):
    """Python follows no further .pth file from there, so the checkout stays out of reach."""
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(DEPENDENCIES)


def with_pip(source, folder):
    run(sys.executable, "-m", "venv", "--without-pip", "environment", cwd=folder)
    lend_dependencies(folder / "environment")
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile")
    run(folder / "environment/bin/python", "-m", "pip", "install", *offline, source, cwd=folder)
    return folder / "environment/bin/acp-agent"


def with_uv_tool(source, folder):
    requirements = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    (folder / "borrowed.txt").write_text("\n".join(re.match(r"[\w.-]+", each)[0] for each in requirements))
    offline = ("--no-index", "--excludes", "borrowed.txt", "--no-build-isolation", "--python", sys.executable)
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    run(find_uv_bin(), "tool", "install", *offline, source, cwd=folder, PYTHONPATH=DEPENDENCIES, **places)
    lend_dependencies(folder / "tools/acp-coding-agent")
    return folder / "bin/acp-agent"


@pytest.mark.parametrize("install", [with_pip, with_uv_tool])
@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_and_the_snippets_work_from_an_install(repository, tmp_path, source, install):
    command = install(source(repository, tmp_path), tmp_path)
    python = command.resolve().with_name("python")
    assert run(python, "-c", "import acp_agent; print(acp_agent.__file__)", cwd=tmp_path).startswith(str(tmp_path))
    assert "The tests pass" in run(command, "demo", "--yes", cwd=tmp_path)
    snippet = json.loads(run(command, "config", "zed", cwd=tmp_path))
    assert snippet["agent_servers"]["ACP Agent"]["command"] == str(command)
