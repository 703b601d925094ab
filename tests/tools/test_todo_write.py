import pytest

from acp_agent.loop.events import PlanChanged, Todo
from acp_agent.tools.coordination import MAX_TODO, MAX_TODOS, todo_write_tool
from tests.support.fake_tools import todos
from tests.support.scripted import ScriptedModel, call, play


async def test_each_call_replaces_the_plan():
    played = await play(ScriptedModel(todos(a="completed", b="pending"), todos()), tools=[todo_write_tool()])
    assert [event.todos for event in played.of(PlanChanged)] == [(Todo("a", "completed"), Todo("b")), ()]
    assert "1 of 2 done" in played.results[0].text


@pytest.mark.parametrize("contents", [[" "], ["x" * (MAX_TODO + 1)], ["x"] * (MAX_TODOS + 1)])
async def test_a_bad_list_leaves_the_plan_alone(contents):
    step = call("todo_write", todos=[{"content": content, "status": "pending"} for content in contents])
    played = await play(ScriptedModel(step), tools=[todo_write_tool()])
    assert played.results[0].is_error and not played.of(PlanChanged)
