"""While a reply streams or a command runs."""

import time
from functools import partial
from statistics import median, quantiles

from benchmarks.figures import bounded, medians, ratio
from fakes.provider import Reply, call
from fakes.replies import BREAK, WRITERS

CANCELS = 200
BURST_DELTAS = 10_000
PACED_DELTAS = 1500
PACE_SECONDS = 0.0005


def cancel(rig):
    running = rig.folder / "running"

    def streaming(agent, session):
        rig.model.script(Reply("So far", fault="hang"))
        agent.begin_prompt(session)
        agent.update("agent_message_chunk")

    def in_a_command(agent, session):
        rig.model.script(call("bash", command=f"touch {running}; sleep 60"))
        agent.begin_prompt(session)
        while agent.update("tool_call_update").get("status") != "in_progress":
            pass
        while not running.exists():
            time.sleep(0.001)
        running.unlink()

    for name, begin in (("streaming", streaming), ("in a command", in_a_command)):
        with rig.agent() as agent:
            session = agent.open_warm(rig.project)
            samples = [_cancel(agent, session, begin) for _ in range(CANCELS)]
        yield bounded(f"Cancel to response, {name}: median", median(samples), 0.005, "ms")
        yield bounded(f"Cancel to response, {name}: 99th percentile", quantiles(samples, n=100)[-1], 0.05, "ms")


def _cancel(agent, session, begin):
    begin(agent, session)
    start = time.perf_counter()
    agent.write({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": session}})
    agent.finish("cancelled")
    return time.perf_counter() - start


def deltas(rig):
    """A model that answers at once sends a burst. A real one sends each delta alone, which costs both sides more."""

    def cpu(process, ask, count, step):
        rig.model.default = rig.model.side = step(Reply(["word "] * count))
        before = process.cpu_seconds()
        ask()
        return (process.cpu_seconds() - before) / count

    ways = (("in a burst", BURST_DELTAS, lambda reply: reply), ("one by one", PACED_DELTAS, _paced))
    for api in rig.apis:
        rig.model.default = rig.model.side = "Done."
        with rig.agent(api, ACP_AGENT_CONTEXT_WINDOW="2000000") as agent, rig.bare_sdk(api) as bare:
            prompt = partial(agent.prompt, agent.open_warm(rig.project))
            bare.request()
            for name, *way in ways:
                ours, theirs = partial(cpu, agent, prompt, *way), partial(cpu, bare, bare.request, *way)
                yield ratio(f"CPU per delta {name}, {api}", *medians(3, ours, theirs, warm_up=0), 1, "µs")


class _Gap:
    def wait(self, _):
        time.sleep(PACE_SECONDS)


def _paced(reply):
    def step(request):
        events = WRITERS[request.api](request, reply)
        return Reply(raw=[each for event in events for each in (event, BREAK)], pause=_Gap())

    return step
