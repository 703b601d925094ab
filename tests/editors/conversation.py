"""What the checks of editors with a chat have in common."""

from fakes.provider import call


def edit(path, old, new):
    return call("edit", path=path, old_text=old, new_text=new)


class Conversation:
    def __init__(self, stage, editor):
        self.stage, self.editor = stage, editor

    def ask(self, text, *steps):
        """Script the model, send a prompt, and return its request."""
        count = len(self.stage.wire.calls("session/prompt")) + 1
        self.stage.model.script(*steps)
        self.editor.prompt(text)
        return self.stage.wire.wait("session/prompt", count)

    def finish(self, turn):
        return self.stage.wire.result(turn)["stopReason"]
