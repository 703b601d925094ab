import json
from types import SimpleNamespace

import anyio
import pytest

from acp_agent import Aside, MessageEnd
from acp_agent.gates.chain import asks_a_question, finalization_gates
from acp_agent.gates.settings import GateSettings
from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Context, Hooks
from acp_agent.loop.messages import Note, ToolResult
from acp_agent.loop.outcomes import Success
from acp_agent.loop.proposals import Allow, Deny
from acp_agent.verification import Verification
from tests.support.fake_tools import ROOTS, Workbench, bash, edit, read, tags, todos
from tests.support.scripted import Say, ScriptedModel, allow_all, call, play


def verdict(word):
    return json.dumps({"verdict": word, "reason": "Because.", "remaining": ["the docs"]})


def findings(*severities):
    items = [{"severity": level, "place": "a.py:1", "harm": f"{level} harm", "fix": "mend"} for level in severities]
    return json.dumps({"findings": items})


class Judge:
    """Answers by role. A list is used up answer by answer, and its last one stays."""

    def __init__(self, **answers):
        self.answers = {"critic": verdict("COMPLETE"), "goal": verdict("MET"), "find": findings()} | answers
        self.answers.setdefault("verify", self.answers["find"])
        self.asked = []

    def texts(self, role):
        return [text for asked, text in self.asked if asked == role]

    async def __call__(self, system, text):
        marks = {"critic": "INCOMPLETE", "goal": "UNMET", "verify": "another reviewer", "find": ""}
        role = next(role for role, mark in marks.items() if mark in (text if role == "verify" else system))
        self.asked.append((role, text))
        answer = self.answers[role]
        if isinstance(answer, list):
            answer = answer[min(len(self.texts(role)), len(answer)) - 1]
        if isinstance(answer, Exception):
            raise answer
        return await anyio.sleep_forever() if answer is None else answer


async def gated(
    *steps, judge=None, review="off", goal=None, first=(), max_turns=100, permit=allow_all, context=None, **settings
):
    bench = Workbench(settings.get("check_commands", ()))
    work = SimpleNamespace(roots=ROOTS, changes_for_review=bench.changes)
    goals = SimpleNamespace(goal=goal, set_goal=lambda goal: setattr(goals, "goal", goal))
    options = {"max_turns": max_turns, "code_review": review, "critic": judge, "goal_judge": judge}
    gates = finalization_gates(GateSettings(**settings), work, Verification(), goals, **options)
    return await play(ScriptedModel(*steps), *first, *gates, tools=bench.tools, permit=permit, context=context)


def notices(played):
    return [notice.text for notice in played.of(Notice)]


def unhappy():
    judge = Judge(critic=verdict("INCOMPLETE"), goal=verdict("UNMET"), find=findings("high"))
    return {"judge": judge, "review": "blocking", "goal": "It works"}


UNFINISHED = (todos(a="pending"), edit())


class TestFinalization:
    async def test_one_gate_speaks_at_each_stop_in_order_up_to_its_bound(self):
        class Caller(Hooks):
            def __init__(self):
                self.notes = [Note("caller", "More.")]

            async def get_followup_messages(self, run):
                return [self.notes.pop()] if self.notes else ()

        played = await gated(*UNFINISHED, first=[Caller()], **unhappy())
        expected = ["caller", "verify", "critic"] + ["code-review"] * 3 + ["goal"] * 12 + ["todos"] * 3
        assert tags(played) == expected and played.run.turns == 3 + len(expected)
        assert played.outcome == Success() and all(note.summary for note in played.notes[1:])
        (shown,) = (each.message.text for each in played.of(MessageEnd) if isinstance(each.message, Aside))
        assert "high harm" in shown and "still not met" in notices(played)[0]

    async def test_a_later_judge_waits_for_the_next_stop(self):
        judge = Judge()
        await gated(edit(), "Done.", bash("pytest"), judge=judge)
        assert ["pytest" in text for text in judge.texts("critic")] == [True]

    async def test_without_a_judge_only_the_free_gates_speak(self):
        played = await gated(*UNFINISHED, review="blocking")
        assert tags(played) == ["verify", "todos", "todos", "todos"] and not notices(played)

    @pytest.mark.parametrize("ending", [Say("Cut", stop="length"), Say("No.", stop="refusal")])
    async def test_none_speaks_after_a_halt(self, ending):
        assert not tags(await gated(*UNFINISHED, ending, **unhappy()))

    async def test_none_speaks_at_the_turn_limit(self):
        assert tags(await gated(*UNFINISHED, max_turns=4, **unhappy())) == ["verify"]

    async def test_none_speaks_after_a_terminating_result(self):
        class Terminate(Hooks):
            async def after_tool_call(self, run, message):
                return ToolResult((), terminate=True) if message.name == "read" else None

        assert not tags(await gated(*UNFINISHED, read("a"), first=[Terminate()], **unhappy()))

    @pytest.mark.parametrize("by_user", [True, False])
    async def test_a_rejection_silences_them_but_a_denial_does_not(self, by_user):
        async def permit(call, proposal):
            return Deny("No.", by_user=by_user) if proposal.command else Allow()

        assert bool(tags(await gated(edit(), bash("pytest"), read("a"), permit=permit))) != by_user

    @pytest.mark.parametrize(
        ("answer", "why"), [(RuntimeError("no such model"), "no such model"), (None, "within"), ("Hmm, no.", "unclear")]
    )
    async def test_every_judge_fails_open_and_the_next_gate_is_asked(self, answer, why):
        options = unhappy() | {"judge": Judge(critic=answer, goal=answer, find=answer)}
        played = await gated(
            *UNFINISHED, verifier_nudges=0, todo_nudges=1, judge_seconds=0.01, review_seconds=0.01, **options
        )
        assert tags(played) == ["todos"] and played.outcome == Success()
        assert {text.partition(" was skipped")[0] for text in notices(played) if why in text} == {
            "The critic",
            "The code review",
            "The goal check",
        }


