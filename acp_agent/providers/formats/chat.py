"""Chat Completions, in the forms that the many compatible servers take and send."""

from collections.abc import Iterator, Sequence

from acp_agent.json_values import present, to_text
from acp_agent.loop.messages import Content, Image, Json, Text, Thinking, ToolCall, Usage, text_of
from acp_agent.loop.reply import parse_object
from acp_agent.prompts import prompt
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.base import Format, data_url, images_in
from acp_agent.providers.formats.reader import END_MARKER, StreamReader, count, stated_cost, string
from acp_agent.providers.history import ModelSide, UserSide
from acp_agent.providers.schemas import DeclaredTool

_THINKING_FIELDS = ("reasoning_content", "reasoning")
_USUAL_ENDS = ("stop", "tool_calls")
_FAILURES = ("error", "abort", "insufficient_system_resource", "network_error")


class _ChatCall:
    def __init__(self, number: int, index: object, call_id: str) -> None:
        self.number = number
        self.index = index
        self.id = call_id
        self.name = ""
        self.next_name = ""  # a name that came after the arguments began: a repeat, or the start of another call
        self.pieces: list[str] = []
        self.state: Json | None = None

    def is_whole(self) -> bool:
        may_be = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return may_be and parse_object("".join(self.pieces)) is not None


