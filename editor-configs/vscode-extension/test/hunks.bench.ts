/** Times how long hunks take to follow an edit to a file of 10,000 lines. It fails if a median is over the limit. */

import assert from "node:assert/strict";

import { Baseline } from "../src/review/baseline";
import { seeded } from "./random";

const LINES = 10_000;
const LIMIT_MS = 50;
const ROUNDS = 15;

const random = seeded(3);
const code = Array.from({ length: LINES }, (_, line) => ["", "  }"][line % 8] ?? `  const a${line} = f(${line});`);
const table = Array.from({ length: LINES }, () => `${random(20)},0`);
const everyNth = (lines: string[], n: number) => lines.map((line, index) => (index % n === 2 ? `${line} // x` : line));
const typed = (lines: string[]) => lines.with(LINES / 2, "typed");
const indented = (lines: string[]) => lines.map((line) => `\t${line}`);

const CASES: [string, string[], string[], (lines: string[]) => string[]][] = [
  ["a key, with 10 hunks", code, everyNth(code, 1000), typed],
  ["a key, with 1,000 hunks", code, everyNth(code, 10), typed],
  ["a key, with every line rewritten", code, indented(code), typed],
  ["a key, with the lines reversed", code, code.toReversed(), typed],
  ["a key, with 100 hunks and no unique line", table, everyNth(table, 100), typed],
  ["a formatter on every line, with 100 hunks", code, everyNth(code, 100), indented],
];

const summary = (times: number[]) => `median ${median(times).toFixed(1)}, longest ${Math.max(...times).toFixed(1)}`;
const median = (times: number[]) => times.toSorted((a, b) => a - b)[times.length >> 1] ?? NaN;

for (const [name, base, agents, edit] of CASES) {
  const edited = edit(agents).join("\n");
  const [clock, processor]: [number[], number[]] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    const file = new Baseline(base.join("\n"), agents.join("\n"));
    const { length } = file.hunks;
    const [start, usage] = [performance.now(), process.cpuUsage()];
    file.follow(edited);
    assert.equal(file.hunks.length, length);
    const { user, system } = process.cpuUsage(usage);
    clock.push(performance.now() - start);
    processor.push((user + system) / 1000);
  }
  console.log(`${name}\n  ms of processor time: ${summary(processor)}; by the clock: ${summary(clock)}`);
  if (median(processor) > LIMIT_MS) process.exitCode = 1;
}
