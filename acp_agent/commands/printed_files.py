"""Finds the files whose text a recursive search or git would print, although the command does not name them.

The user's rules hold for those too. The walk has fixed limits, and git is asked for names only.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from acp_agent.commands import git, read_only
from acp_agent.commands.read_only import Reading, RecursiveSearch
from acp_agent.commands.words import UncheckableError, program_name
from acp_agent.git.repository import repository_root
from acp_agent.git.runner import Git, GitError
from acp_agent.workspace.roots import native_path, real_path
from acp_agent.workspace.search.ignores import seen_by_ripgrep

MAX_SEARCHED_ENTRIES = 20_000
MAX_SEARCHED_IN_PROJECT = 1_000_000  # there, most files are ruled out by their names
_GIT_SECONDS = 5

_WITH_PATCH = re.compile(
    r"-[^-GLSn]*[puU].*|-c|--(patch|unified|word-diff|color-words|check|binary|cc|dd|diff-merges|remerge-diff)([-=].*)?"
)
_WITHOUT_PATCH = re.compile(r"-s|--(raw|stat|numstat|shortstat|name-only|name-status|summary|no-patch|quiet)(=.*)?")
_LAYOUT = re.compile(r"--(check|color|decorate|exit-code|format|graph|oneline|pretty)(=.*)?")
_TAKES_VALUE = re.compile(r"-[^-GLSn]*[GLSn]|--(after|author|before|date|diff-filter|grep|max-count|since|skip|until)")
_OBJECT_ID = re.compile(r"[0-9a-fA-F]{4,64}|.*\^\{(blob|object|tree)?\}")
# For the commands below we do not work out the files, so any file of the repository's history may be printed.
_EXPORTS = (
    "archive", "checkout-index", "difftool", "fast-export", "format-patch", "merge-tree", "range-diff", "request-pull",
    "unpack-file",
)  # fmt: skip
# Options of `diff`, `log` and `show` that git is not asked with, and that add commits or files, or take the next word.
_MAY_ADD_FILES = re.compile(
    r"-[puw]*[cgm][cgmpuw]*|--(walk-reflogs|reflog|branches|tags|remotes|glob|stdin|not|full-diff|full-history|cc|dd|"
    r"diff-merges|remerge-diff|committer|invert-grep)(=.*)?|-[IO]|--(diff-algorithm|encoding|exclude|word-diff-regex)"
)
# The command itself will fail in the same way, and print nothing.
_BAD_ARGUMENTS = re.compile(
    rb"(unknown|bad) revision|not a git repository|any commits yet|invalid object|bad object|does not exist|"
    rb"exists on disk|dubious ownership|no merge base|unable to resolve|no pattern given",
    re.IGNORECASE,
)
_PLAIN_OUTPUT = ("diff.relative=false", "submodule.recurse=false", "color.ui=false")
# For each search: its known options, their reader, and the other options that make it read more files.
_GREP = read_only.GREP, read_only.grep, r"-\w*[dRr]|--(dereference|directories)"
_RG = read_only.RG, read_only.rg, r"-\w*[.Lgtu]|--(follow|iglob|no-ignore|unrestricted)"
_SEARCHES = {"grep": _GREP, "egrep": _GREP, "fgrep": _GREP, "rg": _RG}


class FolderSearch(NamedTuple):
    start: Path  # a real path
    how: RecursiveSearch
    in_project: bool
    left_out: frozenset[str] = frozenset()  # paths

    def walk(self, is_closed: Callable[[Path], object]) -> Iterator[tuple[Path, list[str], list[Path]]]:
        """Each real folder that it reads, with the names of the files and the links that it reads there.

        A link to a folder counts only if it `is_closed`, and is entered otherwise. Raises UncheckableError.
        """
        if os.path.isfile(self.start):
            yield self.start.parent, [self.start.name], []
        folders, seen = [self.start], {self.start}
        entries_left = MAX_SEARCHED_IN_PROJECT if self.in_project else MAX_SEARCHED_ENTRIES
        for folder in folders:  # grows while it is walked
            entries, names, links = [], list[str](), list[Path]()
            with suppress(OSError), os.scandir(folder) as listing:  # the command could not read it either
                entries = list(islice(listing, entries_left + 1))
            if (entries_left := entries_left - len(entries)) < 0:
                raise UncheckableError
            skipped = _skipped_by_ripgrep(folder, entries) if self.how.skips_hidden else set()
            for entry in entries:
                name, is_link = entry.name, entry.is_symlink()
                if (is_link and not self.how.follows_links) or entry.path in self.left_out:
                    continue
                if not (os.path.isdir(entry) if is_link else entry.is_dir()):
                    if _matches_any(name, self.how.only_files) if self.how.only_files else name not in skipped:
                        links.append(folder / name) if is_link else names.append(name)
                elif is_link and is_closed(folder / name):
                    links.append(folder / name)
                elif name in skipped or name in self.how.skipped_folders:
                    continue
                elif (real := real_path(folder / name)) not in seen:
                    folders.append(real)
                    seen.add(real)
            yield folder, names, links


def _skipped_by_ripgrep(folder: Path, entries: Sequence[os.DirEntry[str]]) -> set[str]:
    """Hidden names, and the folders that the top .gitignore spells out, which include the large ones.

    Versions of ripgrep differ over other rules, so what those ignore counts as read.
    """
    names = {entry.name for entry in entries if entry.name.startswith(".")}
    if ".git" in names and os.path.isfile(rules := folder / ".gitignore"):
        with suppress(OSError, ValueError):
            listed = re.findall(r"(?m)^(?:/|\*\*/)?([\w.-]+)/?$", rules.read_text("utf-8"))
            names |= {name for name in listed if os.path.isdir(folder / name)}
    return names and names - seen_by_ripgrep(folder)


def _matches_any(name: str, globs: Sequence[str]) -> bool:
    # Where grep's globs and Python's differ, assume a match.
    return any(fnmatchcase(name, glob) or set(glob) & set("[\\/") for glob in globs)


class GitListing(NamedTuple):
    """A question for git: which files a command prints, which it could print now or ever, or which it ignores."""

    kind: Literal["printed", "present", "history", "ignored"]
    folder: Path
    words: tuple[str, ...] = ()  # the command, from the subcommand on

    def files(self, runner: Git) -> set[Path]:
        """Raises GitError if it cannot be told."""
        runner = replace(runner, seconds=_GIT_SECONDS).with_settings(*_PLAIN_OUTPUT)
        if runner.program is None:
            return set()
        if self.kind == "printed":
            names = _printed_names(runner, self.words)
        elif self.kind == "present":
            names = _names(runner, "ls-files", "-zco", "--exclude-standard", "--full-name", "--", ":/")
        elif self.kind == "ignored":
            names = _names(runner, "ls-files", "-zoi", "--exclude-standard", "--directory", "--full-name")
        else:  # every commit that a ref or a reflog leads to
            added = ["--root", "--no-renames", "--diff-filter=A", "--name-only", "-z", "--format="]
            names = _names(runner, "log", "--all", "--reflog", *added)
        top = repository_root(self.folder, git_only=True) or self.folder
        return {top / name for name in names}


def _printed_names(runner: Git, command: Sequence[str]) -> set[str]:
    subcommand, *words = _before_paths(command)
    ids = "\n".join(filter(_OBJECT_ID.fullmatch, words)).encode(errors="replace")
    if ids and subcommand in ("diff", "show", "grep"):
        kinds = _output(runner, "cat-file", "--batch-check", stdin=ids)
        if re.search(rb" (blob|tree) ", kinds):
            raise GitError("an object that is given by its id has no name to judge")
    if not prints_files(command):
        return set()
    trees = [word for word in words if re.match(r"[^-:][^:{]*:", word)]  # REVISION:PATH
    if subcommand == "grep":
        names = _names(runner, "grep", "--no-textconv", "--full-name", "-lz", *command[1:])
        names |= {name.partition(":")[2] for name in names}
    else:
        kept = [word for word in words if not (_LAYOUT.fullmatch(word) or _WITHOUT_PATCH.fullmatch(word))]
        if subcommand == "show" and trees:  # those print the file that they name
            kept = [word for word in kept if word not in trees]
            if all(word.startswith("-") for word in kept):
                return set()
        options = ["--name-status", "-z", "--no-ext-diff", "--no-textconv", "--ignore-submodules=all"]
        options += [] if subcommand == "diff" else ["--format="]
        paths = command[command.index("--") :] if "--" in command else ()
        names = _names(runner.without_filters(), subcommand, *options, *kept, *paths)
    return names | {f"{tree.partition(':')[2]}/{name}".lstrip("/") for tree in trees for name in names}


def _names(runner: Git, *arguments: str) -> set[str]:
    return {os.fsdecode(name) for name in _output(runner, *arguments).split(b"\0") if name}


def _output(runner: Git, *arguments: str, stdin: bytes = b"") -> bytes:
    done = runner.attempt(*arguments, stdin=stdin)
    if done.returncode not in (0, 1) and not _BAD_ARGUMENTS.search(done.stderr):
        raise GitError("git failed")
    return done.stdout


def _before_paths(command: Sequence[str]) -> list[str]:
    """The words before `--`. An option's value is attached to it, so that it cannot pass for anything else."""
    words: list[str] = []
    for word in takewhile(lambda word: word != "--", command):
        if word and words and _TAKES_VALUE.fullmatch(words[-1]):
            words[-1] += f"={word}" if words[-1].startswith("--") else word
        else:
            words.append(word)
    return words


