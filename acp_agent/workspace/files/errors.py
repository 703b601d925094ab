"""The errors of file operations."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class FileError(Exception):
    """A file could not be read or changed. The message names it, and says why and what to do."""


class FileTooLarge(FileError):
    """The file is too large to load whole. It can still be read in pages."""


@contextmanager
def as_file_error(verb: str, name: str) -> Iterator[None]:
    """Convert OS errors and encoding errors to FileError."""
    try:
        yield
    except OSError as error:
        kind = FileTooLarge if error.errno == errno.EFBIG else FileError
        raise kind(f"Cannot {verb} {name}: {error.strerror or error}.") from error
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise FileError(
            f"Cannot {verb} {name}: its encoding, {error.encoding}, cannot hold {character!r} "
            f"(U+{ord(character):04X}). Use an escape or another character, or ask the user about converting the file."
        ) from error
