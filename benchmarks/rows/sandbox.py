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

    def command(agent, session, more, expected):
        def step():
            line = f"cat /proc/1/comm; {more} {next(numbers)}"
            return rig.step(agent, session, call("bash", command=line), expected)[0]

        return step

    agent_in = partial(rig.agent, PATH=f"{rig.home}/.nvm/bin:/usr/bin:/bin")
    with agent_in(ACP_AGENT_MODE="auto") as inside, agent_in(ACP_AGENT_MODE="full-access") as outside:
        sessions = inside.open_warm(rig.project), outside.open_warm(rig.project)
        # One that may write also gets a checkpoint and a proxy, and the project is checked afterwards.
        for name, more in (("A read-only command", "echo"), ("A command that may write", "touch -c")):
            steps = command(inside, sessions[0], more, "bwrap"), command(outside, sessions[1], more, "")
            yield excess(f"{name} in the sandbox, against one outside", *medians(60, *steps, warm_up=10), 0.02, "ms")
