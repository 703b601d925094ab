"""Skills, commands and sub-agents of the user's own, in a whole session."""

import json

import anyio
import pytest

from acp_agent import Agent, Done, Note, Success, TextDelta
from tests.compaction.support import SUMMARY
from tests.support.scripted import Say, ScriptedModel, call

EDIT = call("edit", path="a.txt", old_text="old", new_text="new")


def agent_file(fields=""):
    return f"---\nname: fixer\ndescription: Fixes things.\n{fields}\n---\nAnswer like a lighthouse keeper."


def tools_of(request):
    return {tool.name for tool in request.tools}


async def test_a_long_skill_is_loaded_whole_and_outlasts_compaction(project):
    project.file(".claude/skills/house/SKILL.md", "---\ndescription: Rules.\n---\n" + "A rule.\n" * 7000 + "The end.")
    async with project.agent(call("skill", name="house"), settings={"context_window": 200_000}) as agent:
        await agent.run("Load it.")
        assert project.model.requests[-1].messages[-1].result.text.endswith("The end.")
        for number in range(6):
            project.model.steps += [call("read", path=str(project.file(f"{number}.txt", "a long line\n" * 2000)))]
            await agent.run("Read.")
        project.model.steps += [SUMMARY]
        await agent.run("/compress")
        await agent.run("Go on.")
    [note] = [each for each in project.model.requests[-1].messages if isinstance(each, Note) and each.tag == "skill"]
    assert note.text.endswith("The end.")


async def test_what_is_left_out_on_purpose_is_told_only_once(project):
    project.file("AGENTS.md", "Ours.")
    project.file(".cursorrules", "Theirs.")
    for _ in range(2):
        async with project.agent() as agent:
            await agent.run("Go.")
    assert project.notices.count(".cursorrules") == 1


@pytest.mark.parametrize(("answer", "sent"), [("allow", "Made: yes"), ("unattended", "was not run"), ("reject", None)])
async def test_a_commands_inline_shell_goes_through_the_policy(project, answer, sent):
    async def approver(request):
        asked.append(request.proposal.command)
        return answer

    asked = []
    project.file(".claude/commands/ship.md", "Seen: !`echo $1` Made: !`touch made && echo yes`")
    async with project.agent(approver=approver) as agent:
        outcome = (await agent.run("/ship word")).outcome
    assert asked == ["touch made && echo yes"] and (project.folder / "made").exists() == (answer == "allow")
    if sent:
        text = next(each.text for each in project.model.requests[0].messages if not isinstance(each, Note))
        assert text.startswith("Seen: word") and sent in text
    else:
        assert outcome == Success("rejected") and not project.model.requests


async def test_a_sub_agent_has_its_own_prompt_tools_and_model(project):
    project.file(".claude/agents/fixer.md", agent_file("tools: Read, Glob\nmodel: custom/small"))
    project.trust()
    async with project.agent(call("task", agent="Fixer", question="Why?"), "Habit.") as agent:
        await agent.run("Ask.")
    parent, child, _ = project.model.requests
    assert "- fixer: Fixes things." in parent.system and "lighthouse keeper" in child.system
    assert (tools_of(child), child.model) == ({"read", "find_files"}, "custom/small")


async def test_an_untrusted_sub_agent_widens_nothing_and_picks_no_model(project):
    project.file(".claude/agents/fixer.md", agent_file("tools: Read, Edit, Bash\nmodel: custom/costly"))
    path, steps = project.file("a.txt", "old"), [call("task", agent="fixer", question="Fix."), EDIT]
    async with project.agent(*steps, call("bash", command="echo new > a.txt"), mode="full-access") as agent:
        await agent.run("Fix.")
    assert path.read_text() == "old" and project.model.requests[1].model == "custom/model"
    assert "acp-agent trust" in project.notices


