"""Random commands, saves during them, jobs, two sessions, kills and every kind of undo.

Each line that the user saves is unique. Commands destroy files without regard for them. No undo may make one of the
user's lines vanish from both the disk and `/restore`, and once all is undone every one must be in one of the two.
"""

import itertools
import os
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from acp_agent.changes import snapshot, store
from acp_agent.loop.tools import ToolError

NAMES = ("a.txt", "src/b.txt", "data/ignored.csv", "large.txt")
SEEDS = int(os.environ.get("UNDO_SEEDS", "4"))
UNDOING = ("undo", "refuse", "force", "path", "pick", "redo", "restore")
ACTIONS = (*UNDOING, "save", "save", "edit", "job", "wait", "switch", "prompt", "prompt", *["command"] * 5)

KILLED_AGENT = """
import anyio, sys
from pathlib import Path
from tests.changes.conftest import Project

async def main(base, session, script):
    project = Project(Path(base))
    project.open(session)
    await project.run(f"{script}; kill -9 $PPID")

anyio.run(main, *sys.argv[1:])
"""


class Game:
    def __init__(self, project, seed):
        self.project, self.rng, self.numbers = project, random.Random(seed), itertools.count()
        self.saved = set()
        self.session, self.histories, self.jobs = "one", {}, {}
        project.put("large.txt", "filler\n" * 2000)
        project.put(".gitignore", "data/\n")
        for name in NAMES:
            self.type(name)
        project.sh("git init -q; git add .; git commit -qm one")
        self.reopen()

    def reopen(self):
        self.histories[self.session] = self.project.open(self.session), self.project.files

    def type(self, name):
        path, line = self.project.dir / name, f"user {next(self.numbers)}\n".encode()
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        lines.insert(self.rng.randint(0, len(lines)), line)
        self.project.put(name, b"".join(lines))
        self.saved.add(line)

    def script(self, name):
        other, text = self.rng.choice(NAMES), f"agent {next(self.numbers)}"
        choices = [
            f"echo {text} > {name}",
            f"echo {text} >> {name}",
            f"rm -f {name}",
            "rm -r data",
            f"mv {name} {other}",
        ]
        return f"mkdir -p src data; {self.rng.choice(choices)} || true"

    async def at_hand(self):
        on_disk = [path.read_bytes() for name in NAMES if (path := self.project.dir / name).exists()]
        kept = itertools.chain(*(await self.project.kept()).values())
        return self.saved.intersection(b"".join([*on_disk, *kept]).splitlines(keepends=True))

    async def save(self, name):
        self.type(name)

    async def edit(self, name):
        if (path := self.project.dir / name).exists() and (lines := set(path.read_text().splitlines()) - {"filler"}):
            with suppress(ToolError):
                await self.project.edit(name, f"{self.rng.choice(sorted(lines))}\n", f"agent {next(self.numbers)}\n")

    async def command(self, name):
        script = self.script(name)
        async with self.project.running(self.rng.choice([script, "make"])):
            self.project.sh(script)
            if self.rng.random() < 0.5:
                self.type(self.rng.choice(NAMES))

    async def job(self, _):
        if job := self.jobs.pop(self.session, None):
            self.project.history.job_has_exited(job)
            await self.project.undoer.mark()  # which waits for the recording
        else:
            self.jobs[self.session] = await self.project.start_job()

    async def wait(self, name):
        if job := self.jobs.get(self.session):
            await self.project.history.coverage()  # what is saved and overwritten between two snapshots is in neither
            self.project.sh(self.script(name))
            async with self.project.history.waiting_for(job):
                pass

    async def kill(self, name):
        await self.project.history.aclose()
        self.project.opened.remove(self.project.history)
        self.jobs.pop(self.session, None)
        arguments = [self.project.dir.parent, self.session, self.script(name)]
        done = subprocess.run([sys.executable, "-c", KILLED_AGENT, *arguments], cwd=Path(__file__).parents[2])
        assert done.returncode == -9
        self.reopen()

    async def switch(self, _):
        self.session = "two" if self.session == "one" else "one"
        if self.session not in self.histories:
            self.reopen()
        self.project.history, self.project.files = self.histories[self.session]

    async def prompt(self, _):
        self.project.history.begin_prompt()
        await self.project.undoer.mark()

    async def undo(self, _):
        await self.project.undo()

    async def refuse(self, _):
        await self.project.undoer.undo()

    async def force(self, _):
        await self.project.undoer.undo(force=True)

    async def path(self, name):
        await self.project.undoer.undo_paths([self.project.dir / name])

    async def pick(self, _):
        async def choose(*_):
            return self.rng.random() < 0.5

        await self.project.undoer.pick(choose)

    async def redo(self, _):
        await self.project.undoer.redo()

    async def restore(self, name):
        kept = await self.project.undoer.kept()
        await self.project.undoer.bring_back([each for each in kept if each.real == self.project.dir / name])


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.slow
async def test_every_byte_is_on_disk_or_in_restore(project, seed, monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_BORROWED_BYTES", 1)
    monkeypatch.setattr(snapshot, "LARGE_FILE_BYTES", 10_000)
    monkeypatch.setattr(store, "_PIECE_BYTES", 10_000)
    game, played = Game(project, seed), []
    actions = game.rng.choices(ACTIONS, k=50)
    actions[game.rng.randrange(50)] = "kill"
    for action in actions:
        played.append((action, name := game.rng.choice(NAMES)))
        before = await game.at_hand() if action in UNDOING else set()
        await getattr(game, action)(name)
        assert not (before and before - await game.at_hand()), played
    for _ in range(2):
        while await project.undo(skip=True):
            pass
        await game.switch(None)
    lost = game.saved - await game.at_hand()
    assert not lost, played
