"""Tools for testing the loop."""

from acp_agent.loop.model import Done
from acp_agent.loop.tools import Tool

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def tool(name, function, parameters=None, **options):
    return Tool.from_function(name, name, parameters or {"type": "object"}, function, **options)


def echo(**options):
    async def repeat(arguments):
        return arguments["text"]

    return tool("echo", repeat, TEXT, **options)


def streaming(*events):
    """A stream function that sends these events once, and then finishes every later request."""
    pending = [events]

    async def stream(request):
        for event in pending.pop() if pending else [Done()]:
            if isinstance(event, Exception):
                raise event
            yield event

    return stream
