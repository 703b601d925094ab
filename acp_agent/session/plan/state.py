"""A plan as it is kept with its session between prompts, and across restarts."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias

from acp_agent.loop.messages import Json
from acp_agent.session.conversation import Conversation

Stage: TypeAlias = Literal[
    "held",  # a bare /plan asks about it again
    "editing",  # the next message says what to change
    "paused",  # a call of its implementation awaits approval
]


@dataclass(slots=True)
class Plan:
    request: str
    attachments: list[Json]  # ACP content blocks
    findings: str = ""
    text: str = ""
    wishes: list[str] = field(default_factory=list)  # what the user wanted changed, or said during the work
    cycles: int = 0  # punch lists sent so far
    stage: Stage = "held"

    @property
    def whole_request(self) -> str:
        return "\n\n".join([self.request, *self.wishes])


def kept_plan(thread: Conversation) -> Plan | None:
    fields = thread.recall("plan")
    return Plan(**deepcopy(fields)) if fields else None


def keep(thread: Conversation, plan: Plan, stage: Stage) -> None:
    plan.stage = stage
    thread.remember("plan", asdict(plan))


def drop_plan(thread: Conversation) -> None:
    thread.remember("plan", None)