class TestVerifier:
    BACKGROUND = call("bash", command="pytest", background=True)

    @pytest.mark.parametrize(
        ("steps", "says"),
        [
            ([edit()], "no build or test"),
            ([bash("pytest"), edit()], "no build or test"),
            ([edit(), bash("git checkout a")], "no build or test"),
            ([edit(), bash("pytest"), bash("mypy .", 1)], "failed: `mypy .`"),
            ([edit(), bash("pytest", "timeout")], "failed"),
            ([edit(), bash("pytest", 1), bash("pytest | tail")], "failed"),
            ([edit(), bash("pytest | tail")], "proves nothing"),
            ([edit(), BACKGROUND], "proves nothing"),
            ([edit(), BACKGROUND, edit(text="2"), call("job", id=1, exits=0)], "no build or test"),
        ],
    )
    async def test_it_speaks_once(self, steps, says):
        assert [says in note.text for note in (await gated(*steps)).notes] == [True]

    @pytest.mark.parametrize(
        "steps",
        [
            [bash("pytest", 1)],
            [edit("README.md")],
            [edit(), bash("pytest", 1), bash("pytest"), bash("ls x", 2), edit("README.md")],
            [edit(), bash("./prove-it all")],
            [edit(), BACKGROUND, call("job", id=1, exits=0)],
        ],
    )
    async def test_it_is_silent(self, steps):
        assert not tags(await gated(*steps, check_commands=["./prove-it"]))

    FAILS = bash("pytest", 3)  # it prints test_login and ConnectionError

    @pytest.mark.parametrize(
        ("steps", "is_sent_back"),
        [
            ([edit(), FAILS, "test_login fails, since it needs a server."], False),
            ([edit(), FAILS, FAILS, "One test ends in a ConnectionError."], False),
            ([edit(), FAILS, "I ran pytest on the server. All is well."], True),
            ([edit(text="def test_login(): ..."), FAILS, "I added test_login."], True),
            ([edit(), FAILS, edit(text="2"), FAILS, "I fixed test_login."], True),
            ([edit(), FAILS, edit(text="2"), bash("ruff check"), "I fixed test_login."], True),
            ([edit(), FAILS, bash("mypy .", 1), "test_login fails, since it needs a server."], True),
        ],
    )
    async def test_an_answer_that_cites_each_failure_is_not_sent_back(self, steps, is_sent_back):
        assert tags(await gated(*steps)) == ["verify"] * is_sent_back


