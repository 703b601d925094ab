"""How a language server fails. Apart from the wire, which loads pygls."""


class ServerError(Exception):
    """The server could not answer. The message completes a sentence that starts with its name."""


class ServerGone(ServerError):
    """The server has to be started again."""
