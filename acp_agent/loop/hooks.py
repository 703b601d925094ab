"""Where policies plug in. A policy subclasses Hooks and overrides what it needs; Chain joins several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from acp_agent.loop.messages import Aside, AssistantMessage, Json, Message, Note, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.model import ModelError
from acp_agent.loop.outcomes import Outcome
from acp_agent.loop.state import Context, Run, Turn
from acp_agent.loop.thinking import ThinkingLevel


@dataclass(frozen=True, slots=True)
class NextTurn:
    """What to swap; None keeps what is there."""

    context: Context | None = None
    model: str | None = None
    thinking: ThinkingLevel | None = None


@dataclass(frozen=True, slots=True)
class Stop:
    outcome: Outcome
    last_request: Note | None = None  # asks for one more answer, without tool use


@dataclass(frozen=True, slots=True)
class Repair:
    name: str
    arguments: Json
    remark: str  # tells the model what was repaired


class Hooks:
    """Every default changes nothing, except that the model is not shown asides."""

    async def transform_context(self, run: Run, context: Context) -> Context:
        """The context for this request alone. A lasting change goes through `run.replace_context`."""
        return context

    async def convert_to_llm(self, run: Run, messages: Sequence[Message]) -> Sequence[Message]:
        """Drop what the model should not see."""
        return [message for message in messages if not isinstance(message, Aside)]

    async def get_api_key(self, run: Run, provider: str) -> str | None:
        return None

    async def before_tool_call(self, run: Run, call: ToolCall) -> Json | ToolResult | None:
        """Pass (None), change the arguments, or block the call with a result."""
        return None

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        """Pass (None), or replace the result of a call that ran."""
        return None

    async def prepare_next_turn(self, run: Run, turn: Turn) -> NextTurn | None:
        return None

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return None

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        """Asked before the first turn and after each one. Mind `run.finishing`."""
        return ()

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        """Asked when the model tries to stop; any message sends it back to work."""
        return ()

    async def repair_call(self, run: Run, call: ToolCall) -> Repair | None:
        """Asked only about a call that would be rejected, and never about one that was cut off."""
        return None

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        return reply

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        """A context to try again with. Asked only while no text or call has streamed."""
        return None


class Chain(Hooks):
    """Asks policies in the order given.

    Hooks that change a value pass it from each policy to the next. Steering messages are
    gathered from all. For a key, a block, a stop, follow-ups, a repair or a recovery, the
    first policy that answers wins and the rest are not asked.
    """

    def __init__(self, *policies: Hooks) -> None:
        self.policies = policies

    async def transform_context(self, run: Run, context: Context) -> Context:
        for policy in self.policies:
            context = await policy.transform_context(run, context)
        return context

    async def convert_to_llm(self, run: Run, messages: Sequence[Message]) -> Sequence[Message]:
        for policy in self.policies:
            if type(policy).convert_to_llm is not Hooks.convert_to_llm:  # the default walks the whole history
                messages = await policy.convert_to_llm(run, messages)
        return await super().convert_to_llm(run, messages)

    async def get_api_key(self, run: Run, provider: str) -> str | None:
        for policy in self.policies:
            if key := await policy.get_api_key(run, provider):
                return key
        return None

    async def before_tool_call(self, run: Run, call: ToolCall) -> Json | ToolResult | None:
        arguments = None
        for policy in self.policies:
            answer = await policy.before_tool_call(run, call)
            if isinstance(answer, ToolResult):
                return answer
            if answer is not None:
                arguments, call = answer, replace(call, arguments=answer)
        return arguments

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        for policy in self.policies:
            if result := await policy.after_tool_call(run, message):
                message = replace(message, result=result)
        return message.result

    async def prepare_next_turn(self, run: Run, turn: Turn) -> NextTurn | None:
        for policy in self.policies:
            await apply_next_turn(run, await policy.prepare_next_turn(run, turn))
        return None

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        for policy in self.policies:
            if stop := await policy.should_stop_after_turn(run, turn):
                return stop
        return None

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        return [message for policy in self.policies for message in await policy.get_steering_messages(run)]

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        for policy in self.policies:
            if messages := await policy.get_followup_messages(run):
                return messages
        return ()

    async def repair_call(self, run: Run, call: ToolCall) -> Repair | None:
        for policy in self.policies:
            if repair := await policy.repair_call(run, call):
                return repair
        return None

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        for policy in self.policies:
            reply = await policy.amend_reply(run, reply)
        return reply

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        for policy in self.policies:
            if context := await policy.recover_from_error(run, error):
                return context
        return None


async def apply_next_turn(run: Run, swap: NextTurn | None) -> None:
    if swap is None:
        return
    if swap.context is not None:
        await run.replace_context(swap.context)
    run.model = swap.model or run.model
    run.options = replace(run.options, thinking=swap.thinking or run.options.thinking)
