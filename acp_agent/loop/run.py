"""The two loops. They only order steps: every policy lives on a hook."""

from collections.abc import Sequence
from dataclasses import replace

import anyio

from acp_agent.loop.call import dispatch, skip
from acp_agent.loop.events import AgentEnd, AgentStart, TurnEnd, TurnStart
from acp_agent.loop.hooks import Run, Turn, apply_next_turn
from acp_agent.loop.messages import AssistantMessage, Message, ToolMessage, last_reply, unanswered_calls
from acp_agent.loop.outcomes import Cancelled, Failed, LimitReached, Outcome, Success, ToolLoopLimit
from acp_agent.loop.reply import stream_reply


async def run_loop(run: Run, messages: Sequence[Message]) -> Outcome:
    """Answer a prompt, given as its messages. With none, resume the calls that awaited approval.

    To cancel, cancel a scope around the call: the history is left whole, and AgentEnd carries Cancelled.
    """
    outcome: Outcome = Cancelled()
    try:
        await run.emit_shielded(AgentStart())
        outcome = await _outer_loop(run, messages)
    except LimitReached as limit:
        outcome = ToolLoopLimit(str(limit))
    except Exception as error:
        outcome = Failed(error)
    finally:
        await run.emit_shielded(AgentEnd(outcome))
    return outcome


async def _outer_loop(run: Run, pending: Sequence[Message]) -> Outcome:
    if pending:
        await skip(run, unanswered_calls(run.context.messages))
        with anyio.CancelScope(shield=True):  # the prompt reaches the history even if a cancel is right behind it
            pending = [*pending, *await run.hooks.get_steering_messages(run)]
    while True:
        if halt := await _inner_loop(run, pending):
            return halt
        if not (pending := await run.hooks.get_followup_messages(run)):
            return Success()


async def _inner_loop(run: Run, pending: Sequence[Message]) -> Outcome | None:
    """Take turns until the model is done (None) or something halts the run."""
    while True:
        turn, halt = await _take_turn(run, pending)
        if halt:
            return halt
        await apply_next_turn(run, await run.hooks.prepare_next_turn(run, turn))
        if stop := await run.hooks.should_stop_after_turn(run, turn):
            if stop.last_request:
                run.options = replace(run.options, allow_tools=False)
                await _take_turn(run, [stop.last_request])
            return stop.outcome
        pending = await run.hooks.get_steering_messages(run)
        if not turn.continues and not pending:
            return None


async def _take_turn(run: Run, pending: Sequence[Message]) -> tuple[Turn, Outcome | None]:
    first = len(run.added)
    await run.emit_shielded(TurnStart())
    try:
        for message in pending:
            await run.add(message)
        await anyio.lowlevel.checkpoint()
        run.turns += 1
        paused_reply = last_reply(run.context.messages) if unanswered_calls(run.context.messages) else None
        reply = paused_reply or await stream_reply(run)
        halt = await _act_on(run, reply)
    except BaseException:
        await skip(run, unanswered_calls(run.context.messages))
        raise
    finally:
        added = run.added[first:]
        results = tuple(message for message in added if isinstance(message, ToolMessage))
        await run.emit_shielded(TurnEnd(last_reply(added), results))
    run.last_turn = Turn(reply, results)
    return run.last_turn, halt


async def _act_on(run: Run, reply: AssistantMessage) -> Outcome | None:
    calls = unanswered_calls(run.context.messages)
    if calls and run.options.allow_tools and reply.stop_reason != "refusal":
        return await dispatch(run, calls)
    await skip(run, calls)
    return {"length": Success("output_limit"), "refusal": Success("refusal")}.get(reply.stop_reason)
