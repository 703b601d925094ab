"""Rules for the package's shape that import-linter cannot state."""

import ast
import re
import subprocess
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

CHECKOUT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("acp_agent", include_external_packages=True, cache_dir=None)


def test_no_import_circle_holds_more_than_three_files(graph):
    ours = [module for module in graph.modules if module.startswith("acp_agent.")]
    circles = [graph.find_upstream_modules(each) & graph.find_downstream_modules(each) | {each} for each in ours]
    assert not {frozenset(circle) for circle in circles if len(circle) > 3}


def test_every_package_that_is_imported_is_declared(graph):
    def normal(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [each for name, group in project["optional-dependencies"].items() if name != "dev" for each in group]
    declared = set(map(normal, [*project["dependencies"], *extras]))
    imported = {module.partition(".")[0] for module in graph.modules} - {"acp_agent", *sys.stdlib_module_names}
    providers = packages_distributions()
    assert not [name for name in imported if declared.isdisjoint(map(normal, providers.get(name, [name])))]


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_bytes()) for path in (CHECKOUT / "acp_agent").rglob("*.py"))
    names = Counter(node.name.lstrip("_") for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1]


def test_a_session_loads_without_what_waits_for_first_use(graph):
    script = "import sys, acp_agent.acp.frontend, acp_agent.session.runtime; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    ours = """
        extensions.hooks.policy extensions.lsp.server extensions.mcp.server
        extensions.server_process plugins.host plugins.plugin
        commands.parser changes.history changes.store
        workspace.sandbox.sandbox
    """
    libraries = {"jsonschema", "mcp", "PIL", "pydantic", "rich", "wcmatch", "yaml"}
    late = {f"acp_agent.{name}" for name in ours.split()}
    assert late <= set(graph.modules)
    assert not (late | libraries) & set(loaded)
