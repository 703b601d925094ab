"""What a second model is shown of a run, and how its answer is read."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import anyio

from acp_agent.loop.hooks import Run
from acp_agent.loop.messages import AssistantMessage, Json, Message, UserMessage, as_transcript, without_thinking
from acp_agent.loop.model import Complete
from acp_agent.shortening import abridge

T = TypeVar("T")

MAX_ANSWER = 200_000  # characters; of a longer one, the end is read
MAX_FALSE_STARTS = 200
MAX_ITEMS = 30
MAX_ITEM = 1000
MAX_REQUEST = 8000
MAX_MESSAGE = 4000
MAX_TOOL_TEXT = 1200
_OBJECT_START = re.compile(r'\{\s*"')
_LIST_KEYS = ("remaining", "punch_list", "issues", "missing")
_OMITTED = "[earlier steps left out]\n"


class JudgeError(Exception):
    """The judge gave no usable answer. The message is for the user."""


class JudgeVerdict(NamedTuple):
    passed: bool
    reason: str = ""
    remaining: tuple[str, ...] = ()

    @property
    def details(self) -> str:
        return "\n".join(filter(None, [self.reason, *(f"- {item}" for item in self.remaining)]))


def parse_verdict(answer: str, *, yes: str, no: str) -> JudgeVerdict | None:
    """Read `{"verdict": yes | no, "reason": ..., "remaining": [...]}`. None means unclear; nothing is guessed."""
    fields = last_object(answer, "verdict")
    word = re.sub(r"[ -]", "_", one_line(fields.get("verdict"))).upper()
    if word not in (yes, no):
        return None
    items: Any = next((fields[key] for key in _LIST_KEYS if fields.get(key)), [])
    remaining = filter(None, map(one_line, items[:MAX_ITEMS] if isinstance(items, list) else [items]))
    return JudgeVerdict(word == yes, one_line(fields.get("reason")), tuple(remaining))


def last_object(answer: str, key: str) -> Json:
    """The last outermost JSON object that has this key, with its keys in lower case. Empty if there is none.

    Prose and code fences around it are fine. If it is broken or cut off, an earlier one does not stand in for it.
    """
    text, decoder = without_thinking(answer)[-MAX_ANSWER:], json.JSONDecoder(strict=False)
    found: Json = {}
    position = end = false_starts = 0
    while false_starts < MAX_FALSE_STARTS and (start := _OBJECT_START.search(text, position)):
        try:
            fields, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            # Go on after the error, so that no part of a broken object passes for a whole one.
            position = max(start.end(), error.pos) if isinstance(error, json.JSONDecodeError) else len(text)
            false_starts += 1
        else:
            if key in map(str.lower, fields):
                found, end = {name.lower(): value for name, value in fields.items()}, position
    return {} if re.search(rf"""(?i)["']{key}["']\s*:""", text[end:]) else found


def one_line(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return " ".join(text.split())[:MAX_ITEM]


async def consult(judge: Complete, system: str, text: str, seconds: float, parse: Callable[[str], T | None]) -> T:
    try:
        with anyio.move_on_after(seconds) as timer:
            parsed = parse(await judge(system, text))
    except Exception as error:
        raise JudgeError(str(error) or type(error).__name__) from error
    if timer.cancelled_caught:
        raise JudgeError(f"the judge did not answer within {seconds:g} s.")
    if parsed is None:
        raise JudgeError("the judge's answer was unclear.")
    return parsed


async def request_of(run: Run) -> str:
    """All that the user said in this run. One that resumes after an approval began with no message."""
    said = await _user_texts(run, run.added) or (await _user_texts(run, run.context.messages))[-1:]
    return abridge("\n\n".join(said), MAX_REQUEST)


def model_said(messages: Sequence[Message]) -> str:
    said = "\n".join(message.text for message in messages if isinstance(message, AssistantMessage))
    return abridge(said.strip(), MAX_MESSAGE)


async def transcript(run: Run, max_characters: int) -> str:
    """Only what the hooks let a model see. The end is kept, and earlier runs fill the rest: "yes" needs them."""
    messages = await run.hooks.convert_to_llm(run, run.context.messages)
    text = as_transcript(messages, abridge, said=MAX_MESSAGE, notes=MAX_TOOL_TEXT, tools=MAX_TOOL_TEXT)
    return text if len(text) <= max_characters else _OMITTED + text[len(_OMITTED) - max_characters :]


async def _user_texts(run: Run, messages: Sequence[Message]) -> list[str]:
    return [each.text for each in await run.hooks.convert_to_llm(run, messages) if isinstance(each, UserMessage)]
