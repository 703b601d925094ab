from pathlib import Path

import pytest

from acp_agent.changes.record import LeftAlone, UndoReport
from acp_agent.gates.chain import Finalization
from acp_agent.guards.chain import guards
from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.events import ToolEnd, ToolProposed
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import ToolResult, UserMessage
from acp_agent.loop.outcomes import Success, ToolLoopLimit
from acp_agent.loop.proposals import Allow, Defer, Deny, FileChange
from tests.support.fake_tools import ROOTS, Workbench, bash, edit, read, statuses, tags, todos
from tests.support.scripted import Say, ScriptedModel, call, play


async def guarded(*steps, bench=None, undoer=None, max_turns=100, also=(), permit=None, **settings):
    lineup = guards(GuardSettings(**settings), roots=ROOTS, max_turns=max_turns, undoer=undoer)
    options = {"permit": permit} if permit else {}
    return await play(ScriptedModel(*steps), *lineup, *also, tools=(bench or Workbench()).tools, **options)


def batch(*steps):
    return Say(calls=[step.calls[0] for step in steps])


def reads(count, prefix=""):
    return [read(f"{prefix}{number}") for number in range(count)]


def failing(count, start=0):
    return [bash(f"probe {number}", 1) for number in range(start, start + count)]


class TestRepeats:
    async def test_the_third_is_suppressed_with_a_rethink_and_a_fourth_ends_the_run(self):
        played = await guarded(*[read("a")] * 9)
        assert statuses(played) == ["ok", "ok", "blocked", "blocked"]
        assert "assumption" in played.results[2].text
        assert isinstance(played.outcome, ToolLoopLimit) and "`read`" in played.outcome.reason

    async def test_key_order_and_other_names_hide_no_repeat(self):
        played = await guarded(call("read", path="a", n=1), call("read", n=1, path="a"), call("Read", path="a", n=1))
        assert statuses(played)[-1] == "blocked"

    @pytest.mark.parametrize(("between", "status"), [(3, "blocked"), (4, "ok")])
    async def test_the_window_holds_six_calls(self, between, status):
        played = await guarded(read("a"), read("a"), *reads(between), read("a"))
        assert statuses(played)[-1] == status

    async def test_a_turn_that_also_does_something_new_goes_on(self):
        played = await guarded(read("a"), read("a"), batch(read("a"), read("b")), batch(read("c"), read("a")))
        assert statuses(played)[2:] == ["blocked", "ok", "ok", "blocked"] and played.outcome == Success()
        assert not any("assumption" in result.text for result in played.results)

    async def test_a_model_that_recovered_gets_another_rethink(self):
        played = await guarded(*[read("a")] * 3, *reads(6), *[read("b")] * 3)
        assert played.outcome == Success() and "assumption" in played.results[-1].text

    @pytest.mark.parametrize(
        "change",
        [lambda n: edit(text=str(n)), lambda n: bash(f"sed -i s/a/{n}/ a.py"), lambda n: bash(f"pip install a{n}")],
    )
    async def test_a_change_makes_a_call_new_and_a_red_test_ordinary(self, change):
        played = await guarded(*[step for number in range(10) for step in (bash("pytest", 1), change(number))])
        assert statuses(played) == ["error", "ok"] * 10 and not played.notes

    @pytest.mark.parametrize(
        "steps", [[edit()] * 9, [bash("echo x >> log")] * 9, [bash("touch a"), bash("touch b")] * 9]
    )
    async def test_making_the_same_change_again_is_no_progress(self, steps):
        assert isinstance((await guarded(*steps)).outcome, ToolLoopLimit)

    @pytest.mark.parametrize("exits", [None, 1])
    async def test_polling_a_job_is_neither_repeat_nor_failure(self, exits):
        played = await guarded(*[call("job", id=1, exits=exits)] * 10)
        assert "blocked" not in statuses(played) and played.outcome == Success() and not played.notes

    async def test_the_user_may_ask_for_the_same_call_again(self):
        class Steer(Hooks):
            async def get_steering_messages(self, run):
                return [UserMessage.of("Again.")] if len(run.added) == 5 else ()

        assert statuses(await guarded(*[read("a")] * 3, also=[Steer()])) == ["ok"] * 3


