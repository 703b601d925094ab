"""What check_vscode.py does with the review. Each step starts from the first commit, with nothing pending."""

import json
import subprocess
import threading
from functools import partial
from itertools import pairwise

from fakes.provider import call
from tests.editors.conversation import Conversation, edit
from tests.editors.stage import put, wait_until
from tests.editors.vscode_steps import CART, LOOP, ROUNDED, SUM, TOTAL


def notebook(*sources):
    code = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    cells = [code | {"id": f"cell-{index}", "source": [source]} for index, source in enumerate(sources)]
    cells.append({"cell_type": "markdown", "id": "notes", "metadata": {}, "source": ["A draft"]})
    metadata = {"language_info": {"name": "python"}}
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n"


FILES = {
    "cart.py": CART,
    "a.py": "name = 'old a'\n",
    "b.py": "name = 'old b'\n",
    "c.py": "name = 'old c'\n",
    "windows.txt": b"\xef\xbb\xbfone\r\ntwo\r\n",
    "latin.txt": b"caf\xe9 cr\xe8me\nd\xe9j\xe0 vu\n",
    "mixed.txt": b"one\r\ntwo\nthree\r\n",
    "data.json": '{\n    "a": 1,\n    "b":2\n}\n',
    "sales.ipynb": notebook("rate = 1", "count = 2", "print(rate * count)"),
    "long.py": "".join(f"value_{number} = {number}\n" for number in range(10_000)),
}
SED = "sed -i s/old/new/ a.py b.py c.py"
CART_EDITS = {"0.2": "0.25", LOOP: SUM, TOTAL: ROUNDED}
REPLY = "Quantities now count in `cart.py:7`, the tax is 25%, and the total is rounded to cents."
LINE_HEIGHT = 19


def bash(command):
    return call("bash", command=command)


def edit_cart():
    return call("edit", path="cart.py", edits=[{"old_text": old, "new_text": new} for old, new in CART_EDITS.items()])


