"""Finds settings that are well formed but name nothing: a deny rule for `bsh` protects nothing.

Plugins and MCP servers bring names of their own, which differ by project. So only a near miss counts as a mistake.
"""

from collections.abc import Collection, Iterator

from acp_agent.config.loading import RULE_LISTS, Config
from acp_agent.permissions.settings import split_rule
from acp_agent.providers.presets import PRESETS
from acp_agent.providers.registry import Providers
from acp_agent.spelling import did_you_mean
from acp_agent.tools.names import BUILT_IN_TOOLS

_NEAR = 0.75  # two swapped letters of four


def misspelt_names(config: Config, plugin_tools: Collection[str] = ()) -> Iterator[str]:
    for source, layer in config.layers.items():
        for rule in (rule for kind in RULE_LISTS for rule in layer.get("permissions", {}).get(kind, ())):
            tool = split_rule(rule)[0].lower()
            if not {"*", "?"} & set(tool) and (advice := tool_meant(tool, [name.lower() for name in plugin_tools])):
                yield f"The rule `{rule}` in {source} does nothing: there is no such tool.{advice}"
        for tool in layer.get("tools") or ():
            if advice := tool_meant(tool, plugin_tools):
                yield f"`tools` in {source} lists `{tool}`, but there is no such tool.{advice}"
        for name in layer.get("providers", ()):
            is_known = name in PRESETS or config.settings.providers[name].base_url
            if not is_known and (advice := did_you_mean(name, PRESETS, least=_NEAR)):
                yield f"`providers.{name}` in {source} is no preset and has no `base_url`.{advice}"


def tool_meant(name: str, others: Collection[str] = ()) -> str:
    """A suggestion, if the name is no tool's but nearly a built-in one's."""
    is_known = name in BUILT_IN_TOOLS or name in others or name.startswith("mcp__")
    return "" if is_known else did_you_mean(name, BUILT_IN_TOOLS, least=_NEAR)


def unusable_models(config: Config, providers: Providers) -> Iterator[str]:
    """Call it once plugins, which may bring providers, have loaded."""
    for key in ("model", "summary_model", "critic_model"):
        if model := getattr(config.settings, key):
            try:
                providers.check(model)
            except ValueError as error:
                source = [source for source, layer in config.layers.items() if key in layer][-1]
                yield f"`{key}` in {source} cannot be used. {error}"
