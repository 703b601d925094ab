"""OpenAI's Responses API, with nothing stored: every request carries its own history."""

from collections.abc import Iterator, Sequence

from acp_agent.json_values import present, to_text
from acp_agent.loop.messages import Image, Json, Text, Thinking, ToolCall, Usage
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.base import Format, data_url, images_in
from acp_agent.providers.formats.reader import StreamReader, count, member, stated_cost, string
from acp_agent.providers.history import ModelSide, UserSide
from acp_agent.providers.schemas import DeclaredTool

_MIN_OUTPUT_TOKENS = 16
_MAX_CACHE_KEY = 64
_REBUILT = ("content", "arguments", "name", "call_id")  # the fields of an item that its block holds


class ResponsesReader(StreamReader):
    def __init__(self, tools: Sequence[DeclaredTool] = ()) -> None:
        super().__init__(tools)
        self._open_calls: dict[int, set[object]] = {}  # servers name an item by its id, its position or both
        self._call_count = 0
        self._said = self._thought = self._refused = False

    def take(self, event: Json) -> None:
        match string(event.get("type")).removeprefix("response."):
            case "output_text.delta" | "refusal.delta" as kind:
                self._said, self._refused = True, self._refused or kind == "refusal.delta"
                self.text(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self._thought = True
                self.thinking(event["delta"])
            case "reasoning_summary_part.added" if self._thought:
                self.thinking("\n\n")
            case "function_call_arguments.delta" if call := self._find_call(event):
                self.arguments(call, event["delta"])
            case "output_item.added" if event["item"]["type"] == "function_call":
                self._add_call(event)
            case "output_item.done":
                self._end_item(event, event["item"])
            case "completed" | "incomplete" | "failed" | "cancelled" as status:
                self._finish(event["response"].get("status") or status, event["response"])

    def _add_call(self, event: Json) -> int:
        self._call_count += 1
        self._open_calls[self._call_count] = _keys(event)
        self.start_call(self._call_count, event["item"].get("name"), event["item"].get("call_id"))
        return self._call_count

    def _find_call(self, event: Json) -> int | None:
        keys = _keys(event)
        return next((call for call, known in reversed(self._open_calls.items()) if keys & known or not keys), None)

    def _end_item(self, event: Json, item: Json) -> None:
        state = {"item": {key: value for key, value in item.items() if key not in _REBUILT}}
        match item["type"]:
            case "reasoning":
                if not self._thought:
                    self.thinking("\n\n".join(string(part.get("text")) for part in item.get("summary") or ()))
                self._thought = False
                # With nothing stored, an item that does not carry its own content cannot be sent back.
                self.end_thinking({"item": item} if item.get("encrypted_content") or item.get("content") else None)
            case "message":
                if not self._said:
                    self.text("".join(string(part.get("text")) for part in item.get("content") or ()))
                self._said = False
                self.end_text(state)
            case "function_call":
                call = self._find_call(event) or self._add_call(event)
                del self._open_calls[call]
                if item.get("status") != "incomplete":
                    self.end_call(call, state, item.get("arguments"))

    def _finish(self, status: str, response: Json) -> None:
        if status in ("failed", "cancelled"):
            raise VendorError(response.get("error") or f"the response ended as {status}")
        if usage := response.get("usage"):
            cached = (count(usage, f"input_tokens_details.{name}") for name in ("cached_tokens", "cache_write_tokens"))
            self.usage = Usage(count(usage, "input_tokens"), count(usage, "output_tokens"), *cached)
            self.cost = stated_cost(usage)
        self.stop_reason = "refusal" if self._refused else "stop"
        if status == "incomplete":
            is_filtered = member(response, "incomplete_details.reason") == "content_filter"
            self.stop_reason = "refusal" if is_filtered else "length"


def _keys(event: Json) -> set[object]:
    return {event.get("item_id") or member(event, "item.id"), event.get("output_index")} - {None}


class ResponsesFormat(Format):
    endpoint = "/responses"
    history_field = "input"
    text_type = "input_text"
    reader = ResponsesReader

    def body(self, tools: list[Json]) -> Json:
        reasoning = present(effort=self.level, summary="auto" if self.quirks.reasoning_summary else None)
        return present(
            model=self.model,
            stream=True,
            store=False,
            instructions=self.request.system or None,
            reasoning={"effort": "none"} if self.level == "off" else self.level and reasoning,
            include=["reasoning.encrypted_content"] if self.budget else None,
            max_output_tokens=self.max_tokens and max(self.max_tokens, _MIN_OUTPUT_TOKENS),
            prompt_cache_key=self.request.options.metadata.get("session_id", "")[:_MAX_CACHE_KEY] or None,
            # If `strict` is omitted, it is on, which makes the model fill in every optional argument.
            tools=[{"type": "function", **tool, "strict": False} for tool in tools] or None,
            tool_choice="none" if self.forbids_tools else None,
        )

    def image_part(self, image: Image) -> Json:
        return {"type": "input_image", "image_url": data_url(image), "detail": "auto"}

    def user_items(self, side: UserSide) -> Iterator[Json]:
        for call, result in side.results:
            output = self.parts(result.content) if images_in(result.content) else result.text
            yield {"type": "function_call_output", "call_id": call.id, "output": output}
        if side.content:
            yield {"type": "message", "role": "user", "content": self.parts(side.content)}

    def model_items(self, blocks: ModelSide) -> Iterator[Json]:
        reasoning: list[Json] = []  # refused unless another item follows it
        for block in blocks:
            item = (block.state or {}).get("item", {})
            match block:
                case Thinking() if item:
                    reasoning.append(item)
                    continue
                case Text() if block.text.strip():
                    # Only a message that OpenAI made, and so has an id, takes a list of output parts.
                    content = [{"type": "output_text", "text": block.text, "annotations": []}]
                    item = item | {"type": "message", "role": "assistant"}
                    item["content"] = content if "id" in item else block.text
                case ToolCall():
                    call = {"call_id": block.id, "name": block.name, "arguments": to_text(block.arguments)}
                    item = item | {"type": "function_call"} | call
                case _:
                    continue
            yield from (*reasoning, item)
            reasoning.clear()
