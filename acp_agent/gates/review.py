"""Code review in two passes: the first finds problems, and the second verifies and merges them."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import anyio

from acp_agent.gates.judge import MAX_ITEMS, MAX_REQUEST, JudgeError, consult, last_object, one_line
from acp_agent.gates.settings import GateSettings
from acp_agent.loop.messages import Note, without_thinking
from acp_agent.loop.model import Complete
from acp_agent.loop.proposals import FileChange
from acp_agent.prompts import prompt
from acp_agent.shortening import abridge, as_many_as_fit
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.secrets import leads_to_secret
from acp_agent.workspace.text.diffs import unified_diff, with_renames

_SEVERITIES = ("critical", "high", "medium", "low")
_MAX_NAMES = 400  # characters
MIN_SHARE = 400  # characters of one file's diff; less would tell a reviewer nothing

# Few sessions need these patterns, so they are not compiled ahead.
_GENERATED_PATH = r"""(?x)
      (?:^|/)(?:node_modules|__pycache__|__snapshots__|__generated__|generated|vendor|dist)/
    | (?:^|/)\.(?:venv|next|\w+_cache)/
    | ^(?:build|target)/
    | (?:^|/)(?:go\.sum|go\.work\.sum|npm-shrinkwrap\.json|Package\.resolved|pylock\.toml)$
    | (?:[.-]lock\.(?:json|yaml|hcl)|\.lock(?:b|file)?|\.min\.(?:js|css)|\.(?:js|css)\.map|\.snap|\.pyc
        |_pb2(?:_grpc)?\.pyi?|\.pb\.(?:go|cc|h)|[._]generated\.\w+|\.(?:g|freezed)\.dart)$"""
_GENERATED_MARK = (
    r"(?im)^\W+(?:@generated|.*generated.*do not edit"
    r"|(?:this (?:file|code) (?:is|was) )?(?:auto-?|automatically )generated)"
)
_HEADER_LINES = 5
_CUT = "\n[the rest of this file's diff is left out]\n"


class Finding(NamedTuple):
    severity: str
    place: str
    harm: str
    fix: str


def parse_findings(answer: str) -> tuple[Finding, ...] | None:
    """Read `{"findings": [...]}`, worst first. None means unclear, which is not the same as none found."""
    items = last_object(answer, "findings").get("findings")
    bare = re.sub(r"^```\w*|```$", "", without_thinking(answer).strip()).strip()
    if items is None and bare.startswith("[") and bare.endswith("]"):
        items = last_object(f'{{"findings": {bare}}}', "findings").get("findings")
    if not isinstance(items, list):
        return None
    findings = dict.fromkeys(filter(None, map(_finding, items)))
    if items and not findings:
        return None
    return tuple(sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity))[:MAX_ITEMS])


def list_findings(findings: Iterable[Finding]) -> str:
    rows = (f"- **{severity}** `{place}`: {harm}{fix and ' Fix: '}{fix}" for severity, place, harm, fix in findings)
    return "\n".join(rows)


def _finding(item: Any) -> Finding | None:
    if not isinstance(item, dict) or not (harm := one_line(item.get("harm"))):
        return None
    severity = one_line(item.get("severity")).lower()
    severity = severity if severity in _SEVERITIES else "medium"  # an unclear one never blocks
    return Finding(severity, one_line(item.get("place")) or "?", harm, one_line(item.get("fix")))


class Review(NamedTuple):
    diff: str  # what the judge is shown: without generated files and secrets, and limited in size
    files: int  # none means that there was nothing to review, and no judge was asked
    cut: tuple[str, ...]  # files that the judge did not see whole
    findings: tuple[Finding, ...] = ()
    unverified: str = ""  # why the second pass failed, if it did

    @property
    def report(self) -> str:
        """For the user, in Markdown."""
        if not self.files:
            return "Code review: there are no changes to review."
        heading = f"Code review of {_count(self.files, 'file')}: {_count(len(self.findings), 'finding')}."
        caveat = f"Too large to review in full: {as_many_as_fit(list(self.cut), _MAX_NAMES)}" if self.cut else ""
        warning = f"These are unverified, since the second pass failed: {self.unverified}" if self.unverified else ""
        return "\n\n".join(filter(None, [heading, warning, list_findings(self.findings), caveat]))


async def review_changes(
    judge: Complete, changes: Sequence[FileChange], request: str, roots: Roots, settings: GateSettings, answer: str = ""
) -> Review:
    """`answer` is what the author said to an earlier review. Raises JudgeError."""
    limit = settings.review_characters
    review = await anyio.to_thread.run_sync(review_diff, changes, roots, limit, abandon_on_cancel=True)
    material = prompt("gates/review_request", request=abridge(request, MAX_REQUEST), diff=review.diff)

    async def one_pass(task: str) -> Review:
        """The task comes last, so that the second pass finds the diff in the prompt cache."""
        system, text = prompt("gates/review_system"), f"{material}\n\n{task}"
        return review._replace(findings=await consult(judge, system, text, settings.review_seconds, parse_findings))

    first = await one_pass(prompt("gates/review_find")) if review.files else review
    if not first.findings:
        return first
    candidates = json.dumps([finding._asdict() for finding in first.findings], ensure_ascii=False)
    try:
        return await one_pass(prompt("gates/review_verify", findings=candidates, answer=answer or "(none)"))
    except JudgeError as error:
        return first._replace(unverified=str(error))


def review_note(review: Review) -> Note:
    """The whole review as one message, which the user is shown and the model can read afterwards."""
    return Note("code-review", prompt("gates/review_advisory", report=review.report), summary=review.report)


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def review_diff(changes: Sequence[FileChange], roots: Roots, max_characters: int) -> Review:
    """Small diffs stay whole and large ones share what is left, so one huge file hides no other."""
    diffs = {}
    for each in with_renames(each for each in changes if each.old != each.new and _worth_reviewing(each, roots)):
        name, source = roots.display(each.path), each.source and roots.display(each.source)
        diffs[name] = unified_diff(name, each.old, each.new, renamed_from=source)
    shown: dict[str, str] = {}
    available = max_characters
    for position, name in enumerate(sorted(diffs, key=lambda name: len(diffs[name]))):
        diff, share = diffs[name], min(available, max(MIN_SHARE, available // (len(diffs) - position)))
        if len(diff) > share:
            diff = diff[: share - len(_CUT)] + _CUT if share >= MIN_SHARE else ""
        shown[name] = diff
        available -= len(diff)
    cut = tuple(name for name in diffs if shown[name] != diffs[name])
    return Review("".join(shown[name] for name in diffs), sum(map(bool, shown.values())), cut)


def _worth_reviewing(change: FileChange, roots: Roots) -> bool:
    name, text = roots.display(change.path), change.new or change.old or ""
    header = "\n".join(text[:1000].split("\n")[:_HEADER_LINES])
    secret = leads_to_secret(roots.resolve(change.path))
    return not (secret or "\0" in text or re.search(_GENERATED_PATH, name) or re.search(_GENERATED_MARK, header))
