"""Finds the text that an edit means: exactly, or failing that, with other indentation or trailing space."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise

from acp_agent.workspace.text.diffs import counterparts
from acp_agent.workspace.text.document import Splice

MAX_SHOWN_MATCHES = 5
MAX_SHOWN_LINES = 20
MAX_SHOWN_WIDTH = 200
_TAB_WIDTH = 4


class Mismatch(Exception):
    """The text occurs nowhere, or more than once. The message quotes the file."""


def find_replacements(text: str, old: str, new: str, *, replace_all: bool = False) -> list[Splice]:
    found = _occurrences(text, old, step=len(old) if replace_all else 1)
    starts = list(found if replace_all else islice(found, MAX_SHOWN_MATCHES + 1))
    if len(starts) == 1 or (starts and replace_all):
        return [Splice(start, start + len(old), new) for start in starts]
    lines = text.split("\n")
    if starts:
        places = quote_matches(lines, [text.count("\n", 0, start) for start in starts])
        raise Mismatch(f"old_text has several matches. Add lines around it, or set replace_all.\n{places}")
    return [_loose_replacement(text, lines, old, new)]


def find_lines(lines: Sequence[str], wanted: Sequence[str], *, loosely: bool = False) -> list[int]:
    """Where the wanted lines start, by index."""
    if loosely:
        lines, wanted = ([line.strip(" \t") for line in part] for part in (lines, wanted))
    haystack, needle = ("\n".join(["", *part, ""]) for part in (lines, wanted))
    found: list[int] = []
    line = position = 0
    for start in _occurrences(haystack, needle, step=1):
        line, position = line + haystack.count("\n", position, start), start
        found.append(line)
    return found


def quote_matches(lines: Sequence[str], starts: Sequence[int]) -> str:
    shown = [_quote(lines, start - 1, start + 2) for start in dict.fromkeys(starts[:MAX_SHOWN_MATCHES])]
    return "\n--\n".join(shown) + ("\n--\nand more" if len(starts) > MAX_SHOWN_MATCHES else "")


def quote_closest(lines: Sequence[str], wanted: Sequence[str]) -> str:
    """Quote the part of the file that is most like the wanted lines."""
    indexes = {line.strip(): index for index, line in enumerate(wanted) if any(map(str.isalnum, line))}
    keys = [line.strip() for line in lines]
    votes = Counter(at - indexes[key] for at, key in enumerate(keys) if key in indexes)
    if not votes and indexes:
        longest, starts = max(indexes, key=len), {at: key[:MAX_SHOWN_WIDTH] for at, key in enumerate(keys)}
        if (similar := most_similar(longest[:MAX_SHOWN_WIDTH], starts, 40)) is not None:
            votes[similar - indexes[longest]] = 1
    if not votes:
        return "Nothing in the file is like it. Read the file again."
    start = votes.most_common(1)[0][0]
    differing = (n for n, line in enumerate(wanted) if keys[max(0, start + n) : start + n + 1] != [line.strip()])
    skipped = max(0, next(differing, 0) - MAX_SHOWN_LINES // 2)
    end = start + min(len(wanted), skipped + MAX_SHOWN_LINES)
    return f"The closest text is:\n{_quote(lines, start + skipped - 1, end + 1)}"


def most_similar(text: str, choices: Mapping[int, str], least_percent: int) -> int | None:
    from rapidfuzz import fuzz, process  # slow to import

    match = process.extractOne(text, choices, scorer=fuzz.ratio, score_cutoff=least_percent)
    return match[2] if match else None


def _loose_replacement(text: str, lines: list[str], old: str, new: str) -> Splice:
    wanted = old.removesuffix("\n").split("\n")
    starts = find_lines(lines, wanted, loosely=True) if old.strip() else []
    if not starts:
        hint = " new_text is there already." if new.strip() and new not in old and new in text else ""
        raise Mismatch(f"old_text was not found.{hint} {quote_closest(lines, wanted)}")
    if len(starts) > 1:
        problem = "old_text has no exact match, and several that differ in white space. Copy one exactly."
        raise Mismatch(f"{problem}\n{quote_matches(lines, starts)}")
    first = starts[0]
    start, end = (sum(len(line) + 1 for line in lines[:at]) for at in (first, first + len(wanted)))
    replacement = "\n".join(reindent(lines, first, wanted, new.split("\n")))
    if not old.endswith("\n"):
        return Splice(start, end - 1, replacement)
    if end > len(text):  # the file has no last newline, and gets none
        return Splice(start, end - 1, replacement.removesuffix("\n"))
    return Splice(start, end, replacement)


def _occurrences(text: str, part: str, *, step: int) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + step)


def _quote(lines: Sequence[str], start: int, end: int) -> str:
    numbers = range(max(0, start), min(end, len(lines) - (lines[-1:] == [""])))
    return "\n".join(f"{n + 1}\t{lines[n][:MAX_SHOWN_WIDTH]}{'…' * (len(lines[n]) > MAX_SHOWN_WIDTH)}" for n in numbers)


def reindent(lines: Sequence[str], start: int, old: Sequence[str], new: Sequence[str]) -> list[str]:
    """`old` is the model's version of the file's lines from `start`. Return `new` in the file's indentation.

    A line that the model left as it was stays exactly as the file has it.
    """
    real = lines[start : start + len(old)]
    known = {_indent(a): _indent(b) for a, b in zip(old, real, strict=True) if a.strip()} or {"": ""}
    file_step = _step(real) or _step(lines) or next(filter(None, known.values()), "")[:1].strip(" ")
    model_step = _step(old) or _step(new) or file_step or " " * _TAB_WIDTH

    def in_file(indent: str) -> str:
        """An indent that no matched line has is worked out from the nearest one."""
        if indent in known:
            return known[indent]
        if all(model == file for model, file in known.items()) and indent[:1] in (file_step[:1], ""):
            return indent  # only trailing space differed
        nearest = min(known, key=lambda each: abs(_width(each) - _width(indent)))
        levels, rest = divmod(_width(indent) - _width(nearest), _width(model_step))
        base, step = known[nearest], file_step or model_step
        whole = base + step * levels if levels >= 0 else base[: max(0, len(base) + levels * len(step))]
        return whole + " " * rest

    def translated(line: str, at: int) -> str:
        if line.rstrip(" \t") == old[at].rstrip(" \t"):
            return real[at]
        is_level = old[at].strip() and _indent(old[at]) == _indent(line)
        indent = _indent(real[at]) if is_level else in_file(_indent(line))
        return indent + line.lstrip(" \t") if line.strip() else ""

    places = counterparts(*([line.rstrip(" \t") for line in side] for side in (old, new)))
    return list(map(translated, new, places))


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _width(indent: str) -> int:
    return len(indent.expandtabs(_TAB_WIDTH))


def _step(lines: Sequence[str]) -> str:
    """The most common indentation step in these lines, or "" if there is none."""
    indents = [_indent(line) for line in lines if line.strip()]
    steps = Counter(b[len(a) :] for a, b in pairwise(indents) if len(b) > len(a) and b.startswith(a))
    return min(steps, key=lambda step: (-steps[step], len(step)), default="")
