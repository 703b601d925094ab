"""From the launch of the process."""

from functools import partial
from time import perf_counter

from benchmarks.figures import medians, ratio
from benchmarks.processes import Process, baseline


def ready(rig):
    def agent():
        with rig.agent() as agent:
            agent.open(rig.project)
            return perf_counter() - agent.launched

    def bare():
        with Process(baseline("start"), rig.environ) as bare:
            bare.read()
            return perf_counter() - bare.launched

    yield ratio("Launch to the `session/new` answer", *medians(21, agent, bare), 1.3)


def first_text(rig):
    def agent(api):
        with rig.agent(api) as agent:
            return agent.first_text(agent.open(rig.project)) - agent.launched

    def bare(api):
        with rig.bare_sdk(api) as bare:
            return bare.first_text() - bare.launched

    for api in rig.apis:
        yield ratio(f"Launch to first text, {api}", *medians(5, partial(agent, api), partial(bare, api)), 1.2)
