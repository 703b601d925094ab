"""What the user has chosen to always allow in a project.

Each grant is a file of its own, named after its content. So processes need no lock, none can overwrite another's
grant, and a revocation holds in all of them at once. A grant for a whole line is kept only in memory.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acp_agent.shortening import short_hash
from acp_agent.workspace.files.disk import write_atomically
from acp_agent.workspace.roots import real_path

FORMAT_VERSION = 1
MAX_LABEL_LENGTH = 72

_LABELS = {  # of each kind of grant
    "edits": "edits in this project",
    "prefix": "`{} …`",
    "command": "exactly `{}`",
    "group": "{}",
    "line": "the line `{}` in this session",
    "host": "fetching from {}",
    "tool": "the tool {}",
    "folder": "reading {}",
    "network": "commands to connect to {}",
    "login": "`{}` with your login",
}


class GrantsError(Exception):
    """The stored grants could not be changed. The message is for the user."""


class Grant(NamedTuple):
    kind: str
    scope: str = ""

    @property
    def label(self) -> str:
        return _LABELS[self.kind].format(self.scope)


class Grants:
    def __init__(self, data_dir: Path, project: Path) -> None:
        self._project = str(real_path(project))
        self._folder = data_dir / "grants" / short_hash(self._project)
        self._lines: set[Grant] = set()

    def __contains__(self, grant: Grant) -> bool:
        return grant in self._lines if grant.kind == "line" else _load(self._file(grant)) == grant

    def all(self) -> list[Grant]:
        """In a stable order, so that they can be revoked by number."""
        stored = {grant for grant in map(_load, self._folder.glob("*.json")) if grant and grant in self}
        return sorted(stored | self._lines)

    def add(self, grant: Grant) -> None:
        if grant.kind == "line":
            self._lines.add(grant)
            return
        record = {"version": FORMAT_VERSION, "project": self._project, "kind": grant.kind, "scope": grant.scope}
        try:
            for folder in (self._folder.parent.parent, self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._file(grant), json.dumps(record).encode(), 0o600)
        except OSError as error:
            raise GrantsError(f"Could not save the grant in {self._folder}: {error.strerror}.") from error

    def revoke(self, grant: Grant) -> None:
        self._lines.discard(grant)
        _remove(self._file(grant))

    def revoke_all(self) -> None:
        self._lines.clear()
        for file in self._folder.glob("*.json"):
            _remove(file)

    def _file(self, grant: Grant) -> Path:
        return self._folder / f"{grant.kind}-{short_hash(grant.scope)}.json"


def always_label(grants: Sequence[Grant]) -> str | None:
    """None where the scope cannot be said in a few words."""
    kinds = {grant.kind for grant in grants}
    if kinds == {"line"}:
        return "Allow this exact line for this session"
    wide = [grant for grant in grants if grant.kind != "command"]
    for scopes in ([each.label for each in grants], [*(each.label for each in wide), "this exact command"]):
        label = f"Always allow {' and '.join(scopes)}".replace("`", '"')  # buttons show no Markdown
        if grants and len(label) <= MAX_LABEL_LENGTH and label.isprintable():
            return label
    if kinds == {"network"}:
        return "Always allow these hosts in this project"
    if kinds == {"folder"} and len(grants) == 1 and grants[0].scope.isprintable():
        return f"Always allow reading …{grants[0].scope[-50:]}"
    return None


def _load(file: Path) -> Grant | None:
    """A damaged file, or one from another version, grants nothing and is left as it is."""
    with suppress(OSError, ValueError):
        match json.loads(file.read_bytes()):
            case {"version": version, "kind": str(kind), "scope": str(scope)} if version == FORMAT_VERSION:
                return Grant(kind, scope) if kind in _LABELS else None
    return None


def _remove(file: Path) -> None:
    try:
        file.unlink(missing_ok=True)
    except OSError as error:
        raise GrantsError(f"Could not revoke the grant: {error.strerror}. Delete {file} yourself.") from error
