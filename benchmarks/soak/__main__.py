"""Soaks the agent in random prompts and faults, on loopback, and checks its invariants."""

import argparse
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.soak.features import Feature
from benchmarks.soak.run import DIARY, SHORT, Options, Soak

_COUNTS = {
    "seed": "decides every choice; the timing is the machine's",
    "prompts": "in all",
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
        print(f"\nThe store, the log and the projects are kept in {scratch}. Its {DIARY} has what each prompt did.")
        print("To play the moves of one round again, add --only-round N to the same options.")
    return 0 if soak.passed else 1


def _options() -> Options:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--short", action="store_true", help="start from the small sizes that the tests use")
    for name, meaning in _COUNTS.items():
        parser.add_argument(f"--{name}", type=int, metavar="N", help=f"{meaning} ({getattr(Options, name)})")
    parser.add_argument("--only-round", type=int, metavar="N", help="play just this round's moves, in new sessions")
    parser.add_argument("--minutes", type=float, metavar="N", help=f"give up after this long ({Options.minutes})")
    parser.add_argument("--schema", type=Path, metavar="FILE", help="also check messages against ACP's JSON Schema")
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    options = replace(SHORT if given.pop("short") else Options(), **given)
    if min(options.prompts, options.sessions, options.processes, options.rounds) < 1:
        parser.error("--prompts, --sessions, --processes and --rounds must be at least 1")
    if not 0 <= options.kills <= options.prompts or (options.kills and options.processes < 2):
        parser.error("--kills must be between 0 and --prompts, and needs two processes, since one is never killed")
    if options.only_round is not None and not 1 <= options.only_round <= options.rounds:
        parser.error("--only-round must be between 1 and --rounds")
    if options.schema and not options.schema.is_file():
        parser.error(f"{options.schema} is not a file")
    return options


def _report(soak: Soak, seconds: float) -> str:
    options, tally = soak.options, soak.findings.tally
    lines = [f"\n{tally['prompts']:,} of {options.prompts:,} prompts in {seconds:.0f} s, with seed {options.seed}\n"]
    lines += [f"{count:>10,}  {event}" for event, count in sorted(tally.items()) if not isinstance(event, Feature)]
    lines += ["", *(f"{tally[feature]:>10,}  {feature}" for feature in Feature)]
    for pid, rounds in soak.leaks.history.items():
        lines.append(f"\nProcess {pid} after each round")
        for name, values in zip(rounds[0]._fields, zip(*rounds, strict=True), strict=True):
            lines.append(f"{name:>12} " + "".join(f"{value:>5.0f}" for value in values))
    never = [f"FAILED  this never happened: {feature}" for feature in soak.unused_features if options.is_full]
    return "\n".join([*lines, "", soak.findings.verdicts(), *never])


if __name__ == "__main__":
    sys.exit(main())
