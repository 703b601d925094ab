"""The `job` tool, and the notes that tell the model what its jobs have done meanwhile."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

import anyio
from pydantic_core import SchemaError, SchemaValidator, core_schema

from acp_agent.loop.hooks import Context, Hooks, Run, with_added
from acp_agent.loop.messages import Json, Message, Note, ToolMessage, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.markdown import fenced
from acp_agent.notices import GivenNotices
from acp_agent.prompts import prompt
from acp_agent.tools.arguments import FLAG, object_of
from acp_agent.tools.commands import DEFAULT_SECONDS, MAX_SECONDS, TAIL_LINES, Commands, Job, command_title
from acp_agent.workspace.process.children import GRACE_SECONDS, KILL_WAIT_SECONDS
from acp_agent.workspace.process.output import KEPT_BYTES

_NOTICE_LINES = 15
_NOTICE_BYTES = 1500

_PARAMETERS = object_of(
    {},
    id={"type": "integer"},
    wait={"type": "number", "description": "Seconds to wait for its exit"},
    until={"type": "string", "description": "Or for this regex"},
    lines={"type": "integer", "description": f"Default {TAIL_LINES}"},
    stop=FLAG,
)


def job_tool(commands: Commands) -> Tool:
    """Its proposals are reads, since starting the job was approved already."""
    jobs = commands.jobs

    async def list_jobs(_: Invocation) -> ToolResult:
        return ToolResult.of(_listing(jobs))

    async def propose(arguments: Json) -> Action:
        stop, until = arguments.get("stop", False), arguments.get("until")
        seconds = min(arguments.get("wait", DEFAULT_SECONDS if until else 0), MAX_SECONDS)
        if (lines := arguments.get("lines", TAIL_LINES)) < 1:
            raise ToolError("`lines` must be at least 1.")
        if "id" not in arguments:
            if stop or seconds:
                raise ToolError(f"Give the `id` of the job to {'stop' if stop else 'wait for'}.\n{_listing(jobs)}")
            return Action(Proposal("List background jobs", "read"), list_jobs)
        if (job := jobs.get(arguments["id"])) is None:
            raise ToolError(f"There is no job {arguments['id']}; jobs end with their session.\n{_listing(jobs)}")
        watch = _Watch(job, until) if until else None

        async def run(invocation: Invocation) -> ToolResult:
            async with commands.recording(job):
                if seconds > 0 or not stop:
                    await job.follow(seconds, invocation, lambda: bool(watch and watch.look()))
                if stop:
                    await job.stop()  # the next command may need its port
                    await job.follow(KILL_WAIT_SECONDS, invocation)
            remark, job.first_output = watch.describe() if watch else "", ""
            result = job.read(invocation.max_bytes - len(remark.encode()), int(lines))
            result = result.with_remark(remark) if remark else result
            if job.sandboxed:
                result = await job.sandboxed.finish(job.command, result, invocation)
            if not job.running:
                job.sandboxed = job.recorded = None
            return result

        return Action(Proposal(f"{'Stop' if stop else 'Read'} job {job.id}: {command_title(job.command)}", "read"), run)

    return Tool("job", prompt("tools/job"), _PARAMETERS, propose, kind="read")


class _Watch:
    """Looks for a pattern in what a job has printed since it was last read."""

    def __init__(self, job: Job, pattern: str) -> None:
        self._job = job
        self._size = -1
        self._line: str | None = None
        try:  # this engine takes linear time, while `re` could hang the agent
            self._pattern = SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
        except SchemaError as error:
            raise ToolError(f"`until` is not a valid regex: {str(error).splitlines()[-1].strip()}") from error

    def look(self) -> bool:
        job = self._job
        if self._line is None and self._size != job.output.size:
            self._size = job.output.size
            lines = (job.first_output + job.output.latest(2 * KEPT_BYTES)).split("\n")
            self._line = next(filter(self._pattern.isinstance_python, lines), None)
        return self._line is not None

    def describe(self) -> str:
        if not self.look():
            return "[Nothing has matched `until`.]"
        return f"[Matched: {self._line}]" if len(self._line or "") <= _NOTICE_BYTES else "[A long line matched.]"


@dataclass(eq=False)
class JobNotices(Hooks):
    """Says that a job has ended, or is waiting for a host. It does so just before a request, so it never causes one.

    `on_end` is given the message that reading the job would have produced.
    """

    commands: Commands
    on_end: Callable[[Run, ToolMessage], Awaitable[object]]
    _notices: GivenNotices = field(default_factory=GivenNotices)

    async def transform_context(self, run: Run, context: Context) -> Context:
        notes = []
        for job in list(self.commands.jobs.values()):
            if text := self._news(job):
                notes.append(note := Note("job", text))
                await run.add(note)
            if not (job.running or job.end_reported):
                job.end_reported = True
                async with self.commands.recording(job):  # so that its last changes are reported along with this
                    pass
                result = ToolResult((), exit_code=job.exit_code, statuses=job.output.statuses)
                await self.on_end(run, ToolMessage("", "job", result, arguments={"id": job.id}))
        return with_added(run, context, notes)

    def _news(self, job: Job) -> str:
        name = f"Job {job.id} (`{command_title(job.command)}`)"
        if not (job.running or job.end_reported):
            lines = "\n".join(job.output.latest(_NOTICE_BYTES).splitlines()[-_NOTICE_LINES:])
            return f"{name} {job.state}. " + (f"Its last lines:\n{fenced(lines)}" if lines else "It has no new output.")
        for host in job.sandboxed.command.gate.waiting if job.sandboxed and job.running else ():
            if self._notices.is_new((job.id, host)):
                return f"{name} is waiting to connect to {host}. Read it with `job`, and the user is asked."
        return ""


@dataclass(eq=False)
class RunningJobs(Hooks):
    """Goes after the compactor, and names the running jobs whose start a compaction or a rewind has taken away."""

    jobs: Mapping[int, Job]

    async def transform_context(self, run: Run, context: Context) -> Context:
        running = (job for job in self.jobs.values() if job.running and not job.stopped)
        unknown = [job for job in running if not any(_introduces(each, job) for each in run.context.messages)]
        notes = [Note("job", _describe(job)) for job in unknown]
        for note in notes:
            await run.add(note)
        return with_added(run, context, notes)


def _introduces(message: Message, job: Job) -> bool:
    if isinstance(message, ToolMessage) and message.arguments.get("command") == job.command:
        return f"job {job.id} is running" in message.result.text
    return isinstance(message, Note) and message.tag == "job" and message.text.startswith(f"Job {job.id} is running")


def _describe(job: Job) -> str:
    return f"Job {job.id} {job.state}: {command_title(job.command)}"


def _listing(jobs: Mapping[int, Job]) -> str:
    return "\n".join(map(_describe, jobs.values())) or "There are no background jobs."


async def jobs_command(jobs: Mapping[int, Job], text: str) -> str:
    """`/jobs`. The model hears of a stopped job with its next request."""
    running = {str(job.id): job for job in jobs.values() if job.running}
    match text.split():
        case []:
            hint = "\n\n`/jobs stop N` or `/jobs stop all` stops them." if running else ""
            return fenced(_listing(jobs)) + hint if jobs else _listing(jobs)
        case ["stop", *numbers] if numbers:
            numbers = list(running) if numbers == ["all"] else numbers
            if missing := [number for number in numbers if number not in running]:
                return f"No job {missing[0]} is running, so nothing was stopped. `/jobs` lists them."
            chosen = [running[number] for number in numbers]
            for job in chosen:
                job.stop(is_reported=False)
            for job in chosen:
                with anyio.move_on_after(GRACE_SECONDS + KILL_WAIT_SECONDS):
                    await job.process.wait_for_end()
            return fenced("\n".join(map(_describe, chosen))) if chosen else "No job is running."
    return "Use `/jobs` to list the jobs, and `/jobs stop N` or `/jobs stop all` to stop them."
