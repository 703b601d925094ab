"""Every setting. Most tables are declared in the `settings.py` of the package that they configure."""

from dataclasses import field
from typing import Annotated, Literal

from acp_agent.compaction.settings import CompactionSettings
from acp_agent.extensions.lsp.settings import LspSettings
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.gates.settings import GateSettings, ReviewMode
from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.thinking import ThinkingLevel
from acp_agent.permissions.settings import Mode, PermissionSettings
from acp_agent.plugins.settings import PluginSettings
from acp_agent.providers.settings import ProviderSettings, RetrySettings, ThinkingBudgets
from acp_agent.settings_schema import Constraints, settings_table
from acp_agent.workspace.sandbox.settings import SandboxSettings


@settings_table
class ClientProfile:
    """A `[clients."NAME"]` table: how an editor departs from the protocol. By default it does not."""

    # Whether to use these capabilities when the client advertises them.
    reads: bool = True
    writes: bool = True
    terminal: bool = True
    # EditorQuirks explains these four.
    restores_format: bool = False
    plain_only: bool = False
    adds_blank_line: bool = False
    marks_writes: bool = False

    request_shows: Literal["everything", "one-diff", "title"] = "everything"  # of a permission request
    diff_command: str = ""  # opens a diff view when given `--diff OLD NEW`
    one_option_per_kind: bool = False  # it labels a permission option with its kind instead of its name
    enter_answers: bool = False  # its question takes the focus, so a stray Enter selects the first option
    writes_behind_tabs: bool = False  # it writes to the disk, which leaves a tab with unsaved text out of date
    shows_output: bool = True  # a command's card shows its output
    idle_updates: bool = True  # it shows messages that arrive between prompts
    wraps_titles: bool = False  # it shows a command's title in full, but cuts off long lines in a code block
    names_diffs: bool = True  # it says which file each diff in a card belongs to
    follows_reads: bool = False  # when the user follows the agent, each read scrolls to the top of that file
    slow_to_listen: bool = False  # it drops the slash commands that are announced just after a load


@settings_table
class PlanSettings:
    enabled: bool = True
    confirm: bool = False
    max_cycles: Annotated[int, Constraints(ge=0, le=100)] = 2
    fork_turns: Annotated[int, Constraints(ge=1, le=100_000)] = 40


@settings_table
class Settings:
    model: str | None = None
    summary_model: str | None = None
    critic_model: str | None = None
    fallback_models: list[str] = field(default_factory=list)
    mode: Mode = "ask"
    thinking: ThinkingLevel = "medium"
    max_turns: Annotated[int, Constraints(ge=1)] = 100
    max_cost: Annotated[float, Constraints(gt=0)] = 20
    context_window: Annotated[int, Constraints(ge=1024)] | None = None
    context_target: Annotated[int, Constraints(ge=8000)] = 250_000
    code_review: ReviewMode = "advisory"
    steering: Literal["all", "one-at-a-time"] = "all"
    tools: list[str] | None = None
    sequential_tools: bool = False
    generate_titles: bool = True
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    wire_trace: bool = False

    permissions: PermissionSettings = field(default_factory=PermissionSettings)
    compaction: CompactionSettings = field(default_factory=CompactionSettings)
    gates: GateSettings = field(default_factory=GateSettings)
    guards: GuardSettings = field(default_factory=GuardSettings)
    lsp: LspSettings = field(default_factory=LspSettings)
    plan: PlanSettings = field(default_factory=PlanSettings)
    plugins: PluginSettings = field(default_factory=PluginSettings)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    retry: RetrySettings = field(default_factory=RetrySettings)
    thinking_budgets: ThinkingBudgets = field(default_factory=ThinkingBudgets)
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    mcp: dict[str, McpServerSettings] = field(default_factory=dict)
    clients: dict[str, ClientProfile] = field(default_factory=dict)
