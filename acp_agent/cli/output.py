"""Prints a run, as text or as JSON."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from acp_agent.cli.exit_status import Ending, Exit
from acp_agent.cli.screen import Screen
from acp_agent.loop.events import MessageEnd, MessageUpdate, Notice, PlanChanged, ToolEnd, ToolProposed, ToolStart
from acp_agent.loop.messages import Aside, AssistantMessage, Note, ToolMessage
from acp_agent.loop.model import TextDelta, ThinkingDelta
from acp_agent.loop.proposals import FileChange
from acp_agent.markdown import shown_and_listed
from acp_agent.permissions.approver import ApprovalRequest
from acp_agent.session.events import FinalText, SessionEvent, SubagentEvent, UsageChanged
from acp_agent.session.session import Session
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.diffs import unified_diff
from acp_agent.workspace.text.invisible import without_padding

_NOTICE_STYLES = {"info": "cyan", "warning": "yellow", "error": "red"}
_TODO_MARKS = {"pending": " ", "in_progress": ">", "completed": "x"}
_TOLD_ELSEWHERE = ("rejected", "skipped", "interrupted")
_FORMAT = 1


class TextOutput:
    """For a person: the model's words on stdout, and all else on stderr."""

    def __init__(self, cwd: Path) -> None:
        self.cwd = cwd
        self._out = Screen(sys.stdout)
        self._err = Screen(sys.stderr)
        self._shows_thinking = sys.stderr.isatty()
        self._titled: set[str] = set()
        self._asked: set[str] = set()
        self._usage: UsageChanged | None = None

    def begin(self, session: Session) -> None:
        self.aside.line(f"{session.model}, mode {session.mode}, session {session.id}", "dim")

    @property
    def aside(self) -> Screen:
        """Stderr, on a line of its own though the terminal is shared with stdout."""
        self._out.end_line()
        return self._err

    def show(self, event: SessionEvent) -> None:
        match event:
            case MessageUpdate(TextDelta(text)):
                self._err.end_line()
                self._out.write(text.replace("\r", ""))
            case MessageUpdate(ThinkingDelta(text)) if self._shows_thinking:
                self.aside.write(text, "dim italic")
            case MessageEnd(AssistantMessage()):
                self.aside.end_line()
            case MessageEnd(Aside("agent", text)):
                self._out.line(text)
            case MessageEnd(Note(summary=summary)) if summary:
                self.show(Notice(summary))
            case ToolStart(call, proposal):
                self._title(call.id, proposal.title)
            case SubagentEvent(event=ToolStart(proposal=proposal)):
                self.aside.line(f"  {proposal.title}", "dim")
            case ToolEnd(message):
                self._result(message)
            case Notice(text, severity):
                self.aside.line(text, _NOTICE_STYLES[severity])
            case PlanChanged(todos):
                for todo in todos:
                    self.aside.line(f"  [{_TODO_MARKS[todo.status]}] {todo.content}", "dim")
            case UsageChanged():
                self._usage = event

    def request(self, request: ApprovalRequest) -> None:
        """All that would change or run, never shortened."""
        proposal, screen = request.proposal, self.aside
        self._titled.discard(request.call.id)
        self._title(request.call.id, proposal.title + (f" ({request.why})" if request.why else ""))
        self._asked.add(request.call.id)
        screen.diff(proposal.changes, self.cwd)
        for part in (without_padding(proposal.command or ""), proposal.url, proposal.detail):
            if part and part not in proposal.title:
                screen.line("  " + part.replace("\n", "\n  "))

    def end(self, ending: Ending) -> None:
        if ending.code == Exit.INTERRUPTED and sys.stderr.isatty():
            self.aside.line()  # after the echo of Ctrl-C
        if usage := self._usage:
            cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
            self.aside.line(f"{usage.used:,} of {usage.window:,} tokens{cost}", "dim")
        if ending.message:
            is_error = ending.code in (Exit.FAILED, Exit.BAD_INPUT, Exit.NO_KEY)
            self.aside.line(ending.message, "red" if is_error else "yellow")

    def _title(self, call_id: str, title: str) -> None:
        if call_id not in self._titled:
            self._titled.add(call_id)
            self.aside.line(f"* {title}", "bold")

    def _result(self, message: ToolMessage) -> None:
        result, proposal = message.result, message.proposal
        was_asked = message.call_id in self._asked
        if result.status in _TOLD_ELSEWHERE or (was_asked and result.status == "denied"):
            return
        self._title(message.call_id, proposal.title if proposal else message.name)
        if result.is_error or (proposal and proposal.kind == "execute"):
            self.aside.output(result.text)
        elif not was_asked:
            self.aside.diff(result.changes, self.cwd)
        shown, others = shown_and_listed(result)
        paths = {path for each in shown for path in (each.path, each.source)}
        self.aside.diff([each for each in result.observed if each.path in paths], self.cwd)
        if others:
            self.aside.line(f"  Changed, with no diff shown: {others}", "dim")


