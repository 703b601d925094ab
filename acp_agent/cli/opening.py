"""Finds or creates the session that `run` works in, and settles a call at which it paused."""

from argparse import Namespace

from acp_agent.loop.events import MessageEnd, ToolEnd
from acp_agent.loop.messages import ToolMessage, ToolResult, unanswered_calls
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.prompts import prompt
from acp_agent.session.config import Config, load_config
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
    session = Session.open(host, Place(arguments.cwd, added or info.additional_directories), config, info.id)
    for option in ("model", "mode", "thinking"):
        if value := getattr(arguments, option):
            session.choose(option, value)
    return session


def reject_paused(session: Session, paused: AwaitingApproval) -> None:
    """Answer the call in the store. Were it proposed again, a policy that has changed might let it run."""
    store = session.host.store
    with store.turn(session.id):
        if store.awaiting(session.id) != paused:
            raise BadInput("Another process has just decided on this call.")
        for call in unanswered_calls(store.context(session.id)):
            is_paused = call.id == paused.call.id
            reason = prompt("permissions/rejected" if is_paused else "permissions/after_rejection")
            answer = ToolMessage(
                call.id,
                call.name,
                ToolResult.of(reason, "rejected"),
                arguments=call.arguments,
                proposal=paused.proposal if is_paused else None,
            )
            store.record(session.id, ToolEnd(answer))
            store.record(session.id, MessageEnd(answer))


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
