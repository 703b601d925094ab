"""Neovim with CodeCompanion in a terminal of tmux's, driven by keys and read from its screen."""

import json
import subprocess

from tests.editors.stage import put, require, wait_until

_INIT = """
vim.o.swapfile = false
for _, plugin in ipairs(vim.json.decode([==[%s]==])) do
  vim.opt.runtimepath:append(plugin)
end
require("codecompanion").setup({
  adapters = { acp = { acp_agent = require("acp_agent").adapter } },
  interactions = { chat = { adapter = "acp_agent" } },
})
"""


class Neovim:
    def __init__(self, stage, program, plugins):
        require(program, "tmux")
        self._stage, self._program = stage, program
        self._socket = stage.folder / "run" / "nvim"
        self.config = stage.home / ".config" / "nvim"
        put(self.config / "lua" / "acp_agent.lua", stage.snippet("codecompanion.lua"))
        put(self.config / "init.lua", _INIT % json.dumps([str(plugin) for plugin in plugins]))

    def open(self, *paths):
        self._tmux("new-session", "-d", "-x", "180", "-y", "60", self._program, "--listen", self._socket, *paths)
        self.see(paths[0])

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def type(self, text):
        self._tmux("send-keys", "-l", "--", text)

    def command(self, line):
        self.press("C-\\", "C-n")
        self.type(f":{line}\r")

    def prompt(self, text):
        """Send a message from the chat buffer, which must have the focus."""
        self.type(f"GA{text}")
        self.press("C-\\", "C-n", "Enter")

    def evaluate(self, expression):
        argv = [self._program, "--headless", "--server", self._socket, "--remote-expr", f"json_encode({expression})"]
        return json.loads(self._run(*argv))

    def lines(self, name):
        return self.evaluate(f"getbufline('{name}', 1, '$')")

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p")

    def see(self, *texts):
        try:
            wait_until(lambda: all(text in self.screen for text in texts), f"{texts} on the screen")
        except TimeoutError:
            print(self.screen)
            raise

    def _tmux(self, *arguments):
        return self._run("tmux", "-u", "-f", "/dev/null", "-S", self._stage.folder / "run" / "tmux", *arguments)

    def _run(self, *argv):
        options = {"cwd": self._stage.project, "env": self._stage.environ, "stdin": subprocess.DEVNULL}
        return subprocess.check_output(argv, text=True, timeout=60, **options)
