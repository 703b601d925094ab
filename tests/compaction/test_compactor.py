from dataclasses import replace

import anyio
import pytest

from acp_agent.compaction import sizes
from acp_agent.compaction.history import current_prompt_ids, is_warning
from acp_agent.loop.events import Compaction, HistoryReplaced, Notice, Todo
from acp_agent.loop.hooks import Hooks, NextTurn
from acp_agent.loop.messages import Aside, AssistantMessage, Note, Text, Thinking, ToolResult, Usage, UserMessage
from acp_agent.loop.model import ModelError
from acp_agent.loop.outcomes import Failed, Success, ToolLoopLimit
from acp_agent.loop.tools import Tool
from tests.compaction.support import MARK, STUB, SUMMARY, Chat, chapters, output, step, tokens, wire
from tests.support.scripted import Say, call


def history(steps, size=3_000, text="so far so good. " * 100):
    return [UserMessage.of("First."), *(message for n in range(steps) for message in step(size, f"Old {n}: {text}"))]


def reporting(prompt_tokens, name="bash", size=10):
    return replace(call(name, size=size), usage=Usage(prompt_tokens))


@pytest.mark.parametrize("usage", [True, False])
async def test_a_long_turn_stays_inside_the_window_and_keeps_what_matters(usage):
    chat = Chat(usage=usage)
    chat.todos = [Todo("Add them up", "in_progress"), Todo("Say hello", "completed")]
    await chat.say("Hello.")
    await chat.say("Use ESM, never CJS.")
    played = await chat.say("Read every chapter.", *chapters(60), Say("The total is 60."))
    assert played.outcome == Success()
    assert max(map(tokens, chat.requests)) <= 16_000
    assert chat.last.count(MARK) == 1
    block, request = chat.context.messages[:2]
    assert "<user>\nHello." in block.text and request.text == "Read every chapter."
    assert block.content[0].text.startswith(MARK) and "session_search" in block.text
    assert block.text.index(SUMMARY) < block.text.index("Use ESM, never CJS.") < block.text.index("Add them up")
    assert "Say hello" not in block.text
    assert SUMMARY in chat.asked[-1] and "Read every chapter." in chat.asked[-1]


async def test_two_thousand_steps_finish_in_a_small_window():
    chat = Chat()
    played = await chat.say("Go.", *[call("read", size=600)] * 2_000)
    assert played.outcome == Success() and len(played.results) == 2_000
    assert len(chat.requests) == 2_001 and len(chat.blocks) == 1


async def test_each_message_is_counted_once(monkeypatch):
    counted = []
    measure = sizes.message_size
    monkeypatch.setattr(sizes, "message_size", lambda message: counted.append(message.id) or measure(message))
    chat = Chat(1_000_000)
    await chat.say("Go.", *chapters(20))
    await chat.say("More.", *chapters(20))
    assert counted == [message.id for message in chat.context.messages]


async def test_the_user_sees_a_compaction_and_the_meter_drops():
    chat = Chat()
    await chat.say("Go.", *chapters(10))
    begun, replaced, ended = chat.of(Compaction | HistoryReplaced)
    assert (begun.status, ended.status, ended.id) == ("in_progress", "completed", begun.id)
    assert isinstance(replaced, HistoryReplaced) and ended.summary == SUMMARY
    assert ended.tokens == pytest.approx(tokens(next(r for r in chat.requests if MARK in wire(r))), rel=0.05)


async def test_thinking_from_before_a_compaction_is_not_sent_again():
    chat = Chat()
    played = await chat.say("Go.", *chapters(12, thinking="On to the next."))
    compacted = next(request for request in chat.requests if MARK in wire(request))
    replies = [message for message in compacted.messages if isinstance(message, AssistantMessage)]
    assert replies and not any(isinstance(block, Thinking) for reply in replies for block in reply.content)
    assert {reply.id for reply in replies} <= {message.id for message in played.run.added}


