"""Use the agent in a real Neovim, with the shipped CodeCompanion module and a scripted model."""

import argparse
from pathlib import Path

from fakes.provider import MODELS, Reply, call
from tests.editors.conversation import Conversation, edit
from tests.editors.neovim import Neovim
from tests.editors.stage import Stage, isolate, step, wait_until

CART = """\
TAX = 0.2


def total(items):
    subtotal = 0
    for item in items:
        subtotal += item.price
    return subtotal * (1 + TAX)


def receipt(items):
    print("debug", items)
    return f"Total: {total(items):.2f}"
"""
LOOP = "    subtotal = 0\n    for item in items:\n        subtotal += item.price\n"
SUM = "    subtotal = sum(item.price * item.quantity for item in items)\n"
DEBUG = '    print("debug", items)\n'
FILES = {
    "greet.py": 'def greet(name):\n    return "Hello, " + name\n',
    "AGENTS.md": "Be brief.\n",  # CodeCompanion attaches these two to the first prompt
    ".rules": "Use spaces.\n",
    "dos.txt": b"\xef\xbb\xbfcaf\xc3\xa9\r\none\r\nno last newline",
    "latin.txt": b"# coding: latin-1\ncaf\xe9\none\n",
    "closed.txt": b"one\r\ntwo\r\n",
    "cart.py": CART,
    "unopened.txt": "a\nb\nc\n",
    "doomed.txt": "precious\n",
}


