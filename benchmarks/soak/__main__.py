"""Soaks the agent in random turns and faults, on loopback, and checks its invariants."""

import argparse
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.soak.run import SHORT, Options, Soak

_COUNTS = {
    "seed": "decides every choice; the timing is the machine's",
    "turns": "in all",
    "sessions": "that run at once",
    "processes": "that share the store",
    "kills": "with SIGKILL",
    "rounds": "after each of which leaks are looked for",
}


def main() -> int:
    options = _options()
    scratch = Path(tempfile.mkdtemp(prefix="soak-")).resolve()
    soak, started = Soak(options, scratch, partial(print, flush=True)), time.monotonic()
    try:
        soak.run()
    except KeyboardInterrupt:
        print("Interrupted.")
    print(_report(soak, time.monotonic() - started))
    if soak.passed:
        shutil.rmtree(scratch)
    else:
        print(f"\nThe store, the log and the projects are kept in {scratch}")
    return 0 if soak.passed else 1


def _options() -> Options:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--short", action="store_true", help="start from the small sizes that the tests use")
    for name, meaning in _COUNTS.items():
        parser.add_argument(f"--{name}", type=int, metavar="N", help=f"{meaning} ({getattr(Options, name)})")
    parser.add_argument("--minutes", type=float, metavar="N", help=f"give up after this long ({Options.minutes})")
    parser.add_argument("--schema", type=Path, metavar="FILE", help="also check messages against ACP's JSON Schema")
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    options = replace(SHORT if given.pop("short") else Options(), **given)
    if min(options.turns, options.sessions, options.processes, options.rounds) < 1:
        parser.error("--turns, --sessions, --processes and --rounds must be at least 1")
    if not 0 <= options.kills <= options.turns or (options.kills and options.processes < 2):
        parser.error("--kills must be between 0 and --turns, and needs two processes, since one is never killed")
    if options.schema and not options.schema.is_file():
        parser.error(f"{options.schema} is not a file")
    return options


def _report(soak: Soak, seconds: float) -> str:
    options, tally = soak.options, soak.findings.tally
    lines = [f"\n{tally['turns']:,} of {options.turns:,} turns in {seconds:.0f} s, with seed {options.seed}\n"]
    lines += [f"{count:>10,}  {event}" for event, count in sorted(tally.items())]
    for pid, rests in soak.leaks.history.items():
        lines.append(f"\nProcess {pid} at each rest")
        for name, values in zip(rests[0]._fields, zip(*rests, strict=True), strict=True):
            lines.append(f"{name:>12} " + "".join(f"{value:>5.0f}" for value in values))
    return "\n".join([*lines, "", soak.findings.verdicts()])


if __name__ == "__main__":
    sys.exit(main())
