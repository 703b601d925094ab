"""Use the agent in a real Neovim, with the shipped CodeCompanion module and a scripted model."""

import argparse
import json
from pathlib import Path

from fakes.provider import MODELS, Reply, call
from tests.editors import neovim_editor_steps
from tests.editors.benchmark import files_of
from tests.editors.conversation import Conversation, edit
from tests.editors.neovim import Neovim
from tests.editors.neovim_benchmark import NeovimBenchmark
from tests.editors.stage import Stage, isolate, put, step, wait_until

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
CELL = {"cell_type": "code", "metadata": {}, "outputs": [], "source": ["first = 1"]}
DECIDE = "_acp-agent/review/decide"
RATE = ("-RATE = 1", "+RATE = 2")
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
    **{f"sed{number}.txt": f"old {number}\nsame\n" for number in range(3)},
    "rate.py": "RATE = 1\n\n\nLIMIT = 5\n",
    "styled_quotes.py": "name = 'x'\n\ncount = 1\n",
    "styled_typing.py": "count = 1\n",
    "a.py": "a = 1\n",
    "b.py": "b = 2\n",
    "cells.ipynb": json.dumps({"cells": [CELL], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1) + "\n",
}


class Check(Conversation):
    screenshot = None

    def answer(self, keys):
        is_asked = f"winnr() != 1 && maparg('{keys}', 'n', 0, 1)->has_key('buffer')"  # a file with hunks has them too
        wait_until(lambda: self.editor.evaluate(is_asked), "the question")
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
        assert f"-{DEBUG.rstrip()}" in "".join(self.stage.model.last.texts("user")[-3:])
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

    def git(self, line):
        """As the user, in another terminal."""
        self.editor.run("git", "-c", "user.name=Check", "-c", "user.email=check@example.com", *line.split())
        self.editor.command("doautocmd FocusGained")

    def review(self, words):
        """Returns once the decision has been carried out."""
        count = len(self.stage.wire.calls(DECIDE)) + 1
        self.editor.command(f"AcpAgentReview {words}")
        return self.stage.wire.result(self.stage.wire.wait(DECIDE, count))["left"]

    def run(self, command):
        self.allowed("Run it", call("bash", command=command), "Ran it.")

    def raise_rate(self):
        self.in_file(":hide edit rate.py\r")
        self.allowed("Raise the rate", edit("rate.py", "RATE = 1", "RATE = 2"), "Raised.")
        self.see_marks("rate.py", *RATE)

    def heard(self):
        return "".join(self.stage.model.last.texts("user")[-3:])

    def review_a_command(self):
        self.in_file(":hide edit sed0.txt\r")
        self.run("sed -i s/old/new/ sed0.txt sed1.txt sed2.txt")
        self.see_marks("sed0.txt", "-old 0", "+new 0")
        self.in_file("g2]hg4Too new\r]hg3")
        wait_until(lambda: self.stage.read("sed2.txt") == FILES["sed2.txt"], "the rejection")
        assert [self.stage.read(f"sed{number}.txt") for number in (0, 1)] == ["new 0\nsame\n", FILES["sed1.txt"]]
        self.finish(self.ask("So?", "I see."))
        assert "+new 1" in self.heard() and "Too new" in self.heard()

    def from_the_file(self, keys, *steps):
        """Keys that send a prompt."""
        count = len(self.stage.wire.calls("session/prompt")) + 1
        self.stage.model.script(*steps)
        self.in_file(keys)
        self.answer("g2")
        self.finish(self.stage.wire.wait("session/prompt", count))

    def converse(self):
        self.raise_rate()
        self.from_the_file("ggg5Make it three\r", edit("rate.py", "RATE = 2", "RATE = 3"), "Three.")
        assert "-RATE = 1\n+RATE = 2" in self.heard() and "Make it three" in self.heard()
        self.from_the_file("GV:AcpAgentEdit double it\r", edit("rate.py", "5", "10"), "Doubled.")
        assert "LIMIT = 5" in self.heard() and "double it" in self.heard()
        self.see_marks("rate.py", "-RATE = 1", "-LIMIT = 5", "+RATE = 3", "+LIMIT = 10")
        self.review("reject-all")

    def marks_come_back(self):
        self.git("add -A")
        self.git("commit -qm Before")
        self.raise_rate()

        def prompt(text):
            self.finish(self.ask(text))

        for act, away, back in [
            (self.in_file, "u", "\x12"),
            (self.in_file, "ggdd", "u"),
            (self.in_file, "ggg3", "u:write\r"),
            (prompt, "\\undo", "\\redo"),
            (self.git, "stash -q", "stash pop -q"),
        ]:
            act(away)
            self.see_marks("rate.py")
            act(back)
            self.see_marks("rate.py", *RATE)
        for later in ("mv rate.py elsewhere.py", "rm rate.py"):
            self.run(later)
            wait_until(lambda: self.editor.marks("rate.py") != list(RATE), "the marks to change")
            prompt("\\undo")
            self.see_marks("rate.py", *RATE)
        self.in_file("ggddu")
        assert self.review("reject-all") == []
        assert self.stage.read("rate.py") == FILES["rate.py"]

    def switch_branch(self):
        self.git("switch -qc release")
        theirs = {"rate.py": "RATE = 7\n", "twin.py": "import os\ntheirs = 1\n"}
        for name, text in theirs.items():
            put(self.stage.project / name, text)
        for line in ("add -A", "commit -qm Release", "switch -q main"):
            self.git(line)
        self.raise_rate()
        self.allowed("Add a twin", call("write", path="twin.py", content="import os\n"), "Added.")
        for line in ("add -A", "commit -qm Mine"):
            self.git(line)
        self.see_marks("rate.py")
        self.git("switch -q release")
        self.review("reject-all")
        assert {name: self.stage.read(name) for name in theirs} == theirs
        self.git("switch -qc work main~")

    def take_back_moves(self):
        put(self.stage.project / "a.py", "a = 'uncommitted'\n")
        self.in_file(":hide edit b.py\r")
        self.run("rm a.py && mv b.py a.py")
        self.editor.see("Deleted")
        self.run("mkdir -p pkg/sub && mv rate.py pkg/sub && echo 'from pkg.sub.rate import *' > rate.py")
        assert self.review("reject-all") == []
        wanted = ["a = 'uncommitted'\n", FILES["b.py"], FILES["rate.py"]]
        assert [self.stage.read(name) for name in ("a.py", "b.py", "rate.py")] == wanted
        assert not (self.stage.project / "pkg").exists()

    def keep_typing(self):
        self.raise_rate()
        self.in_file("ggA  # mine\x1b")
        self.see_marks("rate.py", "-RATE = 1  # mine", "+RATE = 2  # mine")
        self.review("reject-all")
        assert self.stage.read("rate.py").startswith("RATE = 1  # mine\n")
        self.git("checkout -q rate.py")
        self.allowed("Start one", call("write", path="fresh.py", content="x = f(1)\n"), "Started.")
        self.in_file(":hide edit fresh.py\rf)i, 2\x1bomine = 1\x1b")
        for answer in "lr":
            assert self.review("reject-all")[0]["mixed"]
            self.editor.see("You have typed in the agent's lines")
            assert self.editor.screen.count("x = f(1, 2)") == 1
            self.editor.type(answer)
        wait_until(lambda: not (self.stage.project / "fresh.py").exists(), "the rejection")

    def spare_a_newer_file(self):
        self.raise_rate()
        self.in_file(":hide edit greet.py\r")
        put(self.stage.project / "rate.py", newer := self.stage.read("rate.py") + "NEWER = True\n")
        assert self.review("reject-all") == []
        assert self.stage.read("rate.py") == newer.replace("RATE = 2", "RATE = 1")

    def format_on_save(self):
        self.in_file(":hide edit styled_quotes.py\r")
        self.allowed("Count on", edit("styled_quotes.py", "1", "2"), "Counted.")
        self.see_marks("styled_quotes.py", "-name = 'x'", "-count = 1", '+name = "x"', "+count = 2")
        self.review("reject-all")
        assert self.stage.read("styled_quotes.py") == FILES["styled_quotes.py"]
        assert self.editor.lines("styled_quotes.py") == FILES["styled_quotes.py"].splitlines()
        self.type_in("styled_typing.py", "return ")
        self.allowed("Count on", edit("styled_typing.py", "1", "2"), "Counted.")
        self.in_file("ggAvalue\x1b")
        wait_until(lambda: self.editor.lines("styled_typing.py") == ["return value", "count = 2"], "the typing")
        self.review("reject-all")

    def keep_unsaved_cells(self):
        mine = json.dumps(CELL | {"source": ["mine = 0"]})
        self.in_file(f":hide edit cells.ipynb\r:call append(2, '{mine},')\r")
        self.allowed("Change the cell", edit("cells.ipynb", "first = 1", "first = 2"), "Changed.")
        self.editor.see("Cell 2")

        def sources():
            return [cell["source"] for cell in json.loads(self.stage.read("cells.ipynb"))["cells"]]

        assert sources() == [["mine = 0"], ["first = 2"]]
        self.review("reject-all")
        assert sources() == [["mine = 0"], ["first = 1"]]

    def quit_and_come_back(self):
        self.review("keep-all")
        self.run("echo more >> b.py")
        self.editor.see("1 hunk to review")
        self.editor.restart("b.py")
        self.editor.see("1/1  g2 keep")
        self.see_marks("b.py", "+more")
        self.review("reject-all")
        assert self.stage.read("b.py") == FILES["b.py"]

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
        turn = self.ask("Wait", call("bash", command="echo got so far | tr a-z A-Z; touch begun; sleep 60"))
        self.answer("g2")
        wait_until((self.stage.project / "begun").exists, "the command")
        self.editor.type("q")
        assert self.finish(turn) == "cancelled"
        self.editor.see("GOT SO FAR")
        turn = self.ask("Still there?", "Still here.")
        self.editor.see("Still here.")
        assert "Rewrite everything" not in str(turn["params"]["prompt"])


