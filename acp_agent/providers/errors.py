"""Classifies a provider's error response, by its status and wording, as a ModelError."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from acp_agent.loop.model import ErrorKind, ModelError

MAX_REASON = 600
_MAX_SEARCHED = 8000

# The patterns are compiled on first use, as most sessions never meet an error.
_OVERFLOW = (
    r"(?i)context_length_exceeded|exceed_context_size|context_window_exceeded|(prompt|input) is too long"
    r"|exceed\w* (the )?(\w+'?s? ){0,3}context (limit|size|window|length)|maximum (context|prompt|model) length"
    r"|input token count.{0,40}exceeds|context (size|length|window) (has been |is |was )?exceeded"
    r"|reduce the length of the messages|greater than the context length|context length of only|context overflow"
    r"|exceeded model token limit|context window exceeds|prompt too long|too_many_prompt_tokens"
    r"|token count of \d+ exceeds|length of all messages is too long|too many (input )?tokens\b(?!, please wait| per )"
    r"|token limit exceeded|maximum allowed input length|longer than the model'?s context|configured context size"
    r"|range of input length|prompt exceeds max|tokens exceed the configured limit|max_new_tokens` must be <="
    r"|max tokens of \d+ exceeded"
)
_WINDOW = (
    r"(?i)> ([\d,]+) maximum|context limit: \d+ \+ \d+ > (\d+)"
    r"|maximum (?:context|prompt|model) length (?:is|of) ([\d,]+)"
    r"|tokens allowed \(?(\d+)|context size \((\d+)|\bn_ctx\W+(\d+)|context length of (?:only )?(\d+)"
    r"|with (\d+) maximum context|context length \((\d+)|limit of ([\d,]+) tokens"
    r"|exceeds the limit of (\d+)|allowed input length of ([\d,]+)|context size is ([\d,]+)"
    r"|input length should be \[1, ?(\d+)|must be <= (\d+)|max tokens of (\d+)|model token limit: (\d+)"
)
_QUOTA = (
    r"(?i)insufficient[_ ](quota|balance|credits|funds)|credit[_ ]balance|spend(ing)?[_ ]limit|usage[_ ]limit"
    r"|billing_(error|hard)|\bquota_exceeded|PerDay|-per-day|too many tokens per day|key limit exceeded"
    r"|have any credits|used all available credits"
)
_AUTH = (
    r"(?i)authentication_error|invalid_api_key|API_KEY_INVALID|UNAUTHENTICATED|API key (not valid|expired)"
    r"|(incorrect|invalid) (x-)?api.key"
)
_REFUSAL = r"content_filter|content_policy|policy_violation|invalid_prompt|cyber_policy|moderation"
_RATE_LIMIT = r"(?i)rate.limit|slow_down|RESOURCE_EXHAUSTED|too many requests|throttl"
_BAD_REQUEST = r"(?i)invalid|not_found|permission|unsupported|bad.?request"
_NO_ACCESS = r"(?i)model|region|countr|permission_error|not authorized to"
_TOO_MANY_BYTES = r"(?i)request_too_large|(payload|entity|request body) (is )?too large|payload size exceeds"
_RATE = r"(?i)(?:TPM|tokens per min).{0,40}?Limit:? (\d[\d,]*)(?:.{0,40}?Requested:? (\d[\d,]*))?"
# The server checked or parsed the model's call itself, and gave up.
_BAD_CALL = (
    r"(?i)tool_use_failed|output_parse_failed|tool call validation failed|MALFORMED_FUNCTION_CALL|UNEXPECTED_TOOL_CALL"
    r"|TOO_MANY_TOOL_CALLS|schema_enforcement_failed|error parsing tool call|failed to parse tool call"
    r"|failed to generate (a valid )?tool.call|invalid tool generation|invalid sequence as part of ToolUse"
)
_CALL_NAME = r"""(?:name\\?": ?\\?"|for tool |<function=|call:(?: ?default_api[.:])?)([\w-]{1,64})"""
# Bad requests that come with another status: llama.cpp's 500 and OpenRouter's 404.
_REALLY_400 = r"image input is not supported|No endpoints found that support image input"
_DURATION = r"((?:[\d.]+ ?(?:ms|[hms]))+)(?:econds?|inutes?|ours?)?\b"
_WAIT = rf'(?i)(?:retryDelay": "|try again in |retry in |retry after ){_DURATION}'
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}

_MESSAGES: Mapping[ErrorKind, str] = {
    "auth": "{name} refused the API key: {reason}",
    "quota": "The credit or quota at {name} is used up: {reason} Check the account, or choose another model.",
    "rate_limit": "{name} is limiting the rate of requests: {reason}",
    "unavailable": "{name} is unavailable: {reason}",
    "overflow": "The conversation does not fit the context window at {name}: {reason}",
    "refusal": "{name} declined the request: {reason}",
    "other": "{name} rejected the request: {reason}",
}


class VendorError(Exception):
    """An error as the server sent it. One that arrives inside a stream may have no HTTP status."""

    def __init__(self, body: object, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        if isinstance(body, str):
            with suppress(ValueError, RecursionError):
                body = json.loads(body)
        self.reason = _reason(body)
        self.evidence = (body if isinstance(body, str) else json.dumps(body, ensure_ascii=False))[:_MAX_SEARCHED]
        inner = body.get("error", body) if isinstance(body, dict) else None
        code = inner.get("status_code") or inner.get("code") if isinstance(inner, dict) else None
        inner_status = code if isinstance(code, int) and 400 <= code < 600 else None
        self.status = 400 if re.search(_REALLY_400, self.evidence) else status or inner_status
        self.headers = headers or {}

    @property
    def exceeded_rate(self) -> int:
        """The limit in tokens a minute, if this one request is above it, so that no wait can help. Otherwise zero."""
        if not (found := re.search(_RATE, self.evidence)):
            return 0
        limit, requested = (int(number.replace(",", "")) for number in found.groups("0"))
        return limit if requested > limit or "request too large" in self.evidence.lower() else 0

    @property
    def bad_call(self) -> str | None:
        """The name of the call, if the server has rejected one of the model's."""
        if not re.search(_BAD_CALL, self.evidence):
            return None
        found = re.search(_CALL_NAME, self.evidence)
        return found[1] if found else "unknown"

    @property
    def kind(self) -> ErrorKind:
        status, text = self.status, self.evidence
        if self.bad_call:  # another try may well give a good one
            return "unavailable"
        if self.exceeded_rate:
            return "overflow"
        # Gemini's limit for a minute has the same words, but names a wait.
        is_over_quota = "exceeded your current quota" in text and self._retry_after() is None
        if status == 402 or is_over_quota or re.search(_QUOTA, text):
            return "quota"
        if status == 429:  # before overflow, since limits on tokens per minute use the same words
            return "rate_limit"
        if status == 413 or re.search(_OVERFLOW, text) or re.search(_TOO_MANY_BYTES, text):
            return "overflow"
        if status == 401 or re.search(_AUTH, text):
            return "auth"
        if re.search(_REFUSAL, text):
            return "refusal"
        if status is None and re.search(_RATE_LIMIT, text):
            return "rate_limit"
        if status is None:
            return "other" if re.search(_BAD_REQUEST, text) else "unavailable"
        if status == 403 and not re.search(_NO_ACCESS, text):
            return "auth"
        return "unavailable" if status in (408, 409) or (status >= 500 and status != 501) else "other"

    def explanation(self, secrets: list[str]) -> str:
        return " ".join(redact(self.reason, secrets).split())[:MAX_REASON].rstrip(".") or "no reason given"

    def as_error(self, name: str, secrets: list[str], advice_if_not_found: str = "") -> ModelError:
        reason = self.explanation(secrets) + (f" (HTTP {self.status})." if self.status else ".")
        if self.status == 404:
            reason += f" Check the model's name and the base URL. {advice_if_not_found}".rstrip()
        kind = self.kind
        if rate := self.exceeded_rate:
            message = f"The request is larger than {name} allows in a minute: {reason} Choose another model."
            return ModelError("overflow", message, window=rate, exceeded="rate_limit")
        if kind == "overflow" and not re.search(_OVERFLOW, self.evidence):
            return ModelError(kind, f"The request has more bytes than {name} takes: {reason}", exceeded="bytes")
        window = _window(self.evidence) if kind == "overflow" else None
        message = _MESSAGES[kind].format(name=name, reason=reason)
        return ModelError(kind, message, retry_after=self._retry_after(), window=window)

    def _retry_after(self) -> float | None:
        seconds = math.nan
        with suppress(ValueError, OverflowError):
            if value := self.headers.get("retry-after-ms"):
                seconds = float(value) / 1000
            elif value := self.headers.get("retry-after"):
                seconds = parsedate_to_datetime(value).timestamp() - time.time() if ":" in value else float(value)
            elif found := re.search(_WAIT, self.evidence):
                parts = re.findall(r"([\d.]+) ?(ms|[hms])", found[1].lower())
                seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
        return max(seconds, 0) if math.isfinite(seconds) else None


def redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[hidden]")
    return text


def _reason(body: Any) -> str:
    while isinstance(body, dict | list) and body:
        if isinstance(body, list):
            body = body[0]
            continue
        inner = next((body[key] for key in ("error", "message", "detail", "msg", "code") if body.get(key)), None)
        if inner is None:
            return json.dumps(body)
        # A router's own message says only that the vendor behind it failed.
        cause = body["metadata"].get("raw") if isinstance(body.get("metadata"), dict) else None
        body = f"{inner}: {cause}" if cause else inner
    return str(body or "")


def _window(evidence: str) -> int | None:
    found = re.search(_WINDOW, evidence)
    digits = found[found.lastindex or 0].replace(",", "") if found else ""
    return int(digits) or None if 0 < len(digits) < 10 else None
