import builtins
import os
import threading
from textwrap import dedent
from types import SimpleNamespace

import pytest

from acp_agent import Agent, Notice
from tests.support.scripted import ScriptedModel

PRELUDE = "import asyncio, sys, time\nfrom acp_agent import *\n"


class Site:
    """A project and a home with plugins. Their code finds `shared` among the built-ins."""

    def __init__(self, folder):
        self.project, self.home = folder / "project", folder / "home"
        self.project.mkdir()
        (self.home / "plugins").mkdir(parents=True)
        self.shared = SimpleNamespace(seen=[], entered=threading.Event(), release=threading.Event())
        self.events = []

    def plugin(self, code, name="sample", folder=None):
        path = (folder or self.home / "plugins") / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(PRELUDE + dedent(code))

    def hook(self, name, body):
        self.plugin(f"""
            class Mine(Hooks):
                async def {name}(self, run, given=None):
                    {body}
            def setup(plugin):
                plugin.add_hooks(Mine())
        """)

    def agent(self, *steps, plugins=None, **options):
        self.model = ScriptedModel(*steps)
        settings = {"lsp": {"enabled": False}, "plugins": plugins or {}, **options.pop("settings", {})}
        options = {"stream": self.model, "mode": "full-access", **options}
        return Agent(self.project, home=self.home, on_event=self.events.append, settings=settings, **options)

    @property
    def notices(self):
        return "\n".join(event.text for event in self.events if isinstance(event, Notice))

    @property
    def result(self):
        """The latest that the model was given."""
        return next(each.result for each in reversed(self.model.requests[-1].messages) if hasattr(each, "result"))


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path.resolve())
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "HOME": str(site.home)})
    monkeypatch.setattr(builtins, "shared", site.shared, raising=False)
    yield site
    site.shared.release.set()
