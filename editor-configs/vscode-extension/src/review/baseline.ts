/**
 * The rules of review, with no editor in them.
 *
 * A file under review has two texts: what it holds now, and its baseline, which is what it would hold without the
 * agent's pending changes. Hunks are the difference between the two, so there is no stored line number to drift.
 *
 * - The agent's edit and Reject change the text and leave the baseline.
 * - Keep changes the baseline and leaves the text.
 * - Anyone else's edit is made in both, so it is no difference. Only a change to a line that the agent wrote stays
 *   in that line's hunk.
 */

import { type Change, diff, splitLines } from "../diff";

/** Lines `start` to `end` (exclusive, from 0) of the text stand where the baseline has `removed`. */
export interface Hunk {
  start: number;
  end: number;
  removed: string[];
}

export class Baseline {
  private derived: Hunk[] | undefined;
  private written: string; // the text as the agent left it

  constructor(
    private baseText: string,
    private currentText: string,
  ) {
    this.written = currentText;
  }

  get base(): string {
    return this.baseText;
  }

  get text(): string {
    return this.currentText;
  }

  get hunks(): readonly Hunk[] {
    if (!this.derived) {
      // From the text to the baseline, as an undo goes, so that `follow` splits an undo into the same pieces.
      const base = splitLines(this.base);
      this.derived = diff(splitLines(this.text), base).map((change) => ({
        start: change.oldStart,
        end: change.oldEnd,
        removed: base.slice(change.newStart, change.newEnd),
      }));
    }
    return this.derived;
  }

  /** The agent edited the file, or hunks were rejected. */
  replaceText(text: string): void {
    this.written = text;
    this.set(this.base, text);
  }

  keep(hunk: Hunk): void {
    const others = this.hunks.filter((other) => other.start !== hunk.start);
    this.set(reverted(splitLines(this.text), others), this.text);
  }

  textWithout(hunk: Hunk): string {
    return reverted(splitLines(this.text), [hunk]);
  }

  /** Someone else changed the file. Lines that a formatter puts inside a hunk are no work to be saved from Reject. */
  follow(text: string, author: "user" | "formatter" = "user"): void {
    if (text === this.text) return;
    if (text === this.base) {
      this.replaceText(text);
      return;
    }
    const edit = new OutsideEdit(splitLines(this.text), splitLines(text), this.written);
    const moved = this.hunks.map((hunk) => edit.move(hunk, author === "user"));
    this.set(reverted(edit.after, moved), text);
  }

  private set(base: string, text: string): void {
    [this.baseText, this.currentText, this.derived] = [base, text, undefined];
  }
}

function reverted(lines: readonly string[], hunks: readonly Hunk[]): string {
  const parts: string[][] = [];
  let done = 0;
  for (const hunk of hunks) {
    parts.push(lines.slice(done, hunk.start), hunk.removed);
    done = Math.max(done, hunk.end);
  }
  parts.push(lines.slice(done));
  // Joining part by part is several times faster than `flat`.
  return parts.flatMap((part) => (part.length ? [part.join("\n")] : [])).join("\n");
}

/** Says where each hunk is after an edit that was not the agent's. Hunks must be given in order. */
class OutsideEdit {
  private readonly changes: Change[];
  private readonly alignments = new Map<Change, Alignment>();
  private passed = 0; // how many changes end before the current hunk

  constructor(
    private readonly before: readonly string[],
    readonly after: readonly string[],
    written: string,
  ) {
    this.changes = diff(before, after);
    const [only, another] = this.changes;
    if (only && !another) this.changes = this.separated(only, written);
  }

