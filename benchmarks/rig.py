"""What every row starts from: a scripted model, a fresh home and a small project."""

import itertools
import os
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import Agent, BareSdk, baseline
from fakes.provider import MODELS, FakeProvider, call

FILE_TEXT = "".join(f"Line {number} of a small file.\n" for number in range(12))


@contextmanager
def open_rig(apis):
    with TemporaryDirectory(prefix="acp-bench-") as folder, FakeProvider(strict=False, record=False) as model:
        yield Rig(Path(folder).resolve(), model, apis)


class Rig:
    def __init__(self, folder, model, apis):
        self.folder, self.model, self.apis = folder, model, apis
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        # Nothing else is inherited: a variable such as PYTHONDONTWRITEBYTECODE would change the figures.
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        self._numbers = itertools.count()

    def agent(self, api="chat", **environ):
        return Agent({**self.environ, **self.model.environ(api), **environ})

    def bare_sdk(self, api):
        return BareSdk(baseline("sdk", api, MODELS[api].partition("/")[2], self.model.base_url(api)), self.environ)

    def new_file(self):
        path = self.project / f"file-{next(self._numbers)}.txt"
        path.write_text(FILE_TEXT)
        return path.name

    def read_call(self):
        """Each is of another file, since the guards stop a model that repeats itself."""
        return call("read", path=self.new_file())

    def step(self, agent, session, reply, expected):
        """One turn with one call. Returns the seconds from the model's reply to the next request, and that request."""
        requests = []
        self.model.script(noting(requests, reply), noting(requests, "Done."))
        agent.prompt(session)
        first, second = requests
        if expected not in (result := second.results[-1]):
            raise RuntimeError(f"The call's result lacks {expected!r}: {result}")
        return second.at - first.answered_at, second


def noting(requests, reply):
    """A step of the script that keeps its request."""

    def step(request):
        requests.append(request)
        return reply

    return step