class ChatReader(StreamReader):
    """Servers agree on little here, so neither a call's id nor its index is trusted."""

    def __init__(self, tools: Sequence[DeclaredTool] = ()) -> None:
        super().__init__(tools)
        self._calls: list[_ChatCall] = []
        self._thinking_state: Json | None = None  # the state of the open thinking block
        self._has_thought = self._sent_empty_thought = False
        self._details: list[Json] = []
        self._refused = False

    def take(self, event: Json) -> None:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            given = count(usage, "prompt_tokens")
            output = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - given)  # xAI omits thinking
            read = count(usage, "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")
            self.usage = Usage(given, output, read, count(usage, "prompt_tokens_details.cache_write_tokens"))
            self.cost = stated_cost(usage)
        if event is END_MARKER and self.usage:  # Snowflake sends no finish reason
            self._finish("stop", event)
        for choice in (event.get("choices") or ())[:1]:
            self._delta(choice.get("delta") or {})
            if reason := choice.get("finish_reason"):
                self._finish(reason, choice)

    def close(self) -> None:
        self._end_open_thinking()
        self.end_text()
        if self._sent_empty_thought and not self._has_thought:  # even an empty one must be sent back
            self.end_thinking({"field": "reasoning_content"})
        if self._details:
            self.end_thinking({"reasoning_details": self._details})
        for call in self._calls:
            if not call.name:
                self.start_call(call.number, "", call.id)
            if not (self.stop_reason == "length" and call is self._calls[-1]):
                self.end_call(call.number, call.state, "".join(call.pieces))

    def _finish(self, reason: str, choice: Json) -> None:
        # A gateway may pass on Gemini's own reason, in either field.
        if (exact := choice.get("native_finish_reason") or reason) not in _USUAL_ENDS or reason in _FAILURES:
            error = VendorError(f"the reply ended with {exact}")
            if error.bad_call:
                raise error
            if reason in _FAILURES:
                raise VendorError(choice["error"]) if choice.get("error") else error
        if reason in ("length", "model_length", "max_tokens"):
            self.stop_reason = "length"
        elif not self.stop_reason:
            self.stop_reason = "refusal" if self._refused or reason == "content_filter" else "stop"

    def _delta(self, delta: Json) -> None:
        for name in _THINKING_FIELDS:
            if thought := string(delta.get(name)):
                self._thinking_state, self._has_thought = {"field": name}, True
                self.thinking(thought)
                break
        if delta.get("reasoning_content") == "":
            self._sent_empty_thought = True
        for detail in delta.get("reasoning_details") or ():
            if not self._has_thought and (thought := string(detail.get("text") or detail.get("summary"))):
                self._thinking_state = {}  # only for show: the details themselves are sent back
                self.thinking(thought)
            self._add_detail(detail)
        if refusal := string(delta.get("refusal")):
            self._refused = True
            self.text(refusal)
        if content := delta.get("content"):
            for part in [{"text": content}] if isinstance(content, str) else content:
                self._part(part)
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
        for fragment in delta.get("tool_calls") or legacy:
            self._end_open_thinking()
            self._fragment(fragment)

    def _part(self, part: Json) -> None:
        if part.get("type") == "thinking":  # Mistral's form
            self._thinking_state = self._thinking_state or {"chunk": True}
            self.thinking("".join(string(inner.get("text")) for inner in part["thinking"]))
        elif text := string(part.get("text")):
            self._end_open_thinking()
            self.text(text)

    def _end_open_thinking(self) -> None:
        if self._thinking_state is not None:
            self.end_thinking(self._thinking_state)
            self._thinking_state = None

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams each block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if key and all(last.get(same) == detail.get(same) for same in ("type", "index")):
            text = string(last.get(key)) + string(detail.get(key))
            last.update({name: value for name, value in detail.items() if value}, **{key: text})
        else:
            self._details.append(detail)

    def _fragment(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        name, arguments = string(function.get("name")), function.get("arguments")
        text = "" if arguments is None else arguments if isinstance(arguments, str) else to_text(arguments)
        call_id, index = str(fragment.get("id") or ""), fragment.get("index")
        call = self._latest(index, call_id, name)
        if call and call_id and call_id == call.id and call.is_whole() and text == "".join(call.pieces):
            return  # the server repeated the whole call
        if call is None or _starts_another(call, call_id, name, text):
            name = name or (call.next_name if call else "")
            call = _ChatCall(len(self._calls), index, call_id)
            self._calls.append(call)
        if extra := fragment.get("extra_content"):
            call.state = {"extra_content": extra}
        call.id = call.id or call_id
        if name and not call.name:
            call.name = name
            self.start_call(call.number, name, call.id)
        elif name:
            call.next_name = name
        if text:
            if call.pieces == ["{}"]:  # it was only a placeholder
                call.pieces.clear()
            call.pieces.append(text)
        if text and call.name:
            self.arguments(call.number, text)

    def _latest(self, index: object, call_id: str, name: str) -> _ChatCall | None:
        """The call that a fragment would continue."""
        same_id = [call for call in self._calls if call_id and call.id == call_id]
        candidates = [call for call in self._calls if index is None or call.index == index]
        by_id_alone = [] if name else same_id  # with a name, a known id at a new index is a reused id
        return next(reversed([call for call in candidates if call in same_id] or candidates or by_id_alone), None)


def _starts_another(call: _ChatCall, call_id: str, name: str, text: str) -> bool:
    if name and call.name and (name != call.name or (call_id and call.id and call_id != call.id)):
        return True
    return bool(name or call.next_name) and text.lstrip().startswith("{") and call.is_whole()


class ChatFormat(Format):
    endpoint = "/chat/completions"
    history_field = "messages"
    reader = ChatReader

    def body(self, tools: list[Json]) -> Json:
        system = self.request.system
        needs_marker = self.quirks.marks_claude_cache and self.model.startswith("anthropic/")
        return present(
            model=self.model,
            stream=True,
            stream_options={"include_usage": True} if self.quirks.usage_option else None,
            tools=[{"type": "function", "function": tool} for tool in tools] or None,
            tool_choice="none" if self.forbids_tools else None,
            cache_control=self.cache_marker if needs_marker else None,
            messages=[{"role": "system", "content": system}] if system.strip() else [],
            **{self.quirks.output_field: self.max_tokens},
            **self._thinking(),
        )

    def _thinking(self) -> Json:
        if self.level is None:
            return {}
        effort = "none" if self.level == "off" else self.level
        if self.quirks.effort == "reasoning":
            return {"reasoning": {"effort": effort}}
        if self.quirks.effort == "thinking" and self.level == "off":
            return {"thinking": {"type": "disabled"}}
        if self.quirks.effort == "thinking":
            return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}
        return {"reasoning_effort": effort}

    def image_part(self, image: Image) -> Json:
        return {"type": "image_url", "image_url": {"url": data_url(image)}}

    def user_items(self, side: UserSide) -> Iterator[Json]:
        content: tuple[Content, ...] = ()
        for call, result in side.results:
            yield {"role": "tool", "tool_call_id": call.id, "content": result.text}
            if images := images_in(result.content):  # a tool message can hold only text
                content += (Text(prompt("providers/tool_images", name=call.name)), *images)
        content += side.content
        if content and side.results:  # strict templates let only the assistant follow a tool
            yield from self.model_items((Text(prompt("providers/results_seen")),))
        if content:  # many servers take only a string
            yield {"role": "user", "content": self.parts(content) if images_in(content) else text_of(content, "\n\n")}

    def model_items(self, blocks: ModelSide) -> Iterator[Json]:
        message: Json = {"role": "assistant", "content": text_of(blocks, "")}
        chunks: list[Json] = []  # Mistral's form of thinking
        for block in blocks:
            state = block.state or {}
            if isinstance(block, ToolCall):
                function = {"name": block.name, "arguments": to_text(block.arguments)}
                call = {"id": block.id, "type": "function", "function": function}
                message.setdefault("tool_calls", []).append(call | present(extra_content=state.get("extra_content")))
            elif isinstance(block, Thinking) and "field" in state:
                message[state["field"]] = message.get(state["field"], "") + block.text
            elif isinstance(block, Thinking) and "chunk" in state:
                chunks.append({"type": "thinking", "thinking": [{"type": "text", "text": block.text}]})
            elif "reasoning_details" in state:
                message["reasoning_details"] = state["reasoning_details"]
        if chunks:
            message["content"] = chunks + [{"type": "text", "text": text} for text in [message["content"]] if text]
        if self.quirks.wants_reasoning:
            message.setdefault("reasoning_content", "")
        yield message
