"""What can be told from the arguments of a command that is not read-only."""

import re
from collections.abc import Sequence

from acp_agent.permissions.wrappers import program_name

_WRITERS = frozenset({"rm", "rmdir", "mv", "tee", "touch", "mkdir", "truncate", "chmod", "chown", "shred", "unlink"})
_WRITERS_OF_LAST_OPERAND = frozenset({"cp", "ln", "install", "rsync"})

# For each program: the options whose value is text, and those that take the place of a script in the first operand.
_SED = (r"-[A-Za-hj-z]*e|--expression", r"-[A-Za-hj-z]*[ef].*|--(?:expression|file).*")
_AWK = (r"-[Fve]|--(?:source|assign|field-separator)", r"-[ef].*|--(?:source|file).*")
_GREP = (r"-[A-Za-z]*[ABCem]|--regexp", r"-[A-Za-z]*[ef].*|--(?:regexp|file).*")
_TEXT_ARGUMENTS: dict[str, tuple[str, str | None]] = {
    "sed": _SED, "gsed": _SED, "awk": _AWK, "gawk": _AWK, "mawk": _AWK, "grep": _GREP, "rg": _GREP,
    "git": (r"-[aqsn]*m|--message|--grep", None),
    "gh": (r"-[bt]|--body|--title", None),
    "perl": (r"-[a-hj-z]*[eE]", None),
    "pytest": (r"-k", None),
}  # fmt: skip
_GIT_WITH_MESSAGE = frozenset({"commit", "tag", "merge", "stash", "notes", "log"})  # elsewhere `-m` takes no value

_GIT_OPTIONS_WITH_VALUE = ("-c", "-C", "--git-dir", "--work-tree", "--namespace")
_GIT_WRITERS = frozenset({
    "add", "am", "bisect", "checkout", "cherry-pick", "clean", "commit", "fetch", "gc", "merge", "mv", "prune", "pull",
    "push", "rebase", "repack", "reset", "restore", "revert", "rm", "sparse-checkout", "stage", "switch",
    "update-index", "update-ref",
})  # fmt: skip
# These write unless their first argument matches.
_GIT_LISTINGS = {
    "branch": r"|-[alrv]+|--(?:all|list|remotes|show-current|(?:no-)?(?:contains|merged)|points-at|sort|format).*",
    "tag": r"|-l|-n\d*|--(?:list|(?:no-)?(?:contains|merged)|points-at|sort|format).*",
    "stash": r"list|show",
    "worktree": r"|list",
    "submodule": r"|status|summary|foreach",
    "notes": r"|list|show",
    "reflog": r"(?!expire|delete|drop).*",
    "apply": r"(?!--index|--cached|--3way|-3).*",
}


def possible_paths(argv: Sequence[str]) -> list[str]:
    """The arguments, without those that are known to be a script, a pattern or a message."""
    name = program_name(argv[0]) if argv else ""
    if name not in _TEXT_ARGUMENTS or (name == "git" and _git_subcommand(argv)[0] not in _GIT_WITH_MESSAGE):
        return list(argv[1:])
    text_option, script_option = _TEXT_ARGUMENTS[name]
    wants_script = script_option is not None and not any(re.fullmatch(script_option, word) for word in argv[1:])
    kept, words = [], iter(argv[1:])
    for word in words:
        if re.fullmatch(text_option, word):
            next(words, None)
        elif wants_script and word and not word.startswith("-"):
            wants_script = False
        elif not re.match(f"(?:{text_option})[=/]", word):
            kept.append(word)
    return kept


def written_paths(argv: Sequence[str]) -> list[str]:
    name = program_name(argv[0]) if argv else ""
    operands = [word for word in possible_paths(argv) if word and not word.startswith("-")]
    if name in _WRITERS or (name == "sed" and any(re.match(r"-\w*i|--in-place", word) for word in argv)):
        return operands
    return operands[-1:] if name in _WRITERS_OF_LAST_OPERAND else []


def writes_git_data(argv: Sequence[str]) -> bool:
    """Whether it is a git command that changes the index, the objects or the refs."""
    if not argv or program_name(argv[0]) != "git":
        return False
    subcommand, first = _git_subcommand(argv)
    if subcommand in _GIT_LISTINGS:
        return not re.fullmatch(_GIT_LISTINGS[subcommand], first)
    return subcommand in _GIT_WRITERS


def _git_subcommand(argv: Sequence[str]) -> tuple[str, str]:
    """The subcommand and its first argument. Either may be empty."""
    words = iter(argv[1:])
    for word in words:
        if word in _GIT_OPTIONS_WITH_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            return word, next(words, "")
    return "", ""