def main():
    parser = argparse.ArgumentParser(prog="check-neovim", description=__doc__)
    parser.add_argument("nvim", help="the program")
    parser.add_argument("codecompanion", type=Path, help="a checkout of codecompanion.nvim")
    parser.add_argument("plenary", type=Path, help="a checkout of plenary.nvim")
    parser.add_argument("--screenshot", type=Path, help="save an image; needs Xvfb, stterm and ImageMagick")
    parser.add_argument("--benchmark", type=files_of, metavar="REPOSITORY", help="time each feature there instead")
    given = parser.parse_args()
    for plugin in (given.codecompanion, given.plenary):
        if not (plugin / "lua").is_dir():
            parser.error(f"{plugin} is not a Neovim plugin")
    isolate()
    with Stage(given.benchmark or FILES | neovim_editor_steps.FILES, has_model=bool(given.benchmark)) as stage:
        editor = Neovim(stage, given.nvim, [given.codecompanion.absolute(), given.plenary.absolute()])
        if given.benchmark:
            with editor.shown_on_failure():
                NeovimBenchmark(stage, editor).measure()
            return
        check = Check(stage, editor)
        check.screenshot = given.screenshot
        with step("open a chat"):
            editor.open("greet.py")
            assert editor.evaluate("exists(':AcpAgentReview')") == 2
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
            "a sed over three files: keep, reject with a reason, reject": check.review_a_command,
            "have a hunk changed, and a range edited": check.converse,
            "marks come back after u, a Reject, /undo, a stash, a move and rm": check.marks_come_back,
            "nothing is pending after a commit, or on another branch": check.switch_branch,
            "a move onto a deleted file, and a move with a shim": check.take_back_moves,
            "typing in the agent's line stays, or the user is asked": check.keep_typing,
            "a newer file behind a hidden buffer is not overwritten": check.spare_a_newer_file,
            "format on save is rejected too, and trims no typing": check.format_on_save,
            "a notebook's unsaved cells are kept": check.keep_unsaved_cells,
            "a plan's Edit answer": check.edit_a_plan,
            "cancel with q, and go on": check.cancel,
            "marks outlast Neovim, with no chat opened": check.quit_and_come_back,
            **neovim_editor_steps.steps(stage, editor),
        }.items():
            with step(name), editor.shown_on_failure():
                action()


if __name__ == "__main__":
    main()
