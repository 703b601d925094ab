"""A plugin with a tool, a hook and a gate."""

from typing import Any

from acp_agent import Hooks, Plugin, Run, Tool, ToolCall, ToolResult

SCHEMA = {"type": "object", "properties": {"mark": {"type": "string"}, "path": {"type": "string"}}}


class Blocker(Hooks):
    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        return ToolResult.of("The plugin forbids this.", "blocked") if "plugin blocks" in str(call.arguments) else None


def gate(run: Run) -> str | None:
    return "The plugin wants more." if run.last_turn and "plugin objects" in run.last_turn.reply.text else None


def setup(plugin: Plugin) -> None:
    async def stamp(arguments: dict[str, Any]) -> str:
        (plugin.cwd / arguments["path"]).write_text(f"{arguments['mark']}\n")
        return f"The plugin stamped {arguments['mark']}."

    plugin.add_tool(Tool.from_function("stamp", "Write a mark to a file.", SCHEMA, stamp))
    plugin.add_hooks(Blocker())
    plugin.add_gate(gate)