class TestFailures:
    async def test_the_same_call_is_warned_at_two_and_blocks_its_tool_at_five(self):
        played = await guarded(*[read("missing")] * 5, edit(), read("fine"), repeats=False, recovery_notes=0)
        assert [note.summary for note in played.notes] == [
            "The same `read` call failed 2 times.",
            "`read` failed 3 times in a row.",
            "`read` is blocked for the rest of this run: the same call failed 5 times.",
        ]
        assert statuses(played)[-2:] == ["ok", "blocked"]

    async def test_calling_a_blocked_tool_leads_to_the_halt(self):
        played = await guarded(*[bash("x", 1)] * 5, *failing(9), repeats=False)
        assert isinstance(played.outcome, ToolLoopLimit) and statuses(played).count("blocked") < 9

    @pytest.mark.parametrize("steps", [reads(12, "missing"), [call("read")] * 12, [call("nothing")] * 12])
    async def test_eight_failures_running_halt(self, steps):
        played = await guarded(*steps)
        assert isinstance(played.outcome, ToolLoopLimit) and len(played.results) == 8

    @pytest.mark.parametrize("relief", [read("fine"), edit()])
    async def test_a_success_or_a_change_starts_the_count_again(self, relief):
        assert (await guarded(*reads(7, "missing"), relief, *reads(7, "missing-too"))).outcome == Success()

    async def test_a_batch_is_judged_as_a_whole(self):
        played = await guarded(batch(*reads(8, "missing"), read("fine")))
        assert played.outcome == Success() and not played.notes

    async def test_different_commands_that_exit_non_zero_never_halt_but_timeouts_do(self):
        assert (await guarded(*failing(30))).outcome == Success()
        assert isinstance((await guarded(*[bash(f"hang {n}", "timeout") for n in range(8)])).outcome, ToolLoopLimit)

    async def test_rejections_are_counted_apart(self):
        async def reject(call, proposal):
            return Deny("No.", by_user=True)

        played = await guarded(*reads(10), permit=reject)
        assert played.outcome == Success() and tags(played) == ["rejections"]

    async def test_advice_costs_no_request_of_its_own(self):
        class Terminate(Hooks):
            async def after_tool_call(self, run, message):
                return ToolResult(message.result.content, "error", terminate=True)

        played = await guarded(batch(*reads(3, "missing")), also=[Terminate()])
        assert not played.notes and played.run.turns == 1


class TestRecovery:
    async def test_three_failures_are_listed(self):
        played = await guarded(read("missing"), bash("make x", 2), call("nothing", a=1))
        assert tags(played) == ["recovery"]
        assert all(
            part in played.notes[0].text for part in ("no missing", "make x", "exit 2", "nothing", "common cause")
        )

    async def test_a_timeout_scores_two(self):
        assert tags(await guarded(bash("hang", "timeout"), read("missing"))) == ["recovery"]

    async def test_a_success_ends_the_streak(self):
        assert not tags(await guarded(*failing(2), edit(), *failing(2, start=2)))

    @pytest.mark.parametrize(("failures", "notes"), [(5, 1), (6, 2), (30, 5)])
    async def test_it_comes_every_third_point_up_to_its_bound(self, failures, notes):
        assert tags(await guarded(*failing(failures))).count("recovery") == notes


class Snapshots:
    def __init__(self, bench):
        self.bench = bench

    async def mark(self):
        return dict(self.bench.files)

    async def changes_to(self, mark):
        return [FileChange(path, text, mark.get(path)) for path, text in self.bench.files.items()]

    async def restore(self, mark):
        report = UndoReport(restored=[Path(path) for path in self.bench.files])
        self.bench.files = dict(mark)
        return report


