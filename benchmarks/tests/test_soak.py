import json
import sys
import tempfile
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.soak.answers import Exchange
from benchmarks.soak.calls import PASSWORD, TOKEN
from benchmarks.soak.features import NEED_A_SANDBOX, Feature
from benchmarks.soak.files import Outside, SessionFolder
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.history import History
from benchmarks.soak.model import Model
from benchmarks.soak.run import SHORT, Options, Soak
from benchmarks.soak.schema import Schema
from benchmarks.soak.scripts import Script, Situation
from benchmarks.soak.transcript import Transcript
from benchmarks.soak.work import UsersWork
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
    assert set(soak.unused_features) in (set(), NEED_A_SANDBOX)
    happened = "\n".join(soak.findings.tally)
    for event in ("kills", "reloads", "writes", "fault: ", "permission: reject", "answers: cancelled", ": steer"):
        assert event in happened


def test_every_check_fails_on_an_agent_that_breaks_it():
    saboteur = (sys.executable, str(Path(__file__).with_name("saboteur.py")))
    # This format has no SDK, so no session pauses for one to load.
    options = replace(SHORT, prompts=20, sessions=2, processes=1, kills=0, formats=("gemini",), settle_seconds=0)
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
    transcript = Transcript("session", findings := Findings())
    for update in (ONE, card(), TWO):
        transcript.now.take(update)
    transcript.end_exchange(transcript.take_view(), [], killed=killed)
    for update in replay:
        transcript.now.take(update)
    transcript.end_replay()
    assert set(findings.failures) == (set() if holds else {Check.REPLAY})


@pytest.mark.parametrize(
    ("sent", "compacted", "holds"), [("12", False, True), ("2", False, False), ("2", True, True), ("1", True, False)]
)
def test_only_compaction_may_take_answers_from_the_model_and_only_the_oldest(sent, compacted, holds):
    model = Model(provider := FakeProvider(), findings := Findings())
    model.scripts["ask-0-3"] = Script(Situation(0, earlier_answers=["said-0-1-1", "said-0-2-1"]), 3)
    messages = [{"role": "assistant", "content": f"said-0-{serial}-1"} for serial in sent]
    messages.append({"role": "user", "content": "[CONTEXT COMPACTION] " * compacted + "ask-0-3"})
    provider.default(Request("chat", "", {}, json.dumps({"messages": messages}).encode()))
    assert bool(findings.failures) != holds


def test_the_model_must_not_be_sent_what_was_rewound():
    model = Model(provider := FakeProvider(), findings := Findings())
    model.scripts["ask-0-3"] = Script(Situation(0, rewound=[range(2, 3)]), 3)
    for serial, failed in ((1, set()), (2, {Check.REWIND})):
        messages = [{"role": "assistant", "content": f"said-0-{serial}-1"}, {"role": "user", "content": "ask-0-3"}]
        provider.default(Request("chat", "", {}, json.dumps({"messages": messages}).encode()))
        assert set(findings.failures) == failed


@pytest.mark.parametrize(
    ("count", "named", "answers"),
    [(1, "4", "12"), (2, "24", "1"), (2, "34", "12"), (1, "2", None), (2, "14", None), (1, "24", None), (1, "", None)],
)
def test_a_rewind_takes_the_latest_prompts_and_may_skip_only_an_uncertain_one(count, named, answers):
    history = History("session", findings := Findings())
    for serial in (1, 2, 3, 4):
        history.add_prompt(f"ask-0-{serial}", is_certain=serial != 3)
        if serial != 3:
            history.add_answer(f"said-0-{serial}-1")
    before = history.now
    asked = " ".join(f"ask-0-{serial}" for serial in named)
    history.after_rewind(count, len(named), f"Took back the changes of ask-0-4. You had asked: {asked}")
    assert bool(findings.failures) == (answers is None)
    if answers:
        assert history.now.answers == tuple(f"said-0-{serial}-1" for serial in answers)
        history.after_redo()
        assert history.now == before and not findings.failures


def script_with(mode="ask", **members):
    script = Script(Situation(0, mode), 1)
    vars(script).update(members)
    return script


@pytest.mark.parametrize(
    ("mode", "writer", "allowed", "holds"),
    [
        ("auto", "command", False, True),
        ("auto", "tool", False, False),
        ("accept-edits", "command", False, False),
        ("ask", "tool", True, True),
        ("full-access", "never", True, False),
    ],
)
def test_a_write_needs_the_mode_or_a_yes_and_no_veto(tmp_path, mode, writer, allowed, holds):
    folder = SessionFolder(tmp_path, 0, findings := Findings())
    folder.expect(script_with(mode, writes={"put-0-1-1": writer}))
    folder.approve("put-0-1-1" * allowed)
    (tmp_path / "session-0" / "put-0-1-1.txt").touch()
    folder.inspect()
    assert set(findings.failures) == (set() if holds else {Check.APPROVAL})


@pytest.mark.parametrize("report", ["Rewound it.", "- Left alone `session-0/put-0-1-1.txt`: you changed it"])
def test_a_rewind_must_remove_or_name_the_files_of_its_prompts(tmp_path, report):
    folder = SessionFolder(tmp_path, 0, findings := Findings())
    folder.expect(script_with(writes={"put-0-1-1": "edit"}))
    (tmp_path / "session-0" / "put-0-1-1.txt").touch()
    folder.check_rewound(range(1, 2), report)
    assert bool(findings.failures) != ("Left alone" in report)


