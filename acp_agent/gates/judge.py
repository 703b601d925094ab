"""One call to a judge: no tools, and a time limit."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

import anyio

from acp_agent.gates.verdicts import Verdict, parse_verdict

Ask: TypeAlias = Callable[[str, str], Awaitable[str]]  # system prompt, user text -> answer


class JudgeError(Exception):
    """The judge gave no usable answer. The message is for the user."""


async def consult(judge: Ask, system: str, text: str, seconds: float) -> str:
    try:
        with anyio.move_on_after(seconds):
            return await judge(system, text)
    except Exception as error:
        raise JudgeError(str(error) or type(error).__name__) from error
    raise JudgeError(f"the judge did not answer within {seconds:g} s.")


async def ask_verdict(judge: Ask, system: str, text: str, seconds: float, *, yes: str, no: str) -> Verdict:
    verdict = parse_verdict(await consult(judge, system, text, seconds), yes=yes, no=no)
    if verdict is None:
        raise JudgeError("the judge's verdict was unclear.")
    return verdict
