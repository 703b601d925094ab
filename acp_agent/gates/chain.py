"""The gates of one run, in the order in which they are asked."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Protocol

import anyio

from acp_agent.gates.judge import MAX_REQUEST, JudgeError, consult, model_said, parse_verdict, request_of, transcript
from acp_agent.gates.review import Finding, list_findings, review_changes
from acp_agent.gates.settings import GateSettings, ReviewMode
from acp_agent.loop.events import MessageEnd, Notice
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import Aside, Message, Note, ToolMessage, ToolResult, UserMessage, last_reply
from acp_agent.loop.model import Complete
from acp_agent.loop.proposals import FileChange
from acp_agent.prompts import prompt
from acp_agent.shortening import abridge, shorten
from acp_agent.verification import Verification
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.search.ignores import first_entries

log = logging.getLogger(__name__)
_TURNS_BETWEEN_REMINDERS = 4
_MAX_REMINDER = 300
_CODE = r"(?s)```.*?(?:```|\Z)|`[^`\n]*`"
_QUESTION = r"""\?[*_"'”)\]]*(?:\s|$)|[？؟]"""
_CHOICE = r"\s*(?:[-*•]|\w[.)])\s"
_TEST_NAME = r"^(?:_*tests?_*|spec)(?:\.py)?$|^test_.*\.\w+$|(?:[._](?:test|spec)|[a-z]Tests?)\.\w+$"
_RUNS_PROJECT = {("run",), ("run", "."), ("run", "--"), ("start",)}  # as after `cargo`, `go` or `npm`
_IDENTIFIER = r"\b(?=\w*(?:_|[a-z][A-Z]|[A-Za-z]\d))\w{4,}"  # test_login, KeyError or E501, but no plain word
_MAX_ENTRIES, _WALK_SECONDS = 20_000, 1  # of the search for tests
_MAX_SCRIPT_BYTES = 200_000
_SUMMARIES = {
    "unchecked": "Code was edited but not checked, so the model is asked to check it.",
    "masked": "The last check's exit status was lost, so the model is asked to run it on its own.",
    "failed": "A check's last run failed, so the model is asked to fix it or say why not.",
}


class Gate(Protocol):
    name: str

    async def object_to_stop(self, run: Run) -> Note | None:
        """A note that sends the model back to work, or None to let it stop."""


class Finalization(Hooks):
    """When the model tries to stop, the gates are asked in order, and the first to object sends it back."""

    def __init__(self, gates: Sequence[Gate], max_turns: int) -> None:
        self._gates, self._max_turns = gates, max_turns

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        if not may_follow_up(run, self._max_turns):
            return ()
        for gate in self._gates:
            try:
                if note := await gate.object_to_stop(run):
                    return [note]
            except Exception as error:  # a broken gate must not hold up the answer
                log.warning("The %s failed", gate.name, exc_info=not isinstance(error, JudgeError))
                await run.emit(Notice(f"The {gate.name} was skipped: {error}", "warning"))
        return ()


def may_follow_up(run: Run, max_turns: int) -> bool:
    """No gate is asked at the turn limit, after a tool ended the run, or after the user rejected a call."""
    if run.turns >= max_turns or (run.last_turn and run.last_turn.results):
        return False
    for message in takewhile(lambda each: not isinstance(each, UserMessage), reversed(run.added)):
        if isinstance(message, ToolMessage) and message.result.status == "rejected":
            return False
        if isinstance(message, Note) and (message.data or {}).get("rejected"):  # a policy's own call has no result
            return False
    return True


class Verifier(Hooks):
    """Asks the model to check the code that it edited. It needs no judge.

    With tiers, it also asks for a fast check along the way, and for the whole suite at the end.
    """

    name = "verifier"

    def __init__(self, settings: GateSettings, checked: Verification, roots: Roots) -> None:
        self._settings, self._checked, self._roots = settings, checked, roots
        tiers = settings.tiered_verification
        self._nudges_left = settings.verifier_nudges
        self._fast_nudges_left = 0 if tiers == "off" else settings.fast_check_nudges
        self._suite_nudges_left = {"off": 0, "advisory": 1, "blocking": settings.suite_nudges}[tiers]
        self._edits_when_asked = 0

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        checked = self._checked
        edits = min(checked.unchecked_edits, checked.edits - self._edits_when_asked)
        if run.finishing or not self._fast_nudges_left or edits < self._settings.unchecked_edits:
            return ()
        self._fast_nudges_left -= 1
        self._edits_when_asked = checked.edits
        summary = f"{checked.unchecked_edits} edits are unchecked, so the model is asked for a fast check."
        return [Note("verify", prompt("gates/fast_check", edits=checked.unchecked_edits), summary=summary)]

    async def object_to_stop(self, run: Run) -> Note | None:
        checked, state = self._checked, self._checked.state
        if checked.edits and state == "passed" and self._suite_nudges_left and not checked.suite_passed:
            self._suite_nudges_left -= 1
            summary = "Only fast checks ran, so the model is asked for the whole suite."
            return Note("verify", prompt("gates/whole_suite"), summary=summary)
        if not self._nudges_left or not checked.edits or state == "passed":
            return None
        if state == "failed" and all(_cites(run, checked.failed_in.get(check.tool)) for check in checked.failures):
            return None
        only_ran = state == "unchecked" and checked.programs_run and not self._settings.check_commands
        if only_ran and await anyio.to_thread.run_sync(_is_enough, checked, self._roots, abandon_on_cancel=True):
            return None
        self._nudges_left -= 1
        return Note("verify", prompt(f"gates/{state}", check=checked.last_check), summary=_SUMMARIES[state])


def _cites(run: Run, call_id: str | None) -> bool:
    """Whether the answer has a name that first appeared in that call's output. Then it tells of that output."""
    names = set(re.findall(_IDENTIFIER, run.last_turn.reply.text if run.last_turn else ""))
    for message in run.context.messages:
        if isinstance(message, ToolMessage) and message.call_id == call_id:
            return any(name in message.result.text for name in names)
        known = repr(message)  # with the arguments of calls
        names = {name for name in names if name not in known}
    return False


def _is_enough(checked: Verification, roots: Roots) -> bool:
    """Whether an edited file was run, itself or by a script that names it, in a project without tests. Blocks."""
    ran = ""
    for folder, argv in checked.programs_run:
        ran += f" {' '.join(argv)} "
        for word in argv:
            with suppress(OSError, ValueError):
                if (script := folder / word).is_file() and script.stat().st_size <= _MAX_SCRIPT_BYTES:
                    ran += script.read_text(errors="replace")
    names = set(re.findall(r"[\w-]+", ran))
    is_whole_project = any(argv[1:3] in _RUNS_PROJECT for _, argv in checked.programs_run)
    if not (is_whole_project or any(Path(path).stem in names for path in checked.edited_paths)):
        return False
    paths = first_entries(roots.cwd, _MAX_ENTRIES, _WALK_SECONDS)
    return not any(re.search(_TEST_NAME, path.name) for path in paths)


@dataclass(eq=False)
class Critic:
    """Asks a second model whether the request is complete."""

    name = "critic"

    settings: GateSettings
    judge: Complete
    _rounds: int = 0

    async def object_to_stop(self, run: Run) -> Note | None:
        if self._rounds == self.settings.critic_rounds or not _used_tools(run):
            return None
        self._rounds += 1
        work = await transcript(run, self.settings.transcript_characters)
        text = prompt("gates/critic_request", request=await request_of(run), transcript=work)
        parse = partial(parse_verdict, yes="COMPLETE", no="INCOMPLETE")
        verdict = await consult(self.judge, prompt("gates/critic_system"), text, self.settings.judge_seconds, parse)
        if verdict.passed:
            return None
        summary = f"The critic finds the request incomplete. {verdict.reason}".strip()
        return Note("critic", prompt("gates/critic", details=verdict.details), summary=summary)


class ReviewedWork(Protocol):
    roots: Roots

    async def changes_for_review(self) -> Sequence[FileChange]:
        """What the current prompt has changed so far."""


@dataclass(eq=False)
class BlockingReview:
    """Sends the serious findings of a code review back to the model, and shows the user the rest."""

    name = "code review"

    settings: GateSettings
    judge: Complete
    work: ReviewedWork
    _rounds: int = 0
    _reviewed: Sequence[FileChange] = ()  # changes that need no further review
    _sent_back_at: int | None = None  # in `run.added`
    _shown: set[Finding] = field(default_factory=set)

    async def object_to_stop(self, run: Run) -> Note | None:
        if not _used_tools(run) or (changes := tuple(await self.work.changes_for_review())) == self._reviewed:
            return None
        self._reviewed = changes  # also if the judge fails
        request = await request_of(run)
        answer = model_said(run.added[self._sent_back_at :]) if self._sent_back_at else ""  # it may justify a finding
        review = await review_changes(self.judge, changes, request, self.work.roots, self.settings, answer)
        may_block = self._rounds < self.settings.review_rounds and not review.unverified
        serious = [finding for finding in review.findings if finding.severity in ("critical", "high") and may_block]
        rest = tuple(finding for finding in review.findings if finding not in serious and finding not in self._shown)
        self._shown.update(rest)
        if rest:  # as a message, since an editor may drop a notice
            await run.emit(MessageEnd(Aside("agent", review._replace(findings=rest).report)))
        elif review.cut and not review.findings:
            await run.emit(Notice(review.report))
        if not serious:
            return None
        self._rounds += 1
        self._reviewed, self._sent_back_at = (), len(run.added)
        listing = list_findings(serious)
        summary = f"Code review sent these back ({self._rounds} of {self.settings.review_rounds}):\n\n{listing}"
        return Note("code-review", prompt("gates/review_blocking", findings=listing), summary=summary)


class GoalKeeper(Protocol):
    @property
    def goal(self) -> str | None: ...

    def set_goal(self, goal: str | None) -> None: ...


@dataclass(eq=False)
class Goal:
    """Sends the model back to work until a judge finds that the user's goal is met."""

    name = "goal check"

    settings: GateSettings
    judge: Complete
    keeper: GoalKeeper
    _reentries: int = 0

    async def object_to_stop(self, run: Run) -> Note | None:
        goal, settings = self.keeper.goal, self.settings
        if not goal or self._reentries > settings.goal_reentries:
            return None
        work = await transcript(run, settings.transcript_characters)
        text = prompt("gates/goal_request", goal=abridge(goal, MAX_REQUEST), transcript=work)
        parse = partial(parse_verdict, yes="MET", no="UNMET")
        verdict = await consult(self.judge, prompt("gates/goal_system"), text, settings.judge_seconds, parse)
        if goal != self.keeper.goal:  # cleared or replaced while the judge was at work
            return await self.object_to_stop(run)
        if verdict.passed:
            self.keeper.set_goal(None)
            await run.emit(Notice(f"Goal met: {goal}"))
            return None
        self._reentries += 1
        if self._reentries > settings.goal_reentries:
            report = f"The goal is still not met after {settings.goal_reentries} more tries: {goal}\n{verdict.details}"
            await run.emit(Notice(report.strip(), "warning"))
            return None
        summary = f"The goal is not met yet ({self._reentries} of {settings.goal_reentries}). {verdict.reason}"
        return Note("goal", prompt("gates/goal", goal=goal, details=verdict.details), summary=summary.strip())


class Todos(Hooks):
    """Reminds the model of todos that it touched in this run and left open.

    Sending it back costs a whole request, so it is first reminded on the results after which it is likely to stop.
    """

    name = "todo check"

    def __init__(self, settings: GateSettings) -> None:
        self._nudges_left = settings.todo_nudges
        self._quiet_until = 0  # a turn

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        result, analysis = message.result, message.proposal and message.proposal.analysis
        if message.name == "todo_write":
            self._quiet_until = run.turns + 1
        is_due = run.turns >= self._quiet_until and (result.changes or (analysis and not analysis.is_read_only))
        if not self._nudges_left or result.is_error or not (is_due or (analysis and analysis.checks.found)):
            return None
        calls = reply.calls if (reply := last_reply(run.context.messages)) else []
        if any(call.name == "todo_write" for call in calls) or not (items := _touched_and_open(run)):
            return None
        self._quiet_until = run.turns + _TURNS_BETWEEN_REMINDERS
        return result.with_remark(prompt("gates/open_todos", todos=shorten("; ".join(items), _MAX_REMINDER)))

    async def object_to_stop(self, run: Run) -> Note | None:
        items = _touched_and_open(run) if self._nudges_left else []
        if not items or (run.last_turn and asks_a_question(run.last_turn.reply.text)):
            return None
        self._nudges_left -= 1
        summary = f"{len(items)} {'todo is' if len(items) == 1 else 'todos are'} still open, so the model goes on."
        return Note("todos", prompt("gates/todos", todos="\n".join(f"- {item}" for item in items)), summary=summary)


def _used_tools(run: Run) -> bool:
    return any(isinstance(message, ToolMessage) for message in run.added)


def asks_a_question(reply: str) -> bool:
    """Whether the last paragraph holds a question. A list of choices counts with what leads into it."""
    for paragraph in reversed(re.split(r"\n\s*\n", re.sub(_CODE, "code", reply).strip())):
        if re.search(_QUESTION, paragraph):
            return True
        if not re.match(_CHOICE, paragraph):
            break
    return False


def _touched_and_open(run: Run) -> list[str]:
    """Each call repeats the whole list, so an item is touched only if it is new or its status changed."""
    if not (own := _todo_lists(run.added)):
        return []
    earlier = [statuses for call, statuses in _todo_lists(run.context.messages).items() if call not in own]
    lists = [earlier[-1] if earlier else {}, *own.values()]
    touched = {item for before, after in pairwise(lists) for item, _ in after.items() - before.items()}
    return [item for item, status in lists[-1].items() if item in touched and status != "completed"]


def _todo_lists(messages: Sequence[Message]) -> dict[str, dict[str, str]]:
    """For each call that wrote the list, the status of every item."""
    calls = (each for each in messages if isinstance(each, ToolMessage) and not each.result.is_error)
    lists = ((call.id, call.arguments["todos"]) for call in calls if call.name == "todo_write")
    return {call: {todo["content"]: todo["status"] for todo in todos} for call, todos in lists}


def finalization_gates(
    settings: GateSettings,
    work: ReviewedWork,
    checked: Verification,
    goals: GoalKeeper,
    *,
    max_turns: int,
    code_review: ReviewMode,
    critic: Complete | None,
    goal_judge: Complete,
) -> list[Hooks]:
    """The caller's own follow-ups go in front of these. An advisory review is not a gate: it runs after the run."""
    verifier, todos = Verifier(settings, checked, work.roots), Todos(settings)
    judged: list[Gate] = [Critic(settings, critic)] if critic else []
    if critic and code_review == "blocking":
        judged.append(BlockingReview(settings, critic, work))
    gates: list[Gate] = [verifier, *judged, Goal(settings, goal_judge, goals), todos]
    return [checked, Finalization(gates, max_turns), verifier, todos]
