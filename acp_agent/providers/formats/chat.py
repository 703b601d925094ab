"""Chat Completions, as the many servers that copy it take it."""

from collections.abc import Iterator, Sequence

from acp_agent.loop.messages import Content, Image, Json, Text, Thinking, ToolCall, text_of
from acp_agent.prompts import prompt
from acp_agent.providers.formats.base import Format, RequestSpec, data_url, present, to_text
from acp_agent.providers.formats.chat_reader import ChatReader
from acp_agent.providers.history import ModelTurn, UserTurn
from acp_agent.providers.sdks import openai_sdk


class ChatFormat(Format):
    history_field = "messages"
    connect = staticmethod(openai_sdk)
    reader = staticmethod(ChatReader)

    def path(self, order: RequestSpec) -> str:
        return "/chat/completions"

    def body(self, order: RequestSpec) -> Json:
        system = order.request.system
        wants_usage = self._quirks.usage_option and "usage" not in order.conceded
        needs_marker = self._quirks.router and order.model.startswith("anthropic/")
        return present(
            model=order.model,
            stream=True,
            stream_options={"include_usage": True} if wants_usage else None,
            tool_choice="none" if order.forbids_tools else None,
            cache_control={"type": "ephemeral"} if needs_marker else None,
            messages=[{"role": "system", "content": system}] if system.strip() else [],
            **{"max_completion_tokens" if "max_tokens" in order.conceded else "max_tokens": order.max_tokens},
            **self._thinking(order),
        )

    def _thinking(self, order: RequestSpec) -> Json:
        if order.level is None:
            return {}
        effort = "none" if order.level == "off" else order.level
        match self._quirks.effort:
            case "reasoning":
                return {"reasoning": {"effort": effort}}
            case "thinking" if order.level == "off":
                return {"thinking": {"type": "disabled"}}
            case "thinking":
                return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}
        return {"reasoning_effort": effort}

    def tools(self, tools: list[tuple[str, str, Json]]) -> list[Json]:
        return [
            {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}
            for name, description, schema in tools
        ]

    def user_items(self, turn: UserTurn) -> Iterator[Json]:
        content: list[Content] = []
        for answer in turn.answers:
            yield {"role": "tool", "tool_call_id": answer.call.id, "content": answer.text}
            if answer.images:  # a tool message can hold only text
                content += [Text(prompt("providers/tool_images", name=answer.call.name)), *answer.images]
        content += turn.content
        if content and turn.answers:  # strict templates let only the assistant follow a tool
            yield {"role": "assistant", "content": prompt("providers/results_seen")}
        if content:
            yield {"role": "user", "content": _content(content)}

    def model_items(self, turn: ModelTurn) -> Iterator[Json]:
        message: Json = {"role": "assistant", "content": text_of(turn.blocks, "")}
        for block in turn.blocks:
            state = block.state or {}
            if isinstance(block, ToolCall):
                function = {"name": block.name, "arguments": to_text(block.arguments)}
                call = present(
                    id=block.id, type="function", function=function, extra_content=state.get("extra_content")
                )
                message.setdefault("tool_calls", []).append(call)
            elif isinstance(block, Thinking) and "field" in state:
                message[state["field"]] = message.get(state["field"], "") + block.text
            elif "reasoning_details" in state:
                message["reasoning_details"] = state["reasoning_details"]
        if self._quirks.wants_reasoning:
            message.setdefault("reasoning_content", "")
        yield message


def _content(parts: Sequence[Content]) -> str | list[Json]:
    if not any(isinstance(part, Image) for part in parts):  # many servers take only a string
        return text_of(tuple(parts), "\n\n")
    return [
        {"type": "image_url", "image_url": {"url": data_url(part)}}
        if isinstance(part, Image)
        else {"type": "text", "text": part.text}
        for part in parts
    ]
