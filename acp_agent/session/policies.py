"""The policies of a run, in the order in which their hooks are asked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from acp_agent.gates.chain import finalization_gates
from acp_agent.guards.calls import ChangesOnDisk
from acp_agent.guards.chain import guards
from acp_agent.guards.outside_changes import OutsideChanges
from acp_agent.loop.hooks import Chain, Hooks
from acp_agent.session.steering import ModeNotes, Pickers, Steering

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime


def policies(runtime: Runtime, callers: Sequence[Hooks], *, steer_at_once: bool = False) -> Chain:
    """`callers` come after repair, so they see final names, and before the gates, so their follow-ups go first."""
    session, thread, bench, models = runtime.session, runtime.thread, runtime.bench, runtime.models
    settings = session.settings
    return Chain(
        Pickers(session, models.prepare),
        ModeNotes(session, thread),
        OutsideChanges(bench.files, hides=bench.gatekeeper.hides),
        models.compactor,
        ChangesOnDisk(lambda: bench.checkpoints.changing_commands),
        *guards(
            settings.guards,
            roots=bench.roots,
            max_turns=settings.max_turns,
            check_commands=settings.gates.check_commands,
            checkpoints=bench,
        ),
        *callers,
        *runtime.addons.policies(),
        *finalization_gates(
            settings.gates,
            roots=bench.roots,
            max_turns=settings.max_turns,
            judge=models.judge,
            code_review=settings.code_review,
            changes=bench.changes_for_review,
            goal=lambda: thread.recall("goal"),
            on_goal_met=lambda: thread.remember("goal", None),
        ),
        Steering(
            session.inbox,
            runtime.steering_message,
            one_at_a_time=settings.steering == "one-at-a-time",
            at_once=steer_at_once,
        ),
    )
