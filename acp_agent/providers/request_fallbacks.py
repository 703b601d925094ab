"""What to change in a request that a provider has refused, so that a single item cannot end a session."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from acp_agent.loop.model import ModelRequest
from acp_agent.providers.errors import VendorError
from acp_agent.providers.history import Recipient


class Fallback(NamedTuple):
    error_pattern: str
    apply: Callable[[Recipient, ModelRequest], Recipient]
    notice: str = ""


def _without_thinking_level(recipient: Recipient, request: ModelRequest) -> Recipient:
    return recipient._replace(refused_levels=recipient.refused_levels | {request.options.thinking})


def _without_old_thinking(recipient: Recipient, request: ModelRequest) -> Recipient:
    return recipient._replace(refused_state=recipient.refused_state | {each.id for each in request.messages})


def _without_images(recipient: Recipient, request: ModelRequest) -> Recipient:
    return recipient._replace(refused_images=recipient.refused_images | {each.id for each in request.messages})


def _quirk(**changes: Any) -> Callable[[Recipient, ModelRequest], Recipient]:
    return lambda recipient, _: recipient._replace(quirks=recipient.quirks._replace(**changes))


_THINKING_LEVEL = Fallback(
    r"thinking|reasoning|effort",
    _without_thinking_level,
    "The model refused this thinking level, so it will think as it does by default.",
)
_OUTPUT_LIMIT = Fallback(
    r"max_(completion_|output_)?tokens",
    _quirk(default_output=None),
    "The provider refused the usual output limit, so its own applies and may cut off a long file. "
    "Set `max_output` for this provider to choose another.",
)
_RULES = (
    Fallback(r"property keys should match", _quirk(odd_nested_names=False)),
    _THINKING_LEVEL._replace(error_pattern=r"must start with a thinking block|encrypted content is not supported"),
    Fallback(
        r"reasoning_content.{0,60}(passed back|is missing)|missing.{0,9}reasoning_content", _quirk(wants_reasoning=True)
    ),
    Fallback(
        r"different conversation|signature|encrypted.content|thinking.{0,40}block|reasoning(_content|_details| input)"
        r"|property 'reasoning'|required (following|'reasoning') item|item with id",
        _without_old_thinking,
    ),
    Fallback(
        r"image|\bvision|multi-?modal",
        _without_images,
        "The model refused an image, so it was sent a note in place of the images so far.",
    ),
    Fallback(r"reasoning[. ]summar", _quirk(reasoning_summary=False)),
    Fallback(r"stream_options|include_usage", _quirk(usage_option=False)),
    Fallback(r"max_completion_tokens", _quirk(output_field="max_completion_tokens")),
    Fallback(r"cache_control", _quirk(top_level_cache=False, marks_claude_cache=False)),
    Fallback(r"eager_input_streaming", _quirk(eager_arguments=False)),
    Fallback(
        r"tools.{0,60}(maximum|too long)|(maximum|too many|at most).{0,20}(tools|function.declarations)",
        _quirk(max_tools=128),
    ),
    _THINKING_LEVEL,
    _OUTPUT_LIMIT,
)


def matching_fallbacks(error: VendorError, default_output: int | None) -> Iterator[Fallback]:
    """The rules that match this error, best first. The caller takes the first one that changes its request."""
    if error.status in (400, 422) and error.kind == "other":
        yield from (rule for rule in _RULES if re.search(rule.error_pattern, error.evidence, re.IGNORECASE))
    elif (rate := error.exceeded_rate) and default_output and rate <= 2 * default_output:
        yield _OUTPUT_LIMIT  # it counts against the rate limit, and leaves too little of that for the conversation