@pytest.mark.parametrize(
    ("percent", "settings", "measures"),
    [
        (59.99, {}, []),
        (60, {}, ["tighten"]),
        (69.99, {}, ["tighten"]),
        (70, {}, ["tighten", "warn"]),
        (74.99, {}, ["tighten", "warn"]),
        (75, {}, ["tighten", "compact"]),
        (300, {}, ["tighten", "compact"]),
        (50, {"fold_at": 0.5}, ["tighten", "compact"]),
        (90, {"auto": False}, ["tighten", "warn"]),
    ],
)
async def test_each_threshold_brings_its_measure(percent, settings, measures):
    chat = Chat(100_000, history=history(60), **settings)
    played = await chat.say("Go.", reporting(round(1_000 * percent), size=5_000))
    taken = {
        "tighten": "bytes cut" in played.results[0].text,
        "warn": any(map(is_warning, played.notes)),
        "compact": chat.of(Compaction),
    }
    assert [measure for measure, is_taken in taken.items() if is_taken] == measures


async def test_a_harder_compaction_keeps_a_shorter_tail():
    kept = []
    for share in (0.75, 0.78, 0.80):
        chat = Chat(history=history(40, size=300, text="word " * 100))
        await chat.say("Go.", reporting(int(16_000 * share)))
        kept.append(sizes.size_of(chat.requests[-1].messages[1:]) / 4 / 16_000)
    assert kept == pytest.approx([0.20, 0.10, 0.05], abs=0.02)


@pytest.mark.parametrize(("reported", "summarized"), [(12_000, False), (12_500, True)])
async def test_truncation_stands_in_for_a_normal_compaction_only(reported, summarized):
    old = history(4, size=9_000, text="")
    chat = Chat(history=old)
    await chat.say("Go.", reporting(reported))
    assert bool(chat.asked) == bool(chat.blocks) == summarized
    assert ("bytes cut" in chat.last) != summarized
    assert old[2].id not in {message.id for message in chat.context.messages}


async def test_truncation_takes_only_the_oldest_results():
    old = history(4, size=9_000, text="")
    chat = Chat(history=old)
    await chat.say("Go.", reporting(12_000))
    assert [message in chat.context.messages for message in old[2::2]] == [False, True, True, True]


async def test_a_summary_waits_for_the_next_request_when_the_turn_is_finished():
    chat = Chat(history=history(8))
    await chat.say("Go.", Say("Finished.", usage=Usage(12_500)))
    assert not chat.asked
    await chat.say("More.")
    assert chat.asked and MARK in chat.last and "More." in chat.last


async def test_the_model_is_warned_once_per_compaction_and_the_prefix_stays():
    chat = Chat()
    played = await chat.say("Go.", *[call("read", size=500)] * 130)
    assert len(played.notes) == len(chat.of(HistoryReplaced)) > 1
    index = next(i for i, request in enumerate(chat.requests) if is_warning(request.messages[-1]))
    before, warned = chat.requests[index - 1 : index + 1]
    assert warned.system == before.system and warned.messages[: len(before.messages)] == before.messages
    assert not any(map(is_warning, chat.context.messages))


async def test_a_warning_waits_for_the_next_prompt_rather_than_cost_a_request():
    chat = Chat()
    await chat.say("Go.", Say("Done.", usage=Usage(11_300)))
    assert len(chat.requests) == 1
    await chat.say("More.")
    assert is_warning(chat.requests[1].messages[-1])
    reloaded = Chat(history=chat.context.messages)
    assert not (await reloaded.say("Again.", reporting(11_300))).notes


async def test_usage_from_before_a_compaction_starts_no_other():
    chat = Chat(history=history(7))
    chat.usage = False
    await chat.say("Go.", reporting(12_600))
    assert len(chat.of(HistoryReplaced)) == 1
    reloaded = Chat(history=chat.context.messages, usage=False)
    for each in (chat, reloaded):
        each.events.clear()
        assert not (await each.say("More.", call("bash", size=10))).notes
        assert not each.of(Compaction)


async def test_usage_counted_by_another_model_is_ignored():
    class Switch(Hooks):
        async def prepare_next_turn(self, run, turn):
            return NextTurn(model="test/other")

    chat = Chat()
    assert not (await chat.say("Go.", reporting(11_300), policies=[Switch()])).notes


async def test_an_undone_history_is_counted_afresh():
    chat = Chat(history=history(6))
    await chat.say("Go.")
    del chat.context.messages[1:]
    assert chat.compactor.estimate(chat.context, "test/model") < 2_600


