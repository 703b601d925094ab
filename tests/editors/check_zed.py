"""Use the agent in a real Zed, with the shipped settings and a scripted model."""

import argparse
from contextlib import suppress

from fakes.provider import Reply, call
from tests.editors.stage import Stage, isolate, require, step, wait_until
from tests.editors.zed import (
    ALLOW,
    KEEP_ALL,
    NEW_THREAD,
    NEXT_MODE,
    REJECT,
    REJECT_ALL,
    REJECT_HUNK,
    REVIEW,
    SWITCH_FOCUS,
    TOOLS,
    Zed,
)

NOTES = "".join(f"Line {number}: draft\n" for number in range(1, 21))
FILES = {
    "notes.txt": NOTES,
    "control.txt": "one\n",
    "dos.txt": b"\xef\xbb\xbfcaf\xc3\xa9\r\none\r\n",
    "latin.txt": b"Le caf\xe9 est d\xe9j\xe0 pr\xeat.\none\n",
}
_SECONDS_BETWEEN_PRESSES = 15


def edit(path, old, new):
    return call("edit", path=path, old_text=old, new_text=new)


def finalize(*lines):
    hunks = "".join(f"@@\n-Line {line}: draft\n+Line {line}: final\n" for line in lines)
    return call("apply_patch", patch=f"*** Begin Patch\n*** Update File: notes.txt\n{hunks}*** End Patch")


class Check:
    def __init__(self, stage, zed):
        self.stage, self.wire, self.zed = stage, stage.wire, zed

    def press_until(self, key, condition, what):
        """Zed drops a key that comes before it has drawn what the key acts on."""

        def pressed():
            self.zed.press(key)
            with suppress(TimeoutError):
                return wait_until(condition, what, _SECONDS_BETWEEN_PRESSES)

        wait_until(pressed, what)

    def ask(self, text, *steps):
        """Send a prompt, and return its request."""
        earlier = len(self.wire.calls("session/prompt"))
        self.stage.model.script(*steps)
        for _ in range(2):  # under load, Zed loses what is typed just after the focus has moved
            self.zed.type(text)
            with suppress(TimeoutError):
                self.press_until("Return", lambda: self.wire.calls("session/prompt")[earlier:], "the prompt")
                break
        return self.wire.calls("session/prompt")[earlier]

    def question(self):
        def unanswered():
            return [asked for asked in self.wire.calls("session/request_permission") if not self.wire.answer(asked)]

        return wait_until(unanswered, "a permission request")[0]

    def answer(self, key):
        question = self.question()
        self.press_until(key, lambda: self.wire.answer(question), "the answer")

    def finish(self, turn):
        return self.wire.result(turn)["stopReason"]

    def final_lines(self):
        return [number for number, line in enumerate(self.stage.read("notes.txt").splitlines(), 1) if "final" in line]

    def open_a_thread(self):
        self.zed.open("notes.txt")
        self.press_until(NEW_THREAD, lambda: self.wire.calls("initialize"), "the agent to start")
        wait_until(lambda: self.wire.updates("available_commands_update"), "the session")

    def allow(self):
        assert not self.zed.panel_shows_a_diff()
        self.zed.press(SWITCH_FOCUS, "ctrl+End")
        self.zed.type("Unsaved")
        self.zed.press(SWITCH_FOCUS)
        turn = self.ask("Finish two lines", finalize(2, 19), "Both are final.")
        wait_until(self.zed.panel_shows_a_diff, "the diff on the screen")
        assert self.stage.read("notes.txt") == NOTES
        self.answer(ALLOW)
        assert self.finish(turn) == "end_turn"
        assert self.final_lines() == [2, 19]
        assert self.stage.read("notes.txt").split()[-1] == "Unsaved"

    def reject(self):
        turn = self.ask("And another", finalize(10))
        self.answer(REJECT)
        assert self.finish(turn) == "end_turn"
        assert self.final_lines() == [2, 19]

    def cancel(self):
        count = len(self.stage.model.requests) + 1
        turn = self.ask("Rewrite everything", Reply("Thinking it over", fault="hang"))
        request = self.stage.model.wait_for(count)
        self.zed.press("Escape")
        assert self.finish(turn) == "cancelled"
        wait_until(request.hung_up.is_set, "the model's connection to close")

    def reject_a_hunk(self):
        self.zed.press(REVIEW)
        wait_until(lambda: "notes.txt" not in self.zed.title(), "the review")
        self.zed.press(REJECT_HUNK)
        wait_until(lambda: self.final_lines() == [19], "the first hunk to be reverted")
        self.zed.press(SWITCH_FOCUS)
        self.finish(self.ask("Anything else", "You took line 2 back."))
        told = "\n".join(self.stage.model.last.texts("user"))
        assert "-Line 2: final\n+Line 2: draft" in told and "rejected or reverted" in told, told

    def keep_formats(self):
        for name in ("dos.txt", "latin.txt"):
            turn = self.ask("Shout", edit(name, "one", "ONE"), "Shouted.")
            self.answer(ALLOW)
            self.finish(turn)
            assert (self.stage.project / name).read_bytes() == FILES[name].replace(b"one", b"ONE")

    def run_a_command(self):
        turn = self.ask("Run it", call("bash", command="seq 3 | tee ran.txt; exit 4"), "It failed.")
        self.answer(ALLOW)
        self.finish(turn)
        assert self.wire.result(self.wire.wait("terminal/wait_for_exit"))["exitCode"] == 4
        assert self.stage.model.last.results[-1].startswith("1\n2\n3\n")

    def run_in_the_sandbox(self):
        def is_auto():
            return [update["currentModeId"] for update in self.wire.updates("current_mode_update")][-1:] == ["auto"]

        self.press_until(NEXT_MODE, is_auto, "Auto mode")
        asked, terminals = (
            len(self.wire.calls(method)) for method in ("session/request_permission", "terminal/create")
        )
        outside = self.stage.home / "outside.txt"
        command = f"echo built | tee inside.txt; echo stray > {outside}"
        self.finish(self.ask("Build it", call("bash", command=command), "One write was blocked."))
        assert self.stage.read("inside.txt") == "built\n" and not outside.exists()
        assert len(self.wire.calls("session/request_permission")) == asked
        assert len(self.wire.calls("terminal/create")) == terminals + 1

    def see_a_commands_changes(self):
        self.zed.press(KEEP_ALL)
        self.finish(self.ask("Scroll", "\n\n".join(f"Paragraph {number}." for number in range(40))))
        wait_until(lambda: not self.zed.panel_shows_a_diff(), "the earlier diffs to leave the screen")
        command = "sed -i 's/^Line 5: draft/Line 5: final/' notes.txt; echo new > made.txt"
        self.finish(self.ask("Use sed", call("bash", command=command), "Done with sed."))
        wait_until(self.zed.panel_shows_a_diff, "the command's diff on the screen")
        assert "unsaved" not in self.stage.model.last.results[-1]

    def undo_and_reject_all(self):
        """The edit of another file shows when Reject All has acted."""
        self.finish(self.ask("/undo "))
        assert self.final_lines() == [19]
        self.finish(self.ask("Edit the other", edit("control.txt", "one", "two"), "Edited."))
        self.press_until(REJECT_ALL, lambda: self.stage.read("control.txt") == "one\n", "Reject All")
        self.finish(self.ask("Still there", "Yes."))
        assert self.final_lines() == [19]

    def undo_an_edit(self, *keys):
        self.finish(self.ask("Finish one more", finalize(7), "It is final."))
        assert self.final_lines() == [7, 19]
        for key in keys:
            self.zed.press(key)
        self.undo_and_reject_all()

    def type_in_the_file(self, text):
        self.zed.press(SWITCH_FOCUS)
        self.press_until("alt+1", lambda: "notes.txt" in self.zed.title(), "the file")
        self.zed.press("ctrl+End")
        self.zed.type(text)
        self.zed.press(SWITCH_FOCUS)

    def undo_with_unsaved_text(self):
        self.finish(self.ask("Finish another", finalize(7), "It is final."))
        self.zed.press(KEEP_ALL)
        self.type_in_the_file("Pending")
        self.undo_and_reject_all()
        assert "Pending" in self.stage.read("notes.txt")

    def change_unsaved_text(self):
        self.type_in_the_file("Typed")
        self.finish(self.ask("Sed again", call("bash", command="sed -i s/Line/Row/ notes.txt"), "Done."))
        assert "unsaved text in notes.txt" in self.stage.model.last.results[-1]


