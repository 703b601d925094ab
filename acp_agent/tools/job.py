"""The `job` tool, and how any command is shown and reported."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

import anyio

from acp_agent.loop.messages import Json, Text, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.workspace.process.children import KILL_WAIT_SECONDS
from acp_agent.workspace.process.jobs import Job, Jobs
from acp_agent.workspace.process.output import Output
from acp_agent.workspace.process.shell import ShellProcess

MAX_SECONDS = 590  # below the loop's own time limit, which would discard the output
_SHOW_EVERY_SECONDS = 0.1
_SHOWN_BYTES = 4000
_MAX_TITLE = 200

_PARAMETERS = {
    "type": "object",
    "properties": {
        "id": {"type": "integer"},
        "wait": {"type": "number", "description": "Seconds to wait for its exit"},
        "stop": {"type": "boolean"},
    },
}

ChangeTracker = Callable[[], AbstractAsyncContextManager[None]]


def job_tool(jobs: Jobs, limit: Callable[[], int], *, around: ChangeTracker = nullcontext) -> Tool:
    """Its proposals are reads, since starting the job was approved already. `around` is entered for each wait."""

    async def list_jobs(_: Invocation) -> ToolResult:
        return ToolResult.of(_listing(jobs))

    async def propose(arguments: Json) -> Action:
        if "id" not in arguments:
            if arguments.get("stop"):
                raise ToolError(f"Give the `id` of the job to stop.\n{_listing(jobs)}")
            return Action(Proposal("List background jobs", "read"), list_jobs)
        if (job := jobs.all.get(arguments["id"])) is None:
            raise ToolError(f"There is no job {arguments['id']}; jobs end with their session.\n{_listing(jobs)}")
        stop = arguments.get("stop", False)
        seconds = KILL_WAIT_SECONDS if stop else min(arguments.get("wait", 0), MAX_SECONDS)

        async def run(invocation: Invocation) -> ToolResult:
            if stop:
                job.stop()
            async with around() if job.running and seconds > 0 and not stop else nullcontext():
                await follow(job.process, job.output, seconds, invocation)
            return job_result(job, limit())

        return Action(Proposal(f"{'Stop' if stop else 'Read'} job {job.id}: {command_title(job.command)}", "read"), run)

    return Tool("job", prompt("tools/job"), _PARAMETERS, propose, kind="read")


def command_title(command: str) -> str:
    """The command's first line, with an ellipsis if there is more."""
    whole = command.strip()
    title = whole.splitlines()[0][:_MAX_TITLE]
    return title if title == whole else f"{title} …"


async def follow(process: ShellProcess, output: Output, seconds: float, invocation: Invocation) -> None:
    """Show the command's output to the user until it exits or `seconds` have passed."""
    with anyio.move_on_after(seconds):
        if process.terminal_id:
            await invocation.show(terminal_id=process.terminal_id)
            await process.wait()
        shown = 0
        while process.exit_code is None:
            if output.size != shown:
                shown = output.size
                await invocation.show(output.latest(_SHOWN_BYTES))
            with anyio.move_on_after(_SHOW_EVERY_SECONDS):
                await process.wait()


def output_with_status(output: Output, status: str, limit: int) -> str:
    ending = f"[{status}]" if status else ""
    return "\n".join(filter(None, [output.take(limit - len(ending.encode()) - 1), ending]))


def job_result(job: Job, limit: int) -> ToolResult:
    """The job's state, and what it printed since it was last read."""
    code = None if job.stopped else job.process.exit_code
    text = output_with_status(job.output, f"Background job {job.id} {job.state}.", limit)
    if not job.running:
        job.output.close()
    return ToolResult((Text(text),), "error" if code else "ok", exit_code=code)


def _listing(jobs: Jobs) -> str:
    lines = [f"Job {job.id} {job.state}: {command_title(job.command)}" for job in jobs.all.values()]
    return "\n".join(lines) or "There are no background jobs."
