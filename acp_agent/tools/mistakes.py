"""Catches a model's mistakes in changing a file. Everything here blocks.

It may break the syntax, replace lines that it has not seen, or write text that it did not mean as part of the file: a
placeholder for code, or what `read` adds to a page. Real files can look like either, so both are judged against the
text that they replace, and not by their looks alone.
"""

import ast
import json
import re
import sys
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path, PurePath

from acp_agent.loop.messages import AssistantMessage, Message, Text, ToolMessage, UserMessage
from acp_agent.prompts import prompt
from acp_agent.tools.read import CUT_REMARK, FOOTER, NUMBERED_LINE
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.text.diffs import changed_blocks

MAX_PLACEHOLDER_LENGTH = 200
# The parsers hold the interpreter lock, so a larger file would stall every session.
MAX_PARSED_CHARACTERS = 300_000
MAX_JSON_CHARACTERS = 8_000_000

_FILE_NAME = "<edited file>"
_PYTHON = "Python {}.{}".format(*sys.version_info)  # the project's own Python may accept more
warnings.filterwarnings("ignore", module=_FILE_NAME)  # such as for an invalid escape in the user's code
_PARSERS: dict[str, tuple[str, Callable[[str], object]]] = {
    ".json": ("JSON", json.loads),
    ".ipynb": ("JSON", json.loads),
    ".toml": ("TOML", tomllib.loads),
    ".py": (_PYTHON, partial(ast.parse, filename=_FILE_NAME)),
    ".pyi": (_PYTHON, partial(ast.parse, filename=_FILE_NAME)),
}

