"""The folders that a session works in. Whether a path is inside them is decided on its real path."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from acp_agent.workspace.listings import Listings

_DRIVE = re.compile(r"[/\\]*([A-Za-z])[:|]([/\\].*)?", re.DOTALL)
WINDOWS = os.name == "nt"
_BASH_DRIVE = re.compile(r"^(?:/proc)?(?:/cygdrive)?/([A-Za-z])(?:/|$)|^[/\\]{2}[?.][/\\]([A-Za-z]):[/\\]")
_SPACE = re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")
# Line breaks, other control characters, invisible characters, and marks that reorder text.
DECEPTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ud800-\udfff]")
_LONG_GAP = re.compile(r"(?<=\s{3})\s")


class PrivateTmp(Protocol):
    """The folder that sandboxed commands see as /tmp, and share with the file tools."""

    def tmp_folder(self) -> Path | None:
        """Its real path, or None while no sandbox is running."""

    def in_private_tmp(self, path: Path) -> Path:
        """The file that commands see at this path."""


class Roots:
    def __init__(
        self,
        cwd: Path,
        additional: Iterable[Path] = (),
        private_tmp: PrivateTmp | None = None,
        scratch: Path | None = None,
        listings: Listings | None = None,
    ) -> None:
        self.cwd = cwd
        self.scratch = scratch  # the real path of a folder for the model's throwaway files
        self.all = (cwd, *additional)
        self.listings = listings or Listings()
        self._private_tmp = private_tmp
        self._real = tuple(real_path(root) for root in self.all)
        self._prefixes = [os.path.normcase(os.path.join(base, "")) for base in (cwd, self._real[0])]

    def resolve(self, path: str) -> Path:
        """An absolute path, with links left as they are, since editors know files by that name."""
        joined = self.cwd / native_path(os.path.expanduser(path))
        # After a link, `..` means the parent of the link's target.
        tidy = Path(os.path.normpath(joined))
        is_same = ".." not in joined.parts or real_path(tidy) == real_path(joined)
        found = tidy if is_same else real_path(joined)
        return self._private_tmp.in_private_tmp(found) if self._private_tmp else found

    def locate(self, written: str) -> Path:
        """The path that a model or a user means by this text. Raises ValueError with a message for them.

        The text may be a `file:` URI. A name that does not exist means the existing one that looks the same.
        """
        texts = file_uri_paths(written) if written.lower().startswith("file:/") else (written,)
        if not written.strip() or "\0" in texts[0]:
            raise ValueError("The path is empty or contains a NUL character.")
        paths = [self.resolve(text) for text in texts]
        return next(filter(os.path.lexists, paths), None) or _with_existing_names(paths[0])

    def contains(self, path: Path) -> bool:
        real = real_path(path)
        return any(real.is_relative_to(root) for root in self._real)

    def is_scratch(self, real: Path) -> bool:
        return self.scratch is not None and real.is_relative_to(self.scratch)

    def is_in_private_tmp(self, real: Path) -> bool:
        folder = self._private_tmp.tmp_folder() if self._private_tmp else None
        return folder is not None and real.is_relative_to(folder)

    def relative(self, path: Path | str) -> str:
        """Relative to the cwd where that is possible."""
        text = str(Path(path) if isinstance(path, str) else path)
        for prefix in self._prefixes:  # searches ask about every result, and `relative_to` is slow
            if os.path.normcase(text + os.sep).startswith(prefix):
                return text[len(prefix) :].replace(os.sep, "/") or "."
        return text

    def display(self, path: Path | str) -> str:
        """The relative path, with escapes for the characters that could hide or fake the text around it."""
        return _LONG_GAP.sub(_escape, DECEPTIVE.sub(_escape, self.relative(path)))


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def native_path(text: str) -> str:
    """On Windows, Git Bash's `/c/x` and the long form `//?/C:/x` mean `C:/x`, and its `/tmp` is the user's own."""
    if not WINDOWS:
        return text
    if f"{text}/".startswith("/tmp/"):
        import tempfile  # slow to import

        return Path(tempfile.gettempdir()).as_posix() + text.removeprefix("/tmp")
    return _BASH_DRIVE.sub(lambda found: f"{(found[1] or found[2]).upper()}:/", text)


def file_uri_paths(uri: str, *, windows: bool = WINDOWS) -> tuple[str, str]:
    """The path in a `file:` URI: decoded, and then as it stands, since some senders encode nothing."""
    decoded = unquote(re.split("[#?]", uri)[0], errors="surrogateescape")
    return _local_path(decoded[5:], windows), _local_path(uri[5:], windows)


def as_it_looks(name: str) -> str:
    """Equal for names that differ only in Unicode form or in the kind of space."""
    return name if name.isascii() else _SPACE.sub(" ", unicodedata.normalize("NFC", name))


def _local_path(rest: str, windows: bool) -> str:
    rest = re.sub(r"(?i)^//localhost(?=/)", "", rest)
    if not windows:
        return rest.removeprefix("//")  # `file://src/a.py` has no host: it is a relative path after the prefix
    if drive := _DRIVE.fullmatch(rest):
        rest = f"{drive[1].upper()}:{drive[2] or '/'}"
    return re.sub(r"^/{3,}", "//", rest).replace("/", "\\")


def _with_existing_names(path: Path) -> Path:
    found = Path(path.anchor)
    for name in path.parts[1:]:
        if (" " in name or not name.isascii()) and not os.path.lexists(found / name):
            name = _look_alike(found, name)
        found /= name
    return found


def _look_alike(folder: Path, name: str) -> str:
    try:
        names = [each for each in os.listdir(folder) if as_it_looks(each) == as_it_looks(name)]
    except (OSError, ValueError):
        return name
    if len(names) > 1:
        raise ValueError(f"Several names look like {name}: {', '.join(map(ascii, sorted(names)))}. Give one exactly.")
    return names[0] if names else name


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode().replace(" ", r"\x20")
