"""The parts of the sandbox that need no bubblewrap. No test here makes a connection."""

import anyio
import pytest
from pydantic import ValidationError

from acp_agent.loop.proposals import Access
from acp_agent.loop.tools import ToolError
from acp_agent.settings_schema import validate
from acp_agent.workspace.listings import Listings
from acp_agent.workspace.sandbox.home import sandbox_variables
from acp_agent.workspace.sandbox.proxy import is_local_address
from acp_agent.workspace.sandbox.scanner import Scanner
from acp_agent.workspace.sandbox.settings import SandboxSettings
from tests.permissions.project import Project
from tests.support.commands import workbench


@pytest.mark.parametrize(
    "address",
    ["127.0.0.2", "::1", "0.0.0.0", "::", "169.254.0.1", "fe80::1", "::ffff:127.0.0.1", "224.0.0.1", "fd00:ec2::254"],
)
def test_local_addresses(address):
    assert is_local_address(address)


@pytest.mark.parametrize("address", ["198.51.100.7", "2001:db8::1"])
def test_other_addresses(address):
    assert not is_local_address(address)


def test_variables_that_look_like_secrets_are_dropped():
    dropped = "GITHUB_TOKEN AWS_SECRET_ACCESS_KEY PGPASSWORD MYSQL_PWD SSH_AUTH_SOCK DOCKER_HOST npm_config__authToken"
    kept = "PWD OLDPWD PATH TOKENIZERS_PARALLELISM GIT_AUTHOR_NAME KEYBOARD XDG_SESSION_TYPE"
    assert list(sandbox_variables(dict.fromkeys(f"{dropped} {kept}".split(), "x"), (), None)) == kept.split()


@pytest.mark.parametrize(
    "table", [{"read": ["relative"]}, {"write": ["~/*"]}, {"hosts": ["https://a.test"]}, {"ports": [0]}]
)
def test_wrong_settings_are_rejected(table):
    with pytest.raises(ValidationError):
        validate(SandboxSettings, table)


async def test_access_is_proposed_with_real_paths_and_in_words(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    async with workbench(tmp_path) as bench:
        asked = await bench.bash.propose(
            {"command": "ls", "access": {"read": ["link"], "ports": [81], "reason": "a\nb"}}
        )
        empty = await bench.bash.propose({"command": "ls", "access": {"read": [], "outside": False, "reason": "none"}})
    assert asked.proposal.access == Access((str(tmp_path.parent),), ports=(81,), reason="a b")
    assert (
        asked.proposal.detail
        == f"It asks to:\n```\nread {tmp_path.parent}\nconnect to localhost:81\n(the model's reason: a b)\n```"
    )
    assert empty.proposal.access is None


@pytest.mark.parametrize("access", [{"network": True}, {"read": ["missing"]}, {"ports": [0]}, {"hosts": ["*"]}])
async def test_wrong_access_is_refused_before_asking(tmp_path, access):
    async with workbench(tmp_path) as bench:
        with pytest.raises(ToolError, match="`access"):
            await bench.bash.propose({"command": "ls", "access": access})


@pytest.mark.parametrize("rule", ["docs/**", "docs", "docs/*", "*.MD", "**/guide.*", "d?cs/[a-z]uide.md", "**"])
async def test_the_scan_finds_whatever_a_rule_covers(tmp_path, rule):
    project = Project(tmp_path)
    scanner = Scanner(project.policy(deny=[f"read({rule})"]).path_rules, Listings())
    found = await anyio.to_thread.run_sync(scanner.scan, [project.dir])
    assert "hidden" in (found.get(project.dir / "docs"), found.get(project.dir / "docs/guide.md"))


async def test_the_scan_enters_a_dependency_folder_only_for_a_rule_that_names_it(tmp_path):
    project = Project(tmp_path)
    (package := project.dir / "node_modules/pkg").joinpath("ours.js").touch()
    for rule, expected in (("*.js", {}), ("node_modules/pkg/*.js", {package / "ours.js": "hidden"})):
        scanner = Scanner(project.policy(deny=[f"read({rule})"]).path_rules, Listings())
        found = await anyio.to_thread.run_sync(scanner.scan, [project.dir])
        assert {path: kind for path, kind in found.items() if package in path.parents} == expected  # not its test.key
