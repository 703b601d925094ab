"""The diff that a reviewer is shown: without generated files and secrets, and limited in size."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.secrets import is_secret
from acp_agent.workspace.text.diffs import unified_diff
from acp_agent.workspace.text.renames import with_renames

MIN_SHARE = 400  # characters of one file's diff; less would tell a reviewer nothing

_GENERATED_PATH = re.compile(
    r""" (?:^|/)(?:node_modules|__pycache__|__snapshots__|__generated__|generated|vendor|dist)/
       | (?:^|/)\.(?:venv|next|\w+_cache)/
       | ^(?:build|target)/
       | (?:^|/)(?:go\.sum|go\.work\.sum|npm-shrinkwrap\.json|Package\.resolved|pylock\.toml)$
       | (?:[.-]lock\.(?:json|yaml|hcl)|\.lock(?:b|file)?|\.min\.(?:js|css)|\.(?:js|css)\.map|\.snap|\.pyc
           |_pb2(?:_grpc)?\.pyi?|\.pb\.(?:go|cc|h)|[._]generated\.\w+|\.(?:g|freezed)\.dart)$""",
    re.VERBOSE,
)
_GENERATED_MARK = re.compile(
    r"^\W+(?:@generated|.*generated.*do not edit"
    r"|(?:this (?:file|code) (?:is|was) )?(?:auto-?|automatically )generated)",
    re.IGNORECASE | re.MULTILINE,
)
_HEADER_LINES = 5
_CUT = "\n[the rest of this file's diff is left out]\n"


@dataclass(frozen=True, slots=True)
class ReviewDiff:
    text: str
    files: int  # shown, in whole or in part
    cut: tuple[str, ...] = ()  # files that are not shown whole


def review_diff(changes: Sequence[FileChange], roots: Roots, max_characters: int) -> ReviewDiff:
    """Small diffs stay whole and large ones share what is left, so one huge file hides no other."""
    diffs = {}
    for each in with_renames(each for each in changes if each.old != each.new and _worth_reviewing(each, roots)):
        name, source = roots.display(each.path), each.source and roots.display(each.source)
        diffs[name] = unified_diff(name, each.old, each.new, renamed_from=source)
    shown: dict[str, str] = {}
    room = max_characters
    for position, name in enumerate(sorted(diffs, key=lambda name: len(diffs[name]))):
        diff, share = diffs[name], min(room, max(MIN_SHARE, room // (len(diffs) - position)))
        if len(diff) > share:
            diff = diff[: share - len(_CUT)] + _CUT if share >= MIN_SHARE else ""
        shown[name] = diff
        room -= len(diff)
    cut = tuple(name for name in diffs if shown[name] != diffs[name])
    return ReviewDiff("".join(shown[name] for name in diffs), sum(map(bool, shown.values())), cut)


def _worth_reviewing(change: FileChange, roots: Roots) -> bool:
    name, text = roots.display(change.path), change.new or change.old or ""
    header = "\n".join(text[:1000].split("\n")[:_HEADER_LINES])
    secret = is_secret(change.path) or is_secret(real_path(roots.resolve(change.path)))
    return not (secret or "\0" in text or _GENERATED_PATH.search(name) or _GENERATED_MARK.search(header))
