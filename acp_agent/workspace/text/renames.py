"""Finds renames in a set of changes as git does: a deleted and a created file that share most of their lines."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import NamedTuple, Protocol

from acp_agent.workspace.text.diffs import unified_diff

MIN_SIMILARITY = 0.5
MAX_COMPARISONS = 10_000  # past this, only identical files and files of the same name are paired


class TextChange(Protocol):
    """None means no file."""

    @property
    def path(self) -> str: ...

    @property
    def old(self) -> str | None: ...

    @property
    def new(self) -> str | None: ...


class ShownChange(NamedTuple):
    path: str
    old: str | None
    new: str | None
    source: str | None = None  # the path that the file was renamed from


def with_renames(changes: Iterable[TextChange]) -> list[ShownChange]:
    """The changes in their order, with each rename as one change instead of a deletion and a creation."""
    shown = [ShownChange(change.path, change.old, change.new) for change in changes]
    deleted = {each.path: each.old for each in shown if each.new is None and each.old is not None}
    created = {each.path: each.new for each in shown if each.old is None and each.new is not None}
    sources = _pair(deleted, created) if deleted and created else {}
    moved = set(sources.values())
    return [
        each._replace(old=deleted[source], source=source) if (source := sources.get(each.path)) else each
        for each in shown
        if each.path not in moved
    ]


def diff_with_renames(changes: Iterable[TextChange], name: Callable[[str], str]) -> str:
    """All the changes, to read. A pure rename comes last, or git would take the next file's hunks for its own."""
    return "".join(
        unified_diff(name(each.path), each.old, each.new, renamed_from=each.source and name(each.source), abridged=True)
        for each in sorted(with_renames(changes), key=lambda each: each.old == each.new)
    )


def _pair(deleted: dict[str, str], created: dict[str, str]) -> dict[str, str]:
    """Each renamed file's old path, by its new one. The most similar pairs are taken first."""
    lines = {path: Counter(filter(str.strip, text.split("\n"))) for path, text in (deleted | created).items()}
    by_text, by_name = defaultdict(list), defaultdict(list)
    for path, text in deleted.items():
        by_text[text].append(path)
        by_name[PurePath(path).name].append(path)
    is_small = len(deleted) * len(created) <= MAX_COMPARISONS
    ranked = []
    for target, text in created.items():
        namesakes = by_name[PurePath(target).name]
        for source in deleted if is_small else {*by_text[text][:10], *namesakes[:10]}:
            shared, size = (lines[source] & lines[target]).total(), max(lines[source].total(), lines[target].total())
            score = 2 if deleted[source] == text else shared / (size or 1)
            # Any two empty files are equal, so they are paired only by name, or when there is no other choice.
            if score >= MIN_SIMILARITY and (size or source in namesakes or len(deleted) == len(created) == 1):
                ranked.append((-score, source not in namesakes, source, target))
    sources: dict[str, str] = {}
    unpaired = set(deleted)
    for *_, source, target in sorted(ranked):
        if source in unpaired and target not in sources:
            unpaired.remove(source)
            sources[target] = source
    return sources