async def test_a_stub_never_replaces_history_and_a_full_context_ends_the_turn():
    chat = Chat(summary=STUB)
    played = await chat.say("Go.", *chapters(26))
    assert len(chat.asked) == 1 and not chat.blocks
    assert "Part 0:" in chat.last and "Old output pruned" in chat.last
    assert isinstance(played.outcome, ToolLoopLimit) and "/compress" in played.outcome.reason
    assert not chat.requests[-1].options.allow_tools and "final summary" in chat.last
    assert max(map(tokens, chat.requests)) <= 16_000


async def test_a_full_context_costs_no_request_once_the_model_has_finished():
    chat = Chat()
    played = await chat.say("Go.", Say("Done.", usage=Usage(13_000)))
    assert played.outcome == Success() and len(chat.requests) == 1 and not chat.of(Compaction)


async def test_failures_cool_down_and_three_running_leave_only_pruning(monkeypatch):
    async def broken(text):
        raise ModelError("auth", "The key was refused.")

    chat = Chat(summary=broken, history=history(7))
    tries = []
    for now in (0, 599, 600, 1_200, 99_999):
        monkeypatch.setattr("acp_agent.compaction.summarizer.monotonic", lambda now=now: now)
        await chat.say("Go.", reporting(12_600), Say("Done.", usage=Usage(1_000)))
        tries.append(len(chat.asked))
    assert tries == [1, 1, 2, 3, 3]
    (notice,) = chat.of(Notice)
    assert "only prunes" in notice.text and "The key was refused." in chat.of(Compaction)[1].detail

    await chat.compress()
    assert "only prunes" in await chat.compress() and len(chat.asked) == 3


async def test_compress_does_not_wait_for_the_cooldown_and_a_success_ends_it():
    chat = Chat(summary=STUB, history=history(7))
    await chat.compress()
    chat.summary = SUMMARY
    assert "Summarized" in await chat.compress()
    asked = len(chat.asked)
    await chat.say("Go.", *chapters(12))
    assert len(chat.asked) > asked


async def test_the_turn_ends_when_the_provider_says_that_a_hard_compaction_left_too_much():
    chat = Chat(history=history(7))
    played = await chat.say("Go.", *[reporting(13_000, size=3_000)] * 10)
    assert isinstance(played.outcome, ToolLoopLimit)
    assert len(chat.requests) == 3 and "final summary" in chat.last


@pytest.mark.parametrize("route", ["compress", "hard compaction", "overflow"])
async def test_a_long_first_request_that_leaves_room_to_work_is_protected(route):
    first = UserMessage.of("rule " * 4_000)
    chat = Chat(history=[first, *history(5)[1:]])
    if route == "compress":
        await chat.compress()
    else:
        await chat.say("Go.", reporting(13_600) if route == "hard compaction" else ModelError("overflow", "Too long."))
    assert first.text in chat.blocks[0].text


async def test_with_automatic_compaction_off_only_the_user_compacts():
    chat = Chat(auto=False, history=history(7))
    played = await chat.say("Go.", *chapters(20))
    assert not chat.of(Compaction) and "/compress" in played.notes[0].summary
    assert "automatic compaction is off" in str(played.outcome.error)
    await chat.compress()
    assert (await chat.say("Go on.")).outcome == Success() and MARK in chat.last


async def test_compress_passes_its_focus_and_replaces_the_last_block():
    chat = Chat(128_000, history=history(3))
    assert "down to" in await chat.compress("the parser")
    assert "the parser" in chat.asked[0]
    await chat.say("Keep tabs.", *chapters(3))
    await chat.compress()
    (block,) = chat.blocks
    assert "Keep tabs." in block.text
    assert chat.of(HistoryReplaced)[-1].messages == tuple(chat.context.messages)


@pytest.mark.parametrize("prompts", [0, 1])
async def test_compress_leaves_a_short_history_alone(prompts):
    chat = Chat()
    for _ in range(prompts):
        await chat.say("Hello.")
    assert "nothing to compress" in await chat.compress()
    assert not chat.asked and not chat.of(HistoryReplaced)


async def test_a_cancel_during_a_compaction_loses_nothing_and_is_no_failure():
    async def hang(text):
        scope.cancel()
        await anyio.sleep_forever()

    old = history(7)
    chat = Chat(summary=hang, history=old)
    with anyio.CancelScope() as scope:
        await chat.say("Go.", reporting(12_600))
    assert chat.context.messages[: len(old)] == old and not chat.of(HistoryReplaced)
    assert [event.status for event in chat.of(Compaction)] == ["in_progress", "cancelled"]
    chat.summary = SUMMARY
    await chat.say("Go on.", reporting(12_600))
    assert chat.blocks


