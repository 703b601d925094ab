from dataclasses import replace

import pytest

from acp_agent.loop.events import (
    Compaction,
    HistoryReplaced,
    MessageEnd,
    ToolEnd,
    ToolProposed,
    ToolStart,
    ToolUpdate,
)
from acp_agent.loop.hooks import Context
from acp_agent.loop.messages import Aside, AssistantMessage, Note, Text, ToolCall, ToolMessage, ToolResult, UserMessage
from acp_agent.loop.proposals import Allow, Defer
from acp_agent.loop.tools import Tool
from acp_agent.store.database import SessionBusy
from acp_agent.store.history import PAGE_ENTRIES
from tests.store.samples import CONTEXT, NOTE, PROPOSAL, REPLY, TRANSCRIPT, USER, WROTE, say
from tests.support.scripted import Say, ScriptedModel, play


def record(store, session, *events):
    for event in events:
        store.record(session, event)
    store.flush(session)


def test_everything_comes_back_as_it_was(store, open_store, session):
    record(store, session, Compaction("k1", "in_progress"), ToolUpdate("c1", "..."), *TRANSCRIPT)
    other = open_store()
    assert other.transcript(session) == TRANSCRIPT and other.load(session).context == CONTEXT
    assert [message.id for message in other.load(session).context] == [message.id for message in CONTEXT]


def test_a_loaded_transcript_comes_in_pages_and_ends_where_it_did_at_the_load(store, session):
    said = [UserMessage.of(f"Number {number}.") for number in range(2 * PAGE_ENTRIES + 1)]
    say(store, session, *said)
    loaded = store.load(session)
    say(store, session, UserMessage.of("Too late."))
    pages = list(loaded.transcript)
    assert [event.message for page in pages for event in page] == said and max(map(len, pages)) == PAGE_ENTRIES


def test_data_that_is_not_json_does_not_cost_the_message(store, session):
    say(store, session, Note("plugin", "text", data={"seen": {1}}))
    assert store.load(session).context[0].text == "text"


def test_compaction_rewrites_the_context_and_not_the_transcript(store, session):
    record(store, session, *TRANSCRIPT)
    block, thoughtless = Note("fold", "Summary."), replace(REPLY, content=REPLY.content[1:-1])
    pruned = replace(WROTE, result=ToolResult.of("Pruned."), id="new")
    for messages in ([USER, block, thoughtless, pruned, NOTE], [USER, block, thoughtless, pruned]):
        store.record(session, HistoryReplaced(tuple(messages)))
        assert [(found, found.id) for found in store.load(session).context] == [(kept, kept.id) for kept in messages]
    say(store, session, "Next.")
    assert store.load(session).context == [*messages, UserMessage.of("Next.")]
    assert store.transcript(session)[:-1] == TRANSCRIPT


def test_hundreds_of_compactions_do_not_bloat_the_file(store, session, path):
    tail = [UserMessage.of("x" * 2000) for _ in range(10)]
    say(store, session, *tail)
    for number in range(300):
        store.record(session, HistoryReplaced((Note("fold", f"{number} " * 2000), *tail)))
    store.close()
    assert path.stat().st_size < 200_000


def test_after_a_crash_each_call_is_answered_by_how_far_it_got(store, open_store, session):
    running, finished, asking, waiting = calls = [ToolCall("write", {"n": number}) for number in range(4)]
    result = ToolMessage(finished.id, "write", ToolResult.of("Done."), proposal=PROPOSAL)
    say(store, session, "Go.", AssistantMessage(tuple(calls)))
    record(store, session, *(ToolProposed(call, PROPOSAL) for call in calls[:3]))
    record(store, session, ToolStart(replace(running, arguments={"final": 1}), PROPOSAL), ToolEnd(result))

    other = open_store()
    for _ in range(2):
        other.load(session)
    answers = other.load(session).context[2:]
    assert [answer.call_id for answer in answers] == [running.id, finished.id, asking.id, waiting.id]
    assert [answer.result.status for answer in answers] == ["interrupted", "ok", "interrupted", "interrupted"]
    assert [answer.proposal for answer in answers] == [PROPOSAL, PROPOSAL, PROPOSAL, None]
    assert "some effect" in answers[0].result.text and "before this ran" in answers[2].result.text
    assert answers[0].arguments == {"final": 1} and other.transcript(session)[-1] == MessageEnd(answers[-1])


