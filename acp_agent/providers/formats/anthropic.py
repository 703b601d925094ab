"""Anthropic's Messages API."""

from collections.abc import Iterator, Sequence

from acp_agent.json_values import present, to_bytes
from acp_agent.loop.messages import Image, Json, Text, Thinking, ToolCall, Usage
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.base import Format
from acp_agent.providers.formats.reader import StreamReader, count, member, stated_cost, string
from acp_agent.providers.history import ModelSide, UserSide
from acp_agent.providers.schemas import DeclaredTool

ANTHROPIC_VERSION = "2026-10-21"  # the one that its SDK sends
_MIN_BUDGET = 1024
_ANSWER_TOKENS = 4096  # the tokens of output that a thinking budget must leave


class AnthropicReader(StreamReader):
    def __init__(self, tools: Sequence[DeclaredTool] = ()) -> None:
        super().__init__(tools)
        self._blocks: dict[int, Json] = {}
        self._counts: Json = {}  # running totals; an event has null for those that are unchanged
        self._reason: str | None = None

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._delta(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_stop":
                self._end(event["index"], self._blocks.pop(event["index"]))
            case "message_start":
                self._counts |= present(**(event["message"].get("usage") or {}))
            case "message_delta":
                self._counts |= present(**(event.get("usage") or {}))
                self._reason = event["delta"].get("stop_reason") or self._reason
                if explanation := string(member(event, "delta.stop_details.explanation")):
                    self.notice(f"Anthropic's reason for stopping: {explanation}")
            case "message_stop":
                self._finish()

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        if block["type"] == "tool_use":
            self.start_call(index, block.get("name"), block.get("id"))
        elif block.get("text"):
            self.text(block["text"])
        elif block.get("thinking"):
            self.thinking(block["thinking"])

    def _delta(self, index: int, delta: Json) -> None:
        block = self._blocks[index]
        match delta["type"]:
            case "text_delta":
                self.text(delta["text"])
            case "thinking_delta":
                self.thinking(delta["thinking"])
            case "signature_delta":
                block["signature"] = string(block.get("signature")) + delta["signature"]
            case "input_json_delta" if block["type"] == "tool_use" and delta["partial_json"]:
                block.pop("input", None)
                self.arguments(index, delta["partial_json"])

    def _end(self, index: int, block: Json) -> None:
        match block["type"]:
            case "text":
                self.end_text()
            case "thinking":
                self.end_thinking({"signature": block["signature"]} if block.get("signature") else None)
            case "redacted_thinking":
                self.end_thinking({"redacted": block["data"]})
            case "tool_use":
                self.end_call(index, whole=block.get("input"))  # some gateways do not stream it

    def _finish(self) -> None:
        if self._reason == "schema_enforcement_failed":
            raise VendorError({"code": self._reason, "message": "the reply did not fit the tools' schemas"})
        is_full = self._reason == "model_context_window_exceeded"
        if is_full and not self.has_output:
            raise VendorError(self._reason)
        if counts := self._counts:
            read = count(counts, "cache_read_input_tokens")
            written = count(counts, "cache_creation_input_tokens")
            total = count(counts, "input_tokens") + read + written
            self.usage = Usage(total, count(counts, "output_tokens"), read, written)
            self.cost = stated_cost(counts)
        is_cut = is_full or self._reason == "max_tokens"
        self.stop_reason = "length" if is_cut else "refusal" if self._reason == "refusal" else "stop"


class AnthropicFormat(Format):
    history_field = "messages"
    schema_field = "input_schema"
    models_path = "/v1/models?limit=1000"
    reader = AnthropicReader

    def path(self) -> str:
        return f"{self.vertex_path('anthropic')}:streamRawPredict" if self.is_vertex else "/v1/messages"

    def body(self, tools: list[Json]) -> Json:
        system, marker = self.request.system, self.cache_marker
        max_tokens = self.max_tokens or self.info.max_output
        # Without this, a long file arrives only when it is complete, after minutes of silence.
        eager = {"eager_input_streaming": True} if self.quirks.eager_arguments else {}
        return present(
            model=None if self.is_vertex else self.model,  # there it is in the path
            stream=True,
            max_tokens=max_tokens,
            # One marker lets other sessions share the tools and the system prompt; the other follows the history,
            # except that of a title or a summary, which has no tools and is never sent twice.
            system=[{"type": "text", "text": system, "cache_control": marker}] if system.strip() else None,
            cache_control=marker if tools and self.quirks.top_level_cache else None,
            tools=[tool | eager for tool in tools] or None,
            tool_choice={"type": "none"} if self.forbids_tools else None,
            **self._thinking(max_tokens),
            anthropic_version=ANTHROPIC_VERSION if self.is_vertex else None,
        )

    def _thinking(self, max_tokens: int) -> Json:
        if self.level is None:
            return {}
        if self.level == "off":
            return {"thinking": {"type": self.info.reasoning.off_type}}
        if self.info.reasoning.form == "effort":  # without `display`, newer models show none of it
            return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": self.level}}
        budget = max(min(self.budget, max_tokens - (self.request.options.max_tokens or _ANSWER_TOKENS)), _MIN_BUDGET)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget < max_tokens else {}

    def image_part(self, image: Image) -> Json:
        return {"type": "image", "source": {"type": "base64", "media_type": image.mime_type, "data": image.data}}

    def mark_end(self, encoded: bytes) -> bytes:
        if self.quirks.top_level_cache or not self.request.tools:
            return encoded
        # The bytes end by closing the last block, the list of blocks and the message.
        return b'%b,"cache_control":%b}]}' % (encoded.removesuffix(b"}]}"), to_bytes(self.cache_marker))

    def user_items(self, side: UserSide) -> Iterator[Json]:
        blocks: list[Json] = []
        for call, result in side.results:
            block = {"type": "tool_result", "tool_use_id": call.id, "content": self.parts(result.content)}
            blocks.append(block | present(is_error=result.is_error or None))
        yield {"role": "user", "content": blocks + self.parts(side.content)}

    def model_items(self, blocks: ModelSide) -> Iterator[Json]:
        content: list[Json] = []
        for block in blocks:
            match block:
                case Thinking(state={"signature": signature}):
                    content.append({"type": "thinking", "thinking": block.text, "signature": signature})
                case Thinking(state={"redacted": data}):
                    content.append({"type": "redacted_thinking", "data": data})
                case Text() if block.text.strip():
                    content.append({"type": "text", "text": block.text})
                case ToolCall():
                    content.append({"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments})
        while content[-1]["type"].endswith("thinking"):  # a message may not end in it
            content.pop()
        yield {"role": "assistant", "content": content}
