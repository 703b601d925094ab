import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { Baseline } from "../src/review/baseline";
import { ChangedFile, ReviewStore } from "../src/review/changed-file";
import { seeded } from "./random";

const text = (lines: string) => lines.replaceAll("|", "\n");

// The baseline, the agent's text, the text after someone else's edit, and what Reject File must then give.
const EDITS: Record<string, [string, string, string, string]> = {
  "typing above a hunk": ["a|b|c", "a|X|c", "u|a|X|c", "u|a|b|c"],
  "typing below a hunk": ["a|b|c", "a|X|c", "a|X|c|u", "a|b|c|u"],
  "a new line just above a hunk": ["a|b|c", "a|X|c", "a|u|X|c", "a|u|b|c"],
  "a new line just below a hunk": ["a|b|c", "a|X|c", "a|X|u|c", "a|b|u|c"],
  "a new line inside a hunk": ["a|b|c", "a|X|Y|c", "a|X|u|Y|c", "a|b|u|c"],
  "a changed line on each side": ["a|b|c", "a|X|c", "a2|X|c2", "a2|b|c2"],
  "a changed line of the agent's": ["a|b|c", "a|X|c", "a|X2|c", "a|b|c"],
  "a deleted line next to a deletion": ["a|b|c|d", "a|c|d", "a|d", "a|b|d"],
  "a changed line on each side of a deletion": ["a|b|c", "a|c", "a;|c;", "a;|b|c;"],
  "an undo of one replacement": ["a|b|c|d|e", "a|X|c|Y|e", "a|b|c|Y|e", "a|b|c|d|e"],
  "an undo of one deletion": ["a|b|c|d|e", "a|c|Y|e", "a|b|c|Y|e", "a|b|c|d|e"],
  "an undo of a deletion next to an earlier hunk": ["a|b|c|d", "a|X|d", "a|X|c|d", "a|b|c|d"],
  "a formatter that rewrites every line": ["a=1|b=2|c=3", "a=1|x=9|c=3", "a = 1|x = 9|c = 3", "a = 1|b=2|c = 3"],
  "a formatter that splits and joins lines": [
    "f(a,b)|old|g(c,|d)",
    "f(a,b)|h(x,y)|g(c,|d)",
    "f(|  a, b|)|h(|  x, y|)||g(c, d)",
    "f(|  a, b|)|old||g(c, d)",
  ],
  "a formatter next to a hunk that starts with a bracket": ["f(a|)|c", "f(a|b)|c", "f( a|b )|c", "f( a|)|c"],
};

for (const [name, [base, agents, edited, rejected]] of Object.entries(EDITS)) {
  test(`${name} is not the agent's change`, () => {
    const file = new Baseline(text(base), text(agents));
    file.follow(text(edited));
    assert.equal(file.base, text(rejected));
    assert.equal(file.text, text(edited));
  });
}

test("a line that is typed key by key, starting in the agent's line, stays the user's", () => {
  const SEQUENCES = { "u|b|c": ["uX|Y|c", "u|X|Y|c"], "b|u|c": ["X|uY|c", "X|u|Y|c"], "b|v|c": ["X|Yv|c", "X|Y|v|c"] };
  for (const [rejected, steps] of Object.entries(SEQUENCES)) {
    const file = new Baseline(text("b|c"), text("X|Y|c"));
    for (const step of steps) file.follow(text(step));
    assert.equal(file.base, text(rejected));
  }
});

test("a line that format on save puts inside a hunk is rejected with it", () => {
  const file = new Baseline(text("a|b"), text("a|X|Y"));
  file.follow(text("a|X||Y"), "formatter");
  assert.equal(file.base, text("a|b"));
});

test("keeping or rejecting one hunk leaves the other", () => {
  const file = new Baseline(text("a|b|c|d"), text("X|Y|b|c"));
  const [first, second] = file.hunks;
  assert.ok(first && second);
  assert.equal(file.textWithout(first), text("a|b|c"));
  file.keep(first);
  assert.deepEqual(file.hunks, [{ start: 4, end: 4, removed: ["d"] }]);
});

test("whatever is typed and undone, Reject File gives the original with the user's lines", () => {
  const random = seeded(2);
  for (let round = 0; round < 2000; round++) {
    const original = Array.from({ length: 30 }, (_, index) => (random(3) ? `line ${index}` : ""));
    const lines = [...original];
    for (let edits = 0; edits < 4; edits++) {
      const added = Array.from({ length: random(3) }, (_, index) => `agent ${edits} ${index}`);
      lines.splice(random(lines.length), random(3), ...added);
    }
    const file = new Baseline(original.join("\n"), lines.join("\n"));
    const typed: string[] = [];
    for (let step = 0; step < 5; step++) {
      const hunk = file.hunks[random(2 * file.hunks.length)];
      const next = (hunk ? file.textWithout(hunk) : file.text).split("\n");
      if (!hunk) next.splice(random(next.length + 1), 0, typed[typed.push(`user ${step}`) - 1] ?? "");
      file.follow(next.join("\n"));
    }
    const result = file.base.split("\n");
    assert.deepEqual(result.filter((line) => line.startsWith("user")).sort(), typed, `round ${round}`);
    const others = result.filter((line) => !line.startsWith("user"));
    assert.deepEqual(others, original, `round ${round}`);
  }
});

test("new, empty and deleted files each count as a change", () => {
  assert.equal(new ChangedFile("/a", "", "", true).count, 1);
  assert.deepEqual(new ChangedFile("/a", "", "x", true).lineCounts, { added: 1, removed: 0 });
  const deleted = (isNew: boolean, base: string) =>
    Object.assign(new ChangedFile("/a", base, "x\n", isNew), { deleted: { base64: "" } });
  assert.deepEqual(deleted(false, "x\n").lineCounts, { added: 0, removed: 1 });
  assert.deepEqual([deleted(false, "x\n").count, deleted(true, "").count], [1, 0]);
});

test("the store gives back what it was given, and reports a damaged file", (context) => {
  const folder = mkdtempSync(join(tmpdir(), "review-"));
  context.after(() => rmSync(folder, { recursive: true }));
  const store = new ReviewStore(folder);
  const file = Object.assign(new ChangedFile("/a", "old", "new", false), { deleted: { base64: "AA==", mode: 0o755 } });
  store.save(file);
  store.save(new ChangedFile("/b", "", "x", true));
  store.remove("/b");
  writeFileSync(join(folder, "cut.json"), '{"path":');
  const problems: string[] = [];
  assert.deepEqual(
    store.load((problem) => problems.push(problem)),
    [file],
  );
  assert.match(problems.join(), /cut\.json\.damaged/);
  assert.ok(readdirSync(folder).includes("cut.json.damaged"));
});
