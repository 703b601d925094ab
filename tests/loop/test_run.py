import anyio
import pytest

from acp_agent.guards.chain import TurnLimit
from acp_agent.loop.events import AgentEnd, HistoryReplaced, MessageUpdate, ToolStart, TurnEnd
from acp_agent.loop.hooks import Context, Hooks, NextTurn, Stop
from acp_agent.loop.messages import Aside, Note, Text, ToolMessage, ToolResult, UserMessage, unanswered_calls
from acp_agent.loop.model import ModelError
from acp_agent.loop.outcomes import AwaitingApproval, Cancelled, Failed, Success, ToolLoopLimit
from acp_agent.loop.proposals import Allow, Defer, Deny
from tests.loop.toys import echo, tool
from tests.support.scripted import Say, ScriptedModel, call, play

ECHO = call("echo", text="hi")


class FollowUps(Hooks):
    def __init__(self, *texts):
        self.texts = list(texts)

    async def get_followup_messages(self, run):
        return [Note("more", self.texts.pop(0))] if self.texts else []


class Steers(Hooks):
    """Speaks once, after the given number of replies."""

    def __init__(self, after):
        self.after = after

    async def get_steering_messages(self, run):
        self.after -= 1
        return [UserMessage.of("Turn left.")] if self.after == -1 else []


async def test_events_come_in_the_documented_order():
    played = await play(ScriptedModel(ECHO, "Done."), tools=[echo()])
    assert " ".join(type(event).__name__ for event in played.events) == (
        "AgentStart TurnStart MessageStart MessageEnd MessageStart MessageUpdate MessageUpdate MessageEnd "
        "ToolProposed ToolStart ToolEnd MessageStart MessageEnd TurnEnd "
        "TurnStart MessageStart MessageUpdate MessageEnd TurnEnd AgentEnd"
    )
    first = played.of(TurnEnd)[0]
    assert first.reply.calls[0].id == first.results[0].call_id and played.outcome == Success()


async def test_hooks_are_asked_in_the_documented_order():
    asked = []

    def spy(name):
        async def hook(self, *arguments):
            asked.append(name)
            return await getattr(Hooks, name)(self, *arguments)

        return hook

    Spy = type("Spy", (Hooks,), {name: spy(name) for name in vars(Hooks) if not name.startswith("_")})
    await play(ScriptedModel(ECHO, "Done."), Spy(), tools=[echo()])
    request = ["transform_context", "convert_to_llm", "get_api_key", "amend_reply"]
    boundary = ["prepare_next_turn", "should_stop_after_turn", "get_steering_messages"]
    tool_call = ["before_tool_call", "after_tool_call"]
    assert asked == [
        "get_steering_messages",
        *request,
        *tool_call,
        *boundary,
        *request,
        *boundary,
        "get_followup_messages",
    ]


async def test_follow_ups_reopen_the_run_and_only_the_first_policy_speaks():
    model = ScriptedModel()
    played = await play(model, FollowUps("a"), FollowUps("b", "c"))
    assert [note.text for note in played.notes] == ["a", "b", "c"] and len(model.requests) == 4


async def test_steering_keeps_a_finished_turn_going():
    model = ScriptedModel()
    await play(model, Steers(after=1))
    assert [request.messages[-1].text for request in model.requests] == ["Do it.", "Turn left."]


async def test_the_turn_limit_asks_once_more_without_tool_use():
    model = ScriptedModel(default=ECHO)
    played = await play(model, TurnLimit(2), FollowUps("never"), tools=[echo()])
    assert isinstance(played.outcome, ToolLoopLimit)
    assert [request.options.allow_tools for request in model.requests] == [True, True, False]
    assert model.requests[-1].tools and [result.status for result in played.results] == ["ok", "ok", "skipped"]


async def test_a_users_message_restarts_the_turn_count():
    model = ScriptedModel(default=ECHO)
    await play(model, TurnLimit(3), Steers(after=2), tools=[echo()])
    assert len(model.requests) == 2 + 3 + 1


async def test_a_stop_carries_its_outcome_and_nothing_reopens_it():
    class Halt(Hooks):
        async def should_stop_after_turn(self, run, turn):
            return Stop(ToolLoopLimit("enough"))

    played = await play(ScriptedModel(), Halt(), FollowUps("more"))
    assert played.outcome == ToolLoopLimit("enough") and not played.notes


@pytest.mark.parametrize(("stop", "ending"), [("length", "output_limit"), ("refusal", "refusal")])
async def test_a_limit_or_a_refusal_halts(stop, ending):
    played = await play(ScriptedModel(Say("Half", stop=stop)), FollowUps("more"))
    assert played.outcome == Success(ending) and not played.notes


async def test_the_calls_of_a_refused_reply_never_run():
    played = await play(ScriptedModel(Say(calls=ECHO.calls, stop="refusal")), tools=[echo()])
    assert [result.status for result in played.results] == ["skipped"]