_COMMENT_START = r"(?://+|#+|/\*+|<!--|--|;+|%+|\(\*|\{[-#])"
_BARE_ASIDE = r"…|\.\.\. (?:.*\.\.\.\s*$|\(?(?:the )?(?:rest of|remaining \w|existing \w))"  # not a doctest's `... `
_COMMENT = re.compile(
    rf"(?:^\s*(?:\*|'{{3}}|\"{{3}}|[\[(<]|(?={_BARE_ASIDE}))|(?:^|(?<=[\s{{(\[])){_COMMENT_START})\s*(.*)"
)
_COMMENT_END = re.compile(r"""(?:\*/|-->|\*\)|[-#]\}|"{3}|'{3})[\s}\]);,]*$""")
_IS_COMMENT = re.compile(rf"\s*(?:{_COMMENT_START}(?!include|define|if|endif|pragma|\[)|\*\s)")
_ELLIPSIS = re.compile(r"^\W*(?:\.\.\.|…)|(?:\.\.\.|…)\W*$")
# In any language: an ellipsis alone, on both sides of a remark, or in front of one that is not in English.
_ELIDED = re.compile(r"[\[(]?(?:\.\.\.|…)(?:[\])]|.*(?:\.\.\.|…)|.*[^\x00-\x7f].*)?")
_EARLIER = r"(?:rest|remainder|remaining|existing|previous|original|other|same|unchanged|unmodified)"
_UNCHANGED = (
    r"(?:unchanged|unmodified|untouched|identical|the\ same|omitted|elided|truncated|for\ brevity"
    r"|as\ (?:before|is|above|it\ (?:is|was)|they\ (?:are|were)|in\ the\ original))"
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
        | (?:(?:{_EARLIER}|everything\ (?:else|below|above)|\w+\ (?:to|through)\ \w+|{_CODE})
          \W+(?:\w+\W+){{0,7}})?{_UNCHANGED}(?:\ \w+){{0,3}}
        | same\ as\ (?:before|above|\w+) | no\ changes?(?:\ \w+){{0,3}} | nothing\ else\ change[sd] | snip | etc
        | and\ so\ on
        | (?:keep|continue\ with)\ (?:the\ |all\ )*{_EARLIER}\ (?:\w+\ ){{0,2}}{_CODE}
          (?:\ (?:from|of)\ the\ original.*)?
        | \w{{0,12}}(?:不变|不變|省略)\w{{0,4}}
    )\W*""",
    re.IGNORECASE | re.VERBOSE,
)
_EXAMPLE = re.compile(r"^[ \t>]*(`{3,}+|~{3,}+).*?(?:\n[ \t>]*\1|\Z)", re.MULTILINE | re.DOTALL)
_EXAMPLE_LINES = 5  # in Markdown, a remark such as "the rest is unchanged" may replace this many
_MARKDOWN_SUFFIXES = (".md", ".mdx", ".mdc", ".markdown")
_TABLE_SUFFIXES = (".tsv", ".tab")
_DATA_SUFFIXES = ("", ".csv", ".txt", ".dat", ".out", ".log", ".golden", ".expected", ".snap", ".bas")
_MENTION = re.compile(r'<mention path="([^\n]*?)"( lines="[^"]*")?[^\n]*>\n(.*)\n</mention>', re.DOTALL)


class SeenText:
    """The lines that the model believes one file to have, worked out from the messages in its context.

    Nothing is stored, so the answer is also right after a reload, a compaction or a rewind, and for a sub-agent.
    """

    def __init__(self, real: Path, messages: Sequence[Message], mask: Callable[[str], str]) -> None:
        self.lines: dict[int, str] = {}  # by index; a long line may be known only in part
        is_this_file = cache(lambda path: real_path(Path(path)) == real)
        # The model wrote its latest calls before it saw any result that follows them.
        latest = max((at for at, each in enumerate(messages) if isinstance(each, AssistantMessage)), default=0)
        for at, message in enumerate(messages):
            for path, text, column in _shown(message) if at < latest else ():
                if is_this_file(path):
                    self._add_page(mask(text), column)
            changes = message.result.changes if isinstance(message, ToolMessage) else ()
            for change in (each for each in changes if is_this_file(each.path)):
                if change.old is None and any(each.new is None for each in changes):
                    self.lines = {}  # it may have been moved here unread
                else:
                    self._add_change(mask(change.old or ""), mask(change.new or ""))

    def is_outdated(self, text: str) -> bool:
        """Whether the model believes something of the file that is no longer so."""
        lines = _lines(text)
        return any(at >= len(lines) or not lines[at].startswith(known) for at, known in self.lines.items())

    def first_gap(self, text: str) -> range | None:
        """The first lines in a row, by index, that the model has not seen in full."""
        unseen = {at for at, line in enumerate(_lines(text)) if self.lines.get(at) != line}
        return range(min(unseen), min(at + 1 for at in unseen if at + 1 not in unseen)) if unseen else None

    def _add_page(self, page: str, column: int) -> None:
        last = None
        for row in page.split("\n"):
            if not (numbered := NUMBERED_LINE.fullmatch(row)):
                last = None if FOOTER.fullmatch(row) else last
                break
            last, (text, is_cut) = int(numbered[1]) - 1, CUT_REMARK.subn("", numbered[2].rstrip("\r"))
            known = self.lines.get(last, "")
            if len(known) >= column - 1 and not (is_cut and known.startswith(text, column - 1)):
                self.lines[last] = known[: column - 1] + text
        if last is not None:  # the page reached the end of the file
            self.lines = {at: line for at, line in self.lines.items() if at <= last}

    def _add_change(self, old: str, new: str) -> None:
        """The model knows the lines that it wrote, unless they replace ones that it had not seen."""
        before, after = _lines(old), _lines(new)
        if not old:
            self.lines = dict(enumerate(after))
        elif self.is_outdated(old):
            self.lines = {}
        elif self.lines:
            is_known = [self.lines.get(at) == line for at, line in enumerate(before)]
            for block in reversed(changed_blocks(old, new)):
                span = slice(block.old_start, block.old_end)
                is_known[span] = [all(is_known[span])] * len(block.new)
            self.lines = {at: line for at, line in enumerate(after) if is_known[at]}


def _shown(message: Message) -> Iterator[tuple[str, str, int]]:
    """The pages in a message: each one's file, its numbered lines, and the column at which they start."""
    match message:
        case ToolMessage(name="read", proposal=proposal) if proposal and not message.result.is_error:
            for location in proposal.locations[:1]:
                column = message.arguments.get("column")
                yield location.path, message.result.text, max(1, column) if isinstance(column, int) else 1
        case UserMessage(content=content):
            mentions = (_MENTION.fullmatch(block.text) for block in content if isinstance(block, Text))
            for path, selection, body in (mention.groups() for mention in mentions if mention):
                if not selection and not NUMBERED_LINE.match(body):  # the editor sent the text itself
                    body = "\n".join(f"{at}\t{line}" for at, line in enumerate(body.split("\n"), start=1))
                yield path, body, 1


def _lines(text: str) -> list[str]:
    return [line.rstrip("\r") for line in text.removesuffix("\n").split("\n")] if text else []


def find_stray_text(name: str, old: str, new: str, messages: Sequence[Message] = ()) -> str | None:
    """Why `new` must not replace `old`, in words for the model. `messages` are those in its context."""
    old_lines, new_lines = old.split("\n"), new.split("\n")
    existing = set(old_lines)
    added = {at: line for at, line in enumerate(new_lines) if line not in existing}
    for line in added.values():
        if remark := FOOTER.fullmatch(line.strip()) or ("…" in line and CUT_REMARK.search(line)):
            return f"`{remark[0]}` is a remark of `read`, not part of the file. Read what it left out, or use `edit`."
    if _has_line_numbers(name, old_lines, added, messages):
        return "the text has the line numbers of `read`. Leave them out; if they are meant, add them with a command."
    examples = _EXAMPLE.finditer(new) if PurePath(name).suffix.lower() in _MARKDOWN_SUFFIXES else ()
    return _find_placeholder(old_lines, new_lines, {line for each in examples for line in each[0].split("\n")})


