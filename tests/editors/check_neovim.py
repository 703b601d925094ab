"""Use the agent in a real Neovim, with the shipped CodeCompanion module and a scripted model."""

import argparse
from pathlib import Path

from fakes.provider import Reply, call
from tests.editors.conversation import Conversation, edit
from tests.editors.neovim import Neovim
from tests.editors.stage import Stage, isolate, step, wait_until

FILES = {
    "greet.py": 'def greet(name):\n    return "Hello, " + name\n',
    "AGENTS.md": "Be brief.\n",  # CodeCompanion attaches these two to the first prompt
    ".rules": "Use spaces.\n",
    "dos.txt": b"\xef\xbb\xbfcaf\xc3\xa9\r\none\r\nno last newline",
    "latin.txt": b"# coding: latin-1\ncaf\xe9\none\n",
    "closed.txt": b"one\r\ntwo\r\n",
}


class Check(Conversation):
    def answer(self, keys):
        wait_until(lambda: self.editor.evaluate(f"maparg('{keys}', 'n', 0, 1)->has_key('buffer')"), "the question")
        self.editor.type(keys)

    def finish(self, turn):
        reason = super().finish(turn)
        wait_until(lambda: self.editor.evaluate("&modifiable"), "the chat to take input")
        return reason

    def type_in(self, name, text):
        """Add a first line to a file's buffer without saving, and come back to the chat."""
        self.editor.command(f"1wincmd w | hide edit {name}")
        self.editor.type(f"ggO{text}")
        self.editor.command("wincmd p")
        wait_until(lambda: self.editor.lines(name)[:1] == [text], "the typing")

    def run_a_slash_command(self):
        wait_until(lambda: self.stage.wire.updates("available_commands_update"), "the commands")
        self.finish(self.ask("\\status"))
        self.editor.see(self.stage.environ["ACP_AGENT_MODEL"])
        assert not self.stage.model.requests

    def allow(self):
        turn = self.ask("Say hi", edit("greet.py", "Hello", "Hi"), "Changed the greeting.")
        self.editor.see('-    return "Hello, " + name', '+    return "Hi, " + name')
        assert self.stage.read("greet.py") == FILES["greet.py"]
        self.answer("g2")
        assert self.finish(turn) == "end_turn"
        assert self.stage.read("greet.py") == 'def greet(name):\n    return "Hi, " + name\n'
        assert self.editor.lines("greet.py") == ["def greet(name):", '    return "Hi, " + name']

    def reject(self):
        before = self.stage.read("greet.py")
        turn = self.ask("Say yo", edit("greet.py", "Hi", "Yo"))
        self.editor.see('+    return "Yo, " + name')
        self.answer("g3")
        self.finish(turn)
        assert self.stage.read("greet.py") == before

    def keep_unsaved_text(self):
        self.type_in("greet.py", "# before the prompt")
        turn = self.ask("Say hey in #{buffer}", edit("greet.py", "Hi", "Hey"), "Changed again.")
        self.editor.see('+    return "Hey, " + name')
        assert "# before the prompt" in self.stage.model.last.body["messages"][-1]["content"]
        self.type_in("greet.py", "# while asked")
        self.answer("g2")
        self.finish(turn)
        lines = ["# while asked", "# before the prompt", "def greet(name):", '    return "Hey, " + name']
        assert self.editor.lines("greet.py") == lines
        assert self.stage.read("greet.py") == "\n".join(lines) + "\n"
        self.editor.command("1wincmd w | undo | wincmd p")
        wait_until(lambda: self.editor.lines("greet.py") == [*lines[:3], '    return "Hi, " + name'], "the undo")

    def keep_an_unsaved_new_file(self):
        self.type_in("draft.txt", "mine")
        turn = self.ask("Draft it", call("write", path="draft.txt", content="the model's\n"), "It is in use.")
        self.editor.see("+the model's")
        self.answer("g2")
        self.finish(turn)
        assert self.editor.lines("draft.txt") == ["mine", ""]
        assert "unsaved text" in self.stage.model.last.results[-1]

    def keep_formats(self):
        self.type_in("dos.txt", "typed")
        self.type_in("latin.txt", "typed")
        wanted = {
            "dos.txt": b"\xef\xbb\xbftyped\r\ncaf\xc3\xa9\r\nONE\r\nno last newline",
            "latin.txt": b"typed\n# coding: latin-1\ncaf\xe9\nONE\n",
            "closed.txt": b"ONE\r\ntwo\r\n",
        }
        for name, data in wanted.items():
            turn = self.ask(f"Shout in {name}", edit(name, "one", "ONE"), "Shouted.")
            self.answer("g2")
            self.finish(turn)
            assert (self.stage.project / name).read_bytes() == data

    def show_every_file(self):
        patch = "*** Begin Patch\n*** Add File: a.txt\n+first file\n*** Add File: b.txt\n+second file\n*** End Patch"
        turn = self.ask("Add two", call("apply_patch", patch=patch), "Added both.")
        self.editor.see("+first file", "+second file")
        self.answer("g2")
        self.finish(turn)
        assert (self.stage.read("a.txt"), self.stage.read("b.txt")) == ("first file\n", "second file\n")

    def cancel(self):
        turn = self.ask("Rewrite everything", Reply("Thinking it over", fault="hang"))
        self.editor.see("Thinking it over")
        self.editor.type("q")
        assert self.finish(turn) == "cancelled"
        turn = self.ask("Still there?", "Still here.")
        self.editor.see("Still here.")
        assert "Rewrite everything" not in str(turn["params"]["prompt"])


def main():
    parser = argparse.ArgumentParser(prog="check-neovim", description=__doc__)
    parser.add_argument("nvim", help="the program")
    parser.add_argument("codecompanion", type=Path, help="a checkout of codecompanion.nvim")
    parser.add_argument("plenary", type=Path, help="a checkout of plenary.nvim")
    given = parser.parse_args()
    for plugin in (given.codecompanion, given.plenary):
        if not (plugin / "lua").is_dir():
            parser.error(f"{plugin} is not a Neovim plugin")
    isolate()
    with Stage(FILES) as stage:
        editor = Neovim(stage, given.nvim, [given.codecompanion.absolute(), given.plenary.absolute()])
        check = Check(stage, editor)
        with step("open a chat"):
            editor.open("greet.py")
            editor.command("set splitright | CodeCompanionChat")
            stage.wire.result(stage.wire.wait("session/new"))
        for name, action in {
            "a slash command, with rules attached": check.run_a_slash_command,
            "see the diff and allow: the file changes, and gains no blank line": check.allow,
            "reject: it does not": check.reject,
            "unsaved text is read and kept": check.keep_unsaved_text,
            "an unsaved new file is not written over": check.keep_an_unsaved_new_file,
            "CRLF, a BOM, Latin-1 and a missing last newline are kept": check.keep_formats,
            "a patch shows every file": check.show_every_file,
            "cancel with q, and go on": check.cancel,
        }.items():
            with step(name):
                action()


if __name__ == "__main__":
    main()