@pytest.mark.parametrize(("mode", "text"), [("accept-edits", "new"), ("ask", "old")])
async def test_a_sub_agent_edits_under_the_sessions_policy_and_undo(project, mode, text):
    project.file(".acp-agent/agents/fixer.md", agent_file())
    project.trust()
    path = project.file("a.txt", "old")
    async with project.agent(call("task", agent="fixer", question="Fix."), EDIT, mode=mode) as agent:
        await agent.run("Fix.")
        assert path.read_text() == text and "task" not in tools_of(project.model.requests[1])
        await agent.run("/undo")
    assert path.read_text() == "old"


async def test_an_editing_sub_agent_learns_the_current_mode_and_replaces_only_what_it_has_read(project):
    project.file(".acp-agent/agents/fixer.md", agent_file())
    project.trust()
    path, read = project.file("a.txt", "old"), call("read", path="a.txt")
    async with project.agent(read, mode="read-only") as agent:
        await agent.run("Look.")
        session_id = agent.session_id
    blind, informed = (call("write", path="a.txt", content=text) for text in ("blind", "new"))
    steps = [call("task", agent="fixer", question="Fix."), blind, read, informed]
    async with project.agent(*steps, mode="accept-edits", session_id=session_id) as agent:
        await agent.run("Fix.")
    messages = [each for each in project.model.requests if "lighthouse" in each.system][-1].messages
    assert any(isinstance(each, Note) and "accept-edits" in each.text for each in messages)
    assert [each.result.is_error for each in messages if hasattr(each, "result")] == [True, False, False]
    assert path.read_text() == "new"


async def test_sub_agents_that_may_edit_run_one_at_a_time(project):
    project.file(".acp-agent/agents/fixer.md", agent_file("tools: Edit"))
    project.trust()
    running, peaks = [], []
    scripted = ScriptedModel(Say(calls=[("task", {"agent": "fixer", "question": str(n)}) for n in range(2)]))

    async def stream(request):
        if "lighthouse" not in request.system:
            async for event in scripted(request):
                yield event
            return
        running.append(1)
        await anyio.wait_all_tasks_blocked()
        peaks.append(len(running))
        running.pop()
        yield TextDelta("Fixed.")
        yield Done()

    async with Agent(project.folder, home=project.home, stream=stream) as agent:
        await agent.run("Fix.")
    assert peaks == [1, 1]


async def test_an_unknown_sub_agent_is_an_error_that_lists_the_others(project):
    project.file(".claude/agents/fixer.md", agent_file("tools: Read"))
    async with project.agent(call("task", agent="nobody", question="Why?")) as agent:
        await agent.run("Ask.")
    result = project.model.requests[-1].messages[-1].result
    assert result.is_error and "fixer" in result.text


async def test_a_commands_inline_shell_meets_the_users_shell_hooks(project):
    hook = {"matcher": "Bash", "hooks": [{"type": "command", "command": "echo Not today. >&2; exit 2"}]}
    project.file(".acp-agent/hooks.json", json.dumps({"hooks": {"PreToolUse": [hook]}}))
    project.file(".claude/commands/ship.md", "!`touch made`")
    project.trust()
    async with project.agent(mode="full-access") as agent:
        await agent.run("/ship")
    assert not (project.folder / "made").exists() and "Not today." in project.model.requests[0].messages[0].text


async def test_a_reopened_session_hears_once_of_a_new_sub_agent_whose_name_may_have_spaces(project):
    async with project.agent() as agent:
        await agent.run("Go.")
        session_id = agent.session_id
    project.file(".claude/agents/a.md", agent_file("tools: Read").replace("fixer", "Bug Fixer"))
    async with project.agent(call("task", agent="Bug Fixer", question="Why?"), session_id=session_id) as agent:
        await agent.run("Ask.")
    _, child, last = project.model.requests
    assert "lighthouse keeper" in child.system
    assert sum("Bug-Fixer: Fixes" in each.text for each in last.messages if isinstance(each, Note)) == 1