class Check(Conversation):
    def __init__(self, stage, editor):
        super().__init__(stage, editor)
        self.page, self.keys, self.model = editor.page, editor.page.keyboard, stage.model
        self.see_count = editor.see_count

    def say(self, text, *steps):
        self.finish(self.ask(text, *steps))
        self.editor.wait_until_idle()

    def change(self, *steps):
        self.say("Make the change", *steps, "Done.")

    def git(self, *arguments):
        author = ["-c", "user.name=Check", "-c", "user.email=check@example.com"]
        subprocess.run(["git", *author, *arguments], cwd=self.stage.project, check=True, capture_output=True)

    def holds(self, name, content):
        """Wait until a file has these bytes or this text; None for no file."""
        path, wanted = self.stage.project / name, content.encode() if isinstance(content, str) else content
        wait_until(
            lambda: (path.read_bytes() if path.is_file() else path.exists() or None) == wanted, f"{name}: {content!r}"
        )

    def are_as_committed(self, *names):
        for name in names:
            self.holds(name, FILES.get(name))
        self.see_count(None)

    def reject_all(self, *, asks=False):
        self.editor.command("ACP Agent: Reject All Changes")
        if asks:
            self.page.get_by_role("button", name="Reject All", exact=True).click()

    def type_at(self, name, line, text):
        self.editor.open_file(name)
        self.editor.go_to_top()
        for key in (*["ArrowDown"] * (line - 1), "End"):
            self.keys.press(key)
        self.keys.type(text)

    def see_tab(self, name):
        self.page.locator(".tab.active", has_text=name).wait_for()

    def see_line(self, number):
        self.page.locator(".statusbar", has_text=f"Ln {number},").wait_for()

    def line(self, text):
        return self.page.locator(".view-line:visible", has_text=text).last

    def answer(self, placeholder, text, *steps):
        """Type a line into the input box that is opening. With the model's steps, wait for the turn that follows."""
        count = len(self.stage.wire.calls("session/prompt")) + 1
        self.model.script(*steps)
        self.editor.answer(placeholder, text)
        if steps:
            self.finish(self.stage.wire.wait("session/prompt", count))

    def open(self):
        self.stage.environ |= {"ACP_AGENT_GATES_VERIFIER_NUDGES": "0", "ACP_AGENT_MODE": "full-access"}
        self.editor.settings |= {
            "acpAgent.path": str(self.editor.put_agent()),
            "acpAgent.attachActiveFile": False,
            "files.trimTrailingWhitespace": True,
            "editor.quickSuggestions": {"other": "off"},
            "[json]": {"editor.formatOnSave": True},
        }
        self.model.side = "Count quantities"
        self.git("tag", "start")
        self.page.set_viewport_size({"width": 1200, "height": 750})  # where the diff editor has one column
        self.editor.install()
        self.editor.open("--disable-workspace-trust")
        self.editor.show_view()
        self.editor.see("What shall we work on?")

    def afresh(self, step):
        step()
        if self.page.locator(".statusbar-item[id$='acpAgent.changes']").is_visible():
            self.editor.command("ACP Agent: Keep All Changes")
        self.see_count(None)
        assert not self.page.locator(".notification-toast .codicon-error").count()
        self.page.locator(".tab.dirty").first.wait_for(state="hidden")
        self.editor.command("View: Close All Editors")
        self.git("checkout", "-fB", "main", "start")
        self.git("clean", "-fd")

    def look(self):
        self.say(
            "Count quantities, raise the tax and round the total", call("read", path="cart.py"), edit_cart(), REPLY
        )
        self.see_count("3 changes in 1 file")
        self.page.locator(".editor.modified .view-zones", has_text="amount += item.price").wait_for(state="attached")
        self.page.locator(".monaco-diff-editor .char-insert").first.wait_for(state="attached")
        self.editor.lens("Keep").nth(2).wait_for()
        self.page.mouse.move(800, 700)
        first, last = (self.line(text).bounding_box()["y"] for text in ("A shopping cart", "return round"))
        assert last - first <= (10 + 6 + 3) * LINE_HEIGHT  # the lines between, the removed ones, and the actions
        self.editor.screenshot("diff-editor")
        self.editor.open_file("cart.py")
        self.editor.lens("4 lines removed").wait_for()
        self.editor.screenshot("in-place")
        self.editor.lens("4 lines removed").click()
        self.see_tab("cart.py (review)")
        self.editor.lens("Keep").nth(2).click()
        self.see_count("2 changes")
        self.line("return sum").click()
        self.keys.press("Alt+n")
        self.see_line(3)
        self.keys.press("Alt+n")
        self.holds("cart.py", CART.replace(TOTAL, ROUNDED))
        self.page.locator(".tab", has_text="(review)").wait_for(state="hidden")

    def sed_and_keys(self):
        self.change(bash(SED))
        self.see_count("3 changes in 3 files")
        self.editor.open_file("a.py")
        for key, following in (("Alt+n", "b.py"), ("Shift+Alt+y", "c.py")):
            self.keys.press(key)
            self.page.locator(f".monaco-editor.focused[data-uri$='{following}']").wait_for()
        self.keys.press("Alt+n")
        self.are_as_committed("a.py", "c.py")
        self.holds("b.py", "name = 'new b'\n")

    def double_click(self):
        self.change(bash(SED))
        self.editor.chat.locator(".panel summary .label", has_text="3 files changed").click()
        self.editor.chat.get_by_role("button", name="Keep a.py", exact=True).hover()
        for count in (1, 2):
            self.page.mouse.down(click_count=count)
            self.page.mouse.up(click_count=count)
            self.editor.see("2 files changed", ".panel")
        self.editor.press("Reject c.py")
        self.holds("c.py", FILES["c.py"])
        self.see_count("1 change in 1 file")

    def all_changes(self):
        edits = [edit("windows.txt", "two", "2"), edit("latin.txt", "vu", "lu"), edit("mixed.txt", "two", "2")]
        self.change(
            bash("mv a.py all.py; rm b.py; mkdir docs; echo '# Notes' >docs/notes.md"),
            edit("c.py", "old", "new"),
            *edits,
        )
        self.holds("windows.txt", b"\xef\xbb\xbfone\r\n2\r\n")
        self.see_count("7 changes in 7 files")
        self.editor.press("Review all changes")
        entry = self.page.locator(".multiDiffEntry:visible")
        moved = entry.filter(has_text="all.py")
        moved.locator(".header", has_text="a.py").wait_for()
        self.editor.lens("Keep").nth(2).wait_for()
        self.editor.screenshot("all-changes")
        moved.locator(".codelens-decoration a:visible", has_text="Reject").first.click()
        self.holds("a.py", FILES["a.py"])
        self.see_tab("6 files")
        self.reject_all(asks=True)
        self.are_as_committed("b.py", "c.py", "windows.txt", "latin.txt", "mixed.txt", "all.py", "docs")
        self.page.locator(".tab", has_text="Agent's changes").wait_for(state="hidden")

    def conversation(self):
        self.change(edit("cart.py", "0.2", "0.5"), edit("cart.py", TOTAL, ROUNDED))
        self.editor.lens("Keep").nth(1).wait_for()
        self.editor.lens("Reject because").first.click()
        self.answer("Why?", "The law sets the rate")
        self.see_count("1 change")
        self.editor.lens("Keep").nth(1).wait_for(state="hidden")
        self.editor.lens("Change this").click()
        self.answer("How should", "Three places", edit("cart.py", ", 2)", ", 3)"), "Changed.")
        heard = self.model.requests[-2].text
        for expected in ("The law sets the rate", "+TAX = 0.5", "Three places", f"+    return {ROUNDED}"):
            assert expected in heard, expected
        self.type_at("cart.py", 3, "")
        self.keys.press("Control+Alt+k")
        self.answer("What should change", "Name it better", edit("cart.py", "TAX = ", "VAT = "), "Renamed.")
        assert 'lines="3-3">\nTAX = 0.2' in self.model.last.text
        self.see_count("2 changes")
        self.page.locator(".monaco-editor.focused[data-uri$='cart.py']").wait_for()

    def commit_and_switch(self):
        self.git("checkout", "-b", "other")
        put(self.stage.project / "a.py", "name = 'new a'\n")
        put(self.stage.project / "new.py", "theirs\n")
        self.git("add", ".")
        self.git("commit", "-m", "Theirs")
        self.git("checkout", "main")
        self.change(edit("a.py", "old", "new"), call("write", path="new.py", content="ours\n"))
        self.see_count("2 changes")
        self.git("add", ".")
        self.git("commit", "-m", "Ours")
        self.see_count(None)
        self.git("checkout", "other")
        self.editor.open_file("new.py")
        self.editor.see_in_file("theirs")
        self.keys.press("Shift+Alt+n")
        self.change(edit("c.py", "old", "new"))
        self.see_count("1 change in 1 file")
        self.reject_all()
        self.are_as_committed("c.py")
        self.holds("a.py", "name = 'new a'\n")
        self.holds("new.py", "theirs\n")

    def moves(self):
        put(self.stage.project / "a.py", "uncommitted = True\n")
        self.change(
            bash("rm a.py"), bash("mv b.py a.py"), bash("mkdir lib; mv c.py lib; echo 'from lib.c import *' >c.py")
        )
        self.reject_all(asks=True)
        self.holds("a.py", "uncommitted = True\n")
        self.are_as_committed("b.py", "c.py", "lib")

    def marks_come_back(self):
        def goes_and_comes(away, back):
            away()
            self.see_count(None)
            back()
            self.see_count("1 change")

        def press(key):
            self.editor.open_file("a.py")
            self.editor.go_to_top()  # outside a hunk, the key for Reject only goes to one
            self.keys.press(key)

        self.editor.open_file("a.py")
        self.change(edit("a.py", "old", "new"))
        self.see_count("1 change")
        goes_and_comes(lambda: press("Control+z"), lambda: press("Control+y"))
        goes_and_comes(lambda: press("Alt+n"), lambda: press("Control+z"))
        self.keys.press("Control+s")
        self.holds("a.py", "name = 'new a'\n")
        assert self.stage.wire.wait("_acp-agent/editor/saved")["params"]["text"] == "name = 'new a'\n"
        goes_and_comes(lambda: self.say("/undo"), lambda: self.say("/redo"))
        goes_and_comes(lambda: self.git("stash"), lambda: self.git("stash", "pop"))
        self.change(bash("rm a.py"))
        self.say("/undo")
        self.editor.open_file("a.py")
        self.editor.lens("Keep").wait_for()
        self.editor.show_view()  # which hides it, so that only the review starts the agent
        self.editor.command("Developer: Reload Window")
        self.stage.wire.wait("session/load")
        self.editor.lens("Reject").first.click()
        self.are_as_committed("a.py")
        self.editor.show_view()

    def typing_in_a_hunk(self):
        self.change(edit("cart.py", "0.2", "0.5"), call("write", path="new.py", content="one = 1\n"))
        self.type_at("cart.py", 3, "  # mine")
        self.type_at("new.py", 2, "two = 2")
        self.reject_all(asks=True)
        self.holds("cart.py", CART.replace("0.2", "0.2  # mine"))
        self.holds("new.py", "two = 2")
        self.change(call("write", path="call.py", content="one = f(1)\n"))
        self.type_at("call.py", 1, "")
        self.keys.press("ArrowLeft")
        self.keys.type(", mine")
        self.keys.press("Control+s")
        self.holds("call.py", "one = f(1, mine)\n")
        self.keys.press("Alt+n")
        self.page.get_by_role("button", name="Reject with My Typing").click()
        self.holds("call.py", None)
        self.page.locator(".tab", has_text="call.py").wait_for(state="hidden")

    def trimming(self):
        go_on = threading.Event()
        edits = [edit("cart.py", "0.2", "0.3"), edit("cart.py", "0.3", "0.4")]
        edits[0].pause = go_on
        turn = self.ask("Raise the tax", *edits, "Raised.")
        self.type_at("cart.py", 15, "return ")
        go_on.set()
        self.finish(turn)
        self.holds("cart.py", CART.replace("0.2", "0.4") + "return ")
        self.keys.type("value ")
        self.editor.open_file("a.py")  # so that the file is saved in the background
        self.reject_all()
        self.holds("cart.py", CART + "return value ")

    def type_during_edits(self):
        count, go_on = len(self.model.requests), threading.Event()
        texts = [LOOP, *(f"    first = {number}\n    return first\n" for number in range(3))]
        edits = [edit("cart.py", old, new) for old, new in pairwise(texts)]
        edits[0].pause = go_on
        turn = self.ask("Try a few things", *edits, "Tried.")
        self.type_at("cart.py", 1, "")
        go_on.set()
        typed = 0
        while len(self.model.requests) <= count + len(edits):
            self.keys.type("!!! ", delay=80)
            typed += 1
            self.page.wait_for_timeout(300)
        self.finish(turn)
        self.see_count("1 change in 1 file")
        self.keys.press("Shift+Alt+n")
        self.holds("cart.py", CART.replace("\n", "!!! " * typed + "\n", 1))

    def format_on_save(self):
        self.editor.open_file("data.json")
        self.page.locator(".statusbar [id='status.languageStatus']").wait_for()
        for in_front in ("data.json", "a.py"):
            self.change(edit("data.json", "1", "3"))
            self.holds("data.json", '{\n    "a": 3,\n    "b": 2\n}')
            self.editor.open_file(in_front)
            self.reject_all()
            self.are_as_committed("data.json")

    def behind_the_editor(self):
        self.change(edit("cart.py", "0.2", "0.5"))
        self.editor.open_file("cart.py")
        self.editor.open_file("b.py")
        put(self.stage.project / "cart.py", CART.replace("0.2", "0.5") + "# newer\n")
        self.change(bash("rm b.py"))
        self.reject_all(asks=True)
        self.holds("cart.py", CART + "# newer\n")
        self.are_as_committed("b.py")

    def notebook(self):
        def sources():
            return ["".join(cell["source"]) for cell in json.loads(self.stage.read("sales.ipynb"))["cells"][:3]]

        self.editor.go_to("sales.ipynb", "sales.ipynb")
        self.line("count = 2").click()
        self.keys.press("End")
        self.keys.type("00")
        first = partial(edit, "sales.ipynb", "rate = 1", "rate = 5")
        self.change(first(), call("read", path="sales.ipynb"), first(), edit("sales.ipynb", "print", "display"))
        assert "unsaved cells" in self.model.last.text
        assert sources() == ["rate = 5", "count = 200", "display(rate * count)"]
        self.see_count("2 changes in 1 file")
        self.editor.lens("Keep").nth(1).wait_for()
        self.editor.screenshot("notebook")
        self.editor.press("Review all changes")
        self.page.locator(".multiDiffEntry:visible", has_text="display(rate").wait_for()
        assert not self.page.locator(".multiDiffEntry", has_text="cell_type").count()
        self.editor.screenshot("notebook-changes")
        self.editor.command("View: Close Editor")
        self.line("count = 200").click()
        self.keys.press("End")
        self.keys.type("0")
        self.line("rate = ").click()
        self.keys.press("Alt+n")
        wait_until(lambda: sources() == ["rate = 1", "count = 2000", "display(rate * count)"], "one cell's Reject")
        self.change(edit("sales.ipynb", "A draft", "A report"))
        self.see_count("2 changes")
        self.editor.command("ACP Agent: Review File in the Diff Editor")
        entry = self.page.locator(".multiDiffEntry:visible", has_text="A report")
        entry.locator(".codelens-decoration a:visible", has_text="Keep").click()
        self.see_count("1 change")

    def long_file(self):
        self.change(bash("sed -i '0~50s/$/ + 1/' long.py"))
        self.see_count("200 changes in 1 file")
        self.editor.open_file("long.py")
        self.editor.go_to_top()
        self.keys.type("# one\n# two\n")
        self.keys.press("Alt+F5")
        self.see_line(52)
        self.keys.press("Alt+n")
        self.see_line(102)
        self.see_count("199 changes")


