"""The requests that each vendor answers with a 400. A vendor is known by the format and the model's name."""

import json
import re
from itertools import groupby, pairwise

from fakes.requests import parts

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_MAX_TOOLS = {("chat", "gpt"): 128, ("chat", "grok"): 200, ("gemini", "gemini"): 512}  # Groq serves gpt-oss
_NO_SIGNATURE = "skip_thought_signature_validator"


def refusal(request):
    """Why the vendor would refuse this request, or None."""
    try:
        json.dumps(request.body, ensure_ascii=False, allow_nan=False).encode()
        faults = [*_tool_faults(request), *_pairing_faults(request), *_VENDORS[request.api](request)]
    except (ValueError, KeyError, TypeError) as error:
        return f"The request is malformed: {error!r}"
    return faults[0] if faults else None


def _tool_faults(request):
    for name, schema in request.schemas.items():
        if not _NAME.fullmatch(name):
            yield f"Invalid tool name {name!r}"
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}:
            yield f"The schema of {name} must be a plain object at the top level"
        is_claude = request.api == "anthropic" or "claude" in request.model
        if is_claude and not all(map(_ARGUMENT.fullmatch, schema.get("properties", ()))):
            yield f"{name}.input_schema.properties: Property keys should match pattern"
    for (api, family), limit in _MAX_TOOLS.items():
        if api == request.api and family in request.model and len(request.tools) > limit:
            yield f"'tools' : maximum number of items is {limit}"
    if not request.tools and request.body.keys() & {"tools", "tool_choice", "toolConfig"}:
        yield "A choice of tools needs at least one tool"


def _pairing_faults(request):
    waiting, seen = [], set()
    for item in request.items:
        if item.kind == "call":
            if not (_NAME.fullmatch(item.id) and _NAME.fullmatch(item.name) and isinstance(item.arguments, dict)):
                yield f"Invalid tool call {item}"
            if item.id in seen and request.api != "gemini":
                yield f"Tool call ids must be unique: {item.id}"
            waiting.append(item.id)
            seen.add(item.id)
        elif item.kind == "result":
            if item.id not in waiting:
                yield f"The result {item.id} answers no tool call"
            else:
                waiting.remove(item.id)
        elif item.kind == "user" and waiting:
            break
    if waiting:
        yield f"The tool calls {waiting} have no result"
    if not request.items or request.items[-1].kind not in ("user", "result", "image"):
        yield "The conversation must end with a user message"


def _alternation_faults(roles):
    if roles[:1] != ["user"] or any(first == second for first, second in pairwise(roles)):
        yield "Roles must alternate, starting with the user"


def _chat_faults(request):
    """As strict as the strictest chat templates, which leave calls and their results out of the count."""
    spoken = [m for m in request.history if m["role"] in ("user", "assistant") and not m.get("tool_calls")]
    yield from _alternation_faults([message["role"] for message in spoken])
    if not all(message.get("content") for message in spoken):
        yield "A message must have content or tool calls"
    effort = request.body.get("reasoning_effort")
    if "mistral-medium" in request.model and effort not in (None, "none", "high"):
        yield f"reasoning_effort {effort} is not supported for this model"
    if "grok-4.7" in request.model and effort not in (None, "low", "medium", "high", "xhigh"):
        yield f"Invalid reasoning effort {effort}"
    for message in request.history:
        needs_reasoning = "deepseek" in request.model and request.tools and message["role"] == "assistant"
        if needs_reasoning and "reasoning_content" not in message:
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."
        if message["role"] == "tool" and not isinstance(message["content"], str):
            yield "A tool message must be a string"
        for call in message.get("tool_calls", ()):
            if len(call["id"]) > 40:
                yield "A tool call id is too long"
            if "mistral" in request.model and not re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]):
                yield "Tool call id must be a-z, A-Z, 0-9, with a length of 9."


