"""What check_vscode.py does with our extension. Each step goes on from where the one before it ended."""

import base64
import json
import os
import signal
import threading
from pathlib import Path

from fakes.provider import KEY, Reply, call
from tests.editors.conversation import Conversation, edit
from tests.editors.stage import put, wait_until
from tests.editors.vscode import PASTE, PIXEL

CART = '''"""A shopping cart."""

TAX = 0.2


def subtotal(items):
    amount = 0
    for item in items:
        amount += item.price
    return amount


def total(items):
    return subtotal(items) * (1 + TAX)
'''
LOOP = "    amount = 0\n    for item in items:\n        amount += item.price\n    return amount\n"
SUM = "    return sum(item.price * item.quantity for item in items)\n"
TOTAL, ROUNDED = "subtotal(items) * (1 + TAX)", "round(subtotal(items) * (1 + TAX), 2)"
NOTE = "# TODO: discounts"
FILES = {
    "cart.py": CART,
    "old.bat": b"echo old\r\n",
    ".vscode/settings.json": json.dumps({"acpAgent.path": "/bin/false"}),
}
REPLY = """Two changes in `cart.py:7`:

1. **Quantities** now count.
2. The total is rounded to cents.

```python
total([Item(price=2.5, quantity=3)])  # 9.0
```"""
MARKUP = "<b id=raw>bold</b> ![pixel](http://localhost:8080/pixel.png) [quit](command:workbench.action.quit)"
PLAN = "## Goal\nLower the tax.\n\n## Steps\n1. Set `TAX` in cart.py\n2. Check it\n\n## Verify\n- `cat cart.py`: 0.1"


