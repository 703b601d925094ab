"""Random edits, commands, typing, rejected hunks, reloads and kills, against a simple model of the user's work.

Most lines are unique. The model is the set of those that the user has typed and that the agent has not removed on
purpose, by an `edit`, a command, or a `write` of a text that it had read. All of them must be in their file after
every action, byte for byte. Only a `/redo` of that same removal may take one away again.

Each file also has blank lines and copies of one line, which are counted: none may go that nobody removed.
"""

import itertools
import os
import random
from contextlib import nullcontext, suppress

import pytest

from acp_agent.loop.tools import ToolError
from tests.support.file_editors import Desk, VerbatimEditor

NAMES = ("a.txt", "b.txt", "sub/c.txt")
REPEATED = ("", "again();")
SEEDS = int(os.environ.get("UNDO_SEEDS", "8"))


class Game:
    def __init__(self, project, seed):
        self.project, self.rng, self.numbers = project, random.Random(seed), itertools.count()
        self.editor = VerbatimEditor()
        self.ending = {name: self.rng.choice(["\n", "\r\n"]) for name in NAMES}
        self.users = {name: [self.line("user", name) for _ in range(4)] for name in NAMES}
        self.given_up = set()  # the user's lines that the agent removed on purpose
        self.history = []
        self.last_change = None
        for name, lines in self.users.items():
            blank, again = (text + self.ending[name] for text in REPEATED)
            project.put(name, "".join([lines[0], *[blank] * 4, lines[1], *[again] * 4, *lines[2:]]))
        self.connect(project.open(editor=self.editor))

    def connect(self, checkpoints):
        self.desk = Desk(self.project.dir, self.editor, checkpoints)
        self.desk.history = self.history
        self.project.files = self.desk.files

    def line(self, who, name):
        return f"{who} {next(self.numbers)} é;{self.ending[name]}"

    def shown(self, name):
        """The lines that the user sees."""
        path = self.project.dir / name
        text = self.editor.buffers.get(path, path.read_bytes().decode() if path.exists() else "")
        return text.splitlines(keepends=True)

    def show(self, name, lines):
        path = self.project.dir / name
        if path.exists() and (path in self.editor.buffers or self.rng.random() < 0.4):
            self.editor.buffers[path] = "".join(lines)
        else:
            self.editor.buffers.pop(path, None)
            self.project.put(name, "".join(lines))

    async def type(self, name):
        lines, typed = self.shown(name), self.line("user", name)
        at = self.rng.randint(0, len(lines))
        replaces = at < len(lines) and lines[at].startswith("agent") and self.rng.random() < 0.5
        self.show(name, [*lines[:at], typed, *lines[at + replaces :]])
        self.users[name].append(typed)

    async def save(self, name):
        if (text := self.editor.buffers.pop(self.project.dir / name, None)) is not None:
            self.project.put(name, text)

    async def reject_hunk(self, _):
        if self.last_change:
            name, old, new = self.last_change
            if new in (lines := self.shown(name)):
                self.show(name, [old if line == new else line for line in lines])
            self.last_change = None

    async def edit(self, name):
        if lines := [line for line in self.shown(name) if line.strip() not in REPEATED]:
            old, new = self.rng.choice(lines), self.line("agent", name)
            await self.desk.edit(name, old.strip(), new.strip())
            self.given_up.add(old)
            self.last_change = name, old, new

    async def both_remove_a_copy(self, name):
        """The agent replaces a copy and the line after it. Meanwhile, the user types and removes one."""
        lines = self.shown(name)
        texts = [line.strip() for line in lines]
        ends = [at for at in range(2, len(lines)) if texts[at - 2] == texts[at - 1] and texts[at] not in REPEATED]
        if ends:
            at = self.rng.choice(ends)
            old, new = "\n".join(texts[at - 1 : at + 1]), self.line("agent", name).strip()
            action = await self.desk.propose("edit", path=name, old_text=old, new_text=new)
            self.users[name].append(typed := self.line("user", name))
            self.show(name, [typed, *lines[: at - 1], *lines[at:]])
            await self.desk.allow(action)
            self.given_up.add(lines[at])

    async def read(self, name):
        await self.desk.read(name)

    async def write(self, name):
        """The model rewrites the file from memory: it keeps the lines that it has been shown, and adds one."""
        memory = "\n".join(message.result.text for message in self.history if hasattr(message, "result"))
        written = "\n".join(str(getattr(message, "arguments", "")) for message in self.history)
        kept = [line for line in self.shown(name) if line.strip() in memory or line.strip() in written]
        await self.desk.write(name, "".join([*kept, self.line("agent", name)]))

    async def command(self, name):
        await self.save(name)
        line = self.line("agent", name)
        if self.rng.random() < 0.2:
            self.given_up.update(self.shown(name))
            script = f"rm -f {name}"
        else:
            script = f"mkdir -p sub; printf %s '{line}' >> {name}"
        await self.project.run(script)

    async def prompt(self, _):
        self.project.history.begin_prompt()

    async def reload(self, _):
        self.connect(self.project.open(editor=self.editor))

    async def undo(self, _):
        await self.project.undo()
        self.project.history.begin_prompt()

    async def redo(self, _):
        await self.project.undoer.redo()
        self.project.history.begin_prompt()


ACTIONS = """
    type type type save reject_hunk edit edit edit both_remove_a_copy read write write command prompt prompt reload
    undo undo redo
"""


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_no_line_of_the_users_is_lost(project, seed, monkeypatch):
    monkeypatch.setattr("acp_agent.workspace.files.reader.RELOAD_SECONDS", 0)
    game, played = Game(project, seed), []
    for _ in range(50):
        action, name = game.rng.choice(ACTIONS.split()), game.rng.choice(NAMES)
        is_killed = action in ("edit", "write", "command") and game.rng.random() < 0.15
        before = {name: game.shown(name) for name in NAMES}
        played.append((action, name, is_killed))
        with project.killed() if is_killed else nullcontext(), suppress(ToolError):
            await getattr(game, action)(name)
        if is_killed:
            game.connect(project.history)
        for name, lines in game.users.items():
            required = set(lines) - game.given_up
            if action in ("write", "undo"):  # these do not even take away what the agent once removed and is back
                required |= set(lines).intersection(before[name])
            assert required <= set(game.shown(name)), played
            for line in (text + game.ending[name] for text in REPEATED):
                removed = before[name].count(line) - game.shown(name).count(line)
                assert removed <= (action == "both_remove_a_copy") or action in ("write", "command", "redo"), played
