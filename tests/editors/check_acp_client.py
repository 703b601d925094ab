"""The third-party extension ACP Client, with the shipped settings and a scripted model. check_vscode.py runs this."""

import json

from fakes.provider import Reply, call
from tests.editors.conversation import Conversation, edit
from tests.editors.stage import wait_until
from tests.editors.vscode import CodeServer

FILES = {"greet.py": 'def greet(name):\n    return "Hello, " + name\n'}


class AcpClient(CodeServer):
    def __init__(self, stage, program, browser, extension):
        super().__init__(stage, program, browser)
        self.settings |= json.loads(stage.snippet("vscode.json"))
        (self.extensions / extension.name).symlink_to(extension)

    def open(self):
        super().open("--disable-workspace-trust")
        self.show_view()

    def connect(self):
        (name,) = self.settings["acp.agents"]
        self.chat.locator("#welcomeConnectAgent").click()
        self.pick(name)
        self.chat.locator("#bannerAgent", has_text="Agent").wait_for()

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

    def press_enter_by_accident(self):
        turn = self.ask("Make it", call("bash", command="touch made"))
        assert "touch made" in self.editor.question
        self.editor.page.keyboard.press("Enter")
        self.finish(turn)
        assert not (self.stage.project / "made").exists()

    def edit_behind_a_tab(self):
        self.editor.open_file("greet.py")
        self.editor.page.keyboard.type("# mine\n")
        self.editor.page.locator(".tab.dirty").wait_for()
        turn = self.ask("Rename it", edit("greet.py", "def greet", "def welcome"), "Renamed.")
        assert "greet.py" in self.editor.question
        self.editor.pick("Allow")
        self.finish(turn)
        self.editor.see("Your tab of greet.py is out of date")
        assert self.stage.read("greet.py").startswith("# mine\ndef welcome")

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


def steps(stage, editor):
    check = Check(stage, editor)
    return {
        "open VS Code": editor.open,
        "connect": editor.connect,
        "see the diff in the chat and in the diff view, and allow: the file changes": check.allow,
        "reject: it does not": check.reject,
        "a command keeps its quoting": check.run_a_command,
        "cancel with Stop": check.cancel,
        "cancel while asked: a late Allow changes nothing": check.cancel_while_asked,
        "a stray Enter approves nothing": check.press_enter_by_accident,
        "the chat names a tab that has gone stale": check.edit_behind_a_tab,
    }
