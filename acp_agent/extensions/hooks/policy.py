"""Calls the user's shell hooks at their events, and acts on what they answer.

A hook can block a call, change its arguments, or have the user asked about it. It can never allow one: the permission
policy judges every call afterwards.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import anyio

from acp_agent.extensions.hooks.running import HookAnswer, HookCall, hook_calls, our_arguments, run_hook, tool_response
from acp_agent.extensions.hooks.sources import ShellHook
from acp_agent.extensions.host import Workspace
from acp_agent.loop.events import Compaction, LoopEvent, Notice
from acp_agent.loop.hooks import Hooks, Run, Stop, Turn
from acp_agent.loop.messages import Json, Message, Note, ToolCall, ToolMessage, ToolResult, UserMessage, last_reply
from acp_agent.loop.outcomes import Success
from acp_agent.notices import GivenNotices
from acp_agent.prompts import prompt
from acp_agent.workspace.files.reader import in_thread

OwnHooks: TypeAlias = Sequence[ShellHook]  # of a sub-agent
Written: TypeAlias = Iterable[Path] | None  # the files that hooks are told to work on; None if they should change none

MAX_STOP_OBJECTIONS = 3  # for one prompt, so that a hook that is never satisfied cannot run up the bill
_TAG = "hook"
_STOP_TAG = "stop hook"
_PERMISSION_MODES = {
    "ask": "default", "accept-edits": "acceptEdits", "auto": "auto", "read-only": "plan",
    "full-access": "bypassPermissions",
}  # fmt: skip


@dataclass
class ShellHooks:
    """One per session. It is also a gate, through which a `Stop` hook sends the model back to work."""

    hooks: list[ShellHook]  # a skill adds its own when it is loaded
    workspace: Workspace
    session_id: str
    show: Callable[[Notice], None]
    pending_start: str | None = "startup"  # the `source` of a SessionStart whose hooks have not run yet
    name: str = "Stop hook"
    notes: list[Note] = field(default_factory=list)  # for the model's next request
    halt: str | None = None  # why all work on this prompt ends, that of sub-agents too
    _mentions: dict[Path, bool] = field(default_factory=dict)
    _blocked_prompts: set[str] = field(default_factory=set)
    _notices: GivenNotices = field(default_factory=GivenNotices)

    def on_event(self, event: LoopEvent) -> None:
        if isinstance(event, Compaction) and event.status == "completed":
            self.pending_start = "compact"

    def begin_prompt(self) -> None:
        self.halt, self._mentions = None, {}

    async def may_mention(self, path: Path) -> bool:
        """A mention is judged as a read. Where that would ask, it is left out, and the model may ask to read it."""
        if path not in self._mentions:
            [call] = hook_calls("read", {"path": str(path)}, self.workspace.roots)
            answers = await self.fire("PreToolUse", {"tool_use_id": ""}, call)
            changes = ["It changes the read." for each in answers if each.updated_input not in (None, call.tool_input)]
            if reason := _joined([*(each.objection or each.halt or each.question for each in answers), *changes]):
                name = self.workspace.roots.display(path)
                self.show(Notice(f"A hook kept {name} from the model: {reason}", "warning"))
            self._mentions[path] = not reason
        return self._mentions[path]

    async def run_start_hooks(self) -> None:
        if source := self.pending_start:
            try:
                answers = await self.fire("SessionStart", {"source": source})
            finally:
                self.pending_start = None  # also after a cancel, or a hook that hangs would hold up every prompt
            self.notes += [Note(_TAG, answer.context) for answer in answers if answer.context]
            for reason in filter(None, (answer.objection or answer.halt for answer in answers)):
                self.show(Notice(f"A SessionStart hook says: {reason}", "warning"))

    async def admit(self, text: str) -> bool:
        """Whether the prompt at the front of the queue may be answered. What its hooks add goes into `notes`."""
        notes = await self.notes_for_prompt(text)
        self._blocked_prompts.discard(text)
        self.notes += notes or []
        return notes is not None

    async def notes_for_prompt(self, text: str) -> list[Note] | None:
        """None if a hook blocks the prompt. A waiting one is looked at after every turn, so that is remembered."""
        if text in self._blocked_prompts:
            return None
        await self.run_start_hooks()
        answers = await self.fire("UserPromptSubmit", {"prompt": text})
        if reason := _joined([answer.objection or answer.halt for answer in answers]):
            self._blocked_prompts.add(text)
            self.show(Notice(f"A hook blocked this prompt, so it was not sent: {reason}", "warning"))
            return None
        return [Note(_TAG, answer.context) for answer in answers if answer.context]

    def policy(self, subagent: Json | None = None, own: OwnHooks = ()) -> Hooks:
        """A sub-agent has fields that tell a hook who calls, and may have hooks of its own."""
        return _RunHooks(self, subagent, own)

    async def object_to_stop(self, run: Run) -> Note | None:
        objections = 0
        for message in run.added:
            is_ours = isinstance(message, Note) and message.tag == _STOP_TAG
            objections = 0 if isinstance(message, UserMessage) else objections + is_ours
        reply = last_reply(run.context.messages)
        event = {"stop_hook_active": objections > 0, "last_assistant_message": reply.text if reply else ""}
        answers = await self.fire("Stop", event, writes=())
        if halt := _joined([answer.halt for answer in answers]):
            self.show(Notice(f"A hook ended the run: {halt}", "warning"))
        elif reason := _joined([text for answer in answers for text in (answer.objection, answer.context)]):
            if objections < MAX_STOP_OBJECTIONS:
                summary = f"Sent back: {reason.splitlines()[0][:200]}"
                return Note(_STOP_TAG, prompt("hooks/stop", reason=reason), summary=summary)
            self.show(Notice(f"A Stop hook still objects after {objections} more tries: {reason}", "warning"))
        return None

    async def fire(
        self, event: str, fields: Json, call: HookCall | None = None, more: OwnHooks = (), writes: Written = None
    ) -> list[HookAnswer]:
        """Run the event's hooks that match the call, all at once. Equal commands run once."""
        names = call.names if call else [fields["source"]] if "source" in fields else None
        hooks = [hook for hook in (*self.hooks, *more) if hook.event == event and (not names or hook.matches(*names))]
        unmet = {hook.condition for hook in hooks if hook.condition}
        if call and unmet:
            unmet -= await in_thread(call.met, unmet, self.workspace.roots)
        due = {(it.command, it.args, it.project, it.fault): it for it in hooks if it.condition not in unmet}
        if not due:
            return []
        cwd = call.cwd if call else self.workspace.roots.cwd
        common = {"session_id": self.session_id, "transcript_path": "", "cwd": str(cwd)}
        common |= {"permission_mode": _PERMISSION_MODES[self.workspace.mode], "hook_event_name": event}
        tracking, runs = nullcontext() if writes is None else self.workspace.track_changes(writes), {}
        async with tracking, anyio.create_task_group() as tasks:
            for hook in due.values():
                label = call and next(filter(hook.matches, call.labels), call.labels[0])
                tool = {"tool_name": label, "tool_input": call.tool_input} if call else {}
                runs[hook] = tasks.start_soon(run_hook, hook, common | tool | fields, self.workspace)
        for hook, run in runs.items():
            answer = run.return_value
            if answer.notice:
                self.show(Notice(answer.notice))
            failure = f"The {hook.event} hook `{hook.command.splitlines()[0][:80]}` in {hook.source} {answer.failure}."
            if answer.failure and self._notices.is_new(failure):
                self.show(Notice(failure, "warning"))
        return [run.return_value for run in runs.values()]


