import os
import subprocess

import pytest

from acp_agent import Agent, Notice
from acp_agent.config.home import Home
from tests.support.scripted import ScriptedModel


class Project:
    """A folder, a home, and an embedded agent with a scripted model."""

    def __init__(self, folder):
        self.folder, self.home = folder / "project", folder / "home"
        self.folder.mkdir()
        self.events = []

    def file(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def git(self, *arguments):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *who, *arguments], cwd=self.folder, env=os.environ, check=True, capture_output=True)

    def commit(self, subject):
        for arguments in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", subject]):
            self.git(*arguments)

    def trust(self):
        Home({"ACP_AGENT_HOME": str(self.home)}).set_trust(self.folder, True)

    def agent(self, *steps, **options):
        self.model = ScriptedModel(*steps)
        return Agent(self.folder, home=self.home, stream=self.model, on_event=self.events.append, **options)

    @property
    def notices(self):
        return "\n".join(event.text for event in self.events if isinstance(event, Notice))


@pytest.fixture
def project(tmp_path, monkeypatch):
    environ = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "ACP_AGENT_LSP_ENABLED": "false"}
    monkeypatch.setattr(os, "environ", environ)
    return Project(tmp_path.resolve())
