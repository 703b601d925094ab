"""The fallback for ripgrep: a walk and a regular expression, which print what ripgrep would.

This runs as a child process, which a cancel can kill. In the agent, a regular expression that backtracks for ever
would block every session.
"""

import codecs
import io
import json
import os
import re
import sys
import warnings
from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from typing import BinaryIO

from acp_agent.workspace.search.ignores import UnreadableRules, walk

BAD_PATTERN = "regex parse error"  # ripgrep's words
MAX_COLUMNS = 1 << 20
SNIFFED_BYTES = 64 << 10

_START = f"import json, sys; sys.path = json.loads(sys.argv.pop(1)); from {__name__} import main; main()"


def command(query: dict[str, object], files: Iterable[str] = ()) -> list[str]:
    """It prints the matching lines of the files, or without any, the files that may match where it starts."""
    # It imports from where the agent does, and never from the searched folder.
    import_path = [*filter(os.path.isabs, sys.path), str(Path(__file__).parents[3])]
    return [sys.executable, "-I", "-S", "-c", _START, json.dumps(import_path), json.dumps(query), *files]


def encoding_of(file: BinaryIO) -> str | None:
    """None for a binary file. This is ripgrep's rule, so that both search the same files."""
    opening = file.read(SNIFFED_BYTES)
    if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return None if b"\0" in opening else "utf-8-sig"


def _lines(path: str) -> Iterator[str]:
    with suppress(OSError), open(path, "rb") as file:
        if encoding := encoding_of(file):
            file.seek(0)
            with io.TextIOWrapper(file, encoding, "replace", newline="\n") as text:
                yield from (line.rstrip("\r\n") for line in text)


def _searched_lines(path: str, regex: re.Pattern[str], multiline: bool) -> Iterator[tuple[str, int | None]]:
    """Each line, and where a match starts in it."""
    if not multiline:
        for line in _lines(path):
            yield line, found.start() if (found := regex.search(line)) else None
        return
    lines = list(_lines(path))
    starts = list(accumulate((len(line) + 1 for line in lines), initial=0))
    columns: dict[int, int] = {}
    for found in regex.finditer("".join(f"{line}\n" for line in lines)):
        for at in range(bisect(starts, found.start()) - 1, bisect(starts, max(found.start(), found.end() - 1))):
            columns.setdefault(at, max(0, found.start() - starts[at]))
    yield from ((line, columns.get(at)) for at, line in enumerate(lines))


def _records(lines: Iterator[tuple[str, int | None]], context: int) -> Iterator[str]:
    before: deque[str] = deque(maxlen=context)
    shown_until = 0
    for number, (line, column) in enumerate(lines, 1):
        if column is not None:
            yield from before
            before.clear()
            yield f"{number}:{len(line[:column].encode()) + 1}:{line[:MAX_COLUMNS]}"
            shown_until = number + context
        elif number <= shown_until:
            yield f"{number}-{line[:MAX_COLUMNS]}"
        elif context:
            before.append(f"{number}-{line[:MAX_COLUMNS]}")


def main() -> None:
    query, files, folder, output = json.loads(sys.argv[1]), sys.argv[2:], Path.cwd(), sys.stdout.buffer
    warnings.simplefilter("error")  # Python only warns that it reads `[[:digit:]]` in its own way
    try:
        regex = re.compile(query["pattern"] or "", re.MULTILINE | re.IGNORECASE * query["ignore_case"])
    except (re.error, Warning, RecursionError, OverflowError) as error:
        sys.exit(f"{BAD_PATTERN}: {error}")
    warnings.simplefilter("ignore")
    for path in files:
        records = _records(_searched_lines(path, regex, query["multiline"]), query["context"])
        for record in islice(records, 1 if query["files_only"] else None):
            output.write(b"%s\0%s\n" % (os.fsencode(path), record.encode()))
    legacy_may_match = not regex.pattern.isascii()  # once it has been decoded
    try:
        for entry in () if files else walk(folder):
            path = f"./{entry.as_posix().removeprefix(folder.as_posix()).lstrip('/')}"
            if os.path.isfile(path) and not os.path.islink(path):
                lines = _searched_lines(path, regex, query["multiline"])
                matches = (at is not None or (legacy_may_match and "\ufffd" in line) for line, at in lines)
                if query["pattern"] is None or any(matches):
                    output.write(os.fsencode(path) + b"\0")
    except UnreadableRules as error:
        sys.exit(str(error))
