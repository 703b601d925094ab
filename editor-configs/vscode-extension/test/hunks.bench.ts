/** Times how long hunks take to follow an edit to a file of 10,000 lines. It fails if a median is over the limit. */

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

for (const [name, base, agents, edit] of CASES) {
  const edited = edit(agents).join("\n");
  const times = Array.from({ length: ROUNDS }, () => {
    const file = new Baseline(base.join("\n"), agents.join("\n"));
    const before = file.hunks.length;
    const start = performance.now();
    file.follow(edited);
    return { counts: `${before} hunks, then ${file.hunks.length}`, ms: performance.now() - start };
  }).sort((a, b) => a.ms - b.ms);
  const [median, longest] = [times[ROUNDS >> 1]?.ms ?? NaN, times.at(-1)?.ms ?? NaN];
  console.log(`${name}: median ${median.toFixed(1)} ms, longest ${longest.toFixed(1)} ms (${times[0]?.counts ?? ""})`);
  if (median > LIMIT_MS) process.exitCode = 1;
}
