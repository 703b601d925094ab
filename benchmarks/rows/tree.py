"""A large repository."""

import itertools
import shutil
import subprocess
from time import perf_counter

from benchmarks.figures import Figure, amount, medians, ratio
from benchmarks.rig import FILE_TEXT
from fakes.provider import call

FILES = 50_000
FILES_IN_A_FOLDER = 50
FILES_FOR_EACH_MATCH = 2500


def tree(rig):
    if not shutil.which("rg"):
        raise RuntimeError("This row needs ripgrep on PATH")
    _plant(rig)
    numbers = itertools.count()

    def step(reply, expected):
        return rig.step(agent, session, reply, expected)[0]

    def command():
        return step(call("bash", command=f"echo {next(numbers)} | tee -a changed.txt && echo written"), "written")

    with rig.agent() as agent:
        session = agent.open_warm(rig.project)
        times = medians(
            9, lambda: step(call("grep", pattern="needle"), "needle"), lambda: _run(rig, "rg", "-n", "needle", ".")
        )
        yield ratio(f"A `grep` step on {FILES:,} files", *times, 2)
        yield Figure(f"The first command on {FILES:,} files", amount(command(), "ms"))
        # The whole step is charged to its two checkpoints, one on each side of the command.
        times = medians(9, lambda: command() / 2, lambda: _run(rig, "git", "status"))
        yield ratio(f"A later checkpoint of {FILES:,} files", *times, 2)


def _plant(rig):
    for number in range(FILES):
        group = number // FILES_IN_A_FOLDER
        folder = rig.project / f"package-{group // 25}" / f"module-{group}"
        if number % FILES_IN_A_FOLDER == 0:
            folder.mkdir(parents=True)
        word = "hay" if number % FILES_FOR_EACH_MATCH else "needle"
        (folder / f"file-{number}.txt").write_text(f"{FILE_TEXT * 4}{word} {number}\n")
    _run(rig, "git", "init")
    _run(rig, "git", "-c", "core.bigFileThreshold=1", "add", ".")  # straight into a pack, as in a clone
    _run(rig, "git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "commit", "-qm", "Plant")


def _run(rig, *command):
    start = perf_counter()
    subprocess.run(command, cwd=rig.project, env=rig.environ, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return perf_counter() - start
