"""Every setting. Most tables are declared in the `settings.py` of the package that they configure."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from acp_agent.compaction.settings import CompactionSettings
from acp_agent.config.clients import ClientProfile
from acp_agent.extensions.lsp.settings import LspSettings
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.gates.settings import GateSettings, ReviewMode
from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.thinking import ThinkingLevel
from acp_agent.permissions.modes import Mode
from acp_agent.permissions.settings import PermissionSettings
from acp_agent.plugins.settings import PluginSettings
from acp_agent.providers.settings import ProviderSettings, RetrySettings, ThinkingBudgets
from acp_agent.workspace.sandbox.settings import SandboxSettings


class PlanSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    enabled: bool = True
    confirm: bool = False
    max_cycles: int = Field(default=2, ge=0, le=100)
    fork_turns: int = Field(default=40, ge=1, le=100_000)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    model: str | None = None
    summary_model: str | None = None
    critic_model: str | None = None
    fallback_models: list[str] = []
    mode: Mode = "ask"
    thinking: ThinkingLevel = "medium"
    max_turns: int = Field(default=100, ge=1)
    context_window: int | None = Field(default=None, ge=1024)
    context_target: int = Field(default=250_000, ge=8000)
    code_review: ReviewMode = "advisory"
    steering: Literal["all", "one-at-a-time"] = "all"
    tools: list[str] | None = None
    sequential_tools: bool = False
    generate_titles: bool = True
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    wire_trace: bool = False

    # Defaults need no validating, and building a validator for each table would slow every launch.
    permissions: PermissionSettings = Field(default_factory=PermissionSettings.model_construct)
    compaction: CompactionSettings = Field(default_factory=CompactionSettings.model_construct)
    gates: GateSettings = Field(default_factory=GateSettings.model_construct)
    guards: GuardSettings = Field(default_factory=GuardSettings.model_construct)
    lsp: LspSettings = Field(default_factory=LspSettings.model_construct)
    plan: PlanSettings = Field(default_factory=PlanSettings.model_construct)
    plugins: PluginSettings = Field(default_factory=PluginSettings.model_construct)
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings.model_construct)
    retry: RetrySettings = Field(default_factory=RetrySettings.model_construct)
    thinking_budgets: ThinkingBudgets = Field(default_factory=ThinkingBudgets.model_construct)
    providers: dict[str, ProviderSettings] = {}
    mcp: dict[str, McpServerSettings] = {}
    clients: dict[str, ClientProfile] = {}