class JsonOutput:
    """For a program: one JSON object a line. docs/cli.md fixes the format."""

    def __init__(self, cwd: Path) -> None:
        self.cwd = cwd
        self._session_id: str | None = None
        self._answer = FinalText()
        self._announced: set[str] = set()

    def begin(self, session: Session) -> None:
        self._session_id = session.id
        _print("start", format=_FORMAT, session=session.id, model=session.model, mode=session.mode)

    def show(self, event: SessionEvent) -> None:
        self._answer.on_event(event)
        match event:
            case MessageUpdate(TextDelta(text)):
                _print("text", text=text)
            case MessageUpdate(ThinkingDelta(text)):
                _print("thinking", text=text)
            case MessageEnd(AssistantMessage(text=text) | Aside("agent", text)) if text:
                _print("message", text=text)
            case MessageEnd(Note(tag, summary=summary)) if summary:
                self.show(Notice(f"[{tag}] {summary}"))
            case ToolProposed(call, proposal):
                self._announced.add(call.id)
                _print("tool_call", id=call.id, name=call.name, arguments=call.arguments, title=proposal.title)
            case ToolEnd(message):
                self._result(message)
            case Notice(text, severity):
                _print("notice", severity=severity, text=text)
            case PlanChanged(todos):
                _print("todos", todos=[{"content": todo.content, "status": todo.status} for todo in todos])
            case UsageChanged(used, window, cost):
                _print("usage", tokens=used, window=window, cost=cost)

    def request(self, request: ApprovalRequest) -> None:
        proposal = request.proposal
        question = {"id": request.call.id, "title": proposal.title, "why": request.why}
        diff = self._diff(proposal.changes)
        _print("approval", **question, diff=diff, command=proposal.command, url=proposal.url, detail=proposal.detail)

    def end(self, ending: Ending) -> None:
        status = {"outcome": ending.code.name.lower(), "exit_code": ending.code, "message": ending.message}
        _print("end", **status, text=self._answer.text, session=self._session_id)

    def _result(self, message: ToolMessage) -> None:
        result = message.result
        if message.call_id not in self._announced:
            _print("tool_call", id=message.call_id, name=message.name, arguments=message.arguments, title=message.name)
        outcome = {"status": result.status, "output": result.text, "exit_code": result.exit_code}
        _print("tool_result", id=message.call_id, **outcome, diff=self._diff((*result.changes, *result.observed)))

    def _diff(self, changes: Iterable[FileChange]) -> str:
        """Whole, so that a program can apply it."""
        name = Roots(self.cwd).relative
        return "".join(unified_diff(name(change.path), change.old, change.new) for change in changes)


def _print(kind: str, **members: Any) -> None:
    print(json.dumps({"type": kind, **members}), flush=True)  # ASCII only, so it is safe on a terminal too
