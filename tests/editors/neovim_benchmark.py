"""How the benchmark does each thing in Neovim."""

from tests.editors.benchmark import LONG_FILE, LONG_SESSION, EditorBenchmark, soon
from tests.editors.stage import put

_PROBE = """
local last, longest = vim.uv.hrtime(), 0
local function beat()
  longest, last = math.max(longest, vim.uv.hrtime() - last), vim.uv.hrtime()
end
vim.uv.new_timer():start(10, 10, vim.schedule_wrap(beat))
function LongestFreeze()
  beat()
  local seconds = longest / 1e9
  longest = 0
  return seconds
end
vim.notify = function(text) vim.g.notice = text end
vim.ui.select = function(items, _, choose) Choose = function() choose(items[1], 1) end end
function Resume()
  local command = require("codecompanion.interactions.chat.slash_commands.builtin.resume")
  command.new({ Chat = require("codecompanion").last_chat(), config = {} }):execute()
end
"""


class NeovimBenchmark(EditorBenchmark):
    def prepare(self):
        put(self.editor.config / "plugin" / "probe.lua", _PROBE)
        (self.editor.open if self.scale == 1 else self.editor.restart)(LONG_FILE)
        for name in self._names(10):  # the user's other buffers
            self.editor.evaluate(f"bufload(bufadd('{name}'))")

    def start(self):
        self._run("set splitright | CodeCompanionChat")
        soon(lambda: "g- removes" in self.editor.screen, "the chat")

    def longest_freeze(self):
        return self.editor.evaluate("v:lua.LongestFreeze()")

    def prompt(self, text):
        self._run("2wincmd w | let g:notice = ''")
        self.editor.prompt(text.replace("/", "\\"))

    def wait_until_idle(self):
        soon(lambda: self.editor.evaluate("getbufvar(winbufnr(2), '&modifiable')"), "the chat to take input")

    def mention(self, name):
        self.open_file(name)
        self.say("See #{buffer}", "Seen.")

    def open_file(self, name):
        self._run(f"1wincmd w | hide edit {name}")

    def see_pending(self, hunks):
        if hunks:
            soon(lambda: self.editor.evaluate("g:notice").startswith(f"{hunks} hunks"), f"{hunks} hunks")

    def type_line(self):
        self._run("1wincmd w")
        self.editor.type("Go# Mine")
        self.editor.press("C-\\", "C-n")

    def save(self):
        self._run("1wincmd w | write")

    def go_to_hunk(self):
        self._run("1wincmd w | 1")

    def decide(self, decision, left):
        self._run(f"AcpAgentReview {decision}")
        if left:
            self._run("AcpAgentReview next")

    def leave_session(self):
        self.editor.restart(LONG_FILE)
        self.start()

    def reopen(self, session):
        with self.timed("List 100 sessions"):
            self._run("lua Resume()")
        with self.timed("Reopen 500 messages"):
            self._run("lua Choose()")
        assert LONG_SESSION in self.editor.evaluate("g:notice")

    def _run(self, command):
        self.editor.evaluate(f'execute("{command}")')
