"""What the agent offers an editor: capabilities, ways to sign in, and the pickers of a session."""

import sys
from collections.abc import Callable, Mapping

from acp_agent import __version__
from acp_agent.acp.client_info import ClientInfo
from acp_agent.acp.rpc import Params
from acp_agent.loop.thinking import THINKING_LEVELS
from acp_agent.permissions.settings import MODES
from acp_agent.session.session import Session

SETUP_METHOD = "setup"
# So that `setup` tries the model that this process uses, and stores the key where this process looks.
_SETUP_VARIABLES = ("ACP_AGENT_HOME", "ACP_AGENT_MODEL", "ACP_AGENT_BASE_URL", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
_THINKING_NAMES = {"off": "No thinking", "xhigh": "Extra-high thinking"}


def initialize_result(methods: list[Params]) -> Params:
    session_capabilities = ("list", "resume", "close", "delete", "additionalDirectories", "systemPrompt", "title")
    return {
        "protocolVersion": 1,
        "agentInfo": {"name": "acp-agent", "title": "acp-agent", "version": __version__},
        "agentCapabilities": {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
            "sessionCapabilities": {name: {} for name in session_capabilities},
            "auth": {"logout": {}, "status": {}},
        },
        "authMethods": methods,
        "_meta": {"steering": {"supported": True}, "acp-agent": {"chat": True}},
    }


def auth_methods(client: ClientInfo, environ: Mapping[str, str], auth_state: Callable[[], str]) -> list[Params]:
    method: Params = {"id": SETUP_METHOD, "name": "Choose a model and enter its key"}
    if client.terminal_auth:
        method |= {"type": "terminal", "args": ["setup"]}
    if client.legacy_terminal_auth:
        env = {name: environ[name] for name in _SETUP_VARIABLES if name in environ}
        # -P keeps the project's own modules from shadowing ours.
        command = {"command": sys.executable, "args": ["-P", "-m", "acp_agent", "setup"], "env": env}
        method["_meta"] = {"terminal-auth": {"label": "acp-agent setup", **command}}
    if client.can_run_setup:
        return [method | {"description": "Runs `acp-agent setup` in a terminal"}]
    if auth_state() in ("authenticated", "not_required"):
        return []
    # Without a method, VS Code drops the message that says what to do.
    return [method | {"description": "Run `acp-agent setup` in a terminal, then send a message."}]


def pickers(session: Session) -> Params:
    modes = [{"id": mode, "name": name, "description": what} for mode, (name, what) in MODES.items()]
    return {"modes": {"currentModeId": session.mode, "availableModes": modes}, "configOptions": config_options(session)}


def config_options(session: Session) -> list[Params]:
    modes = [{"value": mode, "name": name, "description": what} for mode, (name, what) in MODES.items()]
    offered = {model.id: model for model in (session.providers.info(session.model), *session.providers.choices())}
    models = [{"value": model.id, "name": model.name, "description": model.id} for model in offered.values()]
    names = {level: _THINKING_NAMES.get(level, f"{level.title()} thinking") for level in THINKING_LEVELS}
    levels = [{"value": level, "name": name} for level, name in names.items()]
    return [
        _select("mode", "mode", session.mode, modes),
        _select("model", "model", session.model, models),
        _select("thinking", "thought_level", session.thinking, levels),
    ]


def _select(option: str, category: str, current: str, options: list[Params]) -> Params:
    described = {"id": option, "name": option.title(), "category": category}
    return described | {"type": "select", "currentValue": current, "options": options}