class Check(Conversation):
    screenshot = None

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

    def see_marks(self, name, *marks):
        wait_until(lambda: self.editor.marks(name) == list(marks), f"{marks} in {name}")

    def in_file(self, keys):
        """Type in the file's window, and come back to the chat."""
        self.editor.command("1wincmd w")
        self.editor.type(keys)
        self.editor.command("2wincmd w")

    def allowed(self, prompt, *steps):
        turn = self.ask(prompt, *steps)
        self.answer("g2")
        self.finish(turn)

    def sign_in(self):
        self.editor.command("set messagesopt=wait:0,history:99")  # CodeCompanion's errors would wait for Enter
        turn = self.ask("Too early")
        assert wait_until(lambda: self.stage.wire.answer(turn), "the refusal")["error"]["code"] == -32000
        self.editor.see("acp-agent setup")
        wait_until(lambda: self.editor.evaluate("&modifiable"), "the chat to take input")
        self.editor.command("set messagesopt&")
        self.stage.set_up_model()
        self.finish(self.ask("Hello", "Good morning."))
        self.editor.see("Good morning.")
        assert "Hello" in self.stage.model.last.text

    def mark_hunks(self):
        self.editor.command("AcpAgentReview keep-all")
        self.in_file(":hide edit cart.py\r")
        edits = [{"old_text": old, "new_text": new} for old, new in {"0.2": "0.25", LOOP: SUM, DEBUG: ""}.items()]
        done = "The total now counts quantities, the tax is 25%, and the debug line is gone."
        turn = self.ask("Count quantities and raise the tax", call("edit", path="cart.py", edits=edits), done)
        self.answer("g2")
        self.finish(turn)
        self.editor.see("TAX = 0.2 ", "for item in items:", "1/3  g2 keep  g3 reject", "3 hunks to review")
        removed = [f"-{line}" for line in (LOOP + DEBUG).splitlines()]
        self.see_marks("cart.py", "-TAX = 0.2", *removed, "+TAX = 0.25", f"+{SUM.rstrip()}")
        assert self.editor.evaluate("&filetype") == "codecompanion"
        if self.screenshot:
            self.editor.screenshot(self.screenshot)

    def keep_and_reject(self):
        before = self.editor.marks("cart.py")
        self.in_file("ggO# mine\x1b:write\r")
        self.see_marks("cart.py", *before)
        self.in_file("gg]hg2]h]hg3")
        self.see_marks("cart.py", *[f"-{line}" for line in LOOP.splitlines()], f"+{SUM.rstrip()}")
        assert self.stage.read("cart.py") == "# mine\n" + CART.replace("0.2", "0.25").replace(LOOP, SUM)
        self.finish(self.ask("And now?", "I see."))
        assert f"+{DEBUG}" in self.stage.model.last.texts("user")[-1] + self.stage.model.last.texts("user")[-2]
        self.in_file("[hg3")
        self.see_marks("cart.py")
        assert "g2" not in self.editor.evaluate("nvim_buf_get_keymap(bufnr('cart.py'), 'n')->map('v:val.lhs')")

    def undo(self):
        self.allowed("Raise it", edit("cart.py", "0.25", "0.3"), "Raised.")
        self.see_marks("cart.py", "-TAX = 0.25", "+TAX = 0.3")
        self.finish(self.ask("\\undo"))
        self.see_marks("cart.py")

    def review_unopened_files(self):
        sections = "Update File: unopened.txt\n@@\n-b\n+B", "Add File: new.txt\n+new", "Delete File: doomed.txt"
        patch = "\n*** ".join(["*** Begin Patch", *sections, "End Patch"])
        self.allowed("Patch three", call("apply_patch", patch=patch), "Patched.")
        self.editor.command("AcpAgentReview")
        self.see_marks("doomed.txt", "-precious")
        self.editor.type("]h]h")
        self.see_marks("new.txt", "+new")
        self.see_marks("unopened.txt", "-b", "+B")
        self.editor.command("AcpAgentReview reject-all")
        wait_until(lambda: self.editor.marks("new.txt") == self.editor.marks("doomed.txt") == [], "the rejection")
        assert [self.stage.read(name) for name in ("unopened.txt", "doomed.txt")] == ["a\nb\nc\n", "precious\n"]
        assert not (self.stage.project / "new.txt").exists()
        self.editor.command("2wincmd w")

    def review_with_codecompanion(self):
        self.editor.command("CodeCompanionCodeReview")
        self.editor.see("cart.py|")
        self.editor.command("cclose | 1wincmd w | hide edit cart.py | 2 | CodeCompanionCodeReview Comment")
        self.editor.comment("Why this rate?")
        self.editor.command("2wincmd w")
        self.finish(self.ask("See #{code_review}", "Because."))
        assert "Why this rate?" in self.stage.model.last.text

    def edit_a_plan(self):
        turn = self.ask("\\plan --confirm greet louder", "Findings.", "1. Whisper")
        self.editor.see("g5", "Edit, in my next message")
        self.answer("g5")
        self.finish(turn)
        turn = self.ask("Make it shout", "1. Shout")
        self.editor.see("1. Shout")
        self.answer("g3")
        self.finish(turn)
        assert "Make it shout" in self.stage.model.last.text

    def run_a_slash_command(self):
        wait_until(lambda: self.stage.wire.updates("available_commands_update"), "the commands")
        before = len(self.stage.model.requests)
        self.finish(self.ask("\\status"))
        self.editor.see(MODELS["chat"])
        assert len(self.stage.model.requests) == before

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
        self.editor.see("+first file", "+second file", "`g5` - Review each hunk")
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
    parser.add_argument("--screenshot", type=Path, help="save an image; needs Xvfb, stterm and ImageMagick")
    given = parser.parse_args()
    for plugin in (given.codecompanion, given.plenary):
        if not (plugin / "lua").is_dir():
            parser.error(f"{plugin} is not a Neovim plugin")
    isolate()
    with Stage(FILES, has_model=False) as stage:
        editor = Neovim(stage, given.nvim, [given.codecompanion.absolute(), given.plenary.absolute()])
        check = Check(stage, editor)
        check.screenshot = given.screenshot
        with step("open a chat"):
            editor.open("greet.py")
            editor.command("set splitright | CodeCompanionChat")
            stage.wire.result(stage.wire.wait("session/new"))
        for name, action in {
            "with no key the chat says what to do, and works after setup": check.sign_in,
            "a slash command": check.run_a_slash_command,
            "see the diff and allow: the file changes, and gains no blank line": check.allow,
            "reject: it does not": check.reject,
            "unsaved text is read and kept": check.keep_unsaved_text,
            "an unsaved new file is not written over": check.keep_an_unsaved_new_file,
            "CRLF, a BOM, Latin-1 and a missing last newline are kept": check.keep_formats,
            "a patch shows every file": check.show_every_file,
            "hunks are marked, removed lines included": check.mark_hunks,
            "typing is no hunk; keep one and reject another; the model hears of it": check.keep_and_reject,
            "/undo takes the marks away": check.undo,
            "files that were not open: edited, new and deleted": check.review_unopened_files,
            ":CodeCompanionCodeReview lists hunks, and a comment reaches the model": check.review_with_codecompanion,
            "a plan's Edit answer": check.edit_a_plan,
            "cancel with q, and go on": check.cancel,
        }.items():
            with step(name), editor.shown_on_failure():
                action()


if __name__ == "__main__":
    main()
