"""Results as lines of a table. No I/O."""

from collections.abc import Sequence

from benchmarks.evaluation.trial import Result

_ROW = "{:<20} {:<5} {:>7} {:>11} {:>11} {:>9} {:>8}  {}"
_REMARK_CHARACTERS = 200

HEADING = _ROW.format("task", "gates", "solved", "tokens in", "tokens out", "cost", "seconds", "").rstrip()


def row(result: Result) -> str:
    remarks = [result.ending if result.ending != "end_turn" else "", result.failure]
    remark = " ".join("; ".join(filter(None, remarks)).split())[:_REMARK_CHARACTERS]
    return _line(result.task, "no" if result.failure else "yes", [result], remark)


def totals(results: Sequence[Result]) -> list[str]:
    groups = [[result for result in results if result.gates == gates] for gates in (True, False)]
    return [_line("all", f"{sum(not each.failure for each in group)}/{len(group)}", group) for group in groups if group]


def _line(name: str, solved: str, results: Sequence[Result], remark: str = "") -> str:
    is_priced = all(result.cost is not None for result in results if result.input_tokens)
    costs = [result.cost for result in results if result.cost is not None]
    return _ROW.format(
        name,
        "on" if results[0].gates else "off",
        solved,
        f"{sum(result.input_tokens for result in results):,}",
        f"{sum(result.output_tokens for result in results):,}",
        f"${sum(costs):.4f}" if costs and is_priced else "unknown",
        f"{sum(result.seconds for result in results):.1f}",
        remark,
    ).rstrip()
