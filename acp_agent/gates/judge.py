"""One call to a judge: no tools, and a time limit."""

import anyio

from acp_agent.gates.verdicts import JudgeVerdict, parse_verdict
from acp_agent.loop.model import Complete


class JudgeError(Exception):
    """The judge gave no usable answer. The message is for the user."""


async def consult(judge: Complete, system: str, text: str, seconds: float) -> str:
    try:
        with anyio.move_on_after(seconds):
            return await judge(system, text)
    except Exception as error:
        raise JudgeError(str(error) or type(error).__name__) from error
    raise JudgeError(f"the judge did not answer within {seconds:g} s.")


async def ask_verdict(judge: Complete, system: str, text: str, seconds: float, *, yes: str, no: str) -> JudgeVerdict:
    verdict = parse_verdict(await consult(judge, system, text, seconds), yes=yes, no=no)
    if verdict is None:
        raise JudgeError("the judge's verdict was unclear.")
    return verdict
