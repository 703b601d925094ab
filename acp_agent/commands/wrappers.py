"""The commands that a wrapper, a project runner or a shell runs.

Their options are not all known, so there are two answers. `unwrap` gives every command that might run, for rules that
must not be got around. `wrapped_command` gives the likeliest one, for uses where a wrong guess is harmless.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from acp_agent.commands.parser import SimpleCommand, parse
from acp_agent.commands.programs import ITSELF, from_first_operand, reading_of, row_of, split_subcommand
from acp_agent.commands.words import UncheckableError, Words

MAX_NESTING = 5  # shells within shells
MAX_WRAPPER_WORDS = 64  # how far into a wrapper's arguments a command may start

_BEFORE_A_LINE = ("-c", "-S", "--command", "--call")  # as in `env -S 'rm x'`


def without_timeout(command: SimpleCommand) -> SimpleCommand:
    """The command that `timeout DURATION` runs. Any other command is returned as it is."""
    is_timed = len(command.words) > 2 and re.fullmatch(r"g?timeout [\d.]+[smhd]?", " ".join(command.argv[:2]))
    return replace(command, words=command.words[2:]) if is_timed else command


def wrapped_command(argv: Words) -> Words:
    """Empty for a program that wraps none. An interpreter's module or script counts as a program."""
    row = row_of(argv)
    if row.always == "script":
        rest = from_first_operand(argv[1:])
        options = argv[: len(argv) - len(rest)]
        if not rest or {"-c", "-e"}.intersection(options):
            return ()
        return rest if "-m" in options else (f"./{rest[0]}", *rest[1:])
    if reading_of(argv):  # as in `command -v`
        return ()
    if found := split_subcommand(row.wraps, argv):
        return from_first_operand(found[1][row.has_own_operand :])
    markers = {"--", *_BEFORE_A_LINE}.intersection(row.wraps.split(", "))
    return next((argv[index + 1 :] for index, word in enumerate(argv) if word in markers), ())


def innermost(argv: Words) -> Words:
    for _ in range(MAX_NESTING):
        if not (inner := wrapped_command(argv)):
            break
        argv = inner
    return argv


def hides_program(command: SimpleCommand) -> bool:
    """Whether only the shell can tell which program it runs, as in `$TOOL x`, `sudo $TOOL x` or `sh -c "$LINE"`."""
    inner = innermost(command.argv)
    is_wrapped = row_of(command.argv).wraps == ITSELF and inner[0].startswith(("$", "`"))
    is_line = row_of(inner).language == "shell" and re.fullmatch(r"(eval|.* -\w*c) \$\{?\w+\}?", " ".join(inner))
    return is_wrapped or bool(is_line) or not without_timeout(command).words[0].is_literal


def unwrap(commands: Sequence[SimpleCommand], depth: int = 0) -> Iterator[SimpleCommand]:
    """The commands and all that they might run. Raises UncheckableError."""
    if commands and depth > MAX_NESTING:
        raise UncheckableError
    for index, command in enumerate(commands):
        yield command
        last = innermost(command.argv) if len(command.argv) > MAX_WRAPPER_WORDS else ()
        if last and (_starts(last) or len(command.argv) - len(last) >= MAX_WRAPPER_WORDS):
            raise UncheckableError  # its program may stand past the words that are tried
        timed = without_timeout(command)
        inner = [replace(command, words=timed.words[start:]) for start in _starts(timed.argv)]
        inner += [timed] if timed is not command else []
        yield from inner
        feeder = commands[index - 1] if index and commands[index - 1].then == "|" else None
        for text in {text for candidate in (command, *inner) for text in _scripts(candidate, feeder)}:
            yield from unwrap(parse(text).commands, depth + 1)


def _starts(argv: Words) -> Sequence[int]:
    """Where in the words another command may begin."""
    markers = {entry.rpartition(" ")[2] for entry in row_of(argv).wraps.split(", ") if entry}
    if not markers or reading_of(argv):
        return []
    if ITSELF in markers:
        return range(1, min(len(argv), MAX_WRAPPER_WORDS))
    starts = [index + 1 for index, word in enumerate(argv[:-1]) if word in markers][:MAX_WRAPPER_WORDS]
    if starts and not argv[starts[0] - 1].startswith("-"):  # a subcommand, which may have options of its own
        return range(starts[0], min(len(argv), MAX_WRAPPER_WORDS))
    return starts


def _scripts(command: SimpleCommand, feeder: SimpleCommand | None) -> list[str]:
    """The texts that this command may hand to a shell."""
    argv = command.argv
    if row_of(argv).language != "shell":
        if row_of(argv).language or not _starts(argv):
            return []
        # Some wrappers take a whole line as one word, as in `pixi run 'rm x'`.
        inner = wrapped_command(argv)
        given = [word for option, word in pairwise(argv[: len(argv) - len(inner) + 1]) if option in _BEFORE_A_LINE]
        return [text for text in (*given, *inner[:1]) if len(text.split()) > 1]
    sources = (command, feeder) if feeder else (command,)
    texts = [word for source in sources for word in source.argv[1:] if not word.startswith("-")]
    fed = [redirect.target.text for source in sources for redirect in source.redirects if "<<" in redirect.operator]
    return [*texts, " ".join(texts), *fed]
