"""Turns the outcome of a run into the response to `session/prompt`."""

import logging
from typing import assert_never

from acp_agent.acp.rpc.peer import AUTH_REQUIRED, INTERNAL_ERROR, RpcError
from acp_agent.loop.model import ModelError
from acp_agent.loop.outcomes import AwaitingApproval, Cancelled, Failed, Outcome, Success, ToolLoopLimit

log = logging.getLogger(__name__)


def stop_reason(outcome: Outcome) -> str:
    """A failure is raised, so that it is never mistaken for an empty answer."""
    match outcome:
        case Success(ending):
            return {"output_limit": "max_tokens", "refusal": "refusal"}.get(ending, "end_turn")
        case ToolLoopLimit():
            return "max_turn_requests"
        case AwaitingApproval():
            return "end_turn"
        case Cancelled():
            return "cancelled"
        case Failed(ModelError(kind="refusal")):
            return "refusal"
        case Failed(ModelError() as error):
            log.info("The model failed (%s): %s", error.kind, error)
            raise RpcError(AUTH_REQUIRED if error.kind == "auth" else INTERNAL_ERROR, str(error))
        case Failed(error):
            raise error
        case _:
            assert_never(outcome)
