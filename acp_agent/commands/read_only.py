"""What a read-only program reads. Each reader gets the arguments, with globs expanded.

It knows every option that the program may have, and answers None for any other, so that the command asks.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias


class RecursiveSearch(NamedTuple):
    """How a program reads all the files in the folders that it is given, and which it skips."""

    follows_links: bool = False
    only_files: tuple[str, ...] = ()  # globs; none means all
    skipped_folders: tuple[str, ...] = ()
    skips_hidden: bool = False  # also skips what git ignores


class Reading(NamedTuple):
    lists: tuple[str, ...] = ()  # paths of which it shows only names and sizes
    reads: tuple[str, ...] = ()
    search: RecursiveSearch | None = None
    git_folder: str | None = None  # where git starts to look for its repository
    git_words: tuple[str, ...] = ()  # from the subcommand on, if it can print the text of files


class _ParsedArguments(NamedTuple):
    operands: list[str]
    options: list[tuple[str, str]]
    late: list[str]  # options after an operand, which BSD programs treat as files

    @property
    def paths(self) -> tuple[str, ...]:
        return (*self.operands, *self.late)

    def values(self, *names: str) -> tuple[str, ...]:
        return tuple(value for name, value in self.options if name in names)


class Syntax(NamedTuple):
    flags: str = ""  # letters
    valued: str = ""  # letters that take a value
    long: str = ""  # names; one that ends in "=" takes a value, and the others may have one attached

    def without_paths(self, words: Sequence[str]) -> Reading | None:
        return Reading() if self.parse(words) else None

    def lists(self, words: Sequence[str]) -> Reading | None:
        return Reading(lists=arguments.paths) if (arguments := self.parse(words)) else None

    def reads(self, words: Sequence[str]) -> Reading | None:
        return Reading(reads=arguments.paths) if (arguments := self.parse(words)) else None

    def parse(self, words: Sequence[str]) -> _ParsedArguments | None:
        parsed, rest = _ParsedArguments([], [], []), iter(words)
        for word in rest:
            if word == "--":
                parsed.operands.extend(rest)
            elif word == "-" or not word.startswith("-"):
                parsed.operands.append(word)
            elif (options := self.split(word)) is None:
                return None
            else:
                parsed.options.extend((name, next(rest, "") if value is None else value) for name, value in options)
                if parsed.operands:
                    parsed.late.extend([word, parsed.options[-1][1]] if options[-1][1] is None else [word])
        return parsed

    def split(self, word: str) -> list[tuple[str, str | None]] | None:
        """The options in one word, if all are known. A value of None is in the next word."""
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if f"{name}=" in self.long.split():
                return [(name, value if equals else None)]
            return [(name, value)] if name in self.long.split() else None
        options: list[tuple[str, str | None]] = []
        for end, letter in enumerate(word[1:], 2):
            if letter in self.valued:
                return [*options, (letter, word[end:] or None)]
            if letter not in self.flags:
                return None
            options.append((letter, ""))
        return options


Reader: TypeAlias = Callable[[Sequence[str]], Reading | None]

DIGITS = "0123456789"
GREP = Syntax(
    DIGITS + "EFHILPRachilnoqrsvwx",
    "ABCem",
    "color count extended-regexp files-with-matches fixed-strings ignore-case invert-match line-number only-matching "
    "recursive word-regexp include= exclude= exclude-dir= max-count= regexp=",
)
RG = Syntax(
    "FHINPSUcilnoqsvwx",
    "ABCMTegmt",
    "count files files-with-matches fixed-strings hidden ignore-case line-number multiline no-heading only-matching "
    "smart-case word-regexp color= context= glob= max-count= max-depth= regexp= type=",
)
# The usual types, with the files that they have in ripgrep 13 to 15. Any other may stand for any file.
_RG_TYPES = {
    "py": "*.py *.pyi", "js": "*.js *.jsx *.cjs *.mjs *.vue", "ts": "*.ts *.tsx *.cts *.mts", "go": "*.go",
    "rust": "*.rs", "java": "*.java *.jsp *.jspx *.properties",
}  # fmt: skip
_FIND_FLAGS = "( ) ! -not -a -and -o -or -print -print0 -prune -empty -ls"
_FIND_TESTS = "-name -iname -path -ipath -regex -iregex -type -maxdepth -mindepth -size -mtime -mmin -perm -printf"
_SED_ADDRESS = r"(?:\+?\d+|\$|/(?:[^/\\\[\n]|\\.|\[[^]/\\\[\n]+\])+/)"
_SED_PRINTS_LINES = re.compile(rf"(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?p;? ?)+")
_DATE = Syntax("IRu", "d", "date= iso-8601 rfc-3339= utc")
_JQ = Syntax("CMRSacejnrs", "", "compact-output exit-status null-input raw-output slurp sort-keys tab indent=")
JQ_READS_MORE = re.compile(r"(?<![\w.])(?:env|ENV|import|include|modulemeta)\b")  # variables, or other files
# Not `-v` or `-R`: bash evaluates an array index in their operand, which can run a command.
_TEST_OF_FILE = re.compile(r"-[bcdefghkLprsSuwx]")
_TEST_OF_TEXT = re.compile(r"-(?:[anoz]|eq|ne|lt|le|gt|ge)")


def command(words: Sequence[str]) -> Reading | None:
    return Reading() if list(words[:1]) in (["-v"], ["-V"]) else None


def set_options(words: Sequence[str]) -> Reading | None:
    """Other options, such as `-f`, `-k` and `-a`, change what the commands after them mean."""
    is_safe = re.fullmatch(r"(?:[-+][eux]+ |[-+][eux]*o (?:pipefail|errexit|nounset|xtrace) )+", " ".join([*words, ""]))
    return Reading() if is_safe else None


def printf(words: Sequence[str]) -> Reading | None:
    """With `-v` or `%n` it assigns to a variable, and zsh evaluates what `%d` is given."""
    return Reading() if words and not re.search(r"^-|%(?!s)", words[0]) else None


def syntax_check(words: Sequence[str]) -> Reading | None:
    is_check = len(words) == 2 and words[0] == "-n" and not words[1].startswith(("-", "+"))
    return Reading(reads=(words[1],)) if is_check else None


def cd(words: Sequence[str]) -> Reading | None:
    return Reading(lists=tuple(words)) if len(words) == 1 and not words[0].startswith(("-", "+")) else None


def uniq(words: Sequence[str]) -> Reading | None:
    reading = Syntax("cdiu").reads(words)
    return reading if reading and len(reading.reads) < 2 else None  # a second operand is the output file


def sed(words: Sequence[str]) -> Reading | None:
    only_prints = len(words) > 1 and words[0] == "-n" and _SED_PRINTS_LINES.fullmatch(words[1])
    files = tuple(words[2:])
    return Reading(reads=files) if only_prints and not any(file.startswith("-") for file in files) else None


def date(words: Sequence[str]) -> Reading | None:
    arguments = _DATE.parse([word for word in words if not re.fullmatch(r"-I\w+", word)])
    # An operand that is no format sets the clock.
    return Reading() if arguments and all(word.startswith("+") for word in arguments.operands) else None


def jq(words: Sequence[str]) -> Reading | None:
    rest = list(words)
    while (at := next((at for at, word in enumerate(rest) if word in ("--arg", "--argjson")), None)) is not None:
        del rest[at : at + 3]
    if (arguments := _JQ.parse(rest)) is None or any(map(JQ_READS_MORE.search, arguments.operands[:1])):
        return None
    return Reading(reads=tuple(arguments.operands[1:]))


def test(words: Sequence[str]) -> Reading | None:
    if not all(_TEST_OF_FILE.fullmatch(word) or _TEST_OF_TEXT.fullmatch(word) for word in words if word[:1] == "-"):
        return None
    return Reading(lists=tuple(path for before, path in pairwise(words) if _TEST_OF_FILE.fullmatch(before)))


def diff(words: Sequence[str]) -> Reading | None:
    reading = Syntax("BNabiqrsuwy", "U", "brief color recursive unified").reads(words)
    return reading and reading._replace(search=RecursiveSearch(follows_links=True))


def _searched(arguments: _ParsedArguments) -> tuple[str, ...]:
    pattern_is_option = arguments.values("e", "regexp", "files")
    return (*(arguments.operands[0 if pattern_is_option else 1 :] or ["."]), *arguments.late)


def grep(words: Sequence[str]) -> Reading | None:
    if (arguments := GREP.parse(words)) is None:
        return None
    # Beside --exclude, grep may also read files that match neither option.
    only = () if arguments.values("exclude") else arguments.values("include")
    search = RecursiveSearch(bool(arguments.values("R")), only, arguments.values("exclude-dir"))
    return Reading(reads=_searched(arguments), search=search if arguments.values("r", "R", "recursive") else None)


def rg(words: Sequence[str]) -> Reading | None:
    if (arguments := RG.parse(words)) is None:
        return None
    paths = _searched(arguments)
    if arguments.values("files"):
        return Reading(lists=paths)
    # A glob or a type makes rg search the hidden files that match it.
    globs = tuple(glob for glob in arguments.values("g", "glob") if not glob.startswith("!"))
    globs += tuple(glob for name in arguments.values("t", "type") for glob in _RG_TYPES.get(name, "*").split())
    extensions_only = all(re.fullmatch(r"\*\.\w+", glob) for glob in globs)
    reaches_hidden = not extensions_only or bool(arguments.values("hidden"))
    only = globs if extensions_only else ()
    return Reading(reads=paths, search=RecursiveSearch(only_files=only, skips_hidden=not reaches_hidden))


def find(words: Sequence[str]) -> Reading | None:
    first_test = next((index for index, word in enumerate(words) if word.startswith(("-", "(", "!"))), len(words))
    expression = iter(words[first_test:])
    for word in expression:
        if word in _FIND_TESTS.split():
            next(expression, None)
        elif word not in _FIND_FLAGS.split():
            return None
    return Reading(lists=tuple(words[:first_test]))