def _has_line_numbers(name: str, old_lines: Sequence[str], added: dict[int, str], messages: Sequence[Message]) -> bool:
    numbered = {at: match for at, line in added.items() if (match := NUMBERED_LINE.fullmatch(line))}
    if not numbered:
        return False
    suffix, own_lines = PurePath(name).suffix.lower(), set(old_lines)
    is_data = suffix in _TABLE_SUFFIXES + _DATA_SUFFIXES
    rows = [(at, int(match[1]), match[2]) for at, match in numbered.items()]
    # In a data file the number must also be the line's, since it may be a new column of ids.
    are_own = [
        text in own_lines and (not is_data or number == at + 1 or old_lines[number - 1 : number] == [text])
        for at, number, text in rows
        if text.strip()
    ]
    if _mostly(are_own):
        return True
    if any(map(NUMBERED_LINE.fullmatch, old_lines)):
        return False
    shown = {row for message in messages for _, page, _ in _shown(message) for row in page.split("\n")}
    if rows[1:] and _mostly([match[0] in shown for match in numbered.values()]):
        return True  # copied from a read of another file
    counts_lines = rows[0][1] == rows[0][0] + 1 and all(b[1] - a[1] in (0, 1) for a, b in pairwise(rows))
    is_table = suffix in _TABLE_SUFFIXES or (is_data and ("\t" in old_lines[0] or not any(old_lines)))
    return counts_lines and not is_table


def _mostly(verdicts: Sequence[bool]) -> bool:
    return 2 * sum(verdicts) > len(verdicts)


def _find_placeholder(old_lines: Sequence[str], new_lines: Sequence[str], examples: Container[str]) -> str | None:
    if not any(map(_comment_in, Counter(new_lines) - Counter(old_lines))):
        return None  # which spares most edits the diff
    for block in changed_blocks(_significant(old_lines), _significant(new_lines)):
        # One or two comment lines may just have been reworded.
        lost = len(block.old) if len(block.old) > 2 else _count_code(block.old)
        is_shorter = lost > _count_code(block.new)
        for line in block.new if lost else ():
            comment = _comment_in(line)
            if line.rstrip("\n") in examples and (lost <= _EXAMPLE_LINES or not _HINT.search(line)):
                continue  # examples leave code out on purpose
            if comment and _is_placeholder(comment, is_shorter) and comment not in map(_comment_in, block.old):
                return prompt("tools/placeholder", line=line.strip(), lines=f"{lost} line{'s' * (lost > 1)}")
    return None


def _count_code(lines: Sequence[str]) -> int:
    return sum(not _IS_COMMENT.match(line) for line in lines)


def _significant(lines: Sequence[str]) -> str:
    """Without blank lines and lone brackets, which match anywhere and would split one change into several."""
    return "".join(f"{line}\n" for line in lines if line.strip(" \t{}()[];,"))


def _comment_in(line: str) -> str | None:
    """The text of the line's comment, or of a line that is an aside in brackets."""
    comment = _COMMENT.search(line) if len(line) <= MAX_PLACEHOLDER_LENGTH and line.strip() != "..." else None
    if comment is None or any(line.count(quote, 0, comment.start()) % 2 for quote in "\"'`"):
        return None
    return _COMMENT_END.sub("", comment[1]).strip()


def _is_placeholder(comment: str, is_shorter: bool) -> bool:
    """A clear case may replace any code. A doubtful one counts only where the code gets shorter."""
    if _ELLIPSIS.search(comment) and _HINT.search(comment) and " " in comment.strip("[](){},; "):
        return True
    return is_shorter and bool(_ELIDED.fullmatch(comment) or _PHRASE.fullmatch(comment))


def new_syntax_error(path: PurePath, old: str | None, new: str | None) -> str | None:
    """The language and the error, if the old text parsed and the new one does not."""
    if path.suffix.lower() not in _PARSERS or old is None or new is None:
        return None
    language, parse = _PARSERS[path.suffix.lower()]
    if max(len(old), len(new)) > (MAX_JSON_CHARACTERS if language == "JSON" else MAX_PARSED_CHARACTERS):
        return None
    error = _syntax_error(parse, new)
    return f"{language}: {error}" if error and not _syntax_error(parse, old) else None


def _syntax_error(parse: Callable[[str], object], text: str) -> str | None:
    try:
        parse(text)
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})"
    except ValueError as error:
        return str(error)
    except (RecursionError, MemoryError):
        return "it is nested too deeply"
    return None
