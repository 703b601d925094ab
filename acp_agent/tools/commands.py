"""What the `bash` and `job` tools share: a command that has started, and a session's background jobs."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio

from acp_agent.loop.messages import Text, ToolResult
from acp_agent.loop.tools import Invocation, ToolError
from acp_agent.workspace.process.output import Logs, Output
from acp_agent.workspace.process.shell import LocalShell, RunningCommand, Shell, ShellCommand

if TYPE_CHECKING:  # the sandbox and the history are loaded only when a command needs them
    from acp_agent.changes.history import ChangeHistory
    from acp_agent.changes.recorder import Command
    from acp_agent.tools.sandboxed import SandboxedCall
    from acp_agent.workspace.sandbox.sandbox import Sandbox

DEFAULT_SECONDS = 120
MAX_SECONDS = 590  # below the loop's own time limit, which would discard the output
MAX_RUNNING = 16
MAX_FINISHED = 32
TAIL_LINES = 40
_SHOW_EVERY_SECONDS = 0.1
_SHOWN_BYTES = 4000
_MAX_TITLE = 200


@dataclass
class Job:
    """A command that has started. Only one that runs in the background gets an id."""

    command: str
    process: RunningCommand
    output: Output
    sandboxed: SandboxedCall | None
    id: int = 0
    recorded: Command | None = None  # what undo knows it as, once it has outlived its call
    ending: asyncio.Future[None] | None = None  # the event loop holds a task only weakly
    first_output: str = ""  # what the call that started it saw; the first wait for a pattern searches that too
    stopped: bool = False
    end_reported: bool = False  # whether the model knows that it has ended, or need not

    def __post_init__(self) -> None:
        if self.sandboxed:
            self.sandboxed.command.started(self.process)

    @property
    def running(self) -> bool:
        return self.process.exit_code is None

    @property
    def exit_code(self) -> int | None:
        return None if self.stopped else self.process.exit_code

    @property
    def state(self) -> str:
        if self.stopped:
            return "was stopped"
        return "is running" if self.running else f"exited with code {self.exit_code}"

    def stop(self, *, is_reported: bool = True) -> asyncio.Future[None]:
        """Never waits. The future is done when the last of its processes has ended."""
        self.stopped = self.stopped or self.running
        self.end_reported = is_reported
        return self.process.terminate()

    async def follow(self, seconds: float, invocation: Invocation, is_done: Callable[[], bool] = lambda: False) -> None:
        """Show the output until it exits, `is_done` or `seconds` have passed. Time on questions does not count."""
        deadline, shown, terminal = anyio.current_time() + seconds, 0, self.process.terminal_id
        if terminal:
            await invocation.show(terminal_id=terminal)
        while self.running:
            if self.sandboxed and self.sandboxed.command.gate.waiting and not self.stopped:
                asked_at = anyio.current_time()
                await self.sandboxed.ask_about_hosts(invocation)
                deadline += anyio.current_time() - asked_at
                shown = 0
                await invocation.show(terminal_id=terminal)  # the question took the card's place
            if (left := deadline - anyio.current_time()) <= 0 or is_done():
                return
            if self.output.size != shown and not terminal:
                shown = self.output.size
                await invocation.show(self.output.latest(_SHOWN_BYTES))
            with anyio.move_on_after(min(left, _SHOW_EVERY_SECONDS)):
                await self.process.wait()
        await self.process.wait()

    def read(self, limit: int, lines: int = TAIL_LINES) -> ToolResult:
        """Its state, and the end of what it printed since it was last read."""
        status = f"Background job {self.id} {self.state}."
        result = self.result(lambda size: self.output.take_tail(size, lines, more_may_come=self.running), status, limit)
        if not self.running:
            self.output.close()
            self.end_reported = True
        return result

    def result(self, take: Callable[[int], str], status: str, limit: int) -> ToolResult:
        """`take` gives at most so many bytes of its output."""
        ending, code = f"[{status}]" if status else "", self.exit_code
        text = "\n".join(filter(None, [take(limit - len(ending.encode()) - 1), ending])) or "[No output. Exit code 0.]"
        return ToolResult((Text(text),), "error" if code else "ok", exit_code=code, statuses=self.output.statuses)


@dataclass(frozen=True)
class Commands:
    """A session's means of running commands, and its background jobs."""

    shell: Shell
    local: LocalShell  # runs the jobs
    logs: Logs
    sandbox: Callable[[], Sandbox]
    history: Callable[[], ChangeHistory] | None = None  # without it, changes are not recorded
    check_commands: Sequence[str] = ()
    job_running: Callable[[], AbstractContextManager[None]] = nullcontext  # is entered for as long as each job runs
    jobs: dict[int, Job] = field(default_factory=dict)

    async def start_job(self, line: ShellCommand, sandboxed: SandboxedCall | None, recorded: Command | None) -> Job:
        finished = [job for job in self.jobs.values() if not job.running]
        if len(self.jobs) - len(finished) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} background jobs are running already. Stop one with `job` first.")
        for job in finished[:-MAX_FINISHED]:
            self.jobs.pop(job.id).output.close()
        output = self.logs.new_output(line.reports)
        with ExitStack() as starting:
            starting.enter_context(self.job_running())
            process = await self.local.start(line, output)
            running = starting.pop_all()
        job = Job(line.text, process, output, sandboxed, max(self.jobs, default=0) + 1)
        self.jobs[job.id] = job
        job.ending = asyncio.create_task(process.wait_for_end())  # a job outlives its run's task group
        self.record_until(job.ending, job, recorded)
        job.ending.add_done_callback(lambda _: running.close())
        return job

    def record_until(self, ending: asyncio.Future[None], job: Job, recorded: Command | None) -> None:
        """Keep recording what it writes after its call has ended."""
        if self.history and recorded:
            history, job.recorded = self.history(), recorded
            history.continue_as_job(recorded)
            ending.add_done_callback(lambda _: history.job_has_exited(recorded))

    def recording(self, job: Job) -> AbstractAsyncContextManager[None]:
        """When the block ends, all that the job has changed is recorded."""
        return self.history().waiting_for(job.recorded) if self.history and job.recorded else nullcontext()

    @contextmanager
    def temporary_jobs(self) -> Iterator[None]:
        """Stop the jobs that were started inside this block when it ends."""
        earlier = set(self.jobs)
        try:
            yield
        finally:
            for number in self.jobs.keys() - earlier:
                self.jobs[number].stop()

    def close(self) -> None:
        for job in self.jobs.values():
            job.stop()
            job.output.close()


def command_title(command: str) -> str:
    """The command's first line, with an ellipsis if there is more."""
    whole = command.strip()
    title = whole.splitlines()[0][:_MAX_TITLE]
    return title if title == whole else f"{title} …"
