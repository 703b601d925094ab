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
from acp_agent.loop.messages import Aside, AssistantMessage, Note, Text, ToolCall, ToolMessage, ToolResult, UserMessage
from acp_agent.loop.proposals import Allow, Defer
from acp_agent.loop.state import Context
from acp_agent.loop.tools import Tool
from acp_agent.store.errors import SessionBusy
from tests.store.samples import CONTEXT, NOTE, PROPOSAL, REPLY, TRANSCRIPT, USER, WROTE, say
from tests.support.scripted import Say, ScriptedModel, play


def record(store, session, *events):
    for event in events:
        store.record(session, event)


def test_everything_comes_back_as_it_was(store, open_store, session):
    record(store, session, Compaction("k1", "in_progress"), ToolUpdate("c1", "..."), *TRANSCRIPT)
    other = open_store()
    assert other.transcript(session) == TRANSCRIPT and other.context(session) == CONTEXT
    assert [message.id for message in other.context(session)] == [message.id for message in CONTEXT]


def test_data_that_is_not_json_does_not_cost_the_message(store, session):
    say(store, session, Note("plugin", "text", data={"seen": {1}}))
    assert store.context(session)[0].text == "text"


def test_compaction_rewrites_the_context_and_not_the_transcript(store, session):
    record(store, session, *TRANSCRIPT)
    block, thoughtless = Note("fold", "Summary."), replace(REPLY, content=REPLY.content[1:])
    pruned = replace(WROTE, result=ToolResult.of("Pruned."), id="new")
    for messages in ([USER, block, thoughtless, pruned, NOTE], [USER, block, thoughtless, pruned]):
        store.record(session, HistoryReplaced(tuple(messages)))
        assert [(found, found.id) for found in store.context(session)] == [(kept, kept.id) for kept in messages]
    say(store, session, "Next.")
    assert store.context(session) == [*messages, UserMessage.of("Next.")]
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
        other.mark_interrupted(session)
    answers = other.context(session)[2:]
    assert [answer.call_id for answer in answers] == [running.id, finished.id, asking.id, waiting.id]
    assert [answer.result.status for answer in answers] == ["interrupted", "ok", "interrupted", "interrupted"]
    assert [answer.proposal for answer in answers] == [PROPOSAL, PROPOSAL, PROPOSAL, None]
    assert "some effect" in answers[0].result.text and "before this ran" in answers[2].result.text
    assert answers[0].arguments == {"final": 1} and other.transcript(session)[-1] == MessageEnd(answers[-1])


def test_a_call_that_another_process_is_running_is_not_marked(store, open_store, session):
    call, other = ToolCall("bash", {}), open_store()
    with store.turn(session):
        say(store, session, "Go.", AssistantMessage((call,)))
        store.record(session, ToolStart(call, PROPOSAL))
        other.mark_interrupted(session)
        assert other.transcript(session)[2:] == [ToolProposed(call, PROPOSAL), ToolStart(call, PROPOSAL)]
        assert len(other.context(session)) == 2
    with other.turn(session) as stale:
        assert stale and other.context(session)[-1].result.status == "interrupted"


def test_an_aside_follows_the_cards_before_it_and_leaves_the_replys_own_calls_open(store, session):
    own = ToolCall("read", {})
    result, card = (ToolMessage(call_id, "read", ToolResult.of("Seen.")) for call_id in (own.id, "phase"))
    reply, aside = MessageEnd(AssistantMessage((own,), model="m")), MessageEnd(Aside("agent", "Next."))
    for event in (reply, ToolEnd(result), ToolEnd(card), aside):
        store.record(session, event)
    assert store.transcript(session) == [reply, ToolEnd(card), MessageEnd(card), aside, ToolEnd(result)]
    store.mark_interrupted(session)
    assert store.context(session) == [reply.message, result]


def test_a_call_outside_any_reply_replays_but_stays_out_of_the_context(store, session):
    say(store, session, "Go.")
    record(store, session, ToolEnd(WROTE), MessageEnd(NOTE))
    assert store.transcript(session)[1:] == [ToolEnd(WROTE), MessageEnd(WROTE), MessageEnd(NOTE)]
    assert store.context(session)[1:] == [NOTE]


async def test_a_run_paused_for_approval_is_taken_up_by_a_later_process(store, open_store, session):
    async def act(_):
        return "Ran."

    async def run(in_store, prompt, decision, *steps):
        async def permit(*_):
            return decision

        with in_store.turn(session):
            context = Context("", in_store.context(session), [Tool.from_function("act", "", {}, act, sequential=True)])
            listener = lambda event: in_store.record(session, event)  # noqa: E731
            return await play(ScriptedModel(*steps), prompt=prompt, context=context, permit=permit, on_event=listener)

    paused = await run(store, "Go.", Defer(), Say(calls=[("act", {}), ("act", {})]))
    later = open_store()
    later.mark_interrupted(session)
    assert later.awaiting(session) == paused.outcome and len(later.context(session)) == 2
    resumed = await run(later, None, Allow())
    assert [result.text for result in resumed.results] == ["Ran.", "Ran."]
    assert later.awaiting(session) is None and later.context(session) == resumed.run.context.messages


def test_turns_exclude_each_other_and_tell_when_another_process_has_written(store, open_store, session, tmp_path):
    other, elsewhere = open_store(), store.create(tmp_path).id
    other.context(session)
    with store.turn(session) as stale, other.turn(elsewhere):
        assert not stale
        say(store, session, "One.", AssistantMessage((Text("Yes."),)))
        with pytest.raises(SessionBusy), other.turn(session):
            pass
    with store.turn(session) as stale:
        assert not stale
    with other.turn(session) as stale:
        assert stale
        other.context(session)
    with other.turn(session) as stale:
        assert not stale
