from dataclasses import replace

import anyio
import pytest

from acp_agent.loop.events import ToolEnd
from acp_agent.loop.hooks import Hooks, Repair
from acp_agent.loop.messages import ToolResult
from acp_agent.loop.outcomes import Failed, Success
from acp_agent.loop.proposals import Allow
from acp_agent.loop.tools import ToolError
from tests.loop.toys import echo, tool
from tests.support.scripted import Say, ScriptedModel, call, play


class Before(Hooks):
    def __init__(self, function):
        self.function = function

    async def before_tool_call(self, run, call):
        return self.function(call.arguments)


async def test_parallel_calls_end_in_completion_order_and_are_answered_in_source_order():
    second_ended = anyio.Event()

    async def first(arguments):
        await second_ended.wait()
        return "first"

    def notice_end(event):
        if isinstance(event, ToolEnd):
            second_ended.set()

    model = ScriptedModel(Say(calls=[("first", {}), ("echo", {"text": "second"})]))
    played = await play(model, tools=[tool("first", first), echo()], on_event=notice_end)
    assert [event.message.result.text for event in played.of(ToolEnd)] == ["second", "first"]
    assert [result.text for result in played.results] == ["first", "second"]


@pytest.mark.parametrize(
    ("last", "by_tool", "by_config", "most"),
    [("b", True, False, 1), ("b", False, True, 1), ("unknown", False, False, 1), ("b", False, False, 3)],
)
async def test_a_sequential_tool_an_unknown_name_or_the_config_makes_the_batch_sequential(
    last, by_tool, by_config, most
):
    running, peaks = [], []

    async def work(arguments):
        running.append(1)
        await anyio.wait_all_tasks_blocked()
        peaks.append(len(running))
        running.pop()
        return "ok"

    model = ScriptedModel(Say(calls=[("a", {}), ("a", {}), (last, {})]))
    await play(model, tools=[tool("a", work), tool("b", work, sequential=by_tool)], sequential=by_config)
    assert max(peaks) == most


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("ecko", {}, "The nearest is `echo`"),
        ("echo", {}, "'text' is a required property. Expected: {text: string}"),
        ("echo", {"text": 3}, "`text`: 3 is not of type 'string'"),
        ("echo", {"text": list(range(9999))}, "is not of type 'string'"),
        ("echo", '{"text": "a', "not a complete JSON object"),
        ("echo", "[" * 100_000, "not a complete JSON object"),
    ],
    ids=["name", "missing", "type", "long", "broken", "deep"],
)
async def test_an_invalid_call_is_told_briefly_what_is_wrong(name, arguments, words):
    (result,) = (await play(ScriptedModel(Say(calls=[(name, arguments)])), tools=[echo()])).results
    assert result.status == "invalid" and words in result.text and len(result.text) < 500


async def test_a_repaired_call_runs_and_the_model_is_told():
    class Renames(Hooks):
        async def repair_call(self, run, call):
            return Repair("echo", {"text": call.arguments["words"]}, "Renamed.")

    played = await play(ScriptedModel(call("say", words="hi"), call("echo", text="fine")), Renames(), tools=[echo()])
    assert [result.text for result in played.results] == ["hi\nRenamed.", "fine"]


async def test_permission_is_judged_on_the_arguments_that_the_hooks_leave():
    judged = []

    async def permit(call, proposal):
        judged.append(call.arguments)
        return Allow()

    hooks = [Before(lambda arguments, end=end: {"text": arguments["text"] + end}) for end in "12"]
    played = await play(ScriptedModel(call("echo", text="0")), *hooks, tools=[echo()], permit=permit)
    assert judged == [{"text": "012"}] and played.results[0].text == "012"


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (lambda _: ToolResult.of("No.", "blocked"), "blocked"),
        (lambda _: {"text": 1}, "invalid"),
        (lambda _: 1 / 0, "error"),
    ],
)
async def test_a_call_does_not_run_when_its_before_hook_blocks_spoils_or_raises(answer, status):
    played = await play(ScriptedModel(call("echo", text="ran")), Before(answer), tools=[echo()])
    assert played.results[0].status == status and played.outcome == Success()


async def test_after_hooks_each_see_the_result_of_the_one_before():
    class Marks(Hooks):
        async def after_tool_call(self, run, message):
            return message.result.with_remark("seen")

    played = await play(ScriptedModel(call("echo", text="hi")), Marks(), Hooks(), Marks(), tools=[echo()])
    assert played.results[0].text == "hi\nseen\nseen"


async def test_an_after_hook_that_raises_fails_the_run_with_every_call_answered():
    class Broken(Hooks):
        async def after_tool_call(self, run, message):
            raise KeyError("x")

    played = await play(ScriptedModel(Say(calls=[("echo", {"text": "hi"})] * 2)), Broken(), tools=[echo()])
    assert (
        isinstance(played.outcome, Failed) and isinstance(played.outcome.error, KeyError) and len(played.results) == 2
    )


@pytest.mark.parametrize(("error", "text"), [(ToolError("Try b."), "Try b."), (ValueError("bad"), "ValueError: bad")])
async def test_a_tool_that_raises_gives_an_error_result(error, text):
    async def fail(arguments):
        raise error

    played = await play(ScriptedModel(call("fail")), tools=[tool("fail", fail)])
    assert played.results == [ToolResult.of(text, "error")] and played.outcome == Success()


async def test_a_tool_is_stopped_at_the_ceiling():
    async def hang(arguments):
        await anyio.sleep_forever()

    played = await play(ScriptedModel(call("hang")), tools=[tool("hang", hang)], tool_seconds=0.01)
    assert played.results[0].status == "timeout"


async def test_the_ceiling_does_not_run_while_a_person_decides():
    deadlines = []

    async def note_deadline(*_):
        deadlines.append(anyio.current_effective_deadline() - anyio.current_time())
        return Allow()

    async def work(arguments):
        await note_deadline()
        return "ok"

    await play(ScriptedModel(call("work")), tools=[tool("work", work)], permit=note_deadline)
    assert deadlines[0] == float("inf") and deadlines[1] <= 600


async def test_a_rejection_that_a_running_tool_met_halts_the_run():
    async def rejected_midway(arguments):
        return replace(ToolResult.of("No.", "rejected"), terminate=True)

    model = ScriptedModel(Say(calls=[("fetch", {}), ("echo", {"text": "a"})]))
    played = await play(model, tools=[tool("fetch", rejected_midway, sequential=True), echo()])
    assert played.outcome == Success("rejected") and len(model.requests) == 1
    assert [result.status for result in played.results] == ["rejected", "skipped"]