class TestTieredVerification:
    EDITS = tuple(edit(text=str(number)) for number in range(30))

    @pytest.mark.parametrize(
        ("mode", "edits", "asked"), [("off", 9, 0), ("advisory", 2, 0), ("advisory", 5, 1), ("blocking", 30, 5)]
    )
    async def test_three_unchecked_edits_ask_for_a_fast_check(self, mode, edits, asked):
        assert len(tags(await gated(*self.EDITS[:edits], bash("pytest"), tiered_verification=mode))) == asked

    async def test_a_check_starts_the_count_again(self):
        steps = [*self.EDITS[:2], bash("mypy .", 1), *self.EDITS[2:4], bash("mypy . && pytest")]
        assert not tags(await gated(*steps, tiered_verification="advisory"))

    @pytest.mark.parametrize(("mode", "asked"), [("off", 0), ("advisory", 1), ("blocking", 3)])
    async def test_fast_checks_alone_ask_for_the_suite(self, mode, asked):
        played = await gated(edit(), bash("pytest"), edit(text="2"), bash("ruff check"), tiered_verification=mode)
        assert ["whole test suite" in note.text for note in played.notes] == [True] * asked


class TestCritic:
    async def test_it_is_not_asked_about_mere_talk(self):
        judge = Judge()
        await gated("Hello.", judge=judge, review="blocking")
        assert not judge.asked

    async def test_it_sees_the_request_and_the_end_of_a_long_run(self):
        judge = Judge(critic=verdict("INCOMPLETE"))
        played = await gated(
            *[read(f"file-{n}") for n in range(80)], "All set.", judge=judge, transcript_characters=1000
        )
        (text,) = judge.texts("critic")
        assert "Do it." in text and "file-79" in text and "All set." in text and "left out" in text
        assert "file-0" not in text and len(text) < 1100 and "- the docs" in played.notes[0].text


class TestBlockingReview:
    async def review(self, judge, *steps, mode="blocking"):
        return await gated(edit(), bash("pytest"), "Done.", *steps, judge=judge, review=mode)

    @pytest.mark.parametrize("mode", ["off", "advisory"])
    async def test_no_other_mode_holds_the_run(self, mode):
        judge = Judge(find=findings("critical"))
        assert not tags(await self.review(judge, mode=mode)) and not judge.texts("find")

    async def test_serious_findings_go_back_and_the_rest_are_shown_once(self):
        judge = Judge(find=[findings("low", "critical"), findings("low")])
        played = await self.review(judge, edit(text="mended"), bash("pytest"))
        (note,) = played.notes
        (shown,) = (each.message.text for each in played.of(MessageEnd) if isinstance(each.message, Aside))
        assert "critical harm" in note.text and "low harm" not in note.text
        assert "low harm" in shown and "critical" not in shown and "+mended" in judge.texts("find")[1]

    async def test_the_reviewer_hears_a_justification(self):
        judge = Judge(find=findings("high"), verify=[findings("high"), findings()])
        played = await self.review(judge, "The caller checks that.")
        assert tags(played) == ["code-review"] and "The caller checks that." in judge.texts("verify")[1]

    async def test_changes_that_passed_are_not_reviewed_again(self):
        judge = Judge()
        played = await gated(*UNFINISHED, judge=judge, review="blocking")
        assert tags(played).count("todos") == 3 and len(judge.texts("find")) == 1


class TestGoal:
    async def test_it_is_judged_at_every_stop_until_met(self):
        judge = Judge(goal=[verdict("UNMET"), verdict("UNMET"), verdict("MET")])
        played = await gated(todos(a="pending"), judge=judge, goal="It works")
        assert tags(played) == ["goal"] * 2 + ["todos"] * 3 and len(judge.texts("goal")) == 3
        assert notices(played) == ["Goal met: It works"]


class TestTodos:
    async def test_only_open_items_are_named(self):
        played = await gated(todos(port="completed", test="in_progress"), "Done.", todos(port="completed"))
        assert [("- test" in note.text, "- port" in note.text) for note in played.notes] == [(True, False)]

    async def test_items_of_an_earlier_run_count_only_once_touched(self):
        context = Context("system", [], Workbench().tools)
        await gated(todos(old="pending"), context=context)
        assert not tags(await gated(read("a"), context=context))
        assert not tags(await gated(todos(old="pending", new="completed"), context=context))
        assert len(tags(await gated(todos(old="in_progress"), context=context))) == 3

    async def test_a_question_to_the_user_is_not_nudged(self):
        assert not tags(await gated(todos(a="pending"), "Which database?"))

    def test_what_counts_as_a_question(self):
        questions = ["**Go on?**", "Tabs or spaces? Tell me.", "Which one?\n\n1. This\n\n2. That", "続けますか？"]
        statements = ["Why? A typo.\n\nIt is fixed.", "Use `a ? b : c` there.", "See /x?y=1", "```\nok?\n```", ""]
        assert [text for text in questions + statements if asks_a_question(text)] == questions
