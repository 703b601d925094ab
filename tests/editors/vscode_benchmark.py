"""Times the chat's frames while a reply streams into a conversation of 2,000 messages.

Run as a program, this file is the agent: a stand-in that only sends updates, so that the chat alone is measured.
"""

import json
import sys
import time

FILES = {"a.py": "x = 1\n"}
MESSAGES = 2000
MAX_FRAME_MS = 50
CHUNK_CHARACTERS, CHUNKS_PER_SECOND = 16, 100  # about 400 tokens a second
SECTION = (
    "The **total** in `cart.py:12` leaves out the quantity, so an order of three costs the same as an order of one.\n\n"
    "- Multiply by `item.quantity`\n- Round to cents\n\n"
    "```python\ndef total(items):\n    return round(sum(item.price * item.quantity for item in items), 2)\n```\n\n"
)
REPLY = SECTION * 60 + "That is all."
# A frame's work runs from its animation callbacks to its paint, and a message that is posted in it arrives after that.
RECORD = """() => {
    window.frameTimes = {gaps: [], work: [], longTasks: []};
    new PerformanceObserver((list) => frameTimes.longTasks.push(...list.getEntries().map((task) => task.duration)))
        .observe({type: "longtask"});
    const channel = new MessageChannel();
    channel.port1.onmessage = ({data}) => frameTimes.work.push(performance.now() - data);
    let last;
    requestAnimationFrame(function tick(now) {
        if (last) frameTimes.gaps.push(now - last);
        last = now;
        channel.port2.postMessage(performance.now());
        requestAnimationFrame(tick);
    });
}"""


def steps(stage, editor):
    def open_chat():
        stage.command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I "{__file__}"\n')
        editor.settings["acpAgent.path"] = str(stage.command)
        editor.install()
        editor.open("--disable-workspace-trust")
        editor.show_view()
        editor.see("What shall we work on?")

    def fill():
        editor.prompt("fill")
        editor.see("Filled.")
        editor.wait_until_idle()
        editor.page.wait_for_timeout(5000)  # VS Code is still loading its other extensions

    def stream():
        body = editor.chat.locator("body")
        body.evaluate(RECORD)
        editor.prompt("stream")
        # Waiting for the text would search the page at every frame.
        editor.page.wait_for_timeout(1000 * (len(REPLY) / CHUNK_CHARACTERS / CHUNKS_PER_SECOND + 1))
        times = body.evaluate("() => frameTimes")
        editor.see("That is all.")
        for name, key in {"work in a frame": "work", "time between frames": "gaps"}.items():
            values = sorted(times[key])
            median, p99, longest = values[len(values) // 2], values[len(values) * 99 // 100], values[-1]
            print(f"\n  {name}: median {median:.1f} ms, 99% {p99:.1f} ms, longest {longest:.1f} ms", end="")
        print(f"\n  {len(times['gaps'])} frames, {len(times['longTasks'])} tasks over 50 ms ... ", end="")
        assert max(times["work"] + times["longTasks"]) <= MAX_FRAME_MS, "a frame took too long"

    def scroll_back():
        editor.chat.locator(".scroller").hover()
        wanted = editor.chat.get_by_text(f"Question {MESSAGES // 2 - 100}", exact=True)
        for _ in range(300):
            if wanted.count():
                return
            editor.page.mouse.wheel(0, -3000)
            editor.page.wait_for_timeout(100)
        raise AssertionError("earlier messages did not come")

    return {
        "open the chat": open_chat,
        f"send {MESSAGES:,} messages": fill,
        "stream a long reply": stream,
        "scroll back 200 messages": scroll_back,
    }


def _send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def _update(kind, /, **members):
    _send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **members}})


def _say(kind, text):
    _update(kind, content={"type": "text", "text": text})


def _fill():
    for number in range(MESSAGES // 2):
        _say("user_message_chunk", f"Question {number}")
        diff = {"type": "diff", "path": "/a.py", "oldText": "x = 1\n", "newText": f"x = {number}\n"}
        _update("tool_call", toolCallId=str(number), title="Edit a.py", kind="edit", status="completed", content=[diff])
        _say("agent_message_chunk", SECTION)
    _say("agent_message_chunk", "Filled.")


def _stream():
    start = time.monotonic()
    for number, offset in enumerate(range(0, len(REPLY), CHUNK_CHARACTERS)):
        time.sleep(max(0, start + number / CHUNKS_PER_SECOND - time.monotonic()))
        _say("agent_message_chunk", REPLY[offset : offset + CHUNK_CHARACTERS])


def _serve():
    for request in map(json.loads, sys.stdin):
        if request["method"] == "session/prompt":
            {"fill": _fill, "stream": _stream}[request["params"]["prompt"][0]["text"]]()
        _send(id=request["id"], result={"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"})


if __name__ == "__main__":
    _serve()
