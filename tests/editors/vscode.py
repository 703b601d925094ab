"""VS Code, as code-server in a headless Chromium, and our extension in it."""

import json
import re
import shlex
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

from tests.editors.stage import PATIENCE_SECONDS, put, require, wait_until

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
PASTE = """(box, bytes) => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([new Uint8Array(bytes)], "pixel.png", {type: "image/png"}));
    box.dispatchEvent(new ClipboardEvent("paste", {clipboardData}));
}"""
# VS Code's name for each kind of theme, and the browser's setting that selects it.
_THEMES = {"light": ("light", "none"), "high-contrast": ("dark", "active"), "dark": ("dark", "none")}
_NARROWER = 100  # pixels off the side bar, which leaves 200
_PORT = 8080  # free, since the check has a network of its own
_QUIET = {
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "extensions.autoCheckUpdates": False,
    "extensions.autoUpdate": False,
    "extensions.ignoreRecommendations": True,
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "window.autoDetectColorScheme": True,
    "security.workspace.trust.startupPrompt": "never",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "terminal.integrated.gpuAcceleration": "off",  # so that its text is in the page
    "files.autoSave": "off",
}


class CodeServer:
    def __init__(self, stage, program, browser):
        require(program)
        self.stage, self._program = stage, Path(shutil.which(program)).absolute()
        self._data, self.extensions = stage.folder / "vscode", stage.folder / "extensions"
        self.settings = dict(_QUIET)
        self.extensions.mkdir()
        self.page = browser.new_page(viewport={"width": 1280, "height": 800}, color_scheme="dark")
        self.page.set_default_timeout(PATIENCE_SECONDS * 1000)

    def run(self, *arguments):
        folders = ["--user-data-dir", self._data, "--extensions-dir", self.extensions]
        path = f"{self._program.parent}:{self.stage.environ['PATH']}"  # its own node comes first
        return self.stage.start([self._program, *folders, *arguments], {"PATH": path})

    def open(self, *flags, workspace=None):
        put(self._data / "User" / "settings.json", json.dumps(self.settings))
        quiet = ["--disable-telemetry", "--disable-update-check", "--auth", "none"]
        self.run(*quiet, *flags, "--bind-addr", f"127.0.0.1:{_PORT}")
        wait_until(_is_listening, "code-server")
        place = f"workspace={workspace}" if workspace else f"folder={self.stage.project}"
        self.page.goto(f"http://localhost:{_PORT}/?{place}")

    def show_view(self):
        self.page.locator(".activitybar [aria-label^='ACP']").first.click()

    @property
    def chat(self):
        return self.page.frame_locator("iframe.webview[src*='purpose=webviewView']").frame_locator("#active-frame")

    def pick(self, label):
        self.page.locator(".quick-input-list .monaco-list-row:visible", has_text=label).first.click()

    def go_to(self, query, label):
        self.page.locator(".command-center-center").click()
        self.page.locator(".quick-input-box input").fill(query)
        self.pick(label)

    def command(self, title):
        self.go_to(f">{title}", title)

    def open_file(self, name):
        self.page.locator(".command-center-center").click()
        self.page.locator(".quick-input-box input").fill(name)
        # Not a click, since the rows move when the search ends.
        self.page.locator(".quick-input-list .monaco-list-row.focused:visible", has_text=name).wait_for()
        self.page.keyboard.press("Enter")
        self.page.locator(".tab.active", has_text=name).wait_for()
        self.page.locator(f".monaco-editor.focused[data-uri$='{name}']").wait_for()

    def go_to_top(self):
        """Just after a file is opened, the key may have no effect."""
        at_top = self.page.locator(".statusbar", has_text="Ln 1,")
        wait_until(lambda: self.page.keyboard.press("Control+Home") or at_top.count(), "the cursor")


class Extension(CodeServer):
    def __init__(self, stage, program, browser, vsix, screenshots=None):
        super().__init__(stage, program, browser)
        self._vsix, self._screenshots = vsix, screenshots

    def install(self):
        assert self.run("--install-extension", self._vsix).wait() == 0, "the extension could not be installed"

    def put_agent(self):
        """Install the agent in the home folder, with a tap on its wire and its process id beside that."""
        agent, tap = shlex.quote(str(Path(sys.executable).with_name("acp-agent"))), self.stage.folder / "wire"
        program = self.stage.home / ".local" / "bin" / "acp-agent"
        put(
            program,
            f'#!/usr/bin/env bash\n[ $# = 0 ] || exec {agent} "$@"\ntap={tap}/$(date +%s%N)\necho $$ >{tap}/pid\n'
            f'exec {agent} < <(tee "$tap.editor") > >(tee "$tap.agent")\n',
        )
        program.chmod(0o755)
        return program

    def answer(self, question, text):
        """Type into the picker or the input box that asks this."""
        words = re.compile(rf"\b{question}\b")
        label = self.page.get_by_placeholder(words).or_(self.page.locator(".quick-input-message", has_text=words))
        asking = self.page.locator(".quick-input-widget:visible", has=label)
        field = asking.locator(".quick-input-box input")
        field.fill(text)
        if asking.locator(".quick-input-list:visible").count():
            asking.locator(".monaco-list-row.focused", has_text=text).wait_for()
        field.press("Enter")

    def set_up(self, *answers):
        for question, text in zip(("Provider", "API key", "Model", "Mode"), answers, strict=False):
            self.answer(question, text)

    @property
    def box(self):
        return self.chat.get_by_label("Message", exact=True)

    def prompt(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def see(self, text, where="main"):
        self.chat.locator(where, has_text=text).last.wait_for()

    def press(self, name):
        """A button in the chat."""
        self.chat.get_by_role("button", name=name, exact=True).last.click()

    def wait_until_idle(self):
        self.chat.locator("button.stop").wait_for(state="hidden")

    def lens(self, title):
        return self.page.locator(".codelens-decoration a:visible", has_text=title)

    def see_count(self, text):
        """What the status bar says is pending; None for nothing."""
        item = self.page.locator(".statusbar-item[id$='acpAgent.changes']")
        item.filter(has_text=text).wait_for() if text else item.wait_for(state="hidden")

    def see_in_file(self, text):
        self.page.locator(".editor-instance .view-lines", has_text=text).first.wait_for()

    def screenshot(self, name):
        if not self._screenshots:
            return
        for theme, (scheme, forced) in _THEMES.items():
            self.page.emulate_media(color_scheme=scheme, forced_colors=forced)
            self.chat.locator(f"body.vscode-{theme}").wait_for(state="attached")
            self.page.wait_for_timeout(500)  # for the editor to paint
            self.page.screenshot(path=self._screenshots / f"{name}-{theme}.png")
        self._drag_side_bar(-_NARROWER)
        self.page.screenshot(path=self._screenshots / f"{name}-narrow.png")
        self._drag_side_bar(_NARROWER)

    def _drag_side_bar(self, pixels):
        if self.page.locator(".quick-input-widget:visible").count():  # a click would close it
            return
        bar, mouse = self.page.locator(".part.sidebar").bounding_box(), self.page.mouse
        mouse.move(edge := bar["x"] + bar["width"], 400)
        mouse.down()
        mouse.move(edge + pixels, 400, steps=3)
        mouse.up()
        self.page.wait_for_timeout(500)


def _is_listening():
    with suppress(OSError), socket.create_connection(("127.0.0.1", _PORT)):
        return True
    return False
