"""What the fake provider was asked, in a view that is the same for every wire format."""

import hashlib
import json
import threading
import time
from dataclasses import dataclass, field
from functools import cached_property

HISTORY_FIELDS = {"chat": "messages", "responses": "input", "anthropic": "messages", "gemini": "contents"}


@dataclass
class Item:
    kind: str  # user, assistant, call, result, image or thinking
    text: str = ""  # an image's is its base64
    id: str = ""  # of a call, or of the call that a result answers
    name: str = ""
    arguments: dict | None = None


@dataclass
class Request:
    api: str
    path: str
    headers: dict
    raw: bytes = field(repr=False)
    at: float = field(default_factory=time.perf_counter)
    answered_at: float = 0.0
    query: str = ""
    hanging: threading.Event = field(default_factory=threading.Event)  # a "hang" or "stall" has begun
    hung_up: threading.Event = field(default_factory=threading.Event)  # and the client has closed the connection

    @cached_property
    def body(self):
        return json.loads(self.raw)

    @property
    def model(self):
        return self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def key(self):
        own_header = next(filter(None, map(self.headers.get, ("x-goog-api-key", "x-api-key", "api-key"))), None)
        return own_header or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def history(self):
        """The messages as they were on the wire."""
        return self.body[HISTORY_FIELDS[self.api]]

    @property
    def system(self):
        if self.api == "chat":
            return "".join(message["content"] for message in self.history if message["role"] == "system")
        body = self.body
        return _text(body.get("instructions") or body.get("system") or body.get("systemInstruction", {}).get("parts"))

    @property
    def schemas(self):
        """Each tool's parameters, by its name."""
        tools = self.body.get("tools") or []
        if self.api == "gemini":
            tools = [tool for group in tools for tool in group["functionDeclarations"]]
        key = {"anthropic": "input_schema", "gemini": "parametersJsonSchema"}.get(self.api, "parameters")
        return {tool["name"]: tool[key] for tool in (tool.get("function", tool) for tool in tools)}

    @property
    def tools(self):
        return list(self.schemas)

    @property
    def allows_tools(self):
        mode = self.body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
        return bool(self.tools) and mode != "NONE" and self.body.get("tool_choice") not in ("none", {"type": "none"})

    @cached_property
    def items(self):
        return [item for message in self.history for item in _READERS[self.api](message)]

    def texts(self, *kinds):
        return [item.text for item in self.items if item.kind in kinds]

    @property
    def results(self):
        return self.texts("result")

    @property
    def text(self):
        """Everything said, less the system prompt."""
        return "\n".join(self.texts("user", "assistant", "result"))

    def signature(self, length=None):
        """Opaque state for the reply that follows `length` messages. Anthropic's is bound to all that precedes it."""
        if self.api != "anthropic":
            return "c2lnbmVkLWJ5LXRoZS1mYWtl"
        history = [[_without_marker(block) for block in parts(each["content"])] for each in self.history[:length]]
        prefix = [self.body.get("system"), self.body.get("tools"), history]
        return hashlib.sha256(json.dumps(prefix).encode()).hexdigest()


def parts(content):
    return [{"text": content}] if isinstance(content, str) else content or []


def _without_marker(block):
    return {key: value for key, value in block.items() if key != "cache_control"}


def _text(content):
    return "\n".join(part["text"] for part in parts(content) if "text" in part)


def _images(content):
    for part in parts(content):
        if url := part.get("image_url"):
            yield Item("image", (url if isinstance(url, str) else url["url"]).partition(",")[2])
        elif source := part.get("source") or part.get("inlineData"):
            yield Item("image", source["data"])


def _said(role, content):
    if text := _text(content):
        yield Item(role, text)
    yield from _images(content)


def _read_chat(message):
    if message["role"] == "tool":
        yield Item("result", _text(message["content"]), message["tool_call_id"])
    elif message["role"] != "system":
        chunks = [part["thinking"] for part in parts(message.get("content")) if "thinking" in part]
        if thinking := message.get("reasoning_content") or "".join(map(_text, chunks)):
            yield Item("thinking", thinking)
        yield from _said(message["role"], message.get("content"))
        for call in message.get("tool_calls", ()):
            yield Item("call", "", call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))


def _read_responses(item):
    match item.get("type", "message"):
        case "reasoning":
            yield Item("thinking", _text(item["summary"]))
        case "function_call":
            yield Item("call", "", item["call_id"], item["name"], json.loads(item["arguments"]))
        case "function_call_output":
            yield Item("result", _text(item["output"]), item["call_id"])
            yield from _images(item["output"])
        case "message":
            yield from _said(item["role"], item["content"])


def _read_anthropic(message):
    for block in parts(message["content"]):
        match block.get("type"):
            case "thinking" | "redacted_thinking":
                yield Item("thinking", block.get("thinking", ""))
            case "tool_use":
                yield Item("call", "", block["id"], block["name"], block["input"])
            case "tool_result":
                yield Item("result", _text(block["content"]), block["tool_use_id"])
                yield from _images(block["content"])
            case _:
                yield from _said(message["role"], [block])


def _read_gemini(message):
    for part in message["parts"]:
        if call := part.get("functionCall"):
            yield Item("call", "", call["name"], call["name"], call["args"])
        elif answer := part.get("functionResponse"):
            yield Item("result", "".join(answer["response"].values()), answer["name"])
            yield from _images(answer.get("parts"))
        elif part.get("thought"):
            yield Item("thinking", part["text"])
        else:
            yield from _said("assistant" if message["role"] == "model" else "user", [part])


_READERS = {"chat": _read_chat, "responses": _read_responses, "anthropic": _read_anthropic, "gemini": _read_gemini}