@pytest.mark.parametrize(("names", "requests"), [(["last", "last"], 1), (["last", "echo"], 2)])
async def test_the_inner_loop_ends_only_if_every_result_terminates(names, requests):
    async def last(arguments):
        return ToolResult((Text("bye"),), terminate=True)

    model = ScriptedModel(Say(calls=[(name, {"text": "x"}) for name in names]))
    await play(model, tools=[tool("last", last), echo()])
    assert len(model.requests) == requests


async def test_the_next_turn_may_have_another_context_model_and_thinking():
    class Swap(Hooks):
        async def prepare_next_turn(self, run, turn):
            return NextTurn(Context("new", [UserMessage.of("fresh")]), "other/model", "high") if turn.results else None

        async def get_api_key(self, run, provider):
            return f"key of {provider}"

    model = ScriptedModel(ECHO)
    played = await play(model, Swap(), tools=[echo()])
    first, second = model.requests
    assert (second.system, second.model, second.options.thinking) == ("new", "other/model", "high")
    assert (first.options.api_key, second.options.api_key) == ("key of test", "key of other")
    assert [message.text for message in second.messages] == ["fresh"] and len(played.of(HistoryReplaced)) == 1


async def test_a_transform_lasts_one_request_and_asides_are_never_sent():
    class Add(Hooks):
        async def transform_context(self, run, context):
            return Context(context.system, [*context.messages, UserMessage.of("passing")])

    model, context = ScriptedModel(), Context("", [Aside("user", "/status")])
    await play(model, Add(), context=context)
    assert [message.text for message in model.requests[0].messages] == ["Do it.", "passing"]
    assert [message.text for message in context.messages] == ["/status", "Do it.", "Done."]


async def test_a_model_error_ends_the_turn_and_the_run():
    error = ModelError("auth", "no key")
    played = await play(ScriptedModel(error), FollowUps("more"))
    assert played.outcome == Failed(error) and played.events[-1] == AgentEnd(played.outcome)
    assert played.events[-2].reply.stop_reason == "error"


async def test_a_rejection_skips_the_rest_of_the_batch_and_halts():
    async def reject(call, proposal):
        return Deny("No.", by_user=True, ends_run=True)

    model = ScriptedModel(Say(calls=ECHO.calls * 2))
    played = await play(model, FollowUps("more"), tools=[echo(sequential=True)], permit=reject)
    assert played.outcome == Success("rejected") and len(model.requests) == 1
    assert [result.status for result in played.results] == ["rejected", "skipped"]


async def test_a_denial_by_policy_carries_on():
    async def deny(call, proposal):
        return Deny("Not here.")

    model = ScriptedModel(ECHO)
    played = await play(model, tools=[echo()], permit=deny)
    assert played.results == [ToolResult.of("Not here.", "denied")] and len(model.requests) == 2


async def paused():
    async def defer_b(call, proposal):
        return Defer() if call.arguments["text"] == "b" else Allow()

    model = ScriptedModel(Say(calls=[("echo", {"text": text}) for text in "abc"]))
    return model, await play(model, tools=[echo(sequential=True)], permit=defer_b)


async def test_a_deferred_run_resumes_where_it_paused():
    model, first = await paused()
    assert isinstance(first.outcome, AwaitingApproval) and first.outcome.call.arguments == {"text": "b"}
    second = await play(model, context=first.run.context, prompt=None)
    assert [result.text for result in (*first.results, *second.results)] == ["a", "b", "c"]
    assert second.outcome == Success() and len(model.requests) == 2


async def test_a_new_prompt_gives_up_the_deferred_calls():
    model, first = await paused()
    second = await play(model, context=first.run.context, prompt="Never mind.")
    assert [result.status for result in second.results] == ["skipped", "skipped"]


@pytest.mark.parametrize("sequential", [True, False])
async def test_a_cancel_at_any_event_leaves_a_whole_history(sequential):
    async def slow(arguments):
        await anyio.lowlevel.checkpoint()
        return "done"

    def script():
        return ScriptedModel(Say("Working.", [("slow", {})] * 3, thinking="Hm."), Say("Last", hang=True))

    for instant in range(100):
        events, context = [], Context("", [], [tool("slow", slow, sequential=sequential)])
        with anyio.CancelScope() as scope:

            def cancel_there(event, events=events, scope=scope, instant=instant):
                events.append(event)
                if len(events) > instant:
                    scope.cancel()

            await play(script(), context=context, on_event=cancel_there)
        names = [type(event).__name__ for event in events]
        calls = [call.id for message in context.messages for call in getattr(message, "calls", ())]
        assert events[-1] == AgentEnd(Cancelled()) and context.messages[0].text == "Do it."
        assert names.count("TurnStart") == names.count("TurnEnd")
        assert names.count("MessageStart") == names.count("MessageEnd") == len(context.messages)
        assert [message.call_id for message in context.messages if isinstance(message, ToolMessage)] == calls
        assert names.count("ToolEnd") == len(calls) and not unanswered_calls(context.messages)
        assert not any(isinstance(event, ToolStart) for event in events[instant + 1 :])
        if isinstance(events[instant], MessageUpdate) and events[instant].delta.text == "Last":
            assert (context.messages[-1].text, context.messages[-1].stop_reason) == ("Last", "aborted")
            return
    pytest.fail("the last reply was never reached")
