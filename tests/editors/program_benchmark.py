"""Time each feature through `acp-agent run` and through `Agent`, with a scripted model."""

import argparse
import os
import subprocess
from contextlib import ExitStack

from anyio.from_thread import start_blocking_portal

from acp_agent.api import Agent
from fakes.editor import AGENT
from tests.editors.benchmark import Benchmark, files_of
from tests.editors.stage import Stage, isolate


class RunBenchmark(Benchmark):
    counts_itself = True

    def start(self):
        self._session = []

    def send(self, text):
        self._call("run", *self._session, text)
        self._session = ["--continue"]

    def mention(self, name):
        self.say(f"See @{name}", "Seen.")

    def reopen(self, session):
        with self.timed("List 100 sessions"):
            self._call("sessions")
        with self.timed("Reopen 500 messages"):
            self._call("run", "--resume", session, "Go on")

    def _call(self, *arguments):
        place = {"cwd": self.stage.project, "env": self.stage.environ, "stdin": subprocess.DEVNULL}
        ended = subprocess.run([*AGENT, *arguments], capture_output=True, text=True, **place)
        assert ended.returncode == 0, ended.stderr


class AgentBenchmark(Benchmark):
    counts_itself = True

    def measure(self):
        os.environ.clear()
        os.environ.update(self.stage.environ)
        with start_blocking_portal() as self._portal, ExitStack() as self._open:
            super().measure()

    def start(self, session=None):
        agent = Agent(self.stage.project, mode="full-access", home=os.environ["ACP_AGENT_HOME"], session_id=session)
        self._agent = self._open.enter_context(self._portal.wrap_async_context_manager(agent))

    def send(self, text):
        self._portal.call(self._agent.run, text)

    def mention(self, name):
        self.say(f"See @{name}", "Seen.")

    def reopen(self, session):
        with self.timed("Reopen 500 messages"):
            self.start(session)
            self.send("Go on")
        self._open.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=files_of, help="a git repository with at least 1,000 text files")
    given = parser.parse_args()
    isolate()
    for name, benchmark in {"acp-agent run": RunBenchmark, "Agent": AgentBenchmark}.items():
        print(f"\n{name}")
        with Stage(given.repository) as stage:
            benchmark(stage).measure()


if __name__ == "__main__":
    main()