class Check(Conversation):
    def __init__(self, stage, editor):
        super().__init__(stage, editor)
        self.page, self.keys = editor.page, editor.page.keyboard
        self.library = stage.folder / "library"

    def finish(self, turn):
        ending = super().finish(turn)
        self.editor.wait_until_idle()
        return ending

    def holds(self, name, content):
        """Wait until a file has these bytes or this text; None for no file."""
        path, wanted = self.stage.project / name, content.encode() if isinstance(content, str) else content
        wait_until(lambda: (path.read_bytes() if path.exists() else None) == wanted, f"{name} to hold {content!r}")

    def choose_mode(self, name):
        self.editor.chat.locator(".pickers [title^='Mode:']").click()
        self.editor.pick(name)
        self.editor.see(name, ".pickers")

    def open(self):
        self.stage.environ |= self.stage.model.environ("anthropic") | {"ACP_AGENT_GATES_VERIFIER_NUDGES": "0"}
        del self.stage.environ["ACP_AGENT_API_KEY"]
        folders = self.stage.environ["PATH"].split(":")
        self.stage.environ["PATH"] = ":".join(each for each in folders if not Path(each, "acp-agent").exists())
        put(self.library / "shared.py", "LIMIT = 1\n")
        workspace = self.stage.folder / "shop.code-workspace"
        places = [{"path": str(self.stage.project)}, {"path": str(self.library)}]
        put(workspace, json.dumps({"folders": places, "settings": {"acpAgent.path": "/bin/false"}}))
        self.editor.settings["acpAgent.attachActiveFile"] = False
        self.editor.install()
        self.editor.open(workspace=workspace)
        self.editor.show_view()

    def trust(self):
        self.editor.see("not trusted")
        self.editor.screenshot("untrusted")
        self.editor.press("Manage Trust")
        self.page.locator(".workspace-trust-editor .monaco-button", has_text="Trust").first.click()
        self.editor.see("is not on PATH")  # and not that /bin/false failed
        self.page.locator(".workspace-trust-editor").press("Escape")
        self.editor.command("View: Close All Editors")

    def first_run(self):
        self.editor.screenshot("install")
        self.editor.put_agent()
        self.editor.press("Look Again")
        self.editor.see("Run Setup")
        self.editor.screenshot("setup")
        self.editor.press("Run Setup")
        self.editor.set_up("anthropic", KEY, "claude-haiku-5-5", "ask")
        self.editor.see("What shall we work on?")
        self.editor.command("Notifications: Clear All Notifications")
        self.editor.screenshot("welcome")

    def edit_over_unsaved_text(self):
        self.editor.open_file("cart.py")
        self.keys.press("ArrowDown")
        self.keys.insert_text(NOTE)
        edits = [{"old_text": LOOP, "new_text": SUM}, {"old_text": TOTAL, "new_text": ROUNDED}]
        change = Reply(calls=[("edit", {"path": "cart.py", "edits": edits})], thinking="Quantity is ignored.")
        self.stage.model.side = "Count quantities"
        turn = self.ask("Count quantities, and round the total", call("read", path="cart.py"), change, REPLY)
        self.editor.see("item.quantity", ".request .added")
        assert NOTE in self.stage.model.last.results[-1]
        self.editor.screenshot("edit-request")
        self.editor.press("Allow")
        self.finish(turn)
        self.noted = CART.replace('"""\n\n', f'"""\n{NOTE}\n')
        self.holds("cart.py", self.noted.replace(LOOP, SUM).replace(TOTAL, ROUNDED))
        self.editor.see_count("2 changes in 1 file")
        self.editor.lens("Keep").nth(1).wait_for()
        self.editor.screenshot("hunks")

    def reload(self):
        self.editor.open_file("cart.py")
        self.editor.go_to_top()
        self.keys.type("# Mine\n")
        self.keys.press("Control+s")
        self.noted = f"# Mine\n{self.noted}"
        self.holds("cart.py", self.noted.replace(LOOP, SUM).replace(TOTAL, ROUNDED))
        self.editor.command("Developer: Reload Window")
        self.stage.wire.wait("session/load")
        self.editor.see("rounded to cents")
        self.editor.see_count("2 changes in 1 file")

    def keep_and_reject(self):
        self.editor.lens("Keep").nth(1).wait_for()
        self.editor.lens("Keep").first.click()
        self.editor.see_count("1 change in 1 file")
        self.editor.chat.locator("a", has_text="cart.py:7").click()
        self.page.locator(".statusbar", has_text="Ln 7,").wait_for()
        self.keys.press("Alt+F5")
        self.page.locator(".statusbar", has_text="Ln 12,").wait_for()
        self.keys.press("Alt+n")
        self.holds("cart.py", self.noted.replace(LOOP, SUM))
        self.editor.see_count(None)
        self.finish(self.ask("Go on", "I will leave the total as it was."))
        assert "rejected" in self.stage.model.last.text
        assert f"+    return {ROUNDED}" in self.stage.model.last.text

    def reject_a_command(self):
        go_on = threading.Event()
        turn = self.ask("Clean up", Reply("One moment.", [("bash", {"command": "rm old.bat"})], pause=go_on))
        self.editor.open_file("cart.py")
        self.keys.press("Control+End")
        go_on.set()
        self.editor.see("rm old.bat", ".request")
        self.editor.chat.locator(".request button.primary:not([aria-disabled])").wait_for()
        self.keys.press("Enter")
        self.page.locator(".tab.active.dirty").wait_for()  # the key went to the file
        self.keys.press("Control+z")
        self.editor.screenshot("command-request")
        self.editor.show_view()  # which hides it
        self.page.locator(".activitybar [aria-label*='1 request waiting'] .badge-content").first.wait_for()
        self.page.locator(".statusbar-item", has_text="waiting for you").click()
        self.editor.command("Notifications: Clear All Notifications")
        self.editor.box.press("Alt+n")
        self.finish(turn)
        self.holds("old.bat", FILES["old.bat"])

    def watch_and_steer(self):
        todos = [{"content": "Run the tests", "status": "in_progress"}, {"content": "Report", "status": "pending"}]
        command = "echo 3 passed | tr a-z A-Z; until [ -e finished ]; do sleep 0.1; done; rm finished"
        turn = self.ask("Run the tests", call("todo_write", todos=todos), call("bash", command=command))
        self.editor.press("Allow")
        self.editor.see("3 PASSED", ".tool[data-status=in_progress]")
        self.editor.see("Todo 0/2", ".panel")
        done = call("todo_write", todos=[todo | {"status": "completed"} for todo in todos])
        self.ask("Be brief", done, "They pass.")
        self.editor.screenshot("running")
        put(self.stage.project / "finished", "")
        self.finish(turn)
        assert "Be brief" in self.stage.model.last.text

    def cancel(self):
        for stop in (lambda: self.editor.box.press("Escape"), lambda: self.editor.press("Stop (Esc)")):
            text = f"Thinking it over, {len(self.stage.model.requests)}"
            turn = self.ask("Rewrite everything", Reply(text, fault="hang"))
            self.editor.see(text)
            stop()
            assert self.finish(turn) == "cancelled"

    def answer_a_form(self):
        turn = self.ask("Add a currency", call("ask_user", question="Which currency?", options=["Euro", "Yen"]), MARKUP)
        self.editor.chat.get_by_label("Yen").check()
        self.editor.screenshot("form")
        self.editor.press("Answer")
        self.finish(turn)
        assert "Yen" in self.stage.model.last.results[-1]
        self.editor.see("<b id=raw>bold</b>")
        assert self.editor.chat.locator("#raw, .reply img, a[href^=command]").count() == 0

    def attach(self):
        self.editor.open_file("cart.py")
        self.keys.press("Control+Home")
        self.keys.press("Shift+End")
        self.keys.press("Control+Alt+a")
        self.editor.see("cart.py:1-1", ".composer .chip")
        self.editor.box.evaluate(PASTE, list(base64.b64decode(PIXEL)))
        for typed, name in {"@shar": "shared.py", "@prob": "Problems"}.items():
            self.editor.box.press_sequentially(typed)
            self.editor.see(name, "#suggestions [aria-selected]")
            self.editor.screenshot("mention")
            self.editor.box.press("Enter")
        self.editor.box.press_sequentially("x")
        self.editor.box.press("Control+z")
        assert not self.editor.box.input_value().endswith("x")
        self.finish(self.ask("Look at these", "Seen."))
        for expected in ('lines="1-1">\n# Mine', "LIMIT = 1", "Problems"):
            assert expected in self.stage.model.last.text, expected
        assert PIXEL in self.stage.model.last.raw.decode()

    def plan(self):
        self.choose_mode("Accept edits")
        go_on = threading.Event()
        explore = [call("read", path="cart.py"), Reply("The rate is in cart.py:4.", pause=go_on)]
        verdict = json.dumps({"verdict": "DONE", "reason": "The rate is 0.1."})
        turn = self.ask("/plan --confirm lower the tax", *explore, PLAN, edit("cart.py", "0.2", "0.1"), "Set.", verdict)
        self.editor.see("Read cart.py", ".subagent")
        self.editor.screenshot("subagent")
        go_on.set()
        self.editor.see("Approve", ".request")
        self.editor.screenshot("plan")
        self.editor.press("Approve")
        assert self.finish(turn) == "end_turn"
        assert "TAX = 0.1" in self.stage.read("cart.py")
        self.editor.see("The rate is 0.1.")

    def crash(self):
        os.kill(int((self.stage.folder / "wire" / "pid").read_text()), signal.SIGKILL)
        self.editor.see("restarted in this conversation")
        self.editor.screenshot("restarted")
        self.finish(self.ask("Still there?", "Still here."))
        assert "Count quantities" in self.stage.model.last.text

    def reopen(self):
        self.stage.model.side = "Say hello"
        self.editor.command("ACP Agent: New Conversation")
        self.editor.see("What shall we work on?")
        self.finish(self.ask("Say hello", "Hello."))
        self.editor.command("ACP Agent: Conversations")
        self.page.locator(".quick-input-list", has_text="Count quantities").wait_for()
        self.editor.screenshot("conversations")
        self.editor.pick("Count quantities")
        self.editor.see("TAX = 0.1", ".tool .added")
        self.editor.see_count("1 change in 1 file")  # old edits do not come up for review again
        self.editor.chat.locator(".diff > button").last.click()
        self.page.locator(".monaco-diff-editor .editor.original", has_text="0.2").wait_for(state="attached")
        self.editor.command("ACP Agent: Conversations")
        row = self.page.locator(".quick-input-list .monaco-list-row", has_text="Say hello")
        row.hover()
        row.locator(".codicon-trash").click()
        self.page.locator(".monaco-dialog-box").get_by_role("button", name="Delete").click()
        self.stage.wire.result(self.stage.wire.wait("session/delete"))
        self.page.locator(".quick-input-list:visible", has_text="Count quantities", has_not_text="Say hello").wait_for()


def steps(stage, editor):
    check = Check(stage, editor)
    return {
        "install the extension, and open a workspace of two folders": check.open,
        "nothing starts until it is trusted, and it cannot set the agent's path": check.trust,
        "first run: install the agent, and set it up in pickers": check.first_run,
        "an edit over unsaved text keeps that text, and is marked as two hunks": check.edit_over_unsaved_text,
        "type above the hunks and reload: they and the conversation are back": check.reload,
        "keep one hunk by mouse and reject the other by key: the model hears": check.keep_and_reject,
        "a request takes no key from the file, shows a badge, and is rejected": check.reject_a_command,
        "live output, the todo list and steering": check.watch_and_steer,
        "cancel with Esc and with Stop": check.cancel,
        "answer a form; markup in a reply stays text": check.answer_a_form,
        "attach the selection, an image, a file and the problems": check.attach,
        "/plan to its end": check.plan,
        "kill the agent: it restarts into the conversation": check.crash,
        "reopen a conversation with its diffs, and delete another": check.reopen,
    }
