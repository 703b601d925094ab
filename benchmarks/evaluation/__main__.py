"""Gives small coding tasks to a model through the real server, and reports solved, tokens, cost and time."""

import argparse
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from acp_agent.config.home import SetupError
from acp_agent.session.session import NoKey
from benchmarks.evaluation import report
from benchmarks.evaluation.task import all_tasks
from benchmarks.evaluation.trial import KeyRefused, Result, Subject

WARNING = (
    "This runs the model's commands without asking, as you, in scratch folders that are no sandbox. "
    "A hosted model will charge for it."
)
_GATES = {"both": (True, False), "on": (True,), "off": (False,)}


def main(argv: Sequence[str], environ: Mapping[str, str]) -> int:
    tasks = all_tasks()
    given = _arguments(argv, [task.name for task in tasks])
    trials = [(task, on) for task in tasks if not given.task or task.name in given.task for on in _GATES[given.gates]]
    results: list[Result] = []
    try:
        subject = Subject(given.model, environ)
        print(f"{WARNING}\n")
        if not (given.yes or (sys.stdin.isatty() and input(f"Start {len(trials)} trials? [y/N] ").lower() == "y")):
            return _stop("Nothing was run. Pass --yes to start without the question.")
        print(report.HEADING)
        for task, gates in trials:
            results.append(subject.attempt(task, gates=gates, seconds=given.minutes * 60))
            print(report.row(results[-1]), flush=True)
    except (ValueError, NoKey, SetupError, KeyRefused) as error:
        return _stop(str(error))
    except KeyboardInterrupt:
        return _stop("Interrupted.")
    finally:  # what has been paid for is reported, however the run ends
        if results:
            print("", *report.totals(results), sep="\n")
        if results and given.json:
            record = {"model": given.model, "results": [asdict(result) for result in results]}
            given.json.write_text(json.dumps(record, indent=2) + "\n")
    return 0


def _arguments(argv: Sequence[str], names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/eval", description=__doc__, epilog=WARNING)
    parser.add_argument("model", help="provider/model, as in the `model` setting")
    parser.add_argument("--task", action="append", choices=names, metavar="NAME", help=f"only: {', '.join(names)}")
    parser.add_argument("--gates", choices=_GATES, default="both", help="run each task with gates on, off or both")
    parser.add_argument("--minutes", type=float, default=10, metavar="N", help="for each trial (10)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--yes", action="store_true", help="do not ask before starting")
    given = parser.parse_args(argv)
    if not 0 < given.minutes <= 24 * 60:
        parser.error("--minutes must be above 0 and at most a day")
    if given.json and (given.json.is_dir() or not given.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, not {given.json}")
    return given


def _stop(reason: str) -> int:
    print(reason, file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], os.environ))
