"""What a code review finds: read from a judge's answer, and written out for people and models. No I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from acp_agent.gates.verdicts import MAX_ANSWER, MAX_ITEMS, json_objects, one_line
from acp_agent.loop.messages import without_thinking

Severity: TypeAlias = Literal["critical", "high", "medium", "low"]
_SEVERITIES: tuple[Severity, ...] = get_args(Severity)


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Severity
    place: str
    harm: str
    fix: str

    @property
    def is_serious(self) -> bool:
        return self.severity in ("critical", "high")


def parse_findings(answer: str) -> tuple[Finding, ...] | None:
    """Read `{"findings": [...]}`, worst first. None means unclear, which is not the same as none found."""
    text = without_thinking(answer)[-MAX_ANSWER:]
    lists = [fields["findings"] for fields, _ in json_objects(text) if "findings" in fields]
    if not lists and (bare := re.fullmatch(r"(?:```\w*)?\s*(\[.*\])\s*(?:```)?\s*", text, re.DOTALL)):
        lists = [fields["findings"] for fields, _ in json_objects(f'{{"findings": {bare[1]}}}') if "findings" in fields]
    if not lists or not isinstance(lists[-1], list):
        return None
    findings = dict.fromkeys(filter(None, map(_finding, lists[-1])))
    if lists[-1] and not findings:
        return None
    return tuple(sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity))[:MAX_ITEMS])


def list_findings(findings: Iterable[Finding]) -> str:
    return "\n".join(
        f"- **{finding.severity}** `{finding.place}`: {finding.harm}" + (f" Fix: {finding.fix}" if finding.fix else "")
        for finding in findings
    )


def _finding(item: Any) -> Finding | None:
    if not isinstance(item, dict) or not (harm := one_line(item.get("harm"))):
        return None
    # An unclear severity never blocks.
    severity = next((known for known in _SEVERITIES if known == one_line(item.get("severity")).lower()), None)
    return Finding(severity or "medium", one_line(item.get("place")) or "?", harm, one_line(item.get("fix")))
