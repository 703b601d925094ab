"""A batch of tool calls. End events come in completion order, results in source order."""

from collections.abc import Sequence

import anyio

from acp_agent.loop.call import CallAttempt
from acp_agent.loop.events import ToolEnd
from acp_agent.loop.messages import ToolCall, ToolMessage
from acp_agent.loop.outcomes import AwaitingApproval, Outcome
from acp_agent.loop.state import Run
from acp_agent.loop.validation import find_tool


async def dispatch(run: Run, calls: Sequence[ToolCall]) -> Outcome | None:
    """Run the calls and answer each, unless one awaits approval. Returns the outcome if one halts the run."""
    batch = _Batch(run, calls)
    try:
        await (batch.in_order() if _is_sequential(run, calls) else batch.in_parallel())
    except BaseException:
        await batch.close(leave_open=False)
        raise
    halt = batch.halt
    await batch.close(leave_open=isinstance(halt, AwaitingApproval))
    return halt


async def skip(run: Run, calls: Sequence[ToolCall]) -> None:
    """Answer calls that will not run, so that the history stays valid."""
    await _Batch(run, calls).close(leave_open=False)


def _is_sequential(run: Run, calls: Sequence[ToolCall]) -> bool:
    # An unknown name may yet be repaired into a tool that writes.
    tools = (find_tool(run.context.tools, call.name) for call in calls)
    return run.sequential or len(calls) == 1 or any(tool is None or tool.sequential for tool in tools)


class _Batch:
    def __init__(self, run: Run, calls: Sequence[ToolCall]) -> None:
        self._run = run
        self._attempts = [CallAttempt(run, call) for call in calls]
        self._unrecorded = list(self._attempts)
        self._answers: dict[CallAttempt, ToolMessage] = {}
        self._recording = anyio.Lock(fast_acquire=True)

    @property
    def halt(self) -> Outcome | None:
        halts = [attempt.halt for attempt in self._attempts if attempt.halt]
        return min(halts, key=lambda halt: isinstance(halt, AwaitingApproval), default=None)

    async def in_order(self) -> None:
        for attempt in self._attempts:
            await self._perform(attempt)
            if attempt.halt:
                return

    async def in_parallel(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                for attempt in self._attempts:
                    tasks.start_soon(self._perform, attempt)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def close(self, *, leave_open: bool) -> None:
        for attempt in self._unrecorded:
            if attempt not in self._answers and not leave_open:
                await self._run.emit_shielded(self._end(attempt))
            if attempt in self._answers:
                await self._run.add(self._answers[attempt])

    async def _perform(self, attempt: CallAttempt) -> None:
        await attempt.perform()
        if attempt.result is None:
            return
        await self._run.emit(self._end(attempt))
        async with self._recording:
            while self._unrecorded and self._unrecorded[0] in self._answers:
                await self._run.add(self._answers[self._unrecorded.pop(0)])

    def _end(self, attempt: CallAttempt) -> ToolEnd:
        self._answers[attempt] = attempt.answer()
        return ToolEnd(self._answers[attempt])