def _responses_faults(request):
    if request.body.get("store") is not False:
        yield "This organisation does not store responses"
    if re.search(r"gpt-6\.[12]-sol", request.model) and request.body.get("reasoning", {}).get("effort") == "none":
        yield "Unsupported value: 'none' is not supported for reasoning.effort with this model."
    if request.body.get("max_output_tokens", 16) < 16:
        yield "Invalid 'max_output_tokens': integer below minimum value."
    for item, following in pairwise([*request.history, {}]):
        if item.get("type") != "reasoning":
            continue
        if item.get("encrypted_content") != request.signature():
            yield "The encrypted content could not be verified."
        if following.get("type") not in ("reasoning", "function_call") and following.get("role") != "assistant":
            yield "Item of type 'reasoning' was provided without its required following item."


def _anthropic_faults(request):
    body = request.body
    thinking = body.get("thinking", {})
    yield from _alternation_faults([message["role"] for message in request.history])
    is_cloud = request.model.startswith("anthropic.") or "/publishers/" in request.path  # Bedrock or Vertex
    if is_cloud and "cache_control" in body:
        yield "cache_control: Extra inputs are not permitted"
    if thinking.get("type") == "between_tools" and "sonnet-5-5" not in request.model:
        yield "thinking.type.between_tools is not supported for this model"
    if "anthropic-version" not in request.headers and "anthropic_version" not in body:
        yield "anthropic-version: header is required"
    if not 1024 <= thinking.get("budget_tokens", 1024) < (body["max_tokens"] if "budget_tokens" in thinking else 1025):
        yield "budget_tokens must be at least 1024 and less than max_tokens"
    if re.search(r"(opus|sonnet)-5-[56]", request.model) and thinking.get("type") in ("disabled", "enabled"):
        yield f"thinking.type.{thinking['type']} is not supported for this model"
    for position, message in enumerate(request.history):
        blocks = parts(message["content"])
        inner = [part for block in blocks if block.get("type") == "tool_result" for part in parts(block["content"])]
        if not blocks or any(not block["text"].strip() for block in blocks + inner if "text" in block):
            yield "text content blocks must contain non-whitespace text"
        if blocks and blocks[-1].get("type") == "thinking":
            yield "The final block in an assistant message cannot be `thinking`."
        if any(block["signature"] != request.signature(position) for block in blocks if "thinking" in block):
            yield f"messages.{position}: this `thinking` block is bound to a different conversation"


def _gemini_faults(request):
    roles = [(message["role"], "functionResponse" in next(iter(message["parts"]), {})) for message in request.history]
    if any(first == second for first, second in pairwise(roles)):
        yield "Only function responses may be followed by another user turn"
    yield from _alternation_faults([role for role, _ in groupby(role for role, _ in roles)])
    config = request.body.get("generationConfig", {}).get("thinkingConfig", {})
    if request.model.startswith("gemini-4") and config.get("thinkingLevel", "").lower() == "minimal":
        yield "Thinking level MINIMAL is not supported for this model."
    for message in request.history:
        calls = [part for part in message["parts"] if "functionCall" in part]
        if not message["parts"] or {"text": ""} in message["parts"]:
            yield "contents.parts must not be empty"
        results = [part["functionResponse"] for part in message["parts"] if "functionResponse" in part]
        if request.model.startswith("gemini-2"):
            if any("parts" in result for result in results):
                yield "Multimodal function responses are not supported for this model."
        elif results and "functionResponse" not in message["parts"][-1]:
            yield "Requests ending with a model turn are not supported."
        if calls and "thoughtSignature" not in calls[0]:
            yield "Function call is missing a thought_signature"
        known = (request.signature(), _NO_SIGNATURE)
        if any(part.get("thoughtSignature", _NO_SIGNATURE) not in known for part in message["parts"]):
            yield "Corrupted thought signature."


_VENDORS = {
    "chat": _chat_faults,
    "responses": _responses_faults,
    "anthropic": _anthropic_faults,
    "gemini": _gemini_faults,
}
