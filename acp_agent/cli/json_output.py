"""Prints a run for a program, one JSON object a line. docs/cli.md fixes the format."""

import json
from pathlib import Path
from typing import Any

from acp_agent.cli.exit_status import Ending
from acp_agent.cli.screen import diff_of
from acp_agent.loop.events import Compaction, MessageEnd, MessageUpdate, Notice, PlanChanged, ToolEnd, ToolProposed
from acp_agent.loop.messages import Aside, AssistantMessage, Note, ToolMessage
from acp_agent.loop.model import TextDelta, ThinkingDelta
from acp_agent.permissions.approver import ApprovalRequest
from acp_agent.session.events import SessionEvent, UsageChanged
from acp_agent.session.final_text import FinalText
from acp_agent.session.session import Session

_FORMAT = 1


class JsonOutput:
    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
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
            case Compaction(status=status, detail=detail) if detail:
                self.show(Notice(detail, "warning" if status == "failed" else "info"))
            case PlanChanged(todos):
                _print("todos", todos=[{"content": todo.content, "status": todo.status} for todo in todos])
            case UsageChanged(used, window, cost):
                _print("usage", tokens=used, window=window, cost=cost)

    def request(self, request: ApprovalRequest) -> None:
        proposal = request.proposal
        _print(
            "approval",
            id=request.call.id,
            title=proposal.title,
            why=request.why,
            diff=diff_of(proposal.changes, self._cwd),
            command=proposal.command,
            url=proposal.url,
            detail=proposal.detail,
        )

    def end(self, ending: Ending) -> None:
        code, message = ending
        outcome = code.name.lower()
        _print(
            "end", outcome=outcome, exit_code=code, message=message, text=self._answer.text, session=self._session_id
        )

    def _result(self, message: ToolMessage) -> None:
        result = message.result
        if message.call_id not in self._announced:
            _print("tool_call", id=message.call_id, name=message.name, arguments=message.arguments, title=message.name)
        _print(
            "tool_result",
            id=message.call_id,
            status=result.status,
            output=result.text,
            exit_code=result.exit_code,
            diff=diff_of(result.changes, self._cwd),
        )


def _print(kind: str, **members: Any) -> None:
    print(json.dumps({"type": kind, **members}), flush=True)  # ASCII only, so it is safe on a terminal too
