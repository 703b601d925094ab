"""The demo's project, and its scripted model. The demo's agent loads this file as a plugin."""

import json
import sys
from collections.abc import AsyncGenerator
from pathlib import Path

from acp_agent.loop.messages import Json, ToolMessage
from acp_agent.loop.model import CallDelta, CallEnd, CallStart, Done, ModelRequest, StreamEvent, TextDelta
from acp_agent.plugins.plugin import Plugin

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
_EDIT = {"path": "stats.py", "old_text": _FAULT, "new_text": _FIX}
_TEST = {"command": TEST_COMMAND}
# What the latest result must hold, what the model then says, and the tool that it calls with its arguments.
_SCRIPT: list[tuple[str, str, str, Json]] = [
    ("", "First I'll see what fails.", "bash", _TEST),
    ("FAIL: test_even_count", "The test of an even count fails. I'll read the code.", "read", {"path": "stats.py"}),
    (_FAULT.strip(), "With an even count, the median is the mean of the two middle values.", "edit", _EDIT),
    ("Edited stats.py", "Now the tests again.", "bash", _TEST),
    ("\nOK", "`median` now handles an even count, and both tests pass.", "", {}),
]


def setup(plugin: Plugin) -> None:
    plugin.add_provider("demo", scripted_model)


async def scripted_model(request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
    results = [message.result.text for message in request.messages if isinstance(message, ToolMessage)]
    expected, text, tool, arguments = _SCRIPT[len(results)]
    if expected not in "".join(results[-1:]):
        text, tool = "That is not the result that my script expects, so I stop here.", ""
    yield TextDelta(text)
    if tool:
        yield CallStart(0, tool)
        yield CallDelta(0, json.dumps(arguments))
        yield CallEnd(0)
    yield Done()