  move(hunk: Hunk, keepsInsertions: boolean): Hunk {
    while ((this.changes[this.passed]?.oldEnd ?? Infinity) < hunk.start) this.passed++;
    const previous = this.changes[this.passed - 1];
    const shift = previous ? previous.newEnd - previous.oldEnd : 0;
    const moved = { start: hunk.start + shift, end: hunk.end + shift, removed: hunk.removed };
    for (let index = this.passed, change; (change = this.changes[index]) && change.oldStart <= hunk.end; index++) {
      const growth = change.newEnd - change.oldEnd;
      if (change.oldStart < change.oldEnd) {
        if (change.oldStart < hunk.start) moved.start = this.align(change, hunk.start, "start");
        moved.end = change.oldEnd <= hunk.end ? hunk.end + growth : this.align(change, hunk.end, "end");
        if (hunk.start === hunk.end) moved.end = moved.start;
        continue;
      }
      const inserted = this.after.slice(change.newStart, change.newEnd);
      if (containsInOrder(hunk.removed, inserted)) {
        moved.end = hunk.end + growth; // removed lines are back, as after an undo
      } else if (change.oldStart === hunk.start) {
        [moved.start, moved.end] = [hunk.start + growth, hunk.end + growth];
      } else if (change.oldStart < hunk.end) {
        moved.end = hunk.end + growth;
        if (keepsInsertions) moved.removed = moved.removed.concat(inserted);
      }
    }
    return { ...moved, end: Math.max(moved.start, moved.end) };
  }

  /**
   * Typing a new line at the start of the agent's line first changes that line, and Enter then splits it in two. If
   * one piece is the agent's line again, the rest is an insertion.
   */
  private separated(change: Change, written: string): Change[] {
    const { oldStart, oldEnd, newStart, newEnd } = change;
    if (oldEnd - oldStart !== 1 || newEnd - newStart < 2) return [change];
    const agents = new Set(splitLines(written).map((line) => line.trim()));
    const isAgents = (line = "") => line.trim() !== "" && agents.has(line.trim());
    if (isAgents(this.before[oldStart])) return [change];
    if (isAgents(this.after[newEnd - 1])) {
      return [
        { oldStart, oldEnd: oldStart, newStart, newEnd: newEnd - 1 },
        { oldStart, oldEnd, newStart: newEnd - 1, newEnd },
      ];
    }
    if (!isAgents(this.after[newStart])) return [change];
    return [
      { oldStart, oldEnd, newStart, newEnd: newStart + 1 },
      { oldStart: oldEnd, oldEnd, newStart: newStart + 1, newEnd },
    ];
  }

  /** Where a hunk's edge goes when one change rewrites the lines on both sides of it. */
  private align(change: Change, line: number, edge: "start" | "end"): number {
    if (line <= change.oldStart) return change.newStart;
    if (line >= change.oldEnd) return change.newEnd;
    const alignment =
      this.alignments.get(change) ??
      new Alignment(
        this.before.slice(change.oldStart, change.oldEnd),
        this.after.slice(change.newStart, change.newEnd),
      );
    this.alignments.set(change, alignment);
    return change.newStart + alignment.lineFor(line - change.oldStart, edge);
  }
}

/** Matches reformatted lines to the old ones by their words, which a formatter leaves alone. */
class Alignment {
  private readonly oldWords: number[]; // for each line, how many words come before it
  private readonly newWords: number[];
  private readonly changes: Change[];

  constructor(
    before: readonly string[],
    private readonly after: readonly string[],
  ) {
    const [old, now] = [wordsOf(before), wordsOf(after)];
    [this.oldWords, this.newWords] = [old.offsets, now.offsets];
    this.changes = diff(old.words, now.words);
  }

  lineFor(line: number, edge: "start" | "end"): number {
    const oldWord = this.oldWords[line] ?? 0;
    const change = this.changes.findLast((each) => each.oldStart < oldWord);
    const word = change ? change.newEnd + oldWord - change.oldEnd : oldWord;
    const target = Math.max(word, change?.newStart ?? 0);
    // Lines with no words, such as a closing bracket, go with the text above them, and blank ones stay outside.
    let found = this.newWords.findLastIndex((count) => count <= target);
    while (edge === "end" && found > 0 && !this.after[found - 1]?.trim()) found--;
    return found;
  }
}

function wordsOf(lines: readonly string[]): { words: string[]; offsets: number[] } {
  const [words, offsets]: [string[], number[]] = [[], [0]];
  for (const line of lines) {
    for (const word of line.match(/[\w\u0080-\uFFFF]+/g) ?? []) words.push(word);
    offsets.push(words.length);
  }
  return { words, offsets };
}

function containsInOrder(whole: readonly string[], part: readonly string[]): boolean {
  let from = 0;
  return part.every((line) => (from = whole.indexOf(line, from) + 1) > 0);
}
