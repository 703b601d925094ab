"""Markdown that shows any text faithfully."""

import re
from collections.abc import Iterable

from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.renames import diff_with_renames

MAX_DIFF = 200_000


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def fenced_diff(changes: Iterable[FileChange], roots: Roots) -> str:
    text = diff_with_renames(changes, roots.display).removesuffix("\n")
    rest = f"\n\n{len(text) - MAX_DIFF:,} more characters of this diff are not shown."
    return fenced(text[:MAX_DIFF], "diff") + (rest if len(text) > MAX_DIFF else "")
