"""A conversation with a model that counts tokens, and refuses what a provider would refuse."""

import json
from dataclasses import replace

from acp_agent.compaction.compactor import Compactor
from acp_agent.compaction.history import is_summary
from acp_agent.compaction.settings import CompactionSettings
from acp_agent.loop.events import Compaction
from acp_agent.loop.hooks import Context, Hooks
from acp_agent.loop.messages import AssistantMessage, Text, ToolCall, ToolMessage, ToolResult, Usage
from acp_agent.loop.model import ModelError
from acp_agent.loop.tools import Tool
from tests.support.scripted import Say, ScriptedModel, play

MARK = "[CONTEXT COMPACTION — REFERENCE ONLY]"
SUMMARY = "## Active Task\nRead the chapters in order.\n\n## Goal\nFind the total.\n\n## Remaining Work\nThe rest."
STUB = "## Active Task\nNone"


def wire(request):
    """Roughly what a Chat Completions request holds."""

    def item(message):
        if isinstance(message, ToolMessage):
            return {"role": "tool", "tool_call_id": message.call_id, "content": message.result.text}
        calls = [block for block in message.content if isinstance(block, ToolCall)]
        calls = [{"id": c.id, "function": {"name": c.name, "arguments": json.dumps(c.arguments)}} for c in calls]
        return {"role": "someone", "content": [b.text for b in message.content if hasattr(b, "text")], "calls": calls}

    return json.dumps([request.system, *map(item, request.messages)], ensure_ascii=False)


def tokens(request):
    return len(wire(request).encode()) // 4


def assert_paired(messages):
    waiting = []
    for message in messages:
        if isinstance(message, ToolMessage):
            assert waiting.pop(0) == message.call_id
        elif hasattr(message, "content"):
            assert not waiting
            waiting = [call.id for call in message.calls] if isinstance(message, AssistantMessage) else []
    assert not waiting


def output(size):
    return ("a line of output\n" * (size // 17 + 1))[:size]


def chapters(count, size=3_000, thinking=""):
    text = "so far so good. " * 100
    return [Say(f"Part {n}: {text}", [("read", {"size": size})], thinking=thinking) for n in range(count)]


def step(size, text="", name="read"):
    call = ToolCall(name, {"size": size})
    return [AssistantMessage((Text(text), call)), ToolMessage(call.id, name, ToolResult.of(output(size)))]


async def _emit_output(arguments):
    return output(arguments["size"])


TOOLS = [Tool.from_function(name, "", {"type": "object"}, _emit_output) for name in ("read", "bash")]


class Chat:
    def __init__(
        self, window=16_000, *, summary=SUMMARY, history=(), real_window=None, usage=True, target=250_000, **settings
    ):
        self.summary = summary
        self.real_window = real_window or window
        self.usage = usage
        self.window = window
        self.todos = []
        self.asked = []
        self.requests = []
        self.events = []
        self.context = Context("s" * 10_000, list(history), TOOLS)
        self.compactor = Compactor(CompactionSettings(**settings), target, self)

    def stated_window(self, model):
        return self.window

    def summary_window(self):
        return self.window

    async def visible(self, messages):
        return await Hooks().convert_to_llm(None, messages)

    async def ask_summarizer(self, system, text):
        self.asked.append(system + text)
        return await self.summary(text) if callable(self.summary) else self.summary

    async def say(self, prompt, *steps, policies=()):
        steps = list(steps)

        def answer(request):
            assert_paired(request.messages)
            self.requests.append(request)
            if (size := tokens(request)) > self.real_window:
                return ModelError("overflow", "Too long.", window=self.real_window)
            reply = steps.pop(0) if steps and request.options.allow_tools else Say("Done.")
            counted = isinstance(reply, Say) and self.usage and not reply.usage
            return replace(reply, usage=Usage(size, 9)) if counted else reply

        model = ScriptedModel(default=answer)
        return await play(
            model, self.compactor, *policies, prompt=prompt, context=self.context, on_event=self.events.append
        )

    async def compress(self, focus=""):
        async def emit(event):
            self.events.append(event)

        why_not = await self.compactor.compress(self.context, "test/model", emit, focus)
        return why_not or self.of(Compaction)[-1].detail

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def last(self):
        return wire(self.requests[-1])

    @property
    def blocks(self):
        return [message for message in self.context.messages if is_summary(message)]
