"""Makes every request to a model: runs the hooks on it, streams the answer, and assembles the reply."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import cast

from acp_agent.loop.events import MessageStart
from acp_agent.loop.messages import AssistantMessage, LlmMessage, StopReason
from acp_agent.loop.model import Done, ModelError, ModelRequest, ended_early
from acp_agent.loop.reply_builder import ReplyBuilder
from acp_agent.loop.state import Run


async def stream_reply(run: Run) -> AssistantMessage:
    """Ask the model. However that ends, what it said is added to the history."""
    request = await _build_request(run)
    reply = AssistantMessage((), model=run.model, stop_reason="aborted")
    draft = ReplyBuilder(request.tools)
    await run.emit_shielded(MessageStart(reply))
    try:
        done = await _stream_with_recovery(run, request, draft)
        whole = replace(reply, content=draft.blocks(), model=run.model, stop_reason=done.stop_reason, usage=done.usage)
        reply = await run.hooks.amend_reply(run, whole)
    except BaseException as error:
        stop_reason: StopReason = "error" if isinstance(error, Exception) else "aborted"
        reply = replace(reply, content=draft.blocks(), model=run.model, stop_reason=stop_reason)
        raise
    finally:
        await run.add(reply, started=True)
    return reply


async def _build_request(run: Run) -> ModelRequest:
    context = await run.hooks.transform_context(run, run.context)
    messages = await run.hooks.convert_to_llm(run, context.messages)
    key = await run.hooks.get_api_key(run, run.model.partition("/")[0])
    options = replace(run.options, api_key=key) if key else run.options
    return ModelRequest(run.model, context.system, cast("Sequence[LlmMessage]", messages), context.tools, options)


async def _stream_with_recovery(run: Run, request: ModelRequest, draft: ReplyBuilder) -> Done:
    while True:
        try:
            return await _stream(run, request, draft)
        except ModelError as error:
            context = None if draft.has_spoken else await run.hooks.recover_from_error(run, error)
            if context is None:
                raise
        draft.clear()
        await run.replace_context(context)
        request = await _build_request(run)


async def _stream(run: Run, request: ModelRequest, draft: ReplyBuilder) -> Done:
    async with aclosing(run.stream(request)) as events:
        async for event in events:
            if update := draft.take(event):
                await run.emit(update)
    if draft.done is None:
        raise ended_early()
    return draft.done
