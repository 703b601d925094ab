"""Markdown that shows any text faithfully."""

import re
from collections.abc import Iterable

from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.diffs import unified_diff

MAX_DIFF = 200_000


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def fenced_diff(changes: Iterable[FileChange], roots: Roots) -> str:
    diffs = (unified_diff(roots.display(change.path), change.old, change.new).removesuffix("\n") for change in changes)
    text = "\n".join(diffs)
    rest = f"\n\n{len(text) - MAX_DIFF:,} more characters of this diff are not shown."
    return fenced(text[:MAX_DIFF], "diff") + (rest if len(text) > MAX_DIFF else "")
