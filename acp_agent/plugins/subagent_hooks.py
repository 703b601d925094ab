"""The part of a plugin's or an embedder's hooks that holds in forks."""

from collections.abc import Sequence

from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import Json, Message, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.state import Context, Run


class SubagentHooks(Hooks):
    """What a model sees and what a tool does stay under their control. When a fork stops is its own business."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    async def transform_context(self, run: Run, context: Context) -> Context:
        return await self._hooks.transform_context(run, context)

    async def convert_to_llm(self, run: Run, messages: Sequence[Message]) -> Sequence[Message]:
        return await self._hooks.convert_to_llm(run, messages)

    async def get_api_key(self, run: Run, provider: str) -> str | None:
        return await self._hooks.get_api_key(run, provider)

    async def before_tool_call(self, run: Run, call: ToolCall) -> Json | ToolResult | None:
        return await self._hooks.before_tool_call(run, call)

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        return await self._hooks.after_tool_call(run, message)
