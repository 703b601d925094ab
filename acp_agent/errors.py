"""The error whose message is meant for the model. Files, patches and the shell raise kinds of it."""


class ToolError(Exception):
    """An expected failure. Its message alone becomes the result, so it says what to do next."""
