"""What the arguments of a git command say: what it reads, and how much of the repository it needs in the sandbox."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from acp_agent.commands.parser import SimpleCommand
from acp_agent.commands.read_only import DIGITS, Reading, Syntax
from acp_agent.commands.words import program_name
from acp_agent.workspace.roots import Roots, native_path, real_path

WITH_MESSAGE = frozenset({"commit", "tag", "merge", "stash", "notes", "log"})  # elsewhere `-m` takes no value
# These change nothing, or bring in code that is not the model's.
NOT_AN_EDIT = frozenset({"switch", "checkout", "pull", "clone", "stash", "add", "commit", "status", "diff", "log"})
# "Always" may cover these. The others discard work or run commands.
GRANTABLE = frozenset({"add", "commit", "fetch", "pull", "push", "merge", "switch", "mv", "cherry-pick"})

_OPTIONS_WITH_VALUE = ("-c", "-C", "--git-dir", "--work-tree", "--namespace")
_WRITERS = frozenset({
    "add", "am", "bisect", "checkout", "cherry-pick", "clean", "commit", "fetch", "gc", "merge", "mv", "prune", "pull",
    "push", "rebase", "repack", "reset", "restore", "revert", "rm", "sparse-checkout", "stage", "switch",
    "update-index", "update-ref",
})  # fmt: skip
# These write unless their first argument matches.
_LISTINGS = {
    "branch": r"|-[alrv]+|--(?:all|list|remotes|show-current|(?:no-)?(?:contains|merged)|points-at|sort|format).*",
    "tag": r"|-l|-n\d*|--(?:list|(?:no-)?(?:contains|merged)|points-at|sort|format).*",
    "stash": r"list|show",
    "worktree": r"|list",
    "submodule": r"|status|summary|foreach",
    "notes": r"|list|show",
    "reflog": r"(?!expire|delete|drop).*",
    "apply": r"(?!--index|--cached|--3way|-3).*",
}
# These work in the sandbox, or fail as a whole. The others may write settings, protected files or other worktrees.
_WHOLE_INSIDE = {
    "add", "stage", "commit", "tag", "notes", "update-index", "update-ref", "rm", "mv", "restore", "apply", "clean",
}  # fmt: skip
_REMOTE = {"push", "pull", "fetch", "clone", "submodule", "ls-remote"}
_OTHERS = {"branch", "tag", "stash", "worktree", "config", "remote", "init", "status", "log", "diff", "show"}
_SHOWS_SETTINGS = re.compile(r"config( .*(--get|--list|-l\b).*| (get|list).*|( -\S+)* \S+)|remote( -v| get-url.*)?")
_HARMLESS_SETTING = re.compile(
    r"(user\.(name|email)|(commit|tag)\.gpgsign|protocol\.file\.allow|(color|advice|pull|push)\.\w+)=.*"
    r"|GIT_(AUTHOR|COMMITTER)_\w+=.*|(core\.editor|sequence\.editor|GIT_EDITOR|GIT_SEQUENCE_EDITOR)=(true|:)",
    re.IGNORECASE,
)
# Long options may be cut short. Git's own options come before the subcommand, and are judged there.
_RUNS_PROGRAM = re.compile(
    r".* --(exe|ex\b|upl|rece|te|conf(?!l)|sep).*|(rebase .*)-[a-z]*x.*|clone .*(?<= )-[a-z]*[cu].*|ls-remote .*-u.*"
    r"|bisect (run|vi|replay).*|submodule .*foreach.*",
    re.DOTALL,
)

HISTORY = Syntax(
    DIGITS + "CMRbipsuwz",
    "GLSUn",
    "abbrev-commit after all ancestry-path "
    "author before cached check color date decorate diff-filter exit-code first-parent follow "
    "format graph grep ignore-all-space left-right max-count merge-base merges name-only name-status no-color "
    "no-decorate no-ext-diff no-merges no-patch numstat oneline patch pretty quiet raw reverse shortstat since "
    "skip staged stat summary unified until word-diff",
)
_READERS = {"diff": HISTORY, "log": HISTORY, "show": HISTORY, "blame": Syntax("elsw", "L", "date")}
GREP = Syntax(
    DIGITS + "EFHILPWchilnopqvw",
    "ABCem",
    "all-match and break cached color count extended-regexp files-with-matches files-without-match fixed-strings "
    "full-name heading ignore-case invert-match line-number name-only no-color not only-matching or perl-regexp "
    "show-function word-regexp context= max-count= max-depth=",
)
_LISTERS = {
    "status": Syntax("bsz", "u", "branch ignored porcelain short untracked-files"),
    "ls-files": Syntax("cdmosz", "", "cached deleted exclude-standard modified others stage"),
    "rev-parse": Syntax("q", "", "abbrev-ref git-common-dir git-dir is-inside-work-tree short show-toplevel verify"),
    "merge-base": Syntax("", "", "is-ancestor"),
    "rev-list": Syntax(DIGITS, "n", "all count first-parent left-right max-count no-merges reverse"),
    "describe": Syntax("", "", "abbrev all always contains dirty exact-match exclude first-parent long match tags"),
    "ls-tree": Syntax("dlrtz", "", "abbrev full-name full-tree long name-only"),
    "shortlog": Syntax(DIGITS + "cens", "", "after all author before email no-merges numbered since summary until"),
    "show-ref": Syntax("dqs", "", "hash head heads quiet tags verify"),
    "check-ignore": Syntax("nqv", "", "no-index non-matching quiet verbose"),
}
_WITHOUT_OPERANDS = {  # with one, they would create or change something
    "branch": Syntax("arv", "", "all contains format list merged no-merged remotes show-current sort"),
    "tag": Syntax("l", "", "contains list sort"),
    "remote": Syntax("v"),
}
_ONLY_LISTS = re.compile(r"(?:-[arv]+ |--all )*--(?:list|contains|merged) ")  # what follows is then a filter
_REFLOG = Syntax(DIGITS, "n", "all no-color oneline pretty date= format= max-count=")


def split(argv: Sequence[str]) -> tuple[str, list[str]]:
    """The folder that `-C` names, and the words from the subcommand on. There are none for another program."""
    folder, words = "", iter(argv[1:] if argv and program_name(argv[0]) == "git" else ())
    for word in words:
        if word in _OPTIONS_WITH_VALUE:
            value = next(words, "")
            folder = os.path.join(folder, value) if word == "-C" else folder
        elif not word.startswith("-"):
            return folder, [word, *words]
    return folder, []


def subcommand(argv: Sequence[str]) -> str:
    """Empty for another program."""
    return next(iter(split(argv)[1]), "")


def writes_git_data(argv: Sequence[str]) -> bool:
    """Whether it is a git command that changes the index, the objects or the refs."""
    name, first, *_ = [*split(argv)[1], "", ""]
    return not re.fullmatch(_LISTINGS[name], first) if name in _LISTINGS else name in _WRITERS


def uses_login(argv: Sequence[str]) -> bool:
    if argv[:1] == ("gh",):
        return argv[1:] != ("--version",)
    name = subcommand(argv)
    return name in _REMOTE and (name != "submodule" or writes_git_data(argv))


def reading(words: Sequence[str], folder: str | None = None) -> Reading | None:
    start = "." if folder is None else folder
    match words:
        case ["--no-pager", *rest] if "--no-pager" not in rest:
            return reading(rest, folder)
        case ["-C", target, *rest] if folder is None:
            return reading(rest, target)
        case ["stash" | "worktree", "list"] | ["worktree", "list", "--porcelain" | "-v" | "--verbose"] | ["--version"]:
            return Reading(git_folder=start)
        case ["remote", "get-url", _] | ["cat-file", "-t" | "-s" | "-e", _]:
            return Reading(git_folder=start)
        case ["reflog", *rest] if _REFLOG.parse(rest) and {"expire", "delete", "drop", "write"}.isdisjoint(rest):
            return Reading(git_folder=start)
        case ["grep", *rest] if arguments := GREP.parse(rest):
            reads = tuple(arguments.operands[0 if arguments.values("e") else 1 :])
            return Reading(reads=reads, git_folder=start, git_words=tuple(words))
        case [name, *rest] if syntax := (_READERS | _LISTERS | _WITHOUT_OPERANDS).get(name):
            # Which words are values is left open: each must pass as an option or as a path, even after "--".
            # Only what `log` searches for is left out, since `log` prints no file from outside the repository.
            words_after = pairwise(["", *rest])
            kept = (word for before, word in words_after if name != "log" or before not in ("--grep", "-G", "-S"))
            operands = tuple(word for word in kept if not word.startswith("-"))
            if any(syntax.split(word) is None for word in rest if word.startswith("-") and word != "--"):
                return None
            if name in _READERS:
                line_ranges = (word for word in rest if re.match(r"-\w*L", word))  # -L1,9:FILE
                return Reading(reads=(*operands, *line_ranges), git_folder=start, git_words=(*words,))
            if not (operands and name in _WITHOUT_OPERANDS) or _ONLY_LISTS.match(" ".join(rest)):
                return Reading(operands, git_folder=start)
    return None


class GitUse(NamedTuple):
    # "outside": the line is only git, and needs the real repository or a login. "inside": among other things, it adds
    # or commits. "mixed": among other things, it runs a git command that could stop half-way in the sandbox.
    place: Literal["outside", "inside", "mixed"] | None = None
    folders: frozenset[Path] = frozenset()  # where git may run
    checks_out: bool = False
    makes_repository: bool = False


def git_use(
    programs: Mapping[SimpleCommand, Iterable[Path]], steps: Sequence[SimpleCommand] | None, roots: Roots
) -> GitUse:
    """`programs` has all that may run, and where. `steps` is what is not read-only, or None if that is unclear."""
    folders, writers, needs_outside = set(), set(), False
    for command, starts in programs.items():
        below, words = split(command.argv)
        if not (words or command.argv[:1] == ("gh",)) or "\0" in "".join(command.argv):
            continue
        folders |= (own := {start / native_path(below) for start in starts})
        private = [folder for folder in own if _is_private(folder, roots)]
        steps = None if private else steps  # outside, a `cd` there would fail, and git would run in the wrong place
        if len(private) < len(own):
            writers |= {words[0]} if writes_git_data(command.argv) else set()
            needs_outside |= uses_login(command.argv) and words[:1] != ["clone"]
            needs_outside |= words[:1] in (["config"], ["remote"]) and not _SHOWS_SETTINGS.fullmatch(" ".join(words))
            if words[:1] in (["clone"], ["init"]):  # in the project or in /tmp, the sandbox will do
                needs_outside |= any(re.match(r"ssh://|[\w.-]+@[\w.-]+:", word) for word in words)
                paths = (folder / word for folder in own for word in words[1:])
                needs_outside |= any(not (roots.contains(path) or _is_private(path, roots)) for path in paths)
    is_only_git = steps is not None and all(map(_is_plain_git, steps))
    place: Literal["outside", "inside", "mixed"] | None = None
    if is_only_git and (writers or needs_outside):
        place = "outside"
    elif writers:
        place = "inside" if writers <= _WHOLE_INSIDE else "mixed"
    makers = {subcommand(command.argv) for command in programs} & {"worktree", "submodule", "clone", "init"}
    return GitUse(place, frozenset(folders), bool(writers - _WHOLE_INSIDE or makers), bool(makers))


def _is_plain_git(command: SimpleCommand) -> bool:
    """Whether it is `git` or `gh`, and names no program for git to run."""
    argv, words = command.argv, split(command.argv)[1]
    if not all(_HARMLESS_SETTING.fullmatch(word.text) for word in command.assignments):
        return False
    if argv[:1] != ("git",) or not words:
        return argv[:1] == ("gh",)
    options = iter(argv[1 : -len(words)])
    for option in options:
        value = next(options) if option in ("-c", "-C") else ""
        if not (option in ("-C", "--no-pager") or (option == "-c" and _HARMLESS_SETTING.fullmatch(value))):
            return False
    is_known = writes_git_data(argv) or words[0] in _REMOTE | _OTHERS
    without_messages = " ".join(word for word in words if word[:1] == "-" or " " not in word)
    return is_known and not _RUNS_PROGRAM.fullmatch(without_messages)


def _is_private(path: Path, roots: Roots) -> bool:
    """Whether it means a place in the sandbox's own /tmp."""
    real, tmp = real_path(path), Path("/tmp")
    is_new = real.is_relative_to(tmp) and (real == tmp or not os.path.exists(tmp / real.relative_to(tmp).parts[0]))
    return is_new or roots.is_in_private_tmp(real)