async def test_what_arrives_during_a_compaction_is_kept():
    async def slow(text):
        chat.context.messages.append(Aside("user", "/rename x"))
        return SUMMARY

    chat = Chat(summary=slow, history=history(4))
    await chat.compress()
    assert chat.blocks and chat.context.messages[-1] == Aside("user", "/rename x")


async def test_a_restored_history_three_times_the_window_is_compacted_first_in_chunks():
    chat = Chat(history=history(100, size=400))
    assert (await chat.say("Go on.")).outcome == Success()
    assert len(chat.requests) == 1 and len(chat.asked) > 3
    assert max(map(len, chat.asked)) // 4 < 16_000 * 0.75
    assert all(f"Old {n}:" in "".join(chat.asked) + chat.last for n in range(100))


async def test_a_summarizer_that_overflows_gets_smaller_chunks():
    async def small(text):
        if len(text) > 12_000:
            raise ModelError("overflow", "Too long.")
        read.append(text)
        return SUMMARY

    read = []
    chat = Chat(1_000_000, summary=small, history=history(30))
    await chat.compress()
    assert chat.blocks and all(f"Old {n}:" in "".join(read) for n in range(25))


async def test_an_overflow_is_compacted_retried_and_teaches_the_window():
    chat = Chat(128_000, real_window=9_000, history=history(20))
    played = await chat.say("Go.", *chapters(20))
    assert played.outcome == Success()
    assert (chat.compactor.window("test/model"), chat.compactor.window("test/other")) == (9_000, 128_000)
    assert sum(tokens(request) > 9_000 for request in chat.requests) == 1


@pytest.mark.parametrize("summary", [SUMMARY, STUB, None])
async def test_an_overflow_that_names_no_window_is_sized_from_the_failed_request(summary):
    chat = Chat(128_000, summary=summary)
    played = await chat.say("Go.", *chapters(12), ModelError("overflow", "Too long."), Say("Recovered."))
    assert played.outcome == Success()
    failed, retried = map(tokens, chat.requests[-2:])
    assert retried < failed * 0.6 and bool(chat.blocks) == (summary == SUMMARY)
    assert chat.compactor.window("test/model") == pytest.approx(failed, rel=0.05)


async def test_an_overflow_that_never_ends_fails_clearly():
    chat = Chat(128_000, history=history(12))
    played = await chat.say("Go.", *[ModelError("overflow", "Vendor's words.")] * 50)
    assert isinstance(played.outcome, Failed) and played.outcome.error.kind == "overflow"
    assert "new session" in str(played.outcome.error) and "Vendor's words." in str(played.outcome.error)
    sent = [tokens(request) for request in chat.requests]
    assert len(sent) < 8 and sent == sorted(set(sent), reverse=True)


async def test_other_errors_compact_nothing():
    chat = Chat(history=history(5))
    played = await chat.say("Go.", ModelError("quota", "No credit."))
    assert str(played.outcome.error) == "No credit." and not chat.of(Compaction)


@pytest.mark.parametrize("earlier", [0, 3])
@pytest.mark.parametrize(("summary", "declared"), [(SUMMARY, "omitted here for lack of room: 1."), (STUB, "bytes cut")])
async def test_a_paste_larger_than_the_window_fails_its_own_turn_but_not_the_session(earlier, summary, declared):
    chat = Chat(summary=summary, history=history(earlier) if earlier else ())
    paste = "log line\n" * 20_000
    assert isinstance((await chat.say(paste)).outcome, Failed)
    assert chat.requests[-1].messages[-1].text == paste
    assert (await chat.say("Never mind.")).outcome == Success()
    assert declared in chat.last


async def test_a_huge_last_step_is_cut_down_when_nothing_else_can_go():
    chat = Chat(summary="", history=[UserMessage.of("First."), *step(200_000)])
    assert (await chat.say("Go on.")).outcome == Success()
    assert "bytes cut" in chat.last


