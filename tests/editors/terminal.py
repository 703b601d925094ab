"""A program in a terminal of tmux's, driven by keys and read from its screen."""

import subprocess
import time
from contextlib import contextmanager

from tests.editors.stage import PATIENCE_SECONDS, require, wait_until

_COLUMNS, _LINES = "170", "44"


class Terminal:
    def __init__(self, stage):
        require("tmux")
        self._stage = stage
        self._tmux_command = ["tmux", "-u", "-f", "/dev/null", "-S", stage.folder / "run" / "tmux"]

    def start(self, *argv):
        self._tmux("new-session", "-d", "-x", _COLUMNS, "-y", _LINES, *argv)
        self._tmux("set", "status", "off")

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def type(self, text):
        self._tmux("send-keys", "-l", "--", text)

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p")

    def see(self, *texts):
        wait_until(lambda: all(text in self.screen for text in texts), f"{texts} on the screen")

    @contextmanager
    def shown_on_failure(self):
        try:
            yield
        except Exception:
            print(self.screen)
            raise

    def screenshot(self, path):
        require("Xvfb", "stterm", "import")
        display = self._stage.start_screen("1700x1000x24")
        window = ["stterm", "-f", "monospace:pixelsize=14", "-g", f"{_COLUMNS}x{_LINES}", "-e"]
        viewer = self._stage.start([*window, *self._tmux_command, "-T", "RGB", "attach"], display)
        wait_until(lambda: self._tmux("list-clients"), "the terminal's window")
        time.sleep(2)  # nothing tells when it has drawn
        subprocess.run(["import", "-window", "root", "-trim", path], env=self._stage.environ | display, check=True)
        viewer.kill()

    def run(self, *argv):
        options = {"cwd": self._stage.project, "env": self._stage.environ, "stdin": subprocess.DEVNULL}
        return subprocess.check_output(argv, text=True, timeout=PATIENCE_SECONDS, **options)

    def _tmux(self, *arguments):
        return self.run(*self._tmux_command, *arguments)
