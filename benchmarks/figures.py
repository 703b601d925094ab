"""Taking samples, and the table that they end in."""

from dataclasses import dataclass
from statistics import median

HEADING = "| Figure | Agent | Baseline | Result | Target | Holds |\n|---|---|---|---|---|---|"
_SCALES = {"ms": 1e3, "µs": 1e6, "MB": 1e-6, "KB": 1e-3}


@dataclass(frozen=True)
class Figure:
    name: str
    agent: str
    baseline: str = ""
    result: str = ""
    target: str = ""
    holds: bool | None = None  # None for a figure without a target

    def __str__(self):
        verdict = {True: "yes", False: "**no**", None: ""}[self.holds]
        return f"| {' | '.join((self.name, self.agent, self.baseline, self.result, self.target, verdict))} |"


def amount(value, unit):
    """`value` is in seconds or bytes."""
    scaled = value * _SCALES[unit]
    return f"{scaled:,.{0 if abs(scaled) >= 100 else 1 if abs(scaled) >= 10 else 2}f} {unit}"


def ratio(name, agent, baseline, most, unit="ms"):
    target, holds = (f"≤ {most:g}×", agent <= most * baseline) if most else ("", None)
    return Figure(name, amount(agent, unit), amount(baseline, unit), f"{agent / baseline:.2f}×", target, holds)


def excess(name, agent, baseline, most, unit):
    more = agent - baseline
    result = f"{'+' if more >= 0 else ''}{amount(more, unit)}"
    return Figure(name, amount(agent, unit), amount(baseline, unit), result, f"≤ +{amount(most, unit)}", more <= most)


def bounded(name, agent, most, unit):
    return Figure(name, amount(agent, unit), target=f"≤ {amount(most, unit)}", holds=agent <= most)


def medians(rounds, *samplers, warm_up=1):
    """The median of each sampler. They take turns, so that a busy moment on the machine falls on all alike."""
    samples = [[sampler() for sampler in samplers] for _ in range(warm_up + rounds)]
    return [median(column) for column in zip(*samples[warm_up:], strict=True)]