class _RunHooks(Hooks):
    """For one run. A sub-agent's run gets the hooks for tool calls only."""

    def __init__(self, hooks: ShellHooks, subagent: Json | None, own: OwnHooks) -> None:
        self._hooks = hooks
        self._subagent = subagent
        self._own = own
        self._notes: list[Note] = []

    async def before_tool_call(self, run: Run, call: ToolCall) -> Json | ToolResult | None:
        if self._hooks.halt:
            return ToolResult.of(prompt("hooks/halted", reason=self._hooks.halt), "skipped")
        calls = self._calls(call.name, call.arguments)
        answers = [answer for each in calls for answer in await self._fire("PreToolUse", call.id, each, {}, None)]
        if reason := _joined([answer.objection or answer.halt for answer in answers]):
            return ToolResult.of(prompt("hooks/blocked", reason=reason), "denied")
        self._notes += [Note(_TAG, answer.context) for answer in answers if answer.context]
        if question := _joined([answer.question for answer in answers]):
            self._hooks.workspace.permissions.require_approval(call.id, f"a hook asks: {question.rstrip('.')}")
        inputs = [each.tool_input for each in calls]
        updates = [each.updated_input for each in answers if each.updated_input not in (None, *inputs)]
        if not updates:
            return None
        if call.name == "apply_patch" or len(calls) > 1:
            return ToolResult.of(prompt("hooks/single_edits"), "denied")
        merged = {name: value for update in updates for name, value in (update or {}).items()}
        unchanged = {name: value for name, value in call.arguments.items() if name != "edits"}
        return unchanged | our_arguments(call.name, merged)

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        result = message.result
        if result.is_error:
            return None
        may_write = message.proposal is None or message.proposal.kind not in ("read", "search", "think", "fetch")
        writes = [Path(change.path) for change in result.changes] if may_write else None
        calls = self._calls(message.name, message.arguments)
        for call in calls[-1:] if message.name == "edit" else calls:  # the edits of a list are to one file
            fields = {"tool_response": tool_response(call, message.result)}
            for answer in await self._fire("PostToolUse", message.call_id, call, fields, writes):
                for text in filter(None, (answer.objection, answer.context)):
                    result = result.with_remark(f"[{_TAG}] {text}")
        return result

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return Stop(Success()) if self._hooks.halt else None

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if run.finishing:
            return ()
        if self._subagent is None:
            if run.last_turn:  # before the first turn, nothing here could be cancelled
                await self._hooks.run_start_hooks()
            self._notes, self._hooks.notes = [*self._hooks.notes, *self._notes], []
        notes, self._notes = self._notes, []
        return notes

    def _calls(self, tool: str, arguments: Json) -> list[HookCall]:
        workspace = self._hooks.workspace
        return hook_calls(tool, arguments, workspace.roots, workspace.policy.own_names.get(tool, ()))

    async def _fire(self, event: str, id: str, call: HookCall, fields: Json, writes: Written) -> list[HookAnswer]:
        fields = {"tool_use_id": id, **fields, **(self._subagent or {})}
        answers = await self._hooks.fire(event, fields, call, self._own, writes)
        if not self._hooks.halt and (halt := _joined([answer.halt for answer in answers])):
            self._hooks.halt = halt
            self._hooks.show(Notice(f"A hook ended the run: {halt}", "warning"))
        return answers


def _joined(texts: Sequence[str | None]) -> str | None:
    return "\n".join(dict.fromkeys(filter(None, texts))) or None
