"""Use the agent in a real VS Code, with the shipped settings and a scripted model."""

import argparse
import shutil
import sys
from pathlib import Path

from fakes.provider import Reply, call
from tests.editors.conversation import Conversation, edit
from tests.editors.stage import Stage, isolate, require, step, wait_until
from tests.editors.vscode import VsCode

FILES = {"greet.py": 'def greet(name):\n    return "Hello, " + name\n'}


class Check(Conversation):
    def allow(self):
        turn = self.ask("Say hi", edit("greet.py", "Hello", "Hi"), "Changed the greeting.")
        assert "greet.py" in self.editor.question and "+1" in self.editor.question
        self.editor.see('+    return "Hi, " + name')
        self.editor.see_diff(old="Hello,", new="Hi,")
        assert self.stage.read("greet.py") == FILES["greet.py"]
        self.editor.pick("Allow")
        assert self.finish(turn) == "end_turn"
        assert self.stage.read("greet.py") == FILES["greet.py"].replace("Hello", "Hi")

    def reject(self):
        before = self.stage.read("greet.py")
        turn = self.ask("Say yo", edit("greet.py", "Hi", "Yo"))
        self.editor.see_diff(old="Hi,", new="Yo,")
        self.editor.pick("Reject")
        self.finish(turn)
        assert self.stage.read("greet.py") == before

    def run_a_command(self):
        turn = self.ask("Count", call("bash", command="printf '%s|' 'a  b' \"$((1+2))\" | tee out.txt"), "Counted.")
        assert "printf" in self.editor.question
        self.editor.pick("Allow")
        self.finish(turn)
        assert "a  b|3|" in self.stage.model.last.results[-1]
        self.editor.see("b|3|")

    def cancel(self):
        turn = self.ask("Rewrite everything", Reply("Thinking it over", fault="hang"))
        self.editor.see("Thinking it over")
        self.editor.stop()
        assert self.finish(turn) == "cancelled"

    def cancel_while_asked(self):
        before = self.stage.read("greet.py")
        turn = self.ask("Say hey", edit("greet.py", "Hi", "Hey"))
        assert "greet.py" in self.editor.question
        question = self.stage.wire.calls("session/request_permission")[-1]
        self.editor.stop()
        assert self.finish(turn) == "cancelled"
        self.editor.pick("Allow")  # the extension leaves its question open
        wait_until(lambda: self.stage.wire.answer(question), "the late answer")
        assert self.finish(self.ask("Still there?", "Still here.")) == "end_turn"
        assert self.stage.read("greet.py") == before


def main():
    parser = argparse.ArgumentParser(prog="check-vscode", description=__doc__)
    parser.add_argument("code_server", help="the program")
    parser.add_argument("extension", type=Path, help="ACP Client, built or unpacked: the folder with its package.json")
    parser.add_argument("--chromium", default="chromium", help="the browser (default: %(default)s)")
    given = parser.parse_args()
    if not (given.extension / "package.json").is_file():
        parser.error(f"{given.extension} holds no package.json")
    require(given.chromium)
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        sys.exit("This check needs playwright: install it in .venv, or name a folder that has it in PYTHONPATH.")
    isolate()
    with Stage(FILES) as stage, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which(given.chromium))
        editor = VsCode(stage, given.code_server, given.extension.absolute(), browser)
        check = Check(stage, editor)
        try:
            for name, action in {
                "open VS Code": editor.open,
                "connect": editor.connect,
                "see the diff in the chat and in the diff view, and allow: the file changes": check.allow,
                "reject: it does not": check.reject,
                "a command keeps its quoting": check.run_a_command,
                "cancel with Stop": check.cancel,
                "cancel while asked: a late Allow changes nothing": check.cancel_while_asked,
            }.items():
                with step(name):
                    action()
        finally:
            editor.page.screenshot(path=stage.folder / "logs" / "screen.png")


if __name__ == "__main__":
    main()
