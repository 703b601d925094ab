import os
import stat
import subprocess
from contextlib import contextmanager

import pytest

from acp_agent.changes import pruning
from acp_agent.changes.history import ChangeHistory
from acp_agent.changes.record import CommandFacts
from acp_agent.changes.store import ContentStore
from acp_agent.changes.undo import Undoer
from acp_agent.commands import analyze
from acp_agent.tools.editing import apply_patch_tool, edit_tool
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.roots import Roots
from tests.support.scripted import use


class Project:
    """A folder with a session's undo on it, and short ways to act as the agent and as the user."""

    def __init__(self, base):
        self.dir = base / "project"
        self.data = base / "data"
        self.home = base / "home"
        self.dir.mkdir(exist_ok=True)
        self.home.mkdir(exist_ok=True)
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1"}
        self.said = []
        self.changed = []
        self.opened = []
        self.open()

    def open(self, session="one", *, editor=None, cwd=None, additional=()):
        """Also stands for a restart."""
        self.roots = roots = Roots(cwd or self.dir, additional)
        self.history = ChangeHistory(
            self.data, session, roots, lambda: files, environ=self.environ, say=self.said.append
        )
        self.files = files = Files(roots, editor, self.history)
        self.editor = editor
        self.opened.append(self.history)
        self.history.listen(self.hear)
        self.history.begin_prompt()
        return self.history

    @property
    def undoer(self):
        return Undoer(self.history)

    def put(self, name, content):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def text(self, name):
        return (self.dir / name).read_text()

    def sh(self, script):
        """As the user."""
        who = {f"GIT_{role}_{part}": "t@example.com" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
        done = subprocess.run(["sh", "-ec", script], cwd=self.dir, env=self.environ | who, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    async def run(self, script):
        """As the agent. Returns the paths of the files that were recorded as changed."""
        async with self.running(script):
            self.sh(script)
        return self.changed

    def hear(self, record):
        self.changed += [step.path for step in record.steps]

    def running(self, script):
        self.changed = []
        return self.history.command_running(CommandFacts.of(analyze(script, self.dir, self.roots, self.environ)))

    async def start_job(self, script="serve"):
        async with self.running(script) as job:
            self.history.continue_as_job(job)
        return job

    async def undo(self, **options):
        """As a user who answers its question with yes."""
        return await self.undoer.undo(confirmed=await self.undoer.in_doubt(), **options)

    async def diff(self, **options):
        return await self.undoer.as_text(await self.undoer.diff(**options))

    async def kept(self):
        """The texts that `/restore` has for each file, the newest first."""
        found = {}
        for each in await self.undoer.kept():
            found.setdefault(os.path.relpath(each.real, self.dir), []).append(self.history.store.get(each.version.blob))
        return found

    async def edit(self, name, old, new):
        await use(edit_tool(self.files), path=name, old_text=old, new_text=new)

    async def patch(self, body):
        await use(apply_patch_tool(self.files), patch=f"*** Begin Patch\n{body}\n*** End Patch")

    def tree(self, folder=None):
        found = {}
        for path in (folder or self.dir).rglob("*"):
            name, mode = path.relative_to(self.dir).as_posix(), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[name] = os.readlink(path)
            else:
                found[name] = (path.read_bytes(), stat.S_IMODE(mode)) if stat.S_ISREG(mode) else "folder"
        return found

    def modes(self):
        return {path: path.stat().st_mode for path in (self.dir, *self.dir.rglob("*")) if path.is_dir()}

    @contextmanager
    def killed(self):
        """The agent dies after the work in this block has been done, but before it is recorded. It then restarts."""
        recorder = self.history.recorder
        recorder.wrote, recorder.report = lambda *_: None, lambda *_, **__: None
        yield
        self.open(editor=self.editor)

    def prune(self, hours_later=0):
        for file in self.data.rglob("*") if hours_later else ():
            os.utime(file, (earlier := file.stat().st_mtime - hours_later * 3600, earlier))
        pruning.prune_if_due(ContentStore(self.data))

    def delete(self, session):
        pruning.delete_checkpoints(self.data, session)

    def left(self, report):
        return {os.path.relpath(item.path, self.dir).replace(os.sep, "/"): item.reason for item in report.left_alone}


@pytest.fixture
async def project(tmp_path, monkeypatch):
    monkeypatch.setattr("acp_agent.changes.history.prune_if_due", lambda *_: None)
    monkeypatch.setattr("acp_agent.changes.snapshot._SECONDS_PER_FILE", 1)  # it skips folders, as a large one does
    made = Project(tmp_path)
    yield made
    for history in made.opened:
        await history.aclose()
