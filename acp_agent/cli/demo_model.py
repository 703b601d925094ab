"""The demo's project, and its scripted model: a Chat Completions server on loopback."""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

TEST_COMMAND = f"{Path(sys.executable).name} -m unittest"
PROJECT = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest

from stats import median


class MedianTest(unittest.TestCase):
    def test_odd_count(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even_count(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
_FAULT = "    return ordered[middle]\n"
_FIX = f"    if len(ordered) % 2 == 0:\n        return (ordered[middle - 1] + ordered[middle]) / 2\n{_FAULT}"


class DemoStep(NamedTuple):
    text: str
    tool: str = ""
    arguments: dict[str, str] | None = None


_TEST = {"command": TEST_COMMAND}
# Each step, and what the result of the one before must hold for it to be taken.
_SCRIPT = (
    ("", DemoStep("First I'll see what fails.", "bash", _TEST)),
    (
        "FAIL: test_even_count",
        DemoStep("The test of an even count fails. I'll read the code.", "read", {"path": "stats.py"}),
    ),
    (
        _FAULT.strip(),
        DemoStep(
            "With an even count, the median is the mean of the two middle values, but this takes the upper one.",
            "edit",
            {"path": "stats.py", "old_text": _FAULT, "new_text": _FIX},
        ),
    ),
    ("Edited stats.py", DemoStep("Now the tests again.", "bash", _TEST)),
    ("\nOK", DemoStep("`median` now handles an even count, and both tests pass.")),
)


def next_step(results: list[str]) -> DemoStep:
    if len(results) < len(_SCRIPT):
        expected, step = _SCRIPT[len(results)]
        if expected in "".join(results[-1:]):
            return step
    return DemoStep("That is not the result that my script expects, so I stop here.")


@contextmanager
def scripted_model() -> Iterator[str]:
    """Yields its base URL."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def handle(self) -> None:
        with suppress(OSError):  # the agent hangs up on a cancel
            super().handle()

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        results = [str(message["content"]) for message in messages if message["role"] == "tool"]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for choice in _choices(next_step(results), f"call_{len(results)}"):
            self.wfile.write(f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _choices(step: DemoStep, call_id: str) -> Iterator[dict[str, Any]]:
    yield {"delta": {"role": "assistant", "content": step.text}}
    if step.tool:
        function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        yield {"delta": {"tool_calls": [{"index": 0, "id": call_id, "type": "function", "function": function}]}}
    yield {"delta": {}, "finish_reason": "tool_calls" if step.tool else "stop"}
