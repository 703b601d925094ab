"""The exit codes, which docs/cli.md lists, and how an outcome or an error becomes one with a closing message."""

import logging
import signal
from enum import IntEnum
from typing import NamedTuple, assert_never

from acp_agent.config.home import SetupError
from acp_agent.loop.model import ModelError
from acp_agent.loop.outcomes import AwaitingApproval, Cancelled, Failed, Outcome, Success, ToolLoopLimit
from acp_agent.session.base import BadInput
from acp_agent.session.session import NoKey
from acp_agent.store.database import StoreError, UnknownSession

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
STOP_SIGNALS = [each for each in _SIGNALS if signal.getsignal(each) != signal.SIG_IGN]  # nohup's stays ignored


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    NO_KEY = 3
    DENIED = 4
    AWAITING_APPROVAL = 5
    UNFINISHED = 6
    # 128 and the signal's number, as shells report them.
    HUNG_UP = 129
    INTERRUPTED = 130
    OUTPUT_CLOSED = 141
    TERMINATED = 143


class Ending(NamedTuple):
    code: Exit
    message: str = ""


def ending_of(outcome: Outcome, session_id: str) -> Ending:
    resume = f"acp-agent run --resume {session_id}"
    match outcome:
        case Success(ending):
            return {
                "finished": Ending(Exit.DONE),
                "rejected": Ending(Exit.DENIED, f"Rejected. Say what to do instead with: {resume} PROMPT"),
                "output_limit": Ending(Exit.UNFINISHED, "The reply was cut off at the model's output limit."),
                "refusal": Ending(Exit.UNFINISHED, "The model refused."),
            }[ending]
        case ToolLoopLimit():
            return Ending(Exit.UNFINISHED, f"Stopped unfinished. Go on with: {resume} PROMPT")
        case AwaitingApproval(proposal=proposal):
            return paused_at(proposal.title, session_id)
        case Cancelled():
            return Ending(Exit.INTERRUPTED, "Cancelled.")
        case Failed(error):
            return ending_of_error(error)
        case _:
            assert_never(outcome)


def paused_at(title: str, session_id: str, approve: str = "--approve") -> Ending:
    ways = "".join(f"\n  acp-agent run --resume {session_id} {flag}" for flag in (approve, "--deny"))
    return Ending(Exit.AWAITING_APPROVAL, f"Awaiting approval: {title}{ways}")


def ending_of_error(error: Exception) -> Ending:
    match error:
        case NoKey() | ModelError(kind="auth"):
            return Ending(Exit.NO_KEY, str(error))
        case ModelError(kind="refusal"):
            return Ending(Exit.UNFINISHED, str(error))
        case BadInput() | SetupError() | UnknownSession():
            return Ending(Exit.BAD_INPUT, str(error))
        case ModelError() | StoreError() | OSError():
            return Ending(Exit.FAILED, str(error))
        case _:
            logging.getLogger(__name__).error("The command failed", exc_info=error)
            return Ending(Exit.FAILED, f"{type(error).__name__}: {error}. `acp-agent doctor` says where the log is.")
