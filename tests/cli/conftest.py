import json
import os
import select
import subprocess

import pytest

from fakes.editor import AGENT, SECONDS


class Terminal:
    """The command on a pseudo-terminal, as a person would have it."""

    def __init__(self, command, **options):
        self._keys, screen = os.openpty()
        self.shown = ""
        self._seen = 0
        streams = {"stdin": screen, "stdout": screen, "stderr": screen}
        self.process = subprocess.Popen(command, start_new_session=True, **streams, **options)
        os.close(screen)

    def wait_for(self, text):
        while text not in self.shown[self._seen :]:
            assert self._read(), f"{text!r} never came:\n{self.shown}"
        self._seen = self.shown.index(text, self._seen) + len(text)

    def type(self, text):
        os.write(self._keys, text.encode())

    def answer(self, question, line):
        self.wait_for(question)
        self.type(f"{line}\n")

    def exit_code(self):
        while self._read():
            pass
        return self.process.wait(SECONDS)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._keys)

    def _read(self):
        assert select.select([self._keys], [], [], SECONDS)[0], f"it fell silent:\n{self.shown}"
        try:
            data = os.read(self._keys, 65536)
        except OSError:
            return False
        self.shown += data.decode(errors="replace")
        return bool(data)


class Cli:
    """Keyword arguments in capitals are environment variables."""

    def __init__(self, world):
        self._world = world
        self.terminals = []

    def __call__(self, *arguments, stdin="", **environ):
        options = self._options(environ)
        done = subprocess.run([*AGENT, *arguments], input=stdin, capture_output=True, timeout=SECONDS, **options)
        assert "Traceback" not in done.stderr
        return done

    def events(self, *arguments, **more):
        done = self("run", "--json", *arguments, **more)
        events = [json.loads(line) for line in done.stdout.splitlines()]
        assert events[-1]["exit_code"] == done.returncode
        return events

    def start(self, *arguments, **environ):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*AGENT, *arguments], **streams, **self._options(environ))

    def on_terminal(self, *arguments, **environ):
        self.terminals.append(Terminal([*AGENT, *arguments], **self._options({"TERM": "xterm", **environ})))
        return self.terminals[-1]

    def _options(self, environ):
        return {"cwd": self._world.project, "env": self._world.environ(**environ), "encoding": "utf-8"}


@pytest.fixture
def cli(world):
    cli = Cli(world)
    yield cli
    for terminal in cli.terminals:
        terminal.close()
