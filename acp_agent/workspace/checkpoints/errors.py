"""Checkpoint errors."""


class CheckpointError(Exception):
    """The message is a phrase that completes a sentence such as "Cannot undo: ..."."""


class TooLarge(CheckpointError):
    """A folder is too large to checkpoint, so trying again would not help."""


class CheckpointsUnusable(CheckpointError):
    """The checkpoint folder cannot be read or written just now, as on a full disk."""