def steps(stage, editor):
    check = Check(stage, editor)
    rows = {
        "hunks take little room, in the diff editor and in place, and are decided in both": check.look,
        "a sed over three files: the keys go on to the next file": check.sed_and_keys,
        "a double click in the list decides one file": check.double_click,
        "the view of all changes: moved, deleted, new, CRLF, mixed and Latin-1 files": check.all_changes,
        "reject with a reason, Change this and Edit with the Agent reach the model": check.conversation,
        "commit and switch the branch: nothing is pending": check.commit_and_switch,
        "reject a move onto a deleted file, and one that left a shim": check.moves,
        "marks come back after undo, Reject, /undo, a stash and a reload": check.marks_come_back,
        "typing in the agent's lines stays, or the user is asked": check.typing_in_a_hunk,
        "a half-typed line is not trimmed": check.trimming,
        "type while the agent edits the same file: no key is lost or counted as its change": check.type_during_edits,
        "Reject takes back what format on save did": check.format_on_save,
        "reject a file that changed behind its tab, and one that is open but deleted": check.behind_the_editor,
        "a notebook keeps its unsaved cells, and is reviewed by cell": check.notebook,
        "200 hunks in 10,000 lines follow typing": check.long_file,
    }
    return {"install the extension": check.open} | {name: partial(check.afresh, step) for name, step in rows.items()}
