"""What the URI of a mention points at. Editors differ, and some encode nothing."""

import os
import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote

from acp_agent.workspace.roots import file_uri_paths

_LINES = re.compile(r"#L?(\d{1,9})(?:C\d+)?(?:[:-]L?(\d{1,9})(?:C\d+)?)?$")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")  # one letter is a drive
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
    query = uri.partition("#")[0].partition("?")[2]
    fields = {name: values[0] for name, values in parse_qs(query).items()}
    paths: tuple[str, ...] = ()
    if _ZED_FILES.match(uri) and "path" in fields:
        paths = (fields["path"],)
    elif uri.lower().startswith("file:"):
        paths = file_uri_paths(uri, windows=windows)
    elif uri and not _SCHEME.match(uri):
        paths = (uri, unquote(uri))
    return MentionTarget(tuple(dict.fromkeys(paths)), lines, fields.get("symbol", ""))
