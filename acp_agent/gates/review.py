"""Code review in two passes: find; then verify and merge."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import anyio

from acp_agent.gates.findings import Finding, list_findings, parse_findings
from acp_agent.gates.judge import JudgeError, consult
from acp_agent.gates.review_diff import review_diff
from acp_agent.gates.settings import GateSettings
from acp_agent.gates.transcript import MAX_REQUEST, abridge
from acp_agent.loop.messages import Note
from acp_agent.loop.model import Complete
from acp_agent.loop.proposals import FileChange
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import Roots

_MAX_NAMED = 10


@dataclass(frozen=True, slots=True)
class Review:
    findings: tuple[Finding, ...] = ()
    files: int = 0  # none means that there was nothing to review, and no judge was asked
    cut: tuple[str, ...] = ()  # files that the judge did not see whole

    @property
    def report(self) -> str:
        """For the user, in Markdown."""
        if not self.files:
            return "Code review: there are no changes to review."
        heading = f"Code review of {_count(self.files, 'file')}: {_count(len(self.findings), 'finding')}."
        names = ", ".join(self.cut[:_MAX_NAMED]) + (", …" if len(self.cut) > _MAX_NAMED else "")
        caveat = f"Too large to review in full: {names}" if self.cut else ""
        return "\n\n".join(filter(None, [heading, list_findings(self.findings), caveat]))


async def review_changes(
    judge: Complete,
    changes: Sequence[FileChange],
    request: str,
    *,
    roots: Roots,
    settings: GateSettings,
    answer: str = "",
) -> Review:
    """`answer` is what the author said to an earlier review. Raises JudgeError."""
    diff = await anyio.to_thread.run_sync(
        review_diff, changes, roots, settings.review_characters, abandon_on_cancel=True
    )
    if not diff.files:
        return Review()
    material = prompt("gates/review_request", request=abridge(request, MAX_REQUEST), diff=diff.text)
    findings = await _pass(judge, "gates/review_find", material, settings)
    if findings:
        candidates = json.dumps([asdict(finding) for finding in findings], ensure_ascii=False)
        text = prompt("gates/review_candidates", material=material, findings=candidates, answer=answer or "(none)")
        findings = await _pass(judge, "gates/review_verify", text, settings)
    return Review(findings, diff.files, diff.cut)


def review_note(review: Review) -> Note:
    """The whole review as one message, which the user is shown and the model can read afterwards."""
    return Note("code-review", prompt("gates/review_advisory", report=review.report), summary=review.report)


async def _pass(judge: Complete, task: str, text: str, settings: GateSettings) -> tuple[Finding, ...]:
    system = prompt(task, format=prompt("gates/review_format"))
    findings = parse_findings(await consult(judge, system, text, settings.review_seconds))
    if findings is None:
        raise JudgeError("the reviewer's answer was unclear.")
    return findings


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
