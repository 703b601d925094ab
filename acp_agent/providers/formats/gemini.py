"""Gemini's generate_content."""

from collections.abc import Iterator
from urllib.parse import quote

from acp_agent.loop.messages import Content, Image, Json, Text, Thinking, ToolCall, Usage
from acp_agent.loop.model import (
    CallDelta,
    CallEnd,
    CallStart,
    Done,
    StreamEvent,
    TextDelta,
    TextEnd,
    ThinkingDelta,
    ThinkingEnd,
)
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.base import Format, RequestSpec, count, present, string, to_text
from acp_agent.providers.history import ModelSide, UserSide
from acp_agent.providers.sdks import gemini_sdk

_SIGNATURE = "thoughtSignature"
_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's placeholder for a call that Gemini did not make
_MIN_BUDGET = 512
_LIMITS = ("MAX_TOKENS", "CONTINUATION")
_FAILURES = ("MALFORMED_", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE", "OTHER")


class GeminiReader:
    def __init__(self) -> None:
        self.done: Done | None = None
        self._usage: Usage | None = None
        self._call_count = 0
        self._thinking = False

    def take(self, event: Json) -> Iterator[StreamEvent]:
        if usage := event.get("usageMetadata"):
            prompt = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
            output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
            self._usage = Usage(prompt, output, count(usage, "cachedContentTokenCount"))
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self.done = Done("refusal")
        for candidate in (event.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                yield from self._part(part)
            self._finish(candidate.get("finishReason"))
        if self.done:
            self.done.usage = self._usage

    def close(self) -> Iterator[StreamEvent]:
        yield ThinkingEnd()
        yield TextEnd()

    def _part(self, part: Json) -> Iterator[StreamEvent]:
        state = {_SIGNATURE: part[_SIGNATURE]} if part.get(_SIGNATURE) else {}
        if self._thinking and not part.get("thought"):
            yield ThinkingEnd()
        self._thinking = bool(part.get("thought"))
        if call := part.get("functionCall"):
            self._call_count += 1
            arguments = call.get("args") or {}
            yield TextEnd()
            yield CallStart(self._call_count, string(call.get("name")), string(call.get("id")))
            yield CallDelta(self._call_count, arguments if isinstance(arguments, str) else to_text(arguments))
            yield CallEnd(self._call_count, state | present(id=call.get("id")) or None)
        else:
            yield (ThinkingDelta if self._thinking else TextDelta)(string(part.get("text")))
            if state:
                yield (ThinkingEnd if self._thinking else TextEnd)(state)

    def _finish(self, reason: str | None) -> None:
        if not reason or reason == "FINISH_REASON_UNSPECIFIED":
            return
        if reason.startswith(_FAILURES):
            raise VendorError(f"the reply ended with {reason}")
        self.done = Done("stop" if reason == "STOP" else "length" if reason in _LIMITS else "refusal")


class GeminiFormat(Format):
    history_field = "contents"
    image_types = Format.image_types | {"image/heic", "image/heif"}
    models_path = "models?pageSize=1000"
    connect = staticmethod(gemini_sdk)
    reader = staticmethod(GeminiReader)

    def path(self, spec: RequestSpec) -> str:
        return f"models/{quote(spec.model.removeprefix('models/'), safe='')}:streamGenerateContent?alt=sse"

    def body(self, spec: RequestSpec) -> Json:
        system = spec.request.system
        return present(
            generationConfig=present(maxOutputTokens=spec.max_tokens, thinkingConfig=_thinking(spec)),
            systemInstruction={"parts": [{"text": system}]} if system.strip() else None,
            toolConfig={"functionCallingConfig": {"mode": "NONE"}} if spec.forbids_tools else None,
        )

    def tools(self, tools: list[tuple[str, str, Json]]) -> list[Json]:
        declared = [{"name": name, "description": text, "parametersJsonSchema": schema} for name, text, schema in tools]
        return [{"functionDeclarations": declared}]

    def user_items(self, side: UserSide) -> Iterator[Json]:
        parts: list[Json] = []
        for result in side.results:
            response = {"error" if result.is_error else "output": result.text}
            parts.append({"functionResponse": _name_and_id(result.call) | {"response": response}})
        images = [image for result in side.results for image in result.images]
        yield {"role": "user", "parts": parts + [_part(part) for part in (*images, *side.content)]}

    def model_items(self, side: ModelSide) -> Iterator[Json]:
        parts: list[Json] = []
        placeholder: str | None = _NO_SIGNATURE  # only the first of parallel calls is signed
        for block in side.blocks:
            signature = (block.state or {}).get(_SIGNATURE)
            match block:
                case ToolCall():
                    call = _name_and_id(block) | {"args": block.arguments}
                    parts.append(present(functionCall=call, thoughtSignature=signature or placeholder))
                    placeholder = None
                case Thinking() if signature:
                    parts.append({"text": block.text, "thought": True, _SIGNATURE: signature})
                case Text() if signature or block.text.strip():
                    parts.append(present(text=block.text, thoughtSignature=signature))
        yield {"role": "model", "parts": parts}


def _name_and_id(call: ToolCall) -> Json:
    """A call has an id only if Gemini gave it one."""
    return present(name=call.name, id=call.id if "id" in (call.state or {}) else None)


def _part(part: Content) -> Json:
    if isinstance(part, Image):
        return {"inlineData": {"mimeType": part.mime_type, "data": part.data}}
    return {"text": part.text}


def _thinking(spec: RequestSpec) -> Json | None:
    if spec.level is None:
        return None
    if spec.level == "off":
        return {"thinkingBudget": 0}
    if spec.info.reasoning.form == "budget":
        return {"thinkingBudget": max(spec.budget, _MIN_BUDGET), "includeThoughts": True}
    return {"thinkingLevel": spec.level.upper(), "includeThoughts": True}
