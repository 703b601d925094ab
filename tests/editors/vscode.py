"""VS Code, as code-server in a headless Chromium, with the ACP Client extension."""

import json
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from tests.editors.stage import PATIENCE_SECONDS, put, require, wait_until

_PORT = 8080  # free, since the check has a network of its own
_QUIET = {
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "extensions.autoCheckUpdates": False,
    "extensions.autoUpdate": False,
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "files.autoSave": "off",
}


class VsCode:
    def __init__(self, stage, program, extension, browser):
        require(program)
        self._stage, self._program = stage, Path(shutil.which(program)).absolute()
        self._data, self._extensions = stage.folder / "vscode", stage.folder / "extensions"
        self.settings = json.loads(stage.snippet("vscode.json")) | _QUIET
        self._extensions.mkdir()
        (self._extensions / extension.name).symlink_to(extension)
        self.page = browser.new_page(viewport={"width": 1440, "height": 900})
        self.page.set_default_timeout(PATIENCE_SECONDS * 1000)

    def open(self):
        put(self._data / "User" / "settings.json", json.dumps(self.settings))
        flags = ["--disable-telemetry", "--disable-update-check", "--disable-workspace-trust", "--auth", "none"]
        folders = ["--user-data-dir", self._data, "--extensions-dir", self._extensions]
        path = f"{self._program.parent}:{self._stage.environ['PATH']}"  # its own node comes first
        self._stage.start([self._program, *flags, *folders, "--bind-addr", f"127.0.0.1:{_PORT}"], {"PATH": path})
        wait_until(_is_listening, "code-server")
        self.page.goto(f"http://localhost:{_PORT}/?folder={self._stage.project}")
        self.page.locator(".activitybar [aria-label^='ACP']").first.click()

    def connect(self):
        (name,) = self.settings["acp.agents"]
        self.chat.locator("#welcomeConnectAgent").click()
        self.pick(name)
        self.chat.locator("#bannerAgent", has_text="Agent").wait_for()

    def open_file(self, name):
        self.page.locator(".command-center").click()
        self.page.locator(".quick-input-box input").fill(name)
        self.pick(name)
        self.page.locator(".tab.active", has_text=name).wait_for()

    @property
    def chat(self):
        return self.page.frame_locator("iframe.webview").frame_locator("#active-frame")

    def prompt(self, text):
        self.chat.locator("#sendStopBtn.send").wait_for()
        self.chat.locator("#promptInput").fill(text)
        self.chat.locator("#promptInput").press("Enter")

    def stop(self):
        self.chat.locator("#sendStopBtn.stop").click()

    def see(self, text):
        self.chat.locator("#messages", has_text=text).wait_for()

    def see_diff(self, old, new):
        for side, text in {"original": old, "modified": new}.items():
            self.page.locator(f".monaco-diff-editor .editor.{side}", has_text=text).wait_for(state="attached")

    @property
    def question(self):
        """The title of the permission request that is on the screen."""
        self.page.locator(".quick-input-title:visible", has_text="Permission").wait_for()
        return self.page.locator(".quick-input-box input").get_attribute("placeholder")

    def pick(self, label):
        self.page.locator(".quick-input-list .monaco-list-row:visible", has_text=label).first.click()


def _is_listening():
    with suppress(OSError), socket.create_connection(("127.0.0.1", _PORT)):
        return True
    return False