def main():
    parser = argparse.ArgumentParser(prog="check-zed", description=__doc__)
    parser.add_argument("zed", help="the program")
    parser.add_argument("--screenshot", help="save the last screen as this image")
    given = parser.parse_args()
    require(given.zed, *TOOLS)
    isolate()
    with Stage(FILES) as stage:
        check = Check(stage, Zed(stage, given.zed))
        try:
            for name, action in {
                "open a thread": check.open_a_thread,
                "see the diff and allow: the file changes, and unsaved text is kept": check.allow,
                "reject: it does not": check.reject,
                "cancel with Esc": check.cancel,
                "reject one hunk in Zed's review: the model is told": check.reject_a_hunk,
                "CRLF, a BOM and Latin-1 are kept": check.keep_formats,
                "a command runs in Zed's terminal": check.run_a_command,
                "in Auto mode it runs there unasked, and cannot write outside the project": check.run_in_the_sandbox,
                "each file that a command changed gets a diff card": check.see_a_commands_changes,
                "its undo leaves no hunk for Reject All to put back": check.undo_and_reject_all,
                "nor does the undo of a kept hunk": lambda: check.undo_an_edit(KEEP_ALL),
                "nor that of a pending one": check.undo_an_edit,
                "nor that of a file with unsaved text": check.undo_with_unsaved_text,
                "a command changes a file with unsaved text: the model is told": check.change_unsaved_text,
            }.items():
                with step(name):
                    action()
        finally:
            check.zed.screenshot(given.screenshot or stage.folder / "logs" / "screen.png")


if __name__ == "__main__":
    main()
