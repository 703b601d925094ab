/** A file with changes that await review, and how it is kept across a reload. */

import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";

import { splitLines } from "../diff";
import { Baseline, type Hunk } from "./baseline";

const Backup = z.object({ base64: z.string(), mode: z.number().optional() });
const Stored = z.object({
  path: z.string(),
  base: z.string(),
  text: z.string(),
  isNew: z.boolean(),
  encoding: z.string().optional(),
  deleted: Backup.optional(),
  movedFrom: z.object({ path: z.string(), backup: Backup }).optional(),
});

/** What a file held before the agent deleted it. */
export type Backup = z.infer<typeof Backup>;

export class ChangedFile extends Baseline {
  /** Set while the file is gone. The text is then what the file held last. */
  deleted: Backup | undefined;
  /** Set if the agent moved the file. The baseline is then the text that it had there. */
  movedFrom: { path: string; backup: Backup } | undefined;
  /** Set if the editor's own choice misreads the file. */
  encoding: string | undefined;

  constructor(
    public path: string,
    base: string,
    text: string,
    public isNew: boolean,
  ) {
    super(base, text);
  }

  /** The hunks to mark in the file. A new file replaces nothing, not even an empty line. */
  get marks(): readonly Hunk[] {
    if (this.deleted) return [];
    return this.base ? this.hunks : this.hunks.map((hunk) => ({ ...hunk, removed: [] }));
  }

  /** How many decisions are pending. A deletion, a move and an empty new file have no hunk, but count. */
  get count(): number {
    if (this.deleted) return this.isNew && !this.base ? 0 : 1;
    return Number(this.movedFrom !== undefined) + (this.hunks.length || Number(this.isNew && !this.text));
  }

  get lineCounts(): { added: number; removed: number } {
    if (this.deleted) return { added: 0, removed: this.base ? splitLines(this.base.replace(/\n$/, "")).length : 0 };
    return {
      added: this.marks.reduce((sum, hunk) => sum + hunk.end - hunk.start, 0),
      removed: this.marks.reduce((sum, hunk) => sum + hunk.removed.length, 0),
    };
  }
}

/** One JSON file for each changed file. They hold the user's source, so only the user may read them. */
export class ReviewStore {
  constructor(private readonly folder: string) {}

  load(report: (problem: string) => void): ChangedFile[] {
    mkdirSync(this.folder, { recursive: true, mode: 0o700 });
    return readdirSync(this.folder)
      .filter((name) => name.endsWith(".json"))
      .flatMap((name) => {
        const source = join(this.folder, name);
        try {
          const { path, base, text, isNew, ...rest } = Stored.parse(JSON.parse(readFileSync(source, "utf8")));
          return [Object.assign(new ChangedFile(path, base, text, isNew), rest)];
        } catch {
          renameSync(source, `${source}.damaged`);
          report(`The pending hunks of one file could not be read. What was stored is in ${source}.damaged.`);
          return [];
        }
      });
  }

  save(file: ChangedFile): void {
    const { path, base, text, isNew, encoding, deleted, movedFrom } = file;
    const target = this.fileFor(path);
    writeFileSync(`${target}.new`, JSON.stringify({ path, base, text, isNew, encoding, deleted, movedFrom }), {
      mode: 0o600,
    });
    renameSync(`${target}.new`, target);
  }

  remove(path: string): void {
    rmSync(this.fileFor(path), { force: true });
  }

  private fileFor(path: string): string {
    return join(this.folder, `${digest(path)}.json`);
  }
}

export function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 32);
}
