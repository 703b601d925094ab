from math import inf

import anyio

from acp_agent.loop.messages import ToolCall
from acp_agent.loop.proposals import Allow, Defer, Deny, Proposal
from acp_agent.loop.tools import Invocation
from acp_agent.session.runner import never_pausing

CALL, PROPOSAL = ToolCall("read", {}), Proposal("Read .env", "read")


async def test_the_parents_clock_stops_while_a_subagent_asks():
    deadlines = []

    async def person(call, proposal):
        deadlines.append(ceiling.deadline)
        return Allow()

    with anyio.move_on_after(600) as ceiling:
        await never_pausing(person, Invocation(ToolCall("task", {}), None, None, ceiling))(CALL, PROPOSAL)
    assert deadlines == [inf] and ceiling.deadline < inf


async def test_a_subagent_goes_on_where_its_parent_would_pause():
    async def nobody(call, proposal):
        return Defer()

    decision = await never_pausing(nobody)(CALL, PROPOSAL)
    assert isinstance(decision, Deny) and not decision.ends_run
