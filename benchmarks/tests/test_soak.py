import json
import sys
import tempfile
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.soak.answers import Turn
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.model import Model
from benchmarks.soak.run import SHORT, Soak
from benchmarks.soak.schema import Schema
from benchmarks.soak.scripts import Script
from benchmarks.soak.witness import Witness
from fakes.editor import Refused, text
from fakes.provider import FakeProvider, Request

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the soak needs a POSIX shell")


def soaked(options):
    with tempfile.TemporaryDirectory() as scratch:  # pytest's own folder is too long a path for a socket
        soak = Soak(options, Path(scratch).resolve())
        soak.run()
    return soak


def test_the_short_soak_holds():
    soak = soaked(SHORT)
    assert soak.passed, soak.findings.verdicts()
    happened = "\n".join(soak.findings.tally)
    for event in ("kills", "reloads", "writes", "fault: ", "permission: reject", "answers: cancelled", ": steer"):
        assert event in happened


def test_every_check_fails_on_an_agent_that_breaks_it():
    saboteur = (sys.executable, str(Path(__file__).with_name("saboteur.py")))
    options = replace(SHORT, turns=16, sessions=2, processes=1, kills=0, formats=("chat",), settle_seconds=0)
    soak = soaked(replace(options, agent=saboteur))
    assert set(soak.findings.failures) == set(Check) and not soak.passed


def said(words):
    return {"sessionUpdate": "agent_message_chunk", "content": text(words)}


def card(status="completed", **more):
    return {"sessionUpdate": "tool_call", "toolCallId": "card", "title": "Read", "status": status, **more}


ONE, TWO, THREE = (said(f"said-0-1-{number}") for number in (1, 2, 3))


@pytest.mark.parametrize(
    ("replay", "killed", "holds"),
    [
        ([ONE, card(), TWO], False, True),
        ([ONE, card()], False, False),
        ([card(), ONE, TWO], False, False),
        ([ONE, card(), TWO, TWO], False, False),
        ([ONE, card(), TWO, THREE], False, False),
        ([ONE, card("failed"), TWO], False, False),
        ([ONE, card(content=[]), TWO], False, False),
        ([ONE, card()], True, True),
        ([ONE, card(), TWO, THREE], True, True),
        ([card(), TWO], True, False),
    ],
)
def test_a_replay_may_differ_only_past_the_last_card_before_a_kill(replay, killed, holds):
    witness = Witness("session", findings := Findings())
    for update in (ONE, card(), TWO):
        witness.now.take(update)
    witness.end_turn([], killed=killed)
    for update in replay:
        witness.now.take(update)
    witness.end_replay()
    assert set(findings.failures) == (set() if holds else {Check.REPLAY})


@pytest.mark.parametrize(
    ("sent", "folded", "holds"), [("12", False, True), ("2", False, False), ("2", True, True), ("1", True, False)]
)
def test_only_a_fold_may_take_answers_from_the_model_and_only_the_oldest(sent, folded, holds):
    model = Model(provider := FakeProvider(), findings := Findings())
    model.scripts["ask-0-3"] = Script(0, 3, ["said-0-1-1", "said-0-2-1"])
    messages = [{"role": "assistant", "content": f"said-0-{turn}-1"} for turn in sent]
    messages.append({"role": "user", "content": "[CONTEXT COMPACTION] " * folded + "ask-0-3"})
    provider.default(Request("chat", "", {}, json.dumps({"messages": messages}).encode()))
    assert bool(findings.failures) != holds


@pytest.mark.parametrize(
    ("turn", "answer"),
    [
        (Turn(), {"stopReason": "cancelled"}),
        (Turn(), Refused({"code": -32603, "message": "The provider failed."})),
        (Turn(was_cancelled=True, must_be_cancelled=True), {"stopReason": "end_turn"}),
    ],
)
def test_an_answer_needs_a_cause(turn, answer):
    future = Future()
    (future.set_exception if isinstance(answer, Refused) else future.set_result)(answer)
    replace(turn, prompts=[("ask-0-1", future)]).endings(findings := Findings())
    assert set(findings.failures) == {Check.ANSWERS}


def problem(schema, update):
    message = {"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": update}}
    return schema.problem(json.dumps(message).encode(), message)


@pytest.mark.parametrize("wrong", [{"kind": "dance"}, {"colour": "red"}, {"locations": [{"line": 1}]}, {"title": None}])
def test_what_the_official_models_would_drop_is_a_misfit(wrong):
    schema = Schema()
    assert not problem(schema, card()) and problem(schema, card(**wrong))


def test_a_schema_file_is_applied_too(tmp_path):
    file = tmp_path / "schema.json"
    file.write_text(json.dumps({"$defs": {"SessionNotification": {"required": ["more"]}}}))
    assert "schema file" in problem(Schema(file), card())
