import pytest

from acp_agent.session.plan import steps_of


@pytest.mark.parametrize(
    "plan",
    [
        "## Files\n- `a.py`\n## Steps\n1. One\n   1. detail\n   - more\n2. Two\n## Verify\n1. `pytest`",
        "**Steps**\n- One\n  - detail\n- [ ] Two\n\n**Verify:**\n1. `pytest`",
        "Steps:\n1) **One**\n```\n3. in code\n# Verify\n```\n2) Two\nVerify:\n- `pytest`",
        "## Steps\n### Step 1: One\nDetails:\n- more\n### 2. Two\n## Verify\n- `pytest`",
        "## Steps\n  1. One\n     1. detail\n  2. Two",
        "## Findings\n1. A fact\n## Steps (in order)\n1. One\n2. Two",
        "### Steps\n1. One\n2. Two\n### Risks\n1. A risk",
        "## Steps\n### Server\n1. One\n### Client\n2. Two",
        "## Steps\r\n1. One\r\n2. Two\r\n## Verify\r\n1. `pytest`",
        "Here it is.\n1. One\n2. Two",
        "```markdown\n## Steps\n1. One\n2. Two\n```",
    ],
)
def test_steps_are_found_however_the_plan_is_written(plan):
    assert steps_of(plan) == ["One", "Two"]


def test_a_plan_in_prose_is_one_step():
    assert steps_of("Just rename it.") == ["Carry out the plan"]


def test_the_list_stays_one_that_todo_write_would_take():
    steps = steps_of(f"1. {'x' * 5000}\n" * 200)
    assert len(steps) == 100 and len(steps[0]) <= 1000