async def test_a_call_that_another_process_is_running_is_not_marked(store, open_store, session):
    call, other = ToolCall("bash", {}), open_store()
    async with store.locked(session):
        say(store, session, "Go.", AssistantMessage((call,)))
        record(store, session, ToolStart(call, PROPOSAL))
        other.load(session)
        assert other.transcript(session)[2:] == [ToolProposed(call, PROPOSAL), ToolStart(call, PROPOSAL)]
        assert len(other.load(session).context) == 2
    async with other.locked(session) as (stale, _):
        assert stale and other.load(session).context[-1].result.status == "interrupted"


def test_an_aside_follows_the_cards_before_it_and_leaves_the_replys_own_calls_open(store, session):
    own = ToolCall("read", {})
    result, card = (ToolMessage(call_id, "read", ToolResult.of("Seen.")) for call_id in (own.id, "phase"))
    reply, aside = MessageEnd(AssistantMessage((own,), model="m")), MessageEnd(Aside("agent", "Next."))
    for event in (reply, ToolEnd(result), ToolEnd(card), aside):
        store.record(session, event)
    assert store.transcript(session) == [reply, ToolEnd(card), MessageEnd(card), aside, ToolEnd(result)]
    store.load(session)
    assert store.load(session).context == [reply.message, result]


def test_a_call_outside_any_reply_replays_but_stays_out_of_the_context(store, session):
    say(store, session, "Go.")
    record(store, session, ToolEnd(WROTE), MessageEnd(NOTE))
    assert store.transcript(session)[1:] == [ToolEnd(WROTE), MessageEnd(WROTE), MessageEnd(NOTE)]
    assert store.load(session).context[1:] == [NOTE]


async def test_a_run_paused_for_approval_is_taken_up_by_a_later_process(store, open_store, session):
    async def act(_):
        return "Ran."

    async def run(in_store, prompt, decision, *steps):
        async def permit(*_):
            return decision

        async with in_store.locked(session):
            context = Context(
                "", in_store.load(session).context, [Tool.from_function("act", "", {}, act, sequential=True)]
            )
            listener = lambda event: in_store.record(session, event)  # noqa: E731
            return await play(ScriptedModel(*steps), prompt=prompt, context=context, permit=permit, on_event=listener)

    paused = await run(store, "Go.", Defer(), Say(calls=[("act", {}), ("act", {})]))
    later = open_store()
    later.load(session)
    assert later.awaiting(session) == paused.outcome and len(later.load(session).context) == 2
    resumed = await run(later, None, Allow())
    assert [result.text for result in resumed.results] == ["Ran.", "Ran."]
    assert later.awaiting(session) is None and later.load(session).context == resumed.run.context.messages


async def test_turns_exclude_each_other_and_tell_when_another_process_has_written(store, open_store, session, tmp_path):
    other, elsewhere = open_store(), store.create(tmp_path).id
    store.flush(elsewhere)
    other.load(session)
    async with store.locked(session) as (stale, _), other.locked(elsewhere):
        assert not stale
        say(store, session, "One.", AssistantMessage((Text("Yes."),)))
        with pytest.raises(SessionBusy):
            async with other.locked(session):
                pass
    async with store.locked(session) as (stale, _):
        assert not stale
    async with other.locked(session) as (stale, _):
        assert stale
        other.load(session)
    async with other.locked(session) as (stale, _):
        assert not stale
