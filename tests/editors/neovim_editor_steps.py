"""What check_neovim.py does with what the editor knows: the active file, unsaved text, errors and saves."""

import json

from fakes.provider import call
from tests.editors.conversation import Conversation, edit
from tests.editors.stage import wait_until

# A language server inside Neovim. It answers only when it is asked, and takes each "oops" for an error.
_SERVER = """
local function errors(uri)
  local items = {}
  for number, line in ipairs(vim.api.nvim_buf_get_lines(vim.uri_to_bufnr(uri), 0, -1, true)) do
    local at = { line = number - 1, character = 0 }
    if line:find("oops") then
      table.insert(items, { range = { start = at, ["end"] = at }, severity = 1, message = line })
    end
  end
  return { kind = "full", items = items }
end
local function request(method, params, reply)
  local capabilities = { textDocumentSync = 1, diagnosticProvider = { interFileDependencies = false } }
  vim.schedule(function()
    reply(nil, method:find("diagnostic") and errors(params.textDocument.uri) or { capabilities = capabilities })
  end)
  return true, 1
end
local function nothing() end
local rpc = { request = request, notify = function() return true end, is_closing = nothing, terminate = nothing }
vim.lsp.config("oops", { cmd = function() return rpc end, filetypes = { "zig" } })
vim.lsp.enable("oops")
"""
FILES = {
    "server.lua": _SERVER,
    "open.zig": "old oops\nfine\n",
    "closed.zig": "fine\n",
    "poem.txt": "roses\nviolets\nsugar\n",
    "paper.tex": "\\status draft\n",
    ".env": "PASSWORD=hunter2hunter2\n",
}


class Check(Conversation):
    def say(self, text, *steps):
        turn = self.ask(text, *steps)
        self.wait_for(turn)
        return json.dumps(turn["params"]["prompt"])

    def wait_for(self, turn):
        self.finish(turn)
        wait_until(lambda: self.editor.evaluate("&modifiable"), "the chat to take input")

    def in_file(self, name, keys=""):
        self.editor.command(f"1wincmd w | hide edit {name}")
        self.editor.type(keys)
        self.editor.command("2wincmd w")

    def chat_anew(self):
        self.editor.command("AcpAgentReview keep-all")  # or a second agent would start with Neovim
        self.editor.restart("poem.txt")
        self.editor.command("let $ACP_AGENT_MODE = 'full-access' | let $ACP_AGENT_GATES_VERIFIER_NUDGES = 0")
        self.editor.command("set splitright | CodeCompanionChat")
        self.editor.see("+ poem.txt  g- removes")

    def active_file(self):
        self.chat_anew()
        assert "poem.txt:1" in self.say("Which file?", "The poem.")
        self.in_file("poem.txt", "jVj")
        self.editor.see("+ poem.txt:2-3")
        self.say("Which lines?", "Two.")
        assert "violets\nsugar" in self.stage.model.last.text and "roses" not in self.stage.model.last.text
        self.editor.see("+ poem.txt:2-3")
        self.editor.type("g-")
        assert "poem.txt" not in self.say("And now?", "None.")
        asked = len(self.stage.wire.calls("_acp-agent/chat/may_attach"))
        self.in_file(".env", "V")
        self.stage.wire.result(self.stage.wire.wait("_acp-agent/chat/may_attach", asked + 1))
        assert ".env" not in self.say("A secret?", "No.")
        self.editor.command("lua require('acp_agent').attach_active_file = false")
        self.in_file("poem.txt", "gg")
        assert "poem.txt" not in self.say("Turned off?", "Yes.")

    def edit_lines(self):
        count = len(self.stage.wire.calls("session/prompt")) + 1
        self.editor.type("GAHalf a\rthought")
        self.in_file("paper.tex", ":AcpAgentEdit use \\diff here\r")
        self.wait_for(self.stage.wire.wait("session/prompt", count))
        assert "\\status draft" in self.stage.model.last.text and "use \\diff here" in self.stage.model.last.text
        self.say(", finished", "Good.")
        assert "Half a" not in self.stage.model.requests[-2].text
        assert "Half a\nthought, finished" in self.stage.model.last.text

    def search(self):
        self.in_file("poem.txt", "ggIwalrus ")
        self.say("Find it", call("grep", pattern="walrus"), "Found.")
        assert self.stage.model.last.results[-1] == "poem.txt\n1:walrus roses"

    def save(self):
        command = "touch saving; while [ -e saving ]; do sleep 0.1; done; echo made > poem.txt"
        turn = self.ask("Generate", call("bash", command=command), "Generated.")
        wait_until((self.stage.project / "saving").exists, "the command")
        self.in_file("poem.txt", ":w\r")
        wait_until(lambda: "walrus" in str(self.stage.wire.calls("_acp-agent/editor/saved")), "the report")
        (self.stage.project / "saving").unlink()
        self.wait_for(turn)
        assert self.stage.read("poem.txt") == "made\n"
        self.say("\\restore poem.txt")
        assert self.stage.read("poem.txt") == "walrus roses\nviolets\nsugar\n"

    def errors(self):
        self.editor.command("luafile server.lua")
        self.editor.command("1wincmd w | hide edit open.zig")
        wait_until(lambda: self.editor.evaluate("luaeval('#vim.diagnostic.get()')"), "the old error")
        self.editor.command("2wincmd w")
        self.say("Break it", edit("open.zig", "fine", "new oops"), "Broken.")
        assert "open.zig:2:1 error: new oops [editor]" in self.stage.model.last.text
        self.say("Use sed", call("bash", command="sed -i s/fine/oops/ closed.zig"), "Done.")
        assert "closed.zig:1:1 error: oops [editor]" in self.stage.model.last.text
        assert "error: old oops" not in self.stage.model.last.text

    def resume(self):
        self.chat_anew()  # which stores a session that has no title
        latest = "vim.iter(items):enumerate():find(function(_, item) return not item:find('Untitled') end)"
        self.editor.command(f"lua vim.ui.select = function(items, _, choose) choose('', ({latest})) end")
        command = "require('codecompanion.interactions.chat.slash_commands.builtin.resume')"
        self.editor.command(
            f"lua {command}.new({{ Chat = require('codecompanion').last_chat(), config = {{}} }}):execute()"
        )
        self.editor.see("Use sed")
        self.say("Go on", "Going on.")
        assert "Which file?" in self.stage.model.last.text


def steps(stage, editor):
    check = Check(stage, editor)
    return {
        "the active file and selection are shown and sent, unless removed, secret or turned off": check.active_file,
        ":AcpAgentEdit keeps backslashes, and a draft in the chat waits": check.edit_lines,
        "unsaved text that the agent never read is searched": check.search,
        "a save that a command overwrites is in /restore": check.save,
        "Neovim's new errors reach the model, also for a file that was not open": check.errors,
        "/resume lists the conversations, and goes on with one": check.resume,
    }
