import json
import random

import pytest

from fakes.editor import SECONDS, text
from fakes.provider import Reply, call


def during_the_reply(thread, send, reply):
    """A step that lets the agent take in what is sent before the model answers."""

    def step(request):
        send()
        thread.editor.ask("session/list")
        return reply

    return step


@pytest.mark.parametrize(("queue", "delivered"), [("all", [0, 2]), ("one-at-a-time", [0, 1, 2])])
def test_prompts_sent_during_a_turn_join_it_and_share_its_answer(world, queue, delivered):
    thread, later = world.start(f'steering = "{queue}"').open(), []
    send = lambda: later.extend(thread.begin(f"Also {n}.") for n in range(2))  # noqa: E731
    world.model.script(during_the_reply(thread, send, call("list_dir")))
    assert thread.prompt() == "end_turn"
    assert [each.result(SECONDS)["stopReason"] for each in later] == ["end_turn"] * 2
    assert [request.text.count("Also") for request in world.model.requests] == delivered


def test_the_steering_extension(world):
    thread, outcomes = world.start().open(), []

    def steer(words, **more):
        outcomes.append(thread.ask("_session/steering", prompt=[text(words)], **more)["outcome"])

    steer("Unwanted.", _meta={"steering": {"idleBehavior": "promptRequired"}})
    world.model.script(during_the_reply(thread, lambda: steer("Use tabs."), "First."))
    steer("Begin.")
    assert world.model.wait_for(2).texts("user") == ["Begin.", "Use tabs."]
    assert sorted(outcomes) == ["injected", "promptRequired", "startedNewTurn"]


def test_a_steering_message_keeps_its_place_among_messages_that_arrive_together(world):
    thread = world.start().open()
    methods = {"a": "_session/steering", "b": "session/prompt"}
    requests = [
        {"jsonrpc": "2.0", "id": name, "method": method, "params": {"sessionId": thread.id, "prompt": [text(name)]}}
        for name, method in methods.items()
    ]
    thread.editor.send_bytes("".join(json.dumps(request) + "\n" for request in requests).encode())
    assert world.model.wait_for(2).texts("user") == ["a", "b"]


def test_a_command_waits_for_its_own_turn_and_a_halt_loses_no_message(world):
    editor, later = world.start(), []
    editor.choice, thread = "reject", editor.open()
    send = lambda: later.extend(map(thread.begin, ["/status", "Do this instead."]))  # noqa: E731
    world.model.script(during_the_reply(thread, send, call("bash", command="touch made")))
    thread.prompt()
    later[1].result(SECONDS)
    assert "**Mode:** ask" in thread.said and "/status" not in world.model.last.text
    assert "Do this instead." in world.model.last.text


def test_no_message_is_lost_or_doubled_in_a_race_with_the_end_of_a_run(world):
    thread, rng, turns = world.start().open(), random.Random(1), []
    world.model.default = Reply(["a", "b"])
    for number in range(40):
        instant = len(thread.editor.messages) + rng.randrange(5)
        turns.append(thread.begin(f"<{number}>"))
        thread.editor.wait_at_most(0.05, lambda instant=instant: len(thread.editor.messages) >= instant)
    assert {turn.result(SECONDS)["stopReason"] for turn in turns} == {"end_turn"}
    said = world.model.last.text
    assert [said.count(f"<{number}>") for number in range(40)] == [1] * 40
