"""The secrets that we know by their value: those in variables, and in the project's secret files."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from acp_agent.workspace.listings import PACKAGE_FOLDERS, LastingStamp, Listing, Listings, lasting_stamp
from acp_agent.workspace.masking.patterns import is_filled_in, looks_random
from acp_agent.workspace.secrets import SECRET_FRAGMENTS, is_secret, is_secret_name
from acp_agent.workspace.text.charsets import decode

MAX_FOLDERS = 10_000
_NEAR_FOLDERS = 30  # these cost less than another trip to a thread
MAX_FILE_BYTES = 1 << 20

_OTHERS_FILES = PACKAGE_FOLDERS | {".git", "__pycache__", "target"}
_SETTING = re.compile(
    r"""\s*(?:export\s+|-\s+)?(?P<head>["']?(?P<name>[\w./:@-]{1,200}?)["']?(?:\s*=\s*|:\s+|(?<=")\s*:|(?<=password)\s+))"""
    r"""(?:"(?P<value>(?:\\.|[^"\\])*+)"|'(?P<single>[^']*)'|["']?(?P<bare>(?:\S++|\s++(?![#]|$))*+))"""
)
_PUBLIC_NAME = re.compile(
    r"(?i)(host|region|zone|model|name|version|env|image|tag|bucket|domain|dir|path|file|type|project|id|lang|locale|public_key)s?$"
)
_PLACE = re.compile(r"[/~.]|[A-Za-z]:\\|[\w+]+://")
_WORDS = re.compile(r"[A-Za-z_. -]*|[\d.]*")
_CODE_WORD = re.compile(r"(?=.*[\d*])[^\s,]{10,}")
_NO_SECRET = re.compile(r"(?i).{0,3}|[\d.]{,7}|true|false|null|none")
_CERTIFICATE = re.compile(r"-----BEGIN (CERTIFICATE|PUBLIC KEY)-----[^-]*")
_DIFF_OF_FILE = re.compile(r'(?m)^diff --git .{1,500} "?b/(.{1,500}?)"?\n((?:(?!diff --git |commit ).*\n?)*)')
_SEARCH_HIT = re.compile(r"^(?:HEAD\S{0,9}:|[0-9a-f]{7,64}:)?([^\s:]+):(?:\d+:)?(.*)", re.MULTILINE)


class KnownValue(NamedTuple):
    text: str
    kind: str
    offset: int = 0  # where the secret starts, for one that is too plain to be known without its name


def values_in_variables(variables: Mapping[str, str], kind: str = "variable") -> Iterator[KnownValue]:
    for name, value in variables.items():
        if is_secret_name(name) and not os.path.exists(value):
            for line in value.splitlines():
                yield from _values(name, f"{name}=", line.strip(), kind)


def values_in_file(text: str) -> Iterator[KnownValue]:
    for line in _CERTIFICATE.sub("", text).splitlines():
        name, head, value = "", "", line.strip()
        if (setting := _SETTING.match(line)) and setting[group := setting.lastindex or 0].strip("="):
            name, head, value = setting["name"], line[setting.start("head") : setting.start(group)], setting[group]
        if name or not value.startswith(("#", ";", "[")):
            yield from _values(name, head, value, "secret-file")
        if not _PUBLIC_NAME.search(name):  # such as a key in a comment, or in one line of JSON
            words = filter(looks_random, re.findall(r"[\w+-]{20,}", value))
            yield from (KnownValue(word, "secret-file") for word in words)


def values_in_output(text: str) -> Iterator[KnownValue]:
    """A diff or a search says which file its lines come from. That also covers what only git's history holds."""
    for name, lines in _DIFF_OF_FILE.findall(text):
        if is_secret(name):
            yield from values_in_file("\n".join(re.findall(r"(?m)^(?!\+\+\+ |--- )[-+ ](.*)", lines)))
    hits = _SEARCH_HIT.findall(text)
    names = set(filter(is_secret, {name for name, _ in hits}))
    yield from values_in_file("\n".join(line for name, line in hits if name in names and not line.startswith(" ")))


def _values(name: str, head: str, value: str, kind: str) -> Iterator[KnownValue]:
    """`development` or `8080` must not be masked wherever it occurs, so a value has to earn that."""
    if _NO_SECRET.fullmatch(value) or not is_filled_in(value) or value.startswith("-----"):
        return
    is_named = is_secret_name(name) and not _PUBLIC_NAME.search(name)
    if _PLACE.match(value):
        is_distinct = any(map(looks_random, [value, *value.split("/")])) and (is_named or "://" not in value)
    elif _WORDS.fullmatch(value):
        is_distinct = is_named and len(value) >= 12
    elif is_named:
        is_distinct = len(value) >= 8
    else:
        is_distinct = bool(_CODE_WORD.fullmatch(value)) and not _PUBLIC_NAME.search(name)
    if is_distinct:
        yield KnownValue(value, kind)
    elif is_named and not _PLACE.match(value):
        yield KnownValue(head + value, kind, len(head))


def start_of_file(path: Path | str) -> str:
    """Empty for what is no text file. A `.env` may be a password manager's pipe, which must not be opened."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                decoded = decode(file.read(MAX_FILE_BYTES))
            return decoded.text if decoded else ""
    return ""


class SecretFiles:
    """Finds the secret files below some folders, the nearest first. It reads again only what has changed."""

    def __init__(self, tops: Iterable[Path]) -> None:
        self._tops = list(tops)
        self.has_more = True  # whether the last search left folders for later
        self.listings = Listings()
        self._stamps: dict[str, LastingStamp] = {}
        self._found: dict[str, tuple[Listing, list[str]]] = {}  # a folder's secret files, by the listing that had them

    def new_values(self, *, near_only: bool = False) -> list[KnownValue]:
        """Blocks."""
        values: list[KnownValue] = []
        folders = self.listings.below(self._tops, _OTHERS_FILES)
        for folder, listing in islice(folders, len(self._tops) + _NEAR_FOLDERS if near_only else MAX_FOLDERS):
            if not (found := self._found.get(folder)) or found[0] is not listing:
                found = self._found[folder] = listing, _secret_files(folder, listing)
            for file in found[1]:
                if self._has_changed(file):
                    values += values_in_file(start_of_file(file))
        self.has_more = near_only and next(folders, None) is not None
        return values

    def _has_changed(self, path: str) -> bool:
        try:
            before, self._stamps[path] = self._stamps.get(path), lasting_stamp(path)
        except OSError:
            return False
        return before is None or before != self._stamps[path]


def _secret_files(folder: str, listing: Listing) -> list[str]:
    all_names = (folder + listing.text).lower()
    suspects = listing.names() if any(fragment in all_names for fragment in SECRET_FRAGMENTS) else []  # most have none
    return list(filter(is_secret, (os.path.join(folder, name) for name in suspects if name not in listing.folders)))
