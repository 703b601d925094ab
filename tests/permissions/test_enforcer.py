import os
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock

import anyio
import pytest

from acp_agent.changes.record import Coverage
from acp_agent.commands import analyze
from acp_agent.loop.hooks import Context, Run
from acp_agent.loop.messages import Note, ToolCall
from acp_agent.loop.outcomes import Success
from acp_agent.loop.proposals import Access, Allow, Defer, FileChange, Proposal
from acp_agent.loop.tools import Tool
from acp_agent.permissions.enforcer import PermissionEnforcer
from acp_agent.tools.editing import edit_tool
from acp_agent.workspace.files.files import Files
from tests.permissions.project import bash, other
from tests.support.scripted import Say, ScriptedModel, play

OLD = "".join(f"line {number}\n" for number in range(30))
NEW = OLD.replace("line 1\n", "first\n").replace("line 15\n", "second\n").replace("line 28\n", "third\n")


class User:
    """Gives the answers in order. An answer may be a function, which is called while the request is open."""

    def __init__(self, project, *answers, has_sandbox=False, **settings):
        self.answers, self.requests, self.mode, self.is_busy = list(answers), [], "ask", False
        self.roots, self.covered = project.roots, Coverage({}, [], [])
        self.hints, self.probes, self.has_sandbox = [], 0, has_sandbox
        self.approver, self.can_ask, self.may_have_sandbox = self.answer, True, True
        self.masking = SimpleNamespace(before_reading=AsyncMock(), masked=lambda proposal: proposal)
        self.environment = SimpleNamespace(get=AsyncMock(return_value=os.environ))
        self.enforcer = PermissionEnforcer(project.policy(**settings), self, self)

    async def coverage(self, starts_now):
        return self.covered

    async def refresh_mode(self):
        pass

    async def sandbox_ready(self):
        self.probes += 1
        return self.has_sandbox

    def show(self, notice):
        self.hints.append(len(self.requests))

    async def answer(self, request):
        assert not self.is_busy
        self.is_busy = True
        self.requests.append(request)
        try:
            await anyio.lowlevel.checkpoint()
            answer = self.answers.pop(0)
            return await answer() if callable(answer) else answer
        finally:
            self.is_busy = False

    async def decide(self, call, permit=None):
        return await (permit or self.enforcer.for_run())(ToolCall(call[0], {}), call[1])

    async def switch_to_read_only_and_allow(self):
        self.mode = "read-only"
        return "allow"


async def play_batch(user):
    async def answer(arguments):
        return "done"

    model = ScriptedModel(Say(calls=[("lookup", {})] * 3))
    tool = Tool.from_function("lookup", "", {"type": "object"}, answer)
    return await play(model, tools=[tool], permit=user.enforcer.for_run())


async def test_allow_holds_once_and_always_holds_after_a_restart(project):
    user = User(project, "allow", "always")
    assert [await user.decide(bash("mkdir -p out && pytest")) for _ in range(3)] == [Allow()] * 3
    assert [request.always for request in user.requests] == ['Always allow "mkdir …" and "pytest …"'] * 2
    assert await User(project).decide(bash("pytest")) == Allow()


async def test_a_long_command_gets_a_short_label(project):
    user = User(project, "allow")
    await user.decide(bash("rm " + "long-name " * 20))
    assert user.requests[0].always == "Always allow this exact command"


async def test_always_stores_nothing_where_it_was_not_offered(project):
    user = User(project, "always")
    assert await user.decide(project.edit(".env")) == Allow()
    assert (user.requests[0].always, user.requests[0].why) == (None, ".env may hold secrets")
    assert project.grants.all() == []


async def test_a_grant_that_cannot_be_saved_still_allows_the_call_and_the_user_is_told(project):
    (project.base / "data/grants").write_text("")
    user, shown = User(project, "always"), []
    user.show = shown.append
    assert await user.decide(bash("pytest")) == Allow()
    assert ["Could not save" in notice.text for notice in shown] == [True]


@pytest.mark.parametrize("answer", ["reject", "review_hunks", "yes", "", None])
async def test_anything_but_a_clear_yes_is_a_rejection(project, answer):
    user = User(project, answer, "allow")
    decision = await user.decide(bash("pytest"))
    assert decision.by_user and decision.ends_run and "another way" in decision.reason
    assert await user.decide(bash("pytest")) == Allow()


async def test_a_denial_by_policy_asks_nobody_and_carries_on(project):
    decision = await User(project, deny=["bash(rm)"]).decide(bash("rm a.txt"))
    assert not decision.by_user and not decision.ends_run and "bash(rm)" in decision.reason