def may_print_any_file(command: Sequence[str]) -> bool:
    """Whether it prints the text of files that a "printed" listing would miss. It starts with the subcommand."""
    match _before_paths(command):
        case ["diff" | "log" | "show", *words]:
            return prints_files(command) and any(map(_MAY_ADD_FILES.fullmatch, words))
        case ["cat-file", *words]:
            return any(re.fullmatch(r"--batch(-command)?(=.*)?", word) for word in words)
        case ["stash", "show", *words]:
            return any(re.fullmatch(r"-p?up?|--(include|only)-untracked", word) for word in words)
        case ["stash", "list", *words] | ["diff-files" | "diff-index" | "diff-tree" | "reflog" | "whatchanged", *words]:
            return any(map(_WITH_PATCH.fullmatch, words))
        case ["clone" | "worktree", *words]:  # a copy of this repository has its files where no rule names them
            return "add" in words if command[0] == "worktree" else not any(re.search("://|@", word) for word in words)
    return command[0] in _EXPORTS


def prints_files(command: Sequence[str]) -> bool:
    """Whether it prints the text of files that it does not name. `command` starts with the subcommand."""
    subcommand, *words = _before_paths(command)
    if subcommand not in ("diff", "show", "log"):
        return subcommand == "grep"
    if any(re.match(r"-[^-GSn]*L", word) for word in words):  # prints only the file that it names
        return False
    by_default = subcommand != "log" and not any(map(_WITHOUT_PATCH.fullmatch, words))
    return by_default or any(map(_WITH_PATCH.fullmatch, words))


