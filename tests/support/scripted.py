"""A scripted model for the loop, and short ways to run it."""

import json
from dataclasses import dataclass, field, replace

import anyio

from acp_agent.loop.hooks import Chain, Context, Run
from acp_agent.loop.messages import Note, ToolCall, ToolMessage, Usage, UserMessage
from acp_agent.loop.model import CallDelta, CallEnd, CallStart, Done, TextDelta, TextEnd, ThinkingDelta, ThinkingEnd
from acp_agent.loop.proposals import Allow
from acp_agent.loop.run import run_loop
from acp_agent.loop.tools import Invocation


@dataclass
class Say:
    """One reply. `calls` holds (name, arguments); arguments given as a string are sent as they are."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    stop: str = "stop"
    usage: Usage | None = None
    hang: bool = False  # after the text, until cancelled


def call(name, /, **arguments):
    return Say(calls=[(name, arguments)])


class ScriptedModel:
    """A stream function. A step is a Say, a string, an exception, or a function from the request to one of those."""

    def __init__(self, *steps, default="Done."):
        self.steps = list(steps)
        self.default = default
        self.requests = []

    async def __call__(self, request):
        self.requests.append(request)
        step = self.steps.pop(0) if self.steps else self.default
        step = step(request) if callable(step) else step
        if isinstance(step, Exception):
            raise step
        step = Say(step) if isinstance(step, str) else step
        if step.thinking:
            yield ThinkingDelta(step.thinking)
            yield ThinkingEnd({"signature": "scripted"})
        yield TextDelta(step.text)
        if step.hang:
            await anyio.sleep_forever()
        yield TextEnd()
        for index, (name, arguments) in enumerate(step.calls):
            yield CallStart(index, name)
            yield CallDelta(index, arguments if isinstance(arguments, str) else json.dumps(arguments))
            yield CallEnd(index)
        yield Done(step.stop, step.usage)


async def allow_all(call, proposal):
    return Allow()


@dataclass
class Played:
    run: Run
    events: list
    outcome: object = None

    @property
    def results(self):
        return [message.result for message in self.run.added if isinstance(message, ToolMessage)]

    @property
    def notes(self):
        return [message for message in self.run.added if isinstance(message, Note)]

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


async def play(model, *policies, tools=(), prompt="Do it.", context=None, permit=allow_all, on_event=None, **options):
    """Run the loop once. `prompt=None` resumes."""
    events = []

    async def emit(event):
        events.append(event)
        if on_event:
            on_event(event)

    context = context or Context("system", [], tools)
    played = Played(Run(context, "test/model", model, Chain(*policies), permit=permit, emit=emit, **options), events)
    played.outcome = await run_loop(played.run, [UserMessage.of(prompt)] if prompt else [])
    return played


def limited(tool, max_bytes):
    """The tool as a run with this limit on results would call it."""

    async def propose(arguments):
        action = await tool.propose(arguments)

        async def run(invocation):
            invocation.max_bytes = max_bytes
            return await action.run(invocation)

        return replace(action, run=run)

    return replace(tool, propose=propose)


async def use(tool, /, **arguments):
    """Propose and run one call outside the loop. A ToolError is raised, not turned into a result."""

    async def ignore(event):
        pass

    action = await tool.propose(arguments)
    return await action.run(Invocation(ToolCall(tool.name, arguments), ignore, allow_all))
