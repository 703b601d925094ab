"""What the fake provider can be told to answer, and how each wire format spells it."""

import itertools
import json
import threading
from dataclasses import KW_ONLY, dataclass, field

BREAK = object()  # after the text and before the calls: where a fault, an error or a pause strikes
_serial = itertools.count()


@dataclass
class Reply:
    text: str | list = ""  # a list is streamed one delta each
    calls: list = field(default_factory=list)  # (name, arguments); arguments given as a string are sent as they are
    _: KW_ONLY
    thinking: str = ""
    stop: str = "stop"  # or "length", "refusal"
    input_tokens: int | None = None  # by default a quarter of the request's bytes
    cached_tokens: int = 0
    output_tokens: int = 7
    # "stall" before the first byte; after the text: "hang", send only "keep-alive", "drop" the socket, "end" cleanly
    fault: str = ""
    pause: threading.Event | None = None  # after the text, wait for this and go on
    status: int = 200
    error: str = ""  # with status 200 it comes inside the stream, after the text
    code: str | None = None
    headers: dict = field(default_factory=dict)
    raw: list | None = None  # the stream itself: dicts become events, bytes go out as they are
    body: dict | bytes | None = None  # a whole response that is no stream

    @property
    def pieces(self):
        return [piece for piece in ([self.text] if isinstance(self.text, str) else self.text) if piece]

    def tokens_in(self, request):
        return len(request.raw) // 4 if self.input_tokens is None else self.input_tokens

    def numbered_calls(self):
        """Each call's id, name and the two halves of its arguments."""
        for name, arguments in self.calls:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            yield f"call_{next(_serial)}", name, (text[: len(text) // 2], text[len(text) // 2 :])


def call(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


def chat_chunk(finish=None, **delta):
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _write_chat(request, reply):
    yield chat_chunk(role="assistant")
    if reply.thinking:
        yield chat_chunk(reasoning_content=reply.thinking)
    yield from (chat_chunk(content=piece) for piece in reply.pieces)
    yield BREAK
    for index, (call_id, name, halves) in enumerate(reply.numbered_calls()):
        yield chat_chunk(tool_calls=[{"index": index, "id": call_id, "type": "function", "function": {"name": name}}])
        yield from (chat_chunk(tool_calls=[{"index": index, "function": {"arguments": half}}]) for half in halves)
    usual = "tool_calls" if reply.calls else "stop"
    yield chat_chunk({"length": "length", "refusal": "content_filter"}.get(reply.stop, usual))
    if request.body.get("stream_options", {}).get("include_usage"):
        usage = {"prompt_tokens": reply.tokens_in(request), "completion_tokens": reply.output_tokens}
        yield {"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": reply.cached_tokens}}}


def _response_item(prefix, opening, delta_type, deltas, closing, breaks=False):
    item = {"id": f"{prefix}_{next(_serial)}", **opening}
    yield {"type": "response.output_item.added", "item": item}
    yield from ({"type": f"response.{delta_type}.delta", "item_id": item["id"], "delta": delta} for delta in deltas)
    if breaks:
        yield BREAK
    yield {"type": "response.output_item.done", "item": item | closing}


def _write_responses(request, reply):
    yield {"type": "response.created", "response": {"status": "in_progress"}}
    if reply.thinking:
        sealed = {"summary": [{"type": "summary_text", "text": reply.thinking}]}
        sealed["encrypted_content"] = request.signature()
        yield from _response_item("rs", {"type": "reasoning"}, "reasoning_summary_text", [reply.thinking], sealed)
    if reply.pieces:
        said = {"content": [{"type": "output_text", "text": "".join(reply.pieces)}], "status": "completed"}
        said["phase"] = "commentary" if reply.calls else "final_answer"
        yield from _response_item("msg", {"type": "message", "role": "assistant"}, "output_text", reply.pieces, said, 1)
    else:
        yield BREAK
    for call_id, name, halves in reply.numbered_calls():
        opening = {"type": "function_call", "call_id": call_id, "name": name}
        closing = {"arguments": "".join(halves), "status": "completed"}
        yield from _response_item("fc", opening, "function_call_arguments", halves, closing)
    usage = {"input_tokens": reply.tokens_in(request), "output_tokens": reply.output_tokens}
    response = {"usage": usage | {"input_tokens_details": {"cached_tokens": reply.cached_tokens}}}
    if reason := {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop):
        yield {"type": "response.incomplete", "response": response | {"incomplete_details": {"reason": reason}}}
    else:
        yield {"type": "response.completed", "response": response}


def _content_block(index, opening, deltas, breaks=False):
    yield {"type": "content_block_start", "index": index, "content_block": opening}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    if breaks:
        yield BREAK
    yield {"type": "content_block_stop", "index": index}


def _write_anthropic(request, reply):
    fresh = reply.tokens_in(request) - reply.cached_tokens
    usage = {"input_tokens": fresh, "cache_read_input_tokens": reply.cached_tokens, "output_tokens": 1}
    yield {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}
    yield {"type": "ping"}
    index = itertools.count()
    if reply.thinking:
        deltas = [
            {"type": "thinking_delta", "thinking": reply.thinking},
            {"type": "signature_delta", "signature": request.signature()},
        ]
        yield from _content_block(next(index), {"type": "thinking", "thinking": ""}, deltas)
    if reply.pieces:
        deltas = [{"type": "text_delta", "text": piece} for piece in reply.pieces]
        yield from _content_block(next(index), {"type": "text", "text": ""}, deltas, breaks=True)
    else:
        yield BREAK
    for call_id, name, halves in reply.numbered_calls():
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        yield from _content_block(next(index), {"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas)
    reason = {"length": "max_tokens", "refusal": "refusal"}.get(reply.stop, "tool_use" if reply.calls else "end_turn")
    usage = {"input_tokens": None, "output_tokens": reply.output_tokens}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def gemini_chunk(*parts, **more):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **more}]}


def _write_gemini(request, reply):
    if reply.thinking:
        yield gemini_chunk({"thought": True, "text": reply.thinking})
    yield from (gemini_chunk({"text": piece}) for piece in reply.pieces)
    yield BREAK
    parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in reply.calls] or [{"text": ""}]
    if reply.calls or reply.thinking:
        parts[0]["thoughtSignature"] = request.signature()
    thoughts = reply.output_tokens // 2
    usage = {
        "promptTokenCount": reply.tokens_in(request),
        "cachedContentTokenCount": reply.cached_tokens,
        "thoughtsTokenCount": thoughts,
        "candidatesTokenCount": reply.output_tokens - thoughts,
    }
    reason = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.stop, "STOP")
    yield gemini_chunk(*parts, finishReason=reason) | {"usageMetadata": usage}


def error_body(api, reply):
    message = reply.error or f"Scripted failure {reply.status}"
    if api == "gemini":
        return {
            "error": {"code": 500 if reply.status == 200 else reply.status, "message": message, "status": reply.code}
        }
    if api == "anthropic":
        return {"type": "error", "error": {"type": reply.code or "error", "message": message}}
    return {"error": {"message": message, "code": reply.code}}


WRITERS = {"chat": _write_chat, "responses": _write_responses, "anthropic": _write_anthropic, "gemini": _write_gemini}
