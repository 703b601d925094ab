"""What the URI of a mention points at. Editors differ, and some encode nothing."""

import os
import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote

_LINES = re.compile(r"#L?(\d{1,9})(?:C\d+)?(?:[:-]L?(\d{1,9})(?:C\d+)?)?$")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")  # one letter is a drive
_DRIVE = re.compile(r"[/\\]*([A-Za-z])[:|]([/\\].*)?", re.DOTALL)
_ZED_FILES = re.compile(r"zed:///agent/(file|directory|selection|symbol)\b")


@dataclass(frozen=True, slots=True)
class MentionTarget:
    paths: tuple[str, ...]  # the paths that it may mean, likeliest first; empty if it is not a file
    lines: tuple[int, int] | None = None  # 1-based, both included
    symbol: str = ""


def parse_uri(uri: str, *, windows: bool = os.name == "nt") -> MentionTarget:
    lines = None
    if found := _LINES.search(uri):
        first, last = sorted(max(1, int(number)) for number in (found[1], found[2] or found[1]))
        lines, uri = (first, last), uri[: found.start()]
    address, _, query = uri.partition("#")[0].partition("?")
    fields = {name: values[0] for name, values in parse_qs(query).items()}
    paths: tuple[str, ...] = ()
    if _ZED_FILES.match(uri) and "path" in fields:
        paths = (fields["path"],)
    elif uri.lower().startswith("file:"):
        paths = (_local(unquote(address[5:], errors="surrogateescape"), windows), _local(uri[5:], windows))
    elif uri and not _SCHEME.match(uri):
        paths = (uri, unquote(uri))
    return MentionTarget(tuple(dict.fromkeys(paths)), lines, fields.get("symbol", ""))


def _local(rest: str, windows: bool) -> str:
    """The path in what follows `file:`."""
    rest = re.sub(r"(?i)^//localhost(?=/)", "", rest)
    if not windows:
        return rest.removeprefix("//")  # `file://src/a.py` has no host: it is a relative path after the prefix
    if drive := _DRIVE.fullmatch(rest):
        rest = f"{drive[1].upper()}:{drive[2] or '/'}"
    return re.sub(r"^/{3,}", "//", rest).replace("/", "\\")
