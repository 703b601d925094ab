"""What the sandbox adds to a command."""

import itertools
import subprocess
from functools import partial

from benchmarks.figures import excess, medians
from fakes.provider import call

FOLDERS = 200


def sandbox(rig):
    """The project is a repository with a secret and editor settings, and the home has toolchains and caches."""
    for number in range(FOLDERS):
        (folder := rig.project / f"package-{number // 20}" / f"module-{number}").mkdir(parents=True)
        (folder / "main.py").touch()
    for folder in (rig.project / ".vscode", *(rig.home / name for name in (".cache/uv", ".npm/_cacache", ".nvm/bin"))):
        folder.mkdir(parents=True)
    (rig.project / ".env").write_text("KEY=dummy\n")
    subprocess.run(["git", "init", "-q"], cwd=rig.project, env=rig.environ, check=True)
    numbers = itertools.count()

    def command(agent, session, expected):
        """It is read-only, so that no checkpoint adds its noise. In `auto` it runs in the sandbox all the same."""
        return lambda: rig.step(
            agent, session, call("bash", command=f"cat /proc/1/comm; echo {next(numbers)}"), expected
        )[0]

    agent_in = partial(rig.agent, PATH=f"{rig.home}/.nvm/bin:/usr/bin:/bin")
    with agent_in(ACP_AGENT_MODE="auto") as inside, agent_in(ACP_AGENT_MODE="full-access") as outside:
        steps = (
            command(inside, inside.open_warm(rig.project), "bwrap"),
            command(outside, outside.open_warm(rig.project), ""),
        )
        times = medians(60, *steps, warm_up=10)
    yield excess("A command in the sandbox, against one outside", *times, 0.025, "ms")
