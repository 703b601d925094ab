"""What a session stores beside its messages. The field names are a stored format: add to them, but rename none."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self, TypeAlias

from acp_agent.loop.messages import Json

PlanStage: TypeAlias = Literal[
    "held",  # a bare /plan asks about it again
    "editing",  # the next prompt says what to change
    "paused",  # a call of its implementation awaits approval
]


@dataclass(slots=True)
class Plan:
    request: str
    attachments: list[Json]  # ACP content blocks
    findings: str = ""
    text: str = ""
    wishes: list[str] = field(default_factory=list)  # what the user wanted changed, or said during the work
    cycles: int = 0  # how often a review has sent the work back
    stage: PlanStage = "held"

    @property
    def whole_request(self) -> str:
        return "\n\n".join([self.request, *self.wishes])


@dataclass(frozen=True, slots=True)
class SessionState:
    """Its lists are never changed in place, since the store may still be writing them."""

    goal: str | None = None
    plan: Plan | None = None
    notes: list[list[str]] = field(default_factory=list)  # tag and text of what the model reads before the next prompt
    compacted_skills: list[str] = field(default_factory=list)  # names of skills to give the model again
    disallowed: list[str] = field(default_factory=list)  # the deny rules of the skills that this prompt has used
    hook_files: list[str] = field(default_factory=list)  # the skills whose hooks have started
    made_for: Json = field(default_factory=dict)  # the folders and the client's prompt that the system prompt names
    signed_for: str = ""  # a digest of the system prompt and the tools, to which the context's thinking is bound
    settled_files: dict[str, Any] = field(default_factory=dict)  # what the agent's commands and /undo left in files
    context_tokens: int = 0  # what the meter last showed
    rewound: list[str] = field(default_factory=list)  # the message ids of the prompts that were taken back

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        known = {each.name: stored[each.name] for each in fields(cls) if stored.get(each.name) is not None}
        plan = known.pop("plan", None)
        return cls(**known, plan=Plan(**plan) if plan else None)

    def to_json(self) -> Json:
        values = {each.name: value for each in fields(self) if (value := getattr(self, each.name))}
        return values | {"plan": asdict(self.plan)} if self.plan else values