def similar_reading(argv: Sequence[str], start: Path) -> Reading | None:
    """For a search or a git command that is not listed as read-only, a listed one that prints the same files.

    A rule or the sandbox may let such a command run unasked, so the files that it prints have to be judged too.
    """
    if not argv or program_name(argv[0]) not in _SEARCHES:
        return _similar_git(*git.split(argv))
    syntax, reader, reads_more = _SEARCHES[program_name(argv[0])]
    unknown = {word for word in argv[1:] if word.startswith("-") and word != "--" and syntax.split(word) is None}
    found = reader([word for word in argv[1:] if word not in unknown]) or Reading()
    if found.lists or " ".join(argv[1:]) in ("--help", "-V", "--type-list"):  # it prints the text of no file
        return found._replace(reads=(), search=None)
    search = found.search
    if any(re.match(reads_more, option) for option in unknown):
        search = RecursiveSearch(follows_links=any(re.match(r"-\w*[LR]|--(follow|deref)", word) for word in argv))
    # The value of an unknown option passes for the pattern, and the pattern for a path.
    paths = tuple(path for path in found.reads if os.path.lexists(start / native_path(path)))
    return Reading(reads=paths or (".",), search=search) if search else None


def _similar_git(folder: str, words: Sequence[str]) -> Reading | None:
    match words:
        case [name, *rest] if name in ("diff", "show", "log", "grep"):
            pass
        case ["stash", "show", *rest]:
            stash = next((word for word in rest if not word.startswith("-")), "0")
            stash = f"stash@{{{stash}}}" if stash.isdigit() else stash
            name, rest = "diff", ["--stat", *(word for word in rest if word.startswith("-")), f"{stash}^", stash]
        case ["status", *rest] if any(re.fullmatch(r"-\w*v\w*|--verbose", word) for word in rest):
            name, rest = "diff", ["HEAD"]
        case ["cat-file", "-p" | "blob" | "--textconv" | "--filters", named]:
            name, rest = "show", ["--no-patch", named]
        case ["blame" | "annotate", *rest]:
            name, rest = "blame", [word for word in rest if not word.startswith("-")]
        case _:
            return None
    syntax = git.GREP if name == "grep" else git.HISTORY
    kept = [word for word in rest if word == "--" or not word.startswith("-") or syntax.split(word) is not None]
    if name != "grep" and prints_files([name, *rest]):
        kept.insert(0, "-p")
    found = git.reading([name, *kept], folder or None)
    if found and {"--no-index", "--untracked"}.intersection(rest):
        return found._replace(reads=found.reads or (".",), search=RecursiveSearch())
    return found
