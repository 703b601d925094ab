"""Finds text that a model did not mean as part of a file: a placeholder for code, or what `read` adds to a page.

Real files can look like either. So both are judged against the text that they replace, not by their looks alone.
"""

import re
from collections.abc import Callable, Container, Sequence
from itertools import pairwise
from pathlib import PurePath

from acp_agent.workspace.files.pages import CUT_REMARK, FOOTER, NUMBERED_LINE
from acp_agent.workspace.text.diffs import Hunk, changed_blocks

MAX_PLACEHOLDER_LENGTH = 200

_COMMENT_START = r"(?://+|#+|/\*+|<!--|--|;+|%+|\(\*|\{[-#])"
_COMMENT = re.compile(rf"(?:^\s*(?:\*|'+|\"{{3}}|[\[(<]|(?=\.\.\.\s|…))|(?:^|(?<=[\s{{(\[])){_COMMENT_START})\s*(.*)")
_COMMENT_END = re.compile(r"""(?:\*/|-->|\*\)|[-#]\}|"{3}|'{3})[\s}\]);,]*$""")
_IS_COMMENT = re.compile(rf"\s*(?:{_COMMENT_START}(?!include|define|if|endif|pragma|\[)|\*\s)")
_ELLIPSIS = re.compile(r"^\W*(?:\.\.\.|…)|(?:\.\.\.|…)\W*$")
_EARLIER = r"(?:rest|remainder|remaining|existing|previous|original|other|same|unchanged|unmodified)"
_UNCHANGED = (
    r"(?:unchanged|unmodified|untouched|the\ same|as\ (?:before|is|above)|omitted|elided|truncated|for\ brevity)"
)
_CODE = (
    r"(?:code|file|implementation|contents?|class(?:es)?|functions?|methods?|module|body|logic|lines|imports|tests|"
    r"components?|cases|fields|props|properties|routes|styles|config\w*|settings|document|script|entries|sections?)"
)
# Next to an ellipsis, one such word is enough.
_HINT = re.compile(rf"\b(?:{_EARLIER}|{_UNCHANGED}|no changes?|more {_CODE}|and so on)\b", re.IGNORECASE)
# Without an ellipsis, the comment must say that and nothing else.
_PHRASE = re.compile(
    rf"""\W*(?:(?:keep|leave|insert|the|all|your)\ )*(?:
          {_EARLIER}\ (?:of\ )?(?:\w+\ ){{0,2}}{_CODE}(?:\ (?:goes|go|continues?|follows?|here|below|above))*
        | (?:(?:{_EARLIER}|everything\ else|{_CODE})\W+(?:\w+\W+){{0,7}})?{_UNCHANGED}(?:\ \w+){{0,3}}
        | same\ as\ (?:before|above|\w+) | no\ changes?(?:\ \w+){{0,3}}
    )\W*""",
    re.IGNORECASE | re.VERBOSE,
)
_DATA_SUFFIXES = ("", ".csv", ".txt", ".dat", ".out", ".log", ".golden", ".expected", ".snap", ".bas")


def find_stray_text(name: str, old: str, new: str, shown: Callable[[], Container[str]] = tuple) -> str | None:
    """Why `new` must not replace `old`, in words for the model. `shown` gives the lines that `read` has returned."""
    old_lines, new_lines = old.split("\n"), new.split("\n")
    existing = set(old_lines)
    added = {at: line for at, line in enumerate(new_lines) if line not in existing}
    for line in added.values():
        if remark := FOOTER.fullmatch(line.strip()) or ("…" in line and CUT_REMARK.search(line)):
            return f"`{remark[0]}` is a remark of `read`, not part of the file. Read what it left out, or use `edit`."
    if _has_line_numbers(name, old_lines, added, shown):
        return "the text has the line numbers of `read`. Leave them out; if they are meant, add them with a command."
    return _find_placeholder(old_lines, new_lines)


def _has_line_numbers(
    name: str, old_lines: Sequence[str], added: dict[int, str], shown: Callable[[], Container[str]]
) -> bool:
    numbered = {at: match for at, line in added.items() if (match := NUMBERED_LINE.fullmatch(line))}
    if not numbered:
        return False

    def is_mostly_in(texts: Sequence[str], known: Container[str]) -> bool:
        return 2 * sum(text in known for text in texts) > len(texts)

    if is_mostly_in([match[2] for match in numbered.values() if match[2].strip()], set(old_lines)):
        return True  # the file's own lines, with a number in front
    if any(map(NUMBERED_LINE.fullmatch, old_lines)):
        return False
    if len(numbered) > 1 and is_mostly_in([match[0] for match in numbered.values()], shown()):
        return True  # copied from a read of another file
    numbers = [(at + 1, int(match[1])) for at, match in numbered.items()]
    in_step = numbers[0][0] == numbers[0][1] and all(b[1] - a[1] in (0, 1) for a, b in pairwise(numbers))
    suffix, had_text = PurePath(name).suffix.lower(), any(map(str.strip, old_lines))
    is_table = suffix in (".tsv", ".tab") or (suffix in _DATA_SUFFIXES and (not had_text or "\t" in old_lines[0]))
    return in_step and not is_table


def _find_placeholder(old_lines: Sequence[str], new_lines: Sequence[str]) -> str | None:
    for block in changed_blocks(_significant(old_lines), _significant(new_lines)):
        if lost := sum(not _IS_COMMENT.match(line) for line in block.old):
            for line in block.new:
                if _is_placeholder(line, block, lost):
                    return (
                        f"`{line.strip()}` looks like a placeholder, and would replace {lost} "
                        f"line{'s' * (lost > 1)} of code. Give that code in full, or `edit` only the lines that "
                        "change. If you do mean to delete it, add the comment in a separate call."
                    )
    return None


def _significant(lines: Sequence[str]) -> str:
    """Without blank lines and lone brackets, which match anywhere and would split one change into several."""
    return "".join(f"{line}\n" for line in lines if line.strip(" \t{}()[];,"))


def _is_placeholder(line: str, block: Hunk, lost: int) -> bool:
    comment = _COMMENT.search(line) if len(line) <= MAX_PLACEHOLDER_LENGTH else None
    if comment is None or any(line.count(quote, 0, comment.start()) % 2 for quote in "\"'`"):
        return False
    if line.strip() == "..." or any(comment[0].strip() in each for each in block.old):
        return False  # Python's own `...`, or a comment that was there already
    text = _COMMENT_END.sub("", comment[1]).strip()
    if _ELLIPSIS.search(text) and _HINT.search(text) and " " in text.strip("[](){},; "):
        return True
    is_shorter = lost > sum(not _IS_COMMENT.match(each) for each in block.new)
    return is_shorter and (text in ("...", "…") or _PHRASE.fullmatch(text) is not None)
