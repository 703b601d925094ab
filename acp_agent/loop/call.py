"""A batch of tool calls, and the steps of each: validate, before-hook, propose, permission, execute, after-hook."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

import anyio

from acp_agent.loop.events import ToolEnd, ToolProposed, ToolStart
from acp_agent.loop.hooks import Run
from acp_agent.loop.messages import ToolCall, ToolMessage, ToolResult
from acp_agent.loop.outcomes import AwaitingApproval, Outcome, Success
from acp_agent.loop.proposals import Allow, Defer, Deny, Proposal
from acp_agent.loop.tools import Invocation, ToolError, find_tool, problem_with, running_call

log = logging.getLogger(__name__)


class CallAttempt:
    """Keeps how far a call got, so that it can be answered truthfully at any instant."""

    def __init__(self, run: Run, call: ToolCall) -> None:
        self.run = run
        self.call = call
        self.proposal: Proposal | None = None
        self.result: ToolResult | None = None
        self.halt: Outcome | None = None
        self.started = False
        self.ended: ToolMessage | None = None  # the answer that listeners have been given
        self._invocation: Invocation | None = None
        self._repair_remark = ""
        self._tools = run.context.tools  # those that the call may name

    async def perform(self) -> None:
        try:
            self.result = await self._check() or await self._execute_within_time_limit()
        except ToolError as error:
            self.result = ToolResult.of(str(error), "error")
        except Exception as error:
            log.exception("The tool call %s raised", self.call.name)
            self.result = ToolResult.of(f"{type(error).__name__}: {error}", "error")
        if self.started:
            self.result = await self.run.hooks.after_tool_call(self.run, self.answer()) or self.result
        if self.result and self._repair_remark:
            self.result = self.result.with_remark(self._repair_remark)

    def answer(self) -> ToolMessage:
        result = self.result or ToolResult.of("Not run: the run ended first.", "skipped")
        if self.started and not self.result:
            result = ToolResult.of("Interrupted while it ran; it may have had some effect.", "interrupted")
            if self._invocation and self._invocation.output_so_far:
                result = ToolResult.of(self._invocation.output_so_far, "interrupted").with_remark(result.text)
        return ToolMessage(self.call.id, self.call.name, result, arguments=self.call.arguments, proposal=self.proposal)

    def end(self) -> ToolEnd:
        self.ended = self.answer()
        return ToolEnd(self.ended)

    def _resolve(self) -> bool:
        """Whether the call stands for one of another tool. From here on, hooks and permissions see that."""
        for tool in self._tools:
            if tool.resolve and (meant := tool.resolve(self.call)):
                self._tools, self.call = [meant[0]], replace(self.call, name=meant[0].name, arguments=meant[1])
                return True
        return False

    async def _check(self) -> ToolResult | None:
        """Settle the final name and arguments, or return the result that stands in for the call."""
        hooks = self.run.hooks
        may_repair = not self._resolve() and not self.call.cut_off
        problem = problem_with(self.call, self._tools)
        if problem and may_repair and (repair := await hooks.repair_call(self.run, self.call)):
            self.call = replace(self.call, name=repair.name, arguments=repair.arguments, unparsed=None)
            self._repair_remark = repair.remark
            self._resolve()
            problem = problem_with(self.call, self._tools)
        if not problem and (answer := await hooks.before_tool_call(self.run, self.call)) is not None:
            if isinstance(answer, ToolResult):
                return answer
            self.call = replace(self.call, arguments=answer)
            problem = problem_with(self.call, self._tools)
        return ToolResult.of(problem, "invalid") if problem else None

    async def _execute_within_time_limit(self) -> ToolResult | None:
        with anyio.move_on_after(self.run.tool_seconds) as time_limit:
            self._invocation = Invocation(self.call, self.run.emit, self.run.permit, time_limit)
            return await self._execute(self._invocation)
        return ToolResult.of(f"Stopped after {self.run.tool_seconds:g} s, the longest that a tool may run.", "timeout")

    async def _execute(self, invocation: Invocation) -> ToolResult | None:
        tool = find_tool(self._tools, self.call.name)
        assert tool is not None
        action = await tool.propose(self.call.arguments)
        self.proposal = action.proposal
        await self.run.emit(ToolProposed(self.call, action.proposal))
        match decision := await invocation.ask(action.proposal):
            case Allow():
                await anyio.lowlevel.checkpoint_if_cancelled()  # an approval that arrives after a cancel is ignored
                invocation.allowed, self.started = decision, True
                invocation.max_bytes = self.run.result_bytes(tool.name)
                await self.run.emit(ToolStart(self.call, action.proposal))
                token = running_call.set(self.call.id)
                try:
                    result = await action.run(invocation)
                finally:
                    running_call.reset(token)
                if result.status == "rejected" and result.terminate:  # of a step that it asked about while it ran
                    self.halt = Success("rejected")
                return result
            case Deny():
                self.halt = Success("rejected") if decision.ends_run else None
                return ToolResult.of(decision.reason, "rejected" if decision.by_user else "denied")
            case Defer():
                self.halt = AwaitingApproval(self.call, action.proposal)
                return None
            case _:
                assert_never(decision)


async def dispatch(run: Run, calls: Sequence[ToolCall]) -> Outcome | None:
    """Run the calls and answer each, unless one awaits approval. Returns the outcome if one halts the run.

    End events come in completion order, results in source order.
    """
    attempts = [CallAttempt(run, call) for call in calls]
    unrecorded = list(attempts)
    recording = anyio.Lock(fast_acquire=True)

    async def perform(attempt: CallAttempt) -> None:
        await attempt.perform()
        if attempt.result is not None:
            await run.emit(attempt.end())
            async with recording:
                while unrecorded and (answer := unrecorded[0].ended):
                    del unrecorded[0]
                    await run.add(answer)

    halt = None
    tools = (find_tool(run.context.tools, call.name) for call in calls)
    try:
        # An unknown name may yet be repaired into a tool that writes.
        if run.sequential or len(calls) == 1 or any(tool is None or tool.sequential for tool in tools):
            for attempt in attempts:
                await perform(attempt)
                if attempt.halt:
                    break
        else:
            async with anyio.create_task_group() as tasks:
                for attempt in attempts:
                    tasks.start_soon(perform, attempt)
        halts = [attempt.halt for attempt in attempts if attempt.halt]
        halt = min(halts, key=lambda each: isinstance(each, AwaitingApproval), default=None)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        await _close(run, unrecorded, leave_open=isinstance(halt, AwaitingApproval))
    return halt


async def skip(run: Run, calls: Sequence[ToolCall]) -> None:
    """Answer calls that will not run, so that the history stays valid."""
    await _close(run, [CallAttempt(run, call) for call in calls], leave_open=False)


async def _close(run: Run, attempts: list[CallAttempt], *, leave_open: bool) -> None:
    for attempt in attempts:
        if not attempt.ended and not leave_open:
            await run.emit_shielded(attempt.end())
        if attempt.ended:
            await run.add(attempt.ended)
