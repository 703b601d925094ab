"""Guesses, erring towards more, the files that a line passes on unnamed: by a copy, an archive, a loop or `-exec`."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile
from pathlib import Path

from acp_agent.commands.parser import SimpleCommand
from acp_agent.commands.programs import possible_paths, reading_of, row_of, written_paths
from acp_agent.commands.words import Words, read_word
from acp_agent.commands.wrappers import MAX_WRAPPER_WORDS, hides_program
from acp_agent.workspace.roots import native_path

_HERE = re.compile(r"^\$(PWD|\{PWD\}|\(pwd\))")
_NAME_GLOB = re.compile(r"(?<!-not )(?<!! )(?:-name|ls-files) ([^-\s/]\S*)")
_OTHER_NAMES_TOO = re.compile(r"-prune|-or? (?!-name)|(!|-not) \(|ls-files (?!\*\S+$)")
_PRUNED = re.compile(r"-(path|name) \S+ -prune -o ")
_IGNORED_TOO = re.compile(r" -\w*[Igou]| --(no-|others|ignored|unrestricted|i?glob)")
_TAKES_NAMES = re.compile(r"\b(xargs|parallel|read|readarray|mapfile|tee)\b")  # from a pipe
_PACKS = re.compile(r"tar (\w*[cru]|(.* )?(-\w*[cru]|--(create|append|update)))")


def indirect_reads(line: str, starts: Mapping[SimpleCommand, Collection[Path]]) -> Iterator[tuple[Path, Words, bool]]:
    """Each place, the globs for the names that count in it, and whether ignored files do. Raises UncheckableError."""
    listed: list[tuple[Path, Words, bool]] = []  # these count only if a program is given files that are not yet known
    given_in = set[Path]()  # the folders where one is
    for command, folder in ((command, folder) for command, folders in starts.items() for folder in folders):
        argv = tuple(text for word in command.words for text in word.expand(folder))
        row, text = row_of(argv), _PRUNED.sub("", " ".join(argv))
        if row.lists and ((command.then == "|" and _TAKES_NAMES.search(line)) or command.substituted or row.wraps):
            paths = [*takewhile(lambda word: word[:1] not in "-(!", argv[1:])] if row.lists == "operands" else []
            globs = () if _OTHER_NAMES_TOO.search(text) else tuple(_NAME_GLOB.findall(text))
            has_ignored = row.lists == "operands" or bool(_IGNORED_TOO.search(text))
            listed += [(folder / native_path(path), globs, has_ignored) for path in paths or ["."]]
        if (row.language == "shell" and hides_program(command)) or (text[:1] == "$" and f"{text[1:]}=" in line):
            yield folder, (), True  # it runs a whole line that a variable holds
        fed = argv if "{}" in argv else (*argv, "{}")
        commands = [fed[at:] for at in range(1, len(argv))[:MAX_WRAPPER_WORDS]] if row.feeds else [argv]
        for files, is_recursive in map(_passed_on, commands):
            if re.search(r"[$`]|\{\}", " ".join(files)):
                given_in.add(folder)
            if is_recursive:
                yield from ((folder / native_path(_HERE.sub(".", file)), (), True) for file in files)
    yield from listed if given_in else ()
    for word in {
        read_word(word) for values in re.findall(r"\bfor \w+ in ([^;\n$`]+)", line) for word in values.split()
    }:
        yield from ((folder / native_path(path), (), True) for folder in given_in for path in word.expand(folder))


def _passed_on(argv: Words) -> tuple[Words, bool]:
    """The operands whose text it prints or copies, and whether that includes all that is in a folder."""
    if reading := reading_of(argv):  # a search is judged exactly elsewhere, unless a variable names its folder
        return reading.reads, bool(reading.search) and any(map(_HERE.match, reading.reads))
    row = row_of(argv)
    is_in_place = row.writes == "in-place" and written_paths(argv)
    if not row.passes_on or is_in_place or (argv[0] == "tar" and not _PACKS.match(" ".join(argv))):
        return (), False
    files = tuple(word for word in possible_paths(argv) if not word.startswith("-"))
    ends_in_target = row.writes == "last" and not any(re.match(r"-\w*t$|--target", word) for word in argv)
    if ends_in_target or re.fullmatch(r"tar .* -C \S+ \.", " ".join(argv)):  # that dot is the folder before it
        files = files[:-1]
    return files or (".",) * bool(row.script_options), row.passes_on == "folders"