async def test_a_deferred_answer_defers(project):
    assert await User(project, "defer").decide(bash("pytest")) == Defer()


async def test_read_only_switched_on_while_the_request_is_open_wins(project):
    user = User(project)
    user.answers = [user.switch_to_read_only_and_allow]
    assert "read-only" in (await user.decide(project.edit("a.txt"))).reason


async def test_parallel_calls_ask_one_at_a_time_and_always_covers_those_waiting(project):
    user = User(project, "allow", "always")
    played = await play_batch(user)
    assert [result.status for result in played.results] == ["ok"] * 3 and len(user.requests) == 2


async def test_after_a_rejection_the_rest_of_the_batch_does_not_ask_but_the_next_run_does(project):
    user = User(project, "reject", "always")
    played = await play_batch(user)
    assert played.outcome == Success("rejected") and len(user.requests) == 1
    assert [result.status for result in played.results] == ["rejected"] * 3
    assert [result.status for result in (await play_batch(user)).results] == ["ok"] * 3


async def test_a_setting_lets_the_run_carry_on_after_a_rejection(project):
    played = await play_batch(User(project, "reject", "allow", "allow", continue_after_rejection=True))
    assert sorted(result.status for result in played.results) == ["ok", "ok", "rejected"]
    assert played.outcome == Success()


async def test_an_open_request_holds_up_no_allowed_call_and_can_be_cancelled(project):
    opened = anyio.Event()

    async def never():
        opened.set()
        await anyio.sleep_forever()

    user = User(project, never, "allow")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(user.decide, other("lookup"))
        await opened.wait()
        assert await user.decide(project.read("a.txt")) == Allow()
        tasks.cancel_scope.cancel()
    assert await user.decide(other("lookup")) == Allow()


async def test_a_subagent_is_restricted_and_its_rejection_does_not_silence_the_parent(project):
    user = User(project, "reject", "allow")
    parent, subagent = user.enforcer.for_run(), user.enforcer.for_run("no-edits")
    assert not (await user.decide(project.edit("a.txt"), subagent)).by_user
    assert (await user.decide(bash("pytest"), subagent)).by_user
    assert await user.decide(project.edit("a.txt"), parent) == Allow()


async def test_each_hunk_is_shown_alone_and_the_accepted_ones_are_returned(project):
    user = User(project, "review_hunks", "allow", "reject", "allow", "reject", "reject", "reject")
    decision = await user.decide(project.edit("a.txt", "b.txt", old=OLD, new=NEW))
    assert decision == Allow((FileChange(str(project.dir / "a.txt"), OLD, NEW.replace("second", "line 15")),))
    second = user.requests[2]
    assert second.proposal.title.startswith("Hunk 2 of 6") and not second.offer_hunks and not second.always
    assert [change.new for change in second.proposal.changes] == [OLD.replace("line 15", "second")]


async def test_the_ends_of_a_review(project):
    edit = project.edit("a.txt", old=OLD, new=NEW)
    assert await User(project, "review_hunks", "allow", "allow", "allow").decide(edit) == Allow()
    assert (await User(project, "review_hunks", "reject", "reject", "reject").decide(edit)).ends_run
    assert await User(project, "review_hunks", "allow", "defer").decide(edit) == Defer()
    user = User(project, "review_hunks")
    user.answers.append(user.switch_to_read_only_and_allow)
    assert "read-only" in (await user.decide(edit)).reason


async def test_review_is_not_offered_for_one_hunk_or_for_a_move(project):
    tool, one_hunk = project.edit("a.txt")
    halves = (FileChange(str(project.dir / "a.txt"), OLD, None), FileChange(str(project.dir / "c.txt"), None, OLD))
    user = User(project, "allow", "allow")
    await user.decide((tool, one_hunk))
    await user.decide((tool, replace(one_hunk, changes=halves)))
    assert [request.offer_hunks for request in user.requests] == [False, False]


async def test_the_edit_tool_applies_the_accepted_hunks_and_reports_the_rest(project):
    (project.dir / "a.txt").write_text(OLD)
    user = User(project, "review_hunks", "allow", "reject", "allow")
    model = ScriptedModel(Say(calls=[("edit", {"path": "a.txt", "old_text": OLD, "new_text": NEW})]))
    played = await play(model, tools=[edit_tool(Files(project.roots, None, None))], permit=user.enforcer.for_run())
    assert (project.dir / "a.txt").read_text() == NEW.replace("second", "line 15")
    assert "rejected" in played.results[0].text and "+second" in played.results[0].text


