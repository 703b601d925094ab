"""Gemini's generate_content."""

from collections.abc import Iterator
from urllib.parse import quote

from acp_agent.json_values import present
from acp_agent.loop.messages import Image, Json, Text, Thinking, ToolCall, Usage
from acp_agent.providers.catalogue import plain_name
from acp_agent.providers.errors import VendorError
from acp_agent.providers.formats.base import Format, images_in
from acp_agent.providers.formats.reader import StreamReader, count, member, string
from acp_agent.providers.history import ModelSide, UserSide

_SIGNATURE = "thoughtSignature"
_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's placeholder for a call that Gemini did not make
_MIN_BUDGET = 512
_LIMITS = ("MAX_TOKENS", "CONTINUATION")
_FAILURES = ("MALFORMED_", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE", "OTHER")


class GeminiReader(StreamReader):
    _call_count = 0
    _is_thinking = False

    def take(self, event: Json) -> None:
        if usage := event.get("usageMetadata"):
            prompt = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
            output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
            self.usage = Usage(prompt, output, count(usage, "cachedContentTokenCount"))
        if reason := member(event, "promptFeedback.blockReason"):
            self.stop_reason = "refusal"
            self.notice(f"Gemini's reason for blocking the prompt: {reason}.")
        for candidate in (event.get("candidates") or ())[:1]:
            for part in member(candidate, "content.parts") or ():
                self._part(part)
            if (reason := candidate.get("finishReason")) and reason != "FINISH_REASON_UNSPECIFIED":
                self._finish(reason, string(candidate.get("finishMessage")))

    def _part(self, part: Json) -> None:
        state = {_SIGNATURE: part[_SIGNATURE]} if part.get(_SIGNATURE) else {}
        if self._is_thinking and not part.get("thought"):
            self.end_thinking()
        self._is_thinking = bool(part.get("thought"))
        if call := part.get("functionCall"):
            self._call_count += 1
            self.end_text()
            self.start_call(self._call_count, call.get("name"), call.get("id"))
            self.end_call(self._call_count, state | present(id=call.get("id")) or None, call.get("args"))
        else:
            (self.thinking if self._is_thinking else self.text)(part.get("text"))
            if state:
                (self.end_thinking if self._is_thinking else self.end_text)(state)

    def _finish(self, reason: str, message: str) -> None:
        if reason.startswith(_FAILURES):
            raise VendorError(f"the reply ended with {reason}. {message}")
        self.stop_reason = "stop" if reason == "STOP" else "length" if reason in _LIMITS else "refusal"
        if self.stop_reason == "refusal":
            self.notice(f"Gemini's reason for stopping: {reason}. {message}".strip())


class GeminiFormat(Format):
    history_field = "contents"
    schema_field = "parametersJsonSchema"
    text_type = None
    models_path = "/models?pageSize=1000"
    reader = GeminiReader

    def path(self) -> str:
        model = f"/models/{quote(self.model.removeprefix('models/'), safe='')}"
        return f"{self.vertex_path('google') if self.is_vertex else model}:streamGenerateContent?alt=sse"

    def body(self, tools: list[Json]) -> Json:
        system = self.request.system
        return present(
            generationConfig=present(maxOutputTokens=self.max_tokens, thinkingConfig=self._thinking()),
            systemInstruction={"parts": [{"text": system}]} if system.strip() else None,
            tools=[{"functionDeclarations": tools}] if tools else None,
            toolConfig={"functionCallingConfig": {"mode": "NONE"}} if self.forbids_tools else None,
        )

    def _thinking(self) -> Json | None:
        if self.level is None:
            return None
        if self.level == "off":
            return {"thinkingBudget": 0}
        if self.info.reasoning.form == "budget":
            return {"thinkingBudget": max(self.budget, _MIN_BUDGET), "includeThoughts": True}
        return {"thinkingLevel": self.level.upper(), "includeThoughts": True}

    def image_part(self, image: Image) -> Json:
        return {"inlineData": {"mimeType": image.mime_type, "data": image.data}}

    def user_items(self, side: UserSide) -> Iterator[Json]:
        # Gemini 3 refuses any part after the results in their message, and 2.5 refuses images inside them.
        nests_images = not plain_name(self.model).startswith(("gemini-1", "gemini-2"))
        results: list[Json] = []
        images: list[Image] = []
        for call, result in side.results:
            response = _name_and_id(call) | {"response": {"error" if result.is_error else "output": result.text}}
            if not nests_images:
                images += images_in(result.content)
            elif own := images_in(result.content):
                response["parts"] = self.parts(own)
            results.append({"functionResponse": response})
        for parts in (results, self.parts((*images, *side.content))):
            if parts:
                yield {"role": "user", "parts": parts}

    def model_items(self, blocks: ModelSide) -> Iterator[Json]:
        parts: list[Json] = []
        placeholder: str | None = _NO_SIGNATURE  # only the first of parallel calls is signed
        for block in blocks:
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
