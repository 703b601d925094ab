"""The folders that a session works in. Whether a path is inside them is decided on its real path."""

import os
from collections.abc import Iterable
from pathlib import Path


class Roots:
    def __init__(self, cwd: Path, additional: Iterable[Path] = ()) -> None:
        self.cwd = cwd
        self.all = (cwd, *additional)
        self._real = tuple(real_path(root) for root in self.all)

    def resolve(self, path: str) -> Path:
        """An absolute path, with links left as they are, since editors know files by that name."""
        joined = self.cwd / os.path.expanduser(path)
        # After a link, `..` means the parent of the link's target.
        tidy = Path(os.path.normpath(joined))
        return tidy if ".." not in joined.parts or real_path(tidy) == real_path(joined) else real_path(joined)

    def contains(self, path: Path) -> bool:
        real = real_path(path)
        return any(real.is_relative_to(root) for root in self._real)

    def display(self, path: Path | str) -> str:
        """Relative to the cwd where that is possible."""
        path = Path(path)
        for base in (self.cwd, self._real[0]):
            if path.is_relative_to(base):
                return path.relative_to(base).as_posix()
        return str(path)


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))
