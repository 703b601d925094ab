import subprocess
import sys

SCRIPT = """
import sys
from pathlib import Path
from acp_agent.guards.chain import made_a_change
from acp_agent.loop.messages import ToolMessage, ToolResult
from acp_agent.loop.proposals import Allow, Location, Proposal
from acp_agent.permissions.grants import Grants
from acp_agent.permissions.paths import PathClassifier
from acp_agent.permissions.policy import Policy
from acp_agent.permissions.settings import PermissionSettings
from acp_agent.workspace.roots import Roots

folder = Path(sys.argv[1])
policy = Policy(PathClassifier(Roots(folder), list, ()), PermissionSettings(), Grants(folder, folder))
read = Proposal("Read a.txt", "read", locations=(Location("a.txt"),))
assert policy.judge("read", read, "ask") == Allow()
assert not made_a_change(ToolMessage("1", "read", ToolResult.of("A"), proposal=read), set())
print(*sys.modules)
"""


def test_a_read_is_judged_without_the_code_for_commands(tmp_path):
    loaded = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path], text=True).split()
    unwanted = ("commands.parser", "commands.read_only")
    assert "acp_agent.permissions.policy" in loaded
    assert not [name for name in unwanted if f"acp_agent.{name}" in loaded]