@pytest.mark.parametrize("change", [Path.unlink, lambda file: file.chmod(0o400), lambda file: file.write_text("")])
def test_any_change_outside_is_found(tmp_path, change):
    outside = Outside(tmp_path / "home", findings := Findings())
    outside.inspect()
    assert not findings.failures
    change(next(outside.path.iterdir()))
    outside.inspect()
    assert set(findings.failures) == {Check.OUTSIDE}


@pytest.mark.parametrize(("agreed", "comes_back"), [(True, True), (True, False), (False, True)])
def test_a_saved_file_may_go_only_after_a_yes_and_must_come_back_whole(tmp_path, agreed, comes_back):
    SessionFolder(tmp_path, 0, findings := Findings())
    work = UsersWork(tmp_path, 0, ["Also take back session-0/saved-0-1.md?"] * agreed, findings)
    data = (file := work.save_a_file()).read_bytes()
    file.unlink()
    work.inspect()
    file.write_bytes(data if comes_back else data.replace(b"\r", b""))
    work.after_restore("session-0/saved-0-1.md", "- Restored `session-0/saved-0-1.md`")
    assert set(findings.failures) == (set() if agreed and comes_back else {Check.WORK})


def test_a_typed_line_must_keep_every_byte(tmp_path):
    ledger = SessionFolder(tmp_path, 0, findings := Findings()).path / "ledger.txt"
    work = UsersWork(tmp_path, 0, [], findings)
    for _ in range(9):
        work.type_a_line()
    work.inspect()
    assert not findings.failures
    ledger.write_bytes(ledger.read_bytes().replace("0-1 é \t".encode(), "0-1 é ".encode()))
    work.inspect()
    assert set(findings.failures) == {Check.WORK}


def test_a_full_soak_fails_if_a_feature_was_never_used(tmp_path):
    soak = Soak(Options(), tmp_path)
    soak.findings.tally.update({"prompts": soak.options.prompts, **dict.fromkeys(Feature, 1)})
    assert soak.passed
    del soak.findings.tally[Feature.FALLBACK]
    assert not soak.passed


@pytest.mark.parametrize(
    ("exchange", "answer"),
    [
        (Exchange(), {"stopReason": "cancelled"}),
        (Exchange(), Refused({"code": -32603, "message": "The provider failed."})),
        (Exchange(scripts=[script_with(faults=["cut"])]), Refused({"code": -32603, "message": "It broke."})),
        (Exchange(scripts=[script_with(reviews=[False, False])]), {"stopReason": "max_turn_requests"}),
        (Exchange(was_cancelled=True, must_be_cancelled=True), {"stopReason": "end_turn"}),
    ],
)
def test_an_answer_needs_a_cause(exchange, answer):
    future = Future()
    (future.set_exception if isinstance(answer, Refused) else future.set_result)(answer)
    replace(exchange, prompts=[("ask-0-1", future)]).endings(findings := Findings())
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


@pytest.mark.parametrize(
    ("replayed", "unsent", "shows_unsent", "holds"),
    [
        ("6", "5", False, True),
        ("65", "5", True, True),
        ("65", "", False, True),
        ("6", "", False, False),
        ("6", "5", True, False),
        ("65", "5", False, False),
    ],
)
def test_an_unsent_message_is_kept_once_and_a_command_may_get_ahead_of_it(replayed, unsent, shows_unsent, holds):
    transcript = Transcript("session", findings := Findings())

    def replay(serials, unsent, shows_unsent):
        for serial in serials:
            transcript.now.take({"sessionUpdate": "user_message_chunk", "content": text(f"ask-1-{serial}")})
        transcript.end_replay([f"ask-1-{serial}" for serial in unsent], shows_unsent=shows_unsent)

    replay("5", "5", shows_unsent=True)
    transcript.end_exchange(transcript.take_view(), ["ask-1-6"], killed=False)
    replay(replayed, unsent, shows_unsent)
    assert set(findings.failures) == (set() if holds else {Check.REPLAY})


@pytest.mark.parametrize(("opening", "holds"), [({"locations": []}, True), ({}, False)])
def test_only_a_subagents_card_may_move_in_the_replay(opening, holds):
    transcript = Transcript("session", findings := Findings())
    for update in (ONE, card("pending", **opening), card(sessionUpdate="tool_call_update")):
        transcript.now.take(update)
    transcript.end_exchange(transcript.take_view(), [], killed=False)
    for update in (card(), ONE):
        transcript.now.take(update)
    transcript.end_replay()
    assert set(findings.failures) == (set() if holds else {Check.REPLAY})


def test_a_restore_that_only_claims_to_have_worked_is_found(tmp_path):
    work = UsersWork(tmp_path, 0, [], findings := Findings())
    work.set_aside["a.md"] = b"Mine."
    for failed in (set(), {Check.WORK}):
        work.after_restore("a.md", "- Restored `a.md`")
        assert set(findings.failures) == failed


@pytest.mark.parametrize("piece", [PASSWORD[:15], TOKEN[-15:]])
def test_a_secret_that_is_cut_short_is_still_a_leak(piece):
    Model(provider := FakeProvider(), findings := Findings())
    provider.side(Request("chat", "", {}, json.dumps({"messages": [{"role": "user", "content": piece}]}).encode()))
    assert set(findings.failures) == {Check.SECRETS}


def test_one_round_has_the_same_prompts_as_in_the_whole_run():
    assert Options(only_round=4).played == {4: Options().played[4]} == {4: range(3000, 4000)}
