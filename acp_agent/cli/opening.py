"""Finds or creates the session that `run` works in."""

from argparse import Namespace

from acp_agent.config.loading import Config, load_config
from acp_agent.session.session import BadInput, Host, Place, Session, make_providers
from acp_agent.store.errors import UnknownSession
from acp_agent.store.sessions import SessionInfo

_SETTING_FLAGS = ("model", "mode", "thinking", "max_turns", "context_window", "tools", "critic_model", "code_review")
_FROM_FLAGS = " in the command line: "


def open_session(host: Host, arguments: Namespace) -> Session:
    config, added = _config(host, arguments), tuple(arguments.add_dir)
    if arguments.resume is None and not arguments.latest:
        return Session.create(host, Place(arguments.cwd, added), config)
    info = _stored(host, arguments)
    if info.model and not make_providers(config, host.home, host.environ).starting_model:
        config = _config(host, arguments, model=info.model)  # so that ACP_AGENT_BASE_URL still has a provider
    return Session.open(host, Place(arguments.cwd, added or info.additional_directories), config, info.id)


def apply_choices(session: Session, arguments: Namespace) -> None:
    """Flags win over what a stored session had. Call it once plugins, which may bring providers, have loaded."""
    session.choose("model", arguments.model or session.model)
    session.choose("mode", arguments.mode or session.mode)
    session.choose("thinking", arguments.thinking or session.thinking)


def _config(host: Host, arguments: Namespace, **more: str) -> Config:
    flags = {name: value for name in _SETTING_FLAGS if (value := getattr(arguments, name)) is not None}
    flags["permissions"] = {"allow": list(arguments.allow)}
    flags["generate_titles"] = False  # the process is gone before a title could arrive
    config = load_config(host.home, arguments.cwd, host.environ, flags | more)
    for problem in config.problems:
        if _FROM_FLAGS in problem:
            raise BadInput(problem.replace("Ignored", "Cannot use", 1))
    return config


def _stored(host: Host, arguments: Namespace) -> SessionInfo:
    if arguments.resume is not None:
        try:
            return host.store.get(arguments.resume)
        except UnknownSession:
            raise BadInput(
                f"There is no session {arguments.resume!r}. --continue takes this folder's latest."
            ) from None
    if sessions := host.store.list(arguments.cwd).sessions:
        return sessions[0]
    raise BadInput(f"There is no session to continue in {arguments.cwd}.")