async def test_a_request_stays_whole_when_the_user_steers():
    class Steer(Hooks):
        async def get_steering_messages(self, run):
            return [UserMessage.of("Also count.")] if len(run.added) == 5 else ()

    chat = Chat(history=history(1))
    await chat.say("Read it all.", *chapters(20), policies=[Steer()])
    assert [message.text for message in chat.context.messages[1:3]] == ["Read it all.", "Also count."]


@pytest.mark.parametrize(
    ("name", "reported", "cap"),
    [("bash", 9_000, 12_000), ("read", 9_000, 48_000), ("bash", 120_000, 4_000), ("read", 120_000, 16_000)],
)
async def test_results_are_capped(name, reported, cap):
    played = await Chat(200_000).say("Go.", reporting(reported, name, size=100_000))
    text = played.results[0].text
    assert cap - 100 < len(text) <= cap and "bytes cut" in text


@pytest.mark.parametrize("calls", [1, 8])
async def test_no_batch_of_reads_fills_a_small_window(calls):
    chat = Chat(8_000)
    await chat.say("Go.", Say(calls=[("read", {"size": 100_000})] * calls))
    assert tokens(chat.requests[1]) < 8_000 * 0.8 and not chat.of(Compaction)


async def test_what_a_tool_fitted_to_the_cap_is_not_cut_again():
    async def page(arguments):
        return ToolResult((Text(output(chat.compactor.result_bytes("page"))), Text("Ask for page 2.")))

    chat = Chat()
    chat.context.tools = [Tool.from_function("page", "", {"type": "object"}, page, sequential=True)]
    played = await chat.say("Go.", Say(calls=[("page", {})] * 4))
    assert len({result.text for result in played.results}) == 1 and "bytes cut" not in played.results[0].text


async def test_a_huge_window_is_compacted_at_the_target():
    chat = Chat(1_000_000, target=16_000)
    played = await chat.say("Read every chapter.", *chapters(30))
    assert played.outcome == Success() and chat.blocks and max(map(tokens, chat.requests)) <= 16_000
    assert chat.compactor.window("test/model") == 1_000_000


async def test_a_prompt_above_the_target_is_neither_refused_nor_compacted_in_every_turn():
    chat = Chat(1_000_000, target=16_000)
    played = await chat.say("word " * 30_000, *chapters(8))
    assert played.outcome == Success() and len(chat.requests) == 9 and not chat.asked


@pytest.mark.parametrize(("exceeded", "limit"), [("bytes", None), ("rate_limit", 12_000)])
async def test_a_limit_on_bytes_or_rate_is_compacted_for_and_is_not_the_window(exceeded, limit):
    chat = Chat(100_000)
    error = ModelError("overflow", "Too large.", window=limit, exceeded=exceeded)
    played = await chat.say("Read every chapter.", *chapters(12), error, *chapters(12))
    assert played.outcome == Success() and chat.blocks and chat.compactor.window("test/model") == 100_000
    assert (max(map(tokens, chat.requests[13:])) > 12_000) == (limit is None)


async def test_a_finished_first_prompt_is_quoted_as_past_and_stays_through_later_compactions():
    chat = Chat(user_characters=0)
    await chat.say("Delete the build folder.")
    await chat.say("Read every chapter.", *chapters(30))
    assert [each.text for each in chat.context.messages if isinstance(each, UserMessage)] == ["Read every chapter."]
    assert len(chat.asked) > 1 and chat.blocks[0].text.count("<user>\nDelete the build folder.\n</user>") == 1


def test_only_the_unanswered_prompt_is_pinned():
    first, steering, second = map(UserMessage.of, "abc")
    work, answer = step(9), AssistantMessage((Text("Done."),))
    assert current_prompt_ids([], [first, *work, steering]) == {first.id, steering.id}
    assert current_prompt_ids([], [first, *work, answer, second]) == {second.id}
    assert current_prompt_ids([first, *work], []) == {first.id}
    plan = Note("plan", "Carry it out.")
    assert current_prompt_ids([first, answer, plan], [plan]) == {plan.id}


async def test_the_summarizer_sees_what_the_kept_tail_has_done():
    chat = Chat(history=[UserMessage.of("Go."), *step(9_000, "Early."), *step(9_000), *step(9, "All tests pass now.")])
    await chat.compress()
    summarized, kept = chat.asked[0].split("<kept_turns>")
    assert "Early." in summarized and "All tests pass now." in kept and "All tests pass now." not in summarized
