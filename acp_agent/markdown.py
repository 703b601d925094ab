"""Markdown that shows any text faithfully."""

import re
from collections.abc import Iterable

from acp_agent.loop.messages import ToolResult
from acp_agent.loop.proposals import FileChange, list_paths
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.diffs import ShownChange, diff_with_renames, with_renames

MAX_DIFF = 200_000
MAX_SHOWN_FILES = 30
MAX_LISTED_FILES = 200


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def shown_and_listed(result: ToolResult) -> tuple[list[ShownChange], str]:
    """Of what a command changed, the diffs to show, and a list of the other files."""
    shown = with_renames(result.observed)[:MAX_SHOWN_FILES]
    paths = {path for each in shown for path in (each.path, each.source)}
    others = [each for each in result.changed_paths if each.path not in paths]
    return shown, list_paths(others[:MAX_LISTED_FILES], len(others))


def fenced_diff(changes: Iterable[FileChange], roots: Roots) -> str:
    text = diff_with_renames(changes, roots.display).removesuffix("\n")
    rest = f"\n\n{len(text) - MAX_DIFF:,} more characters of this diff are not shown."
    return fenced(text[:MAX_DIFF], "diff") + (rest if len(text) > MAX_DIFF else "")
