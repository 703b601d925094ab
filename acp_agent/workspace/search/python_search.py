"""The fallback for ripgrep, which prints the same output.

It is a separate process, because a regular expression that backtracks for ever cannot be stopped in a thread and
would block every session. Its arguments are a JSON object and, to list matching lines, the files.
"""

import codecs
import io
import json
import os
import re
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acp_agent.workspace.search.ignores import walk_files

BAD_PATTERN = "regex parse error"  # ripgrep's words
MAX_COLUMNS = 1 << 20
SNIFFED_BYTES = 64 << 10
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

# ripgrep's syntax that Python spells another way.
_SPELLINGS = {
    "[:alpha:]": "a-zA-Z",
    "[:digit:]": "0-9",
    "[:alnum:]": "a-zA-Z0-9",
    "[:upper:]": "A-Z",
    "[:lower:]": "a-z",
    "[:xdigit:]": "0-9a-fA-F",
    "[:word:]": "a-zA-Z0-9_",
    "[:space:]": r" \t\n\r\f\v",
    "[:blank:]": r" \t",
    "[:punct:]": r"!-/:-@\[-`{-~",
    r"\z": r"\Z",
    r"\<": r"\b(?=\w)",
    r"\>": r"\b(?<=\w)",
    "(?<": "(?P<",
}
_TOKENS = re.compile(r"\\.|\[:\w+:\]|\(\?<(?![=!])")


def is_binary(opening: bytes) -> bool:
    return b"\0" in opening and not opening.startswith(_UTF16_MARKS)


def _lines(path: str) -> Iterator[str]:
    with suppress(OSError), open(path, "rb") as file:
        opening = file.read(SNIFFED_BYTES)
        if is_binary(opening):
            return
        file.seek(0)
        encoding = "utf-16" if opening.startswith(_UTF16_MARKS) else "utf-8-sig"
        for line in io.TextIOWrapper(file, encoding, errors="replace", newline="\n"):
            yield line.removesuffix("\n").removesuffix("\r")


def _matching_lines(path: str, regex: re.Pattern[str], context: int) -> Iterator[str]:
    before: deque[str] = deque(maxlen=context)
    shown_until = 0
    for number, line in enumerate(_lines(path), 1):
        if found := regex.search(line):
            yield from before
            before.clear()
            yield f"{number}:{len(line[: found.start()].encode()) + 1}:{line[:MAX_COLUMNS]}"
            shown_until = number + context
        elif number <= shown_until:
            yield f"{number}-{line[:MAX_COLUMNS]}"
        elif context:
            before.append(f"{number}-{line[:MAX_COLUMNS]}")


def _compile(pattern: str, ignore_case: bool) -> re.Pattern[str]:
    warnings.simplefilter("ignore")
    try:
        return re.compile(_TOKENS.sub(lambda token: _SPELLINGS.get(token[0], token[0]), pattern), re.I * ignore_case)
    except (re.error, RecursionError, OverflowError) as error:
        print(f"{BAD_PATTERN}: {error}", file=sys.stderr)
        sys.exit(2)


def main() -> None:
    query, files, out = json.loads(sys.argv[1]), sys.argv[2:], sys.stdout.buffer
    regex = None if query["pattern"] is None else _compile(query["pattern"], query["ignore_case"])
    if regex and files:
        for path in files:
            for line in _matching_lines(path, regex, query["context"]):
                out.write(os.fsencode(path) + b"\0" + line.encode() + b"\n")
        return
    for path in walk_files(Path.cwd()):
        if regex is None or any(map(regex.search, _lines(path))):
            out.write(os.fsencode(f"./{path}") + b"\0")