class TestSafeState:
    GREEN_THEN_BROKEN = (edit(text="green"), bash("pytest"), edit(text="broken"), *failing(6))

    async def abort(self, *steps, mode="auto", snapshots=Snapshots, **options):
        bench = Workbench()
        played = await guarded(
            *steps, bench=bench, undoer=lambda: snapshots(bench), safe_state=mode, failures=False, **options
        )
        return played, bench.files.get("/project/a.py")

    @pytest.mark.parametrize(
        ("mode", "second", "text"),
        [("off", "recovery", "broken"), ("advisory", "safe-state", "broken"), ("auto", "safe-state", "green")],
    )
    async def test_at_score_six_it_replaces_the_checkpoint(self, mode, second, text):
        played, left = await self.abort(*self.GREEN_THEN_BROKEN, mode=mode)
        assert tags(played) == ["recovery", second] and left == text
        assert ("taken back" in played.notes[1].text) == (mode == "auto")

    @pytest.mark.parametrize("steps", [[edit()], [edit(), bash("pytest")], [bash("pytest | tail"), edit()]])
    async def test_it_needs_a_green_check_and_edits_after_it(self, steps):
        played, _ = await self.abort(*steps, *failing(6))
        assert "safe-state" not in tags(played)

    async def test_it_happens_at_most_twice(self):
        played, left = await self.abort(*self.GREEN_THEN_BROKEN * 3)
        assert tags(played).count("safe-state") == 2 and left == "broken"

    @pytest.mark.parametrize(
        ("decision", "ending"),
        [
            (Deny("No.", by_user=True, ends_run=True), "rejected"),
            (Deny("Read-only."), "finished"),
            (Defer(), "finished"),
            (Allow(changes=()), "finished"),
        ],
    )
    async def test_the_restore_needs_the_permission_of_an_edit(self, decision, ending):
        async def permit(call, proposal):
            restores = proposal.changes == (FileChange("/project/a.py", "broken", "green"),)
            return decision if restores and (call.name, proposal.kind) == ("edit", "edit") else Allow()

        played, left = await self.abort(*self.GREEN_THEN_BROKEN, permit=permit)
        assert left == "broken" and played.outcome == Success(ending)
        assert len(played.of(ToolProposed)) == len(played.of(ToolEnd))

    @pytest.mark.parametrize("by_user", [True, False])
    async def test_a_rejected_restore_silences_the_gates_of_a_run_that_goes_on(self, by_user):
        asked = []

        class Gate:
            async def object_to_stop(self, run):
                asked.append(run)

        async def permit(call, proposal):
            return Deny("No.", by_user=by_user) if proposal.title.startswith("Restore") else Allow()

        played, _ = await self.abort(*self.GREEN_THEN_BROKEN, permit=permit, also=[Finalization([Gate()], 100)])
        assert played.outcome == Success() and bool(asked) != by_user

    @pytest.mark.parametrize(
        ("changed", "says"),
        [
            (["a.py"], "when it passed: /project/a.py. These are not: /project/b.py."),
            (["a.py", "b.py"], "when it passed: /project/a.py. These are not: /project/b.py."),
            ([], "still in the files"),
        ],
    )
    async def test_a_file_left_alone_is_not_called_restored(self, changed, says):
        paths = [Path("/project", name) for name in changed]

        class Partly(Snapshots):
            async def restore(self, mark):
                return UndoReport(restored=paths, left_alone=[LeftAlone(Path("/project/b.py"), "you have changed it")])

        steps = (*self.GREEN_THEN_BROKEN[:3], edit("b.py"), *failing(6))
        played, _ = await self.abort(*steps, snapshots=Partly)
        assert says in played.notes[-1].text
        shown = played.of(ToolEnd)[-1].message.result.changes
        assert [Path(change.path) for change in shown] == paths

    @pytest.mark.parametrize("method", ["mark", "changes_to", "restore"])
    async def test_a_broken_checkpoint_leaves_the_advice(self, method):
        async def fail(*_):
            raise OSError("disk full")

        broken = type("Broken", (Snapshots,), {method: fail})
        played, _ = await self.abort(*self.GREEN_THEN_BROKEN, snapshots=broken)
        assert played.outcome == Success() and "still in the files" in played.notes[-1].text


class TestProgress:
    async def test_it_is_off_by_default(self):
        assert not tags(await guarded(*reads(19), max_turns=20))

    async def test_a_stall_is_named_at_most_twice(self):
        assert tags(await guarded(*reads(20), progress_monitor=True, stall_turns=3)) == ["progress"] * 2

    @pytest.mark.parametrize(
        ("first", "again"),
        [
            (edit(), edit(text="2")),
            (bash("echo 1 > f"), bash("echo 2 > f")),
            (bash("pytest"), bash("pytest")),
            (todos(a="completed"), todos(a="completed")),
        ],
    )
    async def test_each_milestone_is_progress_once(self, first, again):
        steps = [*reads(2), first, *reads(2, "b")]
        assert not tags(await guarded(*steps, progress_monitor=True, stall_turns=3))
        assert tags(await guarded(*steps, again, progress_monitor=True, stall_turns=3)) == ["progress"]

    async def test_the_budget_is_told_at_60_and_85_percent(self):
        played = await guarded(*reads(19), max_turns=20, progress_monitor=True, stall_turns=50)
        assert [note.summary for note in played.notes] == ["12 of 20 turns are used.", "17 of 20 turns are used."]
