"""How the benchmark does each thing in VS Code."""

from tests.editors.benchmark import LONG_SESSION, EditorBenchmark, soon

_LONGEST_FREEZE = """() => {
    if (window.longest === undefined) {
        let last = performance.now();
        setInterval(() => {
            window.longest = Math.max(longest, performance.now() - last);
            last = performance.now();
        }, 10);
    }
    const seconds = (window.longest ?? 0) / 1000;
    window.longest = 0;
    return seconds;
}"""


class VsCodeBenchmark(EditorBenchmark):
    def prepare(self):
        editor = self.editor
        if self.scale == 1:
            editor.settings |= {"acpAgent.path": str(editor.put_agent()), "editor.quickSuggestions": {"other": "off"}}
            editor.install()
            editor.open("--disable-workspace-trust")
        else:
            self.leave_session()
            editor.command("View: Close All Editors")
            editor.show_view()  # which hides it
            with editor.page.expect_navigation():
                editor.command("Developer: Reload Window")
        editor.page.locator(".activitybar [aria-label^='ACP']").first.wait_for()
        editor.page.wait_for_timeout(4000)  # VS Code is still loading its other extensions

    def start(self):
        self.editor.show_view()
        self._see(self.editor.chat.locator(".welcome"))

    def longest_freeze(self):
        return self.editor.page.evaluate(_LONGEST_FREEZE)

    def prompt(self, text):
        self.editor.prompt(text)

    def wait_until_idle(self):
        soon(lambda: not self.editor.chat.locator("body.busy, .outgoing").count(), "the end of the prompt")

    def mention(self, name):
        self.editor.box.fill(f"@{name}")
        self._see(self.editor.chat.locator("#suggestions li"))
        self.editor.box.fill("")

    def open_file(self, name):
        self.editor.go_to(name, name.rpartition("/")[2])
        self._see(self.editor.page.locator(f".monaco-editor.focused[data-uri$='{name}']"))

    def see_pending(self, hunks):
        count = self.editor.page.locator(".statusbar-item[id$='acpAgent.changes']:visible")
        if hunks:
            self._see(count.filter(has_text=f"{hunks:,} changes"))
        else:
            soon(lambda: not count.count(), "the last hunk to go")

    def type_line(self):
        self._press("Control+1", "Control+End", "Enter")

    def save(self):
        self._press("Control+1", "Control+s")

    def go_to_hunk(self):
        self._press("Control+1")
        self.editor.go_to_top()

    def decide(self, decision, left):
        if left:
            self._press("Alt+y" if decision == "keep" else "Alt+n")
        else:
            asks = decision == "reject-all" and self.editor.chat.locator(".panel li").count() > 1
            self.editor.press(f"{decision.removesuffix('-all').capitalize()} all changes")
            if asks:
                self.editor.page.locator(".monaco-dialog-box .monaco-button", has_text="Reject All").click()
        self.see_pending(left)

    def leave_session(self):
        self.editor.command("ACP Agent: New Conversation")
        self._see(self.editor.chat.locator(".welcome"))

    def reopen(self, session):
        page, chat = self.editor.page, self.editor.chat
        row = page.locator(".quick-input-list .monaco-list-row:visible", has_text=f"{LONG_SESSION} {self.scale}")
        with self.timed("List 100 sessions"):
            page.locator(".sidebar .action-label[aria-label^='Conversations']:visible").first.click()
            self._see(row)
        with self.timed("Reopen 500 messages"):
            row.click()
            self._see(chat.locator(".item.reply"))
        chat.locator(".scroller").hover()
        earlier = chat.locator(".item.tool", has_text=f"file-{125 * self.scale - 30}.txt")
        soon(lambda: page.mouse.wheel(0, -3000) or earlier.count(), "earlier messages, on scrolling back")

    def _press(self, *keys):
        for key in keys:
            self.editor.page.keyboard.press(key)

    def _see(self, locator):
        """Playwright's own waits look only twice a second, after the first few."""
        soon(locator.count, locator)


def steps(stage, editor):
    return {"time each feature": VsCodeBenchmark(stage, editor).measure}
