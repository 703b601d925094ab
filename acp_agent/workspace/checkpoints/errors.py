"""How checkpoints fail."""


class CheckpointError(Exception):
    """The message is a phrase for the user that says why."""


class TooMuch(CheckpointError):
    """A folder is too large to checkpoint, so there is no use in trying again."""
