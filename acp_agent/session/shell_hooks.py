"""Wires the user's shell hooks to a session. It is imported only where there are some."""

from collections.abc import Sequence

from acp_agent.extensions.hooks.definitions import ShellHook
from acp_agent.extensions.hooks.policy import ShellHooks
from acp_agent.extensions.hooks.running import HookRunner
from acp_agent.permissions.paths import PathClassifier
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.workspace import SessionWorkspace


def open_shell_hooks(
    found: Sequence[ShellHook], session: SessionBase, conversation: Conversation, workspace: SessionWorkspace
) -> ShellHooks:
    roots = workspace.roots
    is_in_project = PathClassifier(roots, list, ()).is_in_project
    runner = HookRunner(
        workspace.shell_path,
        roots.cwd,
        workspace.children,
        workspace.environment,
        is_untrusted=lambda folder: not session.config.trusted and is_in_project(folder),
    )
    hooks = ShellHooks(
        found,
        runner,
        roots,
        session.id,
        mode=lambda: session.mode,
        require_approval=workspace.permissions.require_approval,
        around=workspace.command_running,
        show=conversation.show,
        due_start="resume" if conversation.context.messages else "startup",
    )
    conversation.listeners.append(hooks.on_event)
    return hooks
