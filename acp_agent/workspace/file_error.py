"""How work on a file fails."""


class FileError(Exception):
    """A file could not be read or changed. The message names it, and says why and what to do."""


class FileTooLarge(FileError):
    """The file is too large to hold whole; it can still be read in pages."""
