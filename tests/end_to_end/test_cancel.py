import os
import random
import select
import signal

import psutil
import pytest

from fakes.editor import SECONDS, Editor
from fakes.provider import APIS, Reply, call

STUBBORN = "(trap '' TERM; exec sleep 600) & echo $! | tee -a pids; wait"


def assert_commands_ended(world):
    pids = world.project / "pids"
    for pid in map(int, pids.read_text().split()) if pids.exists() else ():
        try:
            process = os.pidfd_open(pid)
        except ProcessLookupError:
            continue
        assert select.select([process], [], [], 20)[0], f"{psutil.Process(pid)} still runs"
        os.close(process)


def turn_steps(rng):
    """A turn that never ends by itself."""
    salt = rng.random()
    early = [
        Reply(["word "] * 30, [("read", {"path": "a.txt"}), ("grep", {"pattern": f"x{salt}"})], thinking="Hm."),
        Reply("Two.", [("write", {"path": f"{salt}.txt", "content": "x"}), ("bash", {"command": f"touch {salt}"})]),
    ]
    last = [
        Reply(fault="stall"),
        Reply("Half", fault="hang"),
        call("bash", command=STUBBORN),
        call("bash", command="rm x"),
    ]
    return [*rng.sample(early, rng.randrange(3)), rng.choice(last)]


@pytest.mark.parametrize("api", APIS)
def test_a_cancel_at_a_random_point_gives_one_answer_a_valid_history_and_no_process(world, api):
    rng = random.Random(api)
    world.file("a.txt", "text\n")
    editor = world.start(api=api)
    editor.choice = lambda request: Editor.NEVER if "rm x" in request["toolCall"]["title"] else "allow"
    thread = editor.open()
    for number in range(14):
        steps = turn_steps(rng)
        world.model.default = lambda _, steps=steps: steps.pop(0) if steps else Reply(fault="stall")
        instant = len(editor.messages) + rng.choice([0, 1, 2, 5, 20, 36, 40, 45, 50, 99])
        turn = thread.begin(f"Prompt {number}.")
        editor.wait_at_most(0.3, lambda instant=instant: len(editor.messages) >= instant)
        thread.cancel()
        assert turn.result(SECONDS) == {"stopReason": "cancelled"}
        assert {card["status"] for card in thread.cards} <= {"completed", "failed"}
        assert_commands_ended(world)
    world.model.default = "Done."
    assert thread.prompt("Last.") == "end_turn"
    assert all(f"Prompt {number}." in world.model.last.text for number in range(14))
    answered = [message["id"] for message in editor.messages if "method" not in message]
    assert len(answered) == len(set(answered))


def test_cancelling_the_request_closes_the_providers_connection(world):
    thread = world.start().open()
    world.model.script(Reply(fault="stall"))
    turn = thread.begin()
    request = world.model.wait_for()
    thread.editor.send(method="$/cancel_request", params={"requestId": turn.id})
    assert turn.exception(SECONDS).code == -32800 and request.hung_up.wait(SECONDS)
    assert thread.prompt() == "end_turn"


def test_a_permission_answered_as_cancelled_cancels_the_turn(world):
    editor = world.start()
    editor.answers["session/request_permission"] = lambda _: {"outcome": {"outcome": "cancelled"}}
    world.model.script(call("bash", command="touch made"))
    assert editor.open().prompt() == "cancelled" and not (world.project / "made").exists()


@pytest.mark.parametrize("ending", ["EOF", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_commands_end_with_the_agent(world, ending):
    editor = world.start('mode = "full-access"')
    thread = editor.open()
    world.model.script(call("bash", command=STUBBORN))
    thread.begin()
    editor.wait_until(lambda: thread.cards and thread.cards[0].get("content"))
    if ending == "EOF":
        editor.process.stdin.close()
    else:
        editor.process.send_signal(getattr(signal, ending))
    assert editor.process.wait(SECONDS) == (-9 if ending == "SIGKILL" else 0)
    assert (world.project / "pids").exists()
    assert_commands_ended(world)
