"""What to leave out of a request that a provider has refused, so that a single item cannot end a session."""

import re
from typing import Literal, NamedTuple, TypeAlias

from acp_agent.providers.errors import VendorError

Fallback: TypeAlias = Literal["add_reasoning", "old_thinking", "images", "summary", "effort", "usage", "max_tokens"]


class _FallbackRule(NamedTuple):
    fallback: Fallback
    error_pattern: str
    body_pattern: bytes  # the fallback can help only if the request body matches it
    notice: str = ""


_EFFORT = _FallbackRule(
    "effort",
    r"thinking|reasoning|effort",
    rb'"(thinking|thinkingConfig|reasoning|reasoning_effort)":',
    "The model refused this thinking level, so it will think as it does by default.",
)

# The first rule that matches the error decides.
_RULES = (
    _EFFORT._replace(error_pattern=r"must start with a thinking block|encrypted content is not supported"),
    _FallbackRule(
        "add_reasoning", r"reasoning_content.{0,60}(passed back|is missing)|missing.{0,9}reasoning_content", rb""
    ),
    _FallbackRule(
        "old_thinking",
        r"different conversation|signature|encrypted.content|thinking.{0,40}block|reasoning_(content|details)"
        r"|property 'reasoning'|required (following|'reasoning') item|item with id",
        rb'(?i)signature"|"redacted_thinking"|"reasoning(_content|_details)?"',
    ),
    _FallbackRule(
        "images",
        r"image|\bvision|multi-?modal",
        rb'"(image_url|image|inlineData)"',
        "The model refused an image, so it was sent a note in place of the images so far.",
    ),
    _FallbackRule("summary", r"reasoning[. ]summar", rb'"summary":"auto"'),
    _EFFORT,
    _FallbackRule("usage", r"stream_options|include_usage", rb'"stream_options":'),
    _FallbackRule("max_tokens", r"max_completion_tokens", rb'"max_tokens":'),
)


def choose_fallback(rejection: VendorError, body: bytes, tried: set[Fallback]) -> tuple[Fallback, str] | None:
    """A fallback that may get this request accepted, and the notice for the user."""
    # llama.cpp answers 500 to an image that it has no projector for.
    unsupported = rejection.kind == "unavailable" and "not supported" in rejection.reason
    if rejection.kind != "other" and not unsupported:
        return None
    rule = next((rule for rule in _RULES if re.search(rule.error_pattern, rejection.evidence, re.IGNORECASE)), None)
    if rule is None or rule.fallback in tried or not re.search(rule.body_pattern, body):
        return None
    return rule.fallback, rule.notice
