"""Use the agent in a real Emacs, with the shipped agent-shell snippet and a scripted model."""

import argparse
import json
from pathlib import Path

from fakes.provider import call
from tests.editors.conversation import Conversation, edit
from tests.editors.stage import Stage, isolate, put, require, step, wait_until
from tests.editors.terminal import Terminal

FILES = {"greet.py": 'def greet(name):\n    return "Hello, " + name\n', "dos.txt": b"one\r\ntwo\r\n"}
_INIT = """
(setq native-comp-jit-compilation nil make-backup-files nil create-lockfiles nil)
(setq agent-shell-preferred-agent-config 'acp-agent agent-shell-session-strategy 'new agent-shell-context-sources nil)
(require 'agent-shell)
"""


class Emacs(Terminal):
    def command(self, name):
        self.press("M-x")
        self.type(f"{name}\r")

    def prompt(self, text):
        wait_until(lambda: "❯" in map(str.strip, self.screen.splitlines()), "the shell's prompt")
        self.type(f"{text}\r")


class Check(Conversation):
    def allowed(self, prompt, *steps):
        count = len(self.stage.wire.calls("session/request_permission")) + 1
        turn = self.ask(prompt, *steps)
        self.stage.wire.wait("session/request_permission", count)
        self.editor.see("Allow (y)")
        self.editor.type("y")
        assert self.finish(turn) == "end_turn"

    def sign_in(self):
        self.ask("Too early")
        self.editor.see("acp-agent setup")
        self.stage.set_up_model()
        self.finish(self.ask("Hello", "Good morning."))
        self.editor.see("Good morning.")

    def edit_files(self):
        self.allowed("Say hi", edit("greet.py", "Hello", "Hi"), "Changed.")
        self.allowed("Shout", edit("dos.txt", "one", "ONE"), "Shouted.")
        assert "Hi, " in self.stage.read("greet.py")
        assert (self.stage.project / "dos.txt").read_bytes() == b"ONE\r\ntwo\r\n"

    def change_an_open_file_on_disk(self):
        command = call("bash", command="echo '# from a command' >> greet.py")
        self.allowed("Append", command, call("read", path="greet.py"), "Appended.")
        assert "# from a command" in self.stage.model.last.results[-1]
        assert all(map(self.stage.wire.answer, self.stage.wire.calls("fs/read_text_file")))

    def keep_unsaved_text(self):
        self.editor.press("M-:")
        self.editor.type('(with-current-buffer "greet.py" (goto-char 1) (insert "# mine\\n") \'typed)\r')
        self.editor.see("typed")
        put(self.stage.project / "greet.py", "# replaced on disk\n")
        self.finish(self.ask("Read it", call("read", path="greet.py"), "Read."))
        assert all(map(self.stage.wire.answer, self.stage.wire.calls("fs/read_text_file")))
        assert "# mine" in json.dumps(self.stage.wire.answer(self.stage.wire.calls("fs/read_text_file")[-1]))


def main():
    parser = argparse.ArgumentParser(prog="check-emacs", description=__doc__)
    parser.add_argument("emacs", help="the program")
    parser.add_argument("packages", type=Path, nargs=3, help="checkouts of agent-shell, acp.el and shell-maker")
    given = parser.parse_args()
    require(given.emacs)
    isolate()
    with Stage(FILES, has_model=False) as stage:
        editor, init = Emacs(stage), stage.home / "init.el"
        check = Check(stage, editor)
        put(init, stage.snippet("agent-shell.el") + _INIT)
        editor.start(
            given.emacs, "-Q", "-nw", *(f"--directory={each.absolute()}" for each in given.packages), "-l", init
        )
        with editor.shown_on_failure():
            with step("open a shell"):
                editor.see("*scratch*")
                editor.command("agent-shell")
                stage.wire.result(stage.wire.wait("session/new"))
            for name, action in {
                "with no key the shell says what to do, and works after setup": check.sign_in,
                "allowed edits are written, and CRLF is kept": check.edit_files,
                "a command changes an open file: Emacs asks nothing": check.change_an_open_file_on_disk,
                "nor does it when the buffer has unsaved text, which is kept": check.keep_unsaved_text,
            }.items():
                with step(name):
                    action()


if __name__ == "__main__":
    main()