@pytest.mark.parametrize("has_sandbox", [True, False])
async def test_auto_runs_nothing_unasked_without_the_sandbox(project, has_sandbox):
    user = User(project, "allow", has_sandbox=has_sandbox)
    user.mode = "auto"
    assert await user.decide(bash("python -c pass")) == Allow(sandbox="project" if has_sandbox else None)
    assert len(user.requests) == (not has_sandbox)


async def test_the_sandbox_is_not_started_where_nothing_would_run_in_it(project):
    user = User(project, "allow", has_sandbox=True)
    await user.decide(bash("pytest"))
    await user.decide(bash("ls"), user.enforcer.for_run("read-only"))
    assert "sandbox" not in await user.enforcer.describe() and user.probes == 0


async def test_an_approved_command_stays_in_the_sandbox_though_the_mode_changed_meanwhile(project):
    async def widen_and_allow():
        user.mode = "full-access"
        return "allow"

    user = User(project, widen_and_allow, has_sandbox=True)
    user.mode = "auto"
    assert await user.decide(bash("git commit -m x")) == Allow(sandbox="git-outside")


async def test_a_no_to_a_host_ends_nothing_and_always_is_stored(project):
    user = User(project, "reject", "always", has_sandbox=True, deny=["web_fetch(b.example)"])
    user.mode, permit = "auto", user.enforcer.for_run()
    connect = "bash", Proposal("Connect", "fetch", access=Access(hosts=("a.example",)))
    assert not (await user.decide(connect, permit)).ends_run and not user.enforcer.allows_host("a.example")
    assert await user.decide(connect, permit) == Allow() and user.enforcer.allows_host("a.example")
    assert user.enforcer.denies_host("b.example") and not user.enforcer.denies_host("c.example")


@pytest.mark.parametrize("may_have_sandbox", [True, False])
async def test_auto_is_suggested_once_after_the_third_question_about_a_command(project, may_have_sandbox):
    user = User(project, *["allow"] * 6)
    user.may_have_sandbox = may_have_sandbox
    for call in (project.edit("a.txt"), *[bash("pytest")] * 5):
        await user.decide(call)
    assert user.hints == ([4] if may_have_sandbox else [])


async def test_a_denial_for_want_of_anyone_to_ask_says_what_is_still_allowed(project):
    user = User(project, "unattended", allow=["bash(make test)"])
    user.mode = "accept-edits"
    reason = (await user.decide(bash("pytest"))).reason
    assert "edits in the project" in reason and "bash(make test)" in reason


async def test_the_model_is_told_whenever_its_latest_description_is_out_of_date(project):
    user = User(project, has_sandbox=True, allow=["bash(make)"], deny=["bash(rm)"])
    first = await user.enforcer.describe()
    assert all(words in first for words in ("mode: ask", "bash(make)", "denied: bash(rm)"))
    run = Run(Context(f"You are an agent.\n\n{first}"), "m", None, user.enforcer)

    async def notes_in(mode):
        user.mode = mode
        await run.hooks.transform_context(run, run.context)
        return [message.text for message in run.context.messages if isinstance(message, Note)]

    assert await notes_in("ask") == []
    [note] = await notes_in("auto")
    assert "sandbox" in note and await notes_in("auto") == [note]
    run.context.messages.clear()  # as compaction may
    assert await notes_in("auto") == [note]
    assert await notes_in("ask") == [note, first]


async def test_a_reason_stays_on_one_line(project):
    user = User(project, "reject")
    await user.decide(project.edit("../x\n\n<!-- \u202ey"))
    assert user.requests[0].why.isprintable()


async def test_without_a_checkpoint_a_sandboxed_command_asks(project):
    user = User(project, "allow", has_sandbox=True)
    user.mode, user.covered = "auto", Coverage({project.dir: "it is too slow to list"}, [], [])
    for line in ("ls", "make"):
        assert await user.decide(bash(line, analysis=analyze(line, project.dir, project.roots, os.environ))) == Allow(
            sandbox="project"
        )
    assert [each.why for each in user.requests] == [
        f"/undo will not cover changes in {project.dir}, since it is too slow to list"
    ]


@pytest.mark.parametrize(
    ("line", "named"),
    [("make", "b.txt"), ("rm -r .git", ".git, b.txt"), ("echo > ../outside/notes.txt", "notes.txt, b.txt")],
)
async def test_a_question_says_what_undo_will_not_cover(project, line, named):
    user = User(project, "allow")
    user.covered = Coverage({}, [project.dir / "b.txt"], [project.dir / ".git"])
    await user.decide(bash(line, analysis=analyze(line, project.dir, project.roots, os.environ)))
    assert user.requests[0].why.partition("/undo will not cover ")[2].endswith(named)
