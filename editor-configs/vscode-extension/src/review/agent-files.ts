/**
 * Serves the agent's reads and writes, and decides which changes are the agent's own.
 *
 * A change is the agent's if it is made while a tool call that shows a diff is running. `/undo` writes with no such
 * call, so it counts like the user's typing. Deletions, moves and some unusual files go past the editor, straight to
 * the disk; those are learned from the diffs of the finished call.
 */

import { readFileSync, statSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { RequestError } from "@agentclientprotocol/sdk/unstable";
import * as vscode from "vscode";

import type { FileDiff } from "../chat/content";
import type { EditorFiles } from "../chat/controller";
import type { ToolCallState } from "../chat/conversation";
import { diff, merge, splitLines } from "../diff";
import { showError } from "../errors";
import type { Backup } from "./changed-file";
import * as documents from "./documents";
import type { Review } from "./review";

/** VS Code refuses an edit that crosses with a key, so it is tried again. This ends well before the agent gives up. */
const RETRY_MS = 20_000;

interface EditingCall {
  isRunning: boolean;
  paths: string[];
  written: Set<string>;
  backups: Map<string, Backup | undefined>;
}

export class AgentFiles implements EditorFiles {
  private readonly calls = new Map<string, EditingCall>();
  private readonly lastSeen = new WeakMap<vscode.TextDocument, string>(); // by the agent
  private recording = Promise.resolve();

  constructor(
    private readonly review: Review,
    private readonly onEdit: (path: string, firstLine: number) => void,
  ) {}

  async read(given: string): Promise<string> {
    await this.recording;
    const path = documents.normalPath(given);
    const document = documents.openedDocument(path);
    if (document) {
      const text = documents.textOf(document);
      this.lastSeen.set(document, text);
      return text;
    }
    const bytes = await documents.bytesOnDisk(path);
    if (!bytes) throw RequestError.resourceNotFound(path);
    return documents.decode(path, bytes, this.review.get(path)?.encoding);
  }

  async write(given: string, content: string): Promise<void> {
    const running = [...this.calls.values()].filter((call) => call.isRunning);
    const deadline = Date.now() + RETRY_MS;
    await this.recording;
    const path = documents.normalPath(given);
    const isNew = await createIfMissing(path);
    const known = this.review.get(path);
    const document = await (known ? this.review.open(known) : vscode.workspace.openTextDocument(vscode.Uri.file(path)));
    const intended = documents.withLf(content);
    const seen = (isNew ? undefined : this.lastSeen.get(document)) ?? documents.textOf(document);
    for (;;) {
      const { version } = document;
      if (await this.put(document, withRecentTyping(seen, documents.textOf(document), intended), isNew, running)) break;
      if (document.version === version) throw new Error("VS Code refused the edit. The file may be read-only.");
      if (Date.now() > deadline) throw new Error("The user is typing in this file. Try again later.");
    }
    this.lastSeen.set(document, intended);
  }

  noteToolCall({ id, status, diffs }: ToolCallState): void {
    if (status === "completed" || status === "failed") {
      this.finish(id, status === "completed" ? diffs : []);
      return;
    }
    if (!diffs.length) return;
    const call: EditingCall = this.calls.get(id) ?? {
      isRunning: false,
      paths: [],
      written: new Set(),
      backups: new Map(),
    };
    this.calls.set(id, call);
    if (call.isRunning) return;
    call.paths = diffs
      .flatMap(({ path, movedFrom }) => (movedFrom ? [path, movedFrom] : [path]))
      .map(documents.normalPath);
    call.isRunning = status === "in_progress";
    for (const path of call.isRunning ? call.paths : []) this.review.paused.add(path);
    for (const vanishing of diffs.filter((each) => each.deleted || each.movedFrom)) {
      // Not async: the agent reads the file once more before it deletes it, and that read must wait for this.
      const path = documents.normalPath(vanishing.movedFrom ?? vanishing.path);
      call.backups.set(path, backupOf(path) ?? call.backups.get(path));
    }
  }

  promptEnded(): void {
    for (const id of this.calls.keys()) this.finish(id, []);
    void this.recording.then(() => this.review.refresh());
  }

  private finish(id: string, diffs: readonly FileDiff[]): void {
    const call = this.calls.get(id);
    if (!call) return;
    this.calls.delete(id);
    this.recording = this.recording.then(async () => {
      for (const each of diffs) await this.record(call, each).catch(showError);
      for (const path of call.paths) this.review.paused.delete(path);
      await this.review.refresh(call.paths.flatMap((path) => this.review.get(path) ?? []));
    });
  }

  private async record(call: EditingCall, { path: given, oldText, newText, movedFrom }: FileDiff): Promise<void> {
    const path = documents.normalPath(given);
    const before = typeof oldText === "string" ? documents.withLf(oldText) : undefined;
    if (movedFrom) {
      const source = documents.normalPath(movedFrom);
      this.review.recordMove(source, path, before ?? "", call.backups.get(source));
    } else if (call.written.has(path)) {
      return;
    }
    await this.review.recordEdit(path, before, documents.withLf(newText), call.backups.get(path));
  }

  private async put(
    document: vscode.TextDocument,
    text: string,
    isNew: boolean,
    running: EditingCall[],
  ): Promise<boolean> {
    if (!running.length) {
      if (!(await documents.setText(document, text))) return false;
      await documents.save(document);
      return true;
    }
    const [first] = diff(splitLines(documents.textOf(document)), splitLines(text));
    if (!(await this.review.applyEdit(document, text, isNew))) return false;
    for (const call of running) call.written.add(document.uri.fsPath);
    this.onEdit(document.uri.fsPath, first?.newStart ?? 0);
    return true;
  }
}

/** The user may type between the agent's read and its write. */
function withRecentTyping(seen: string, now: string, intended: string): string {
  if (seen === now || intended === now) return intended;
  const merged = merge(splitLines(seen), splitLines(now), splitLines(intended));
  if (!merged) throw new Error("The user has just changed the same lines. Read the file again.");
  return merged.join("\n");
}

async function createIfMissing(path: string): Promise<boolean> {
  await mkdir(dirname(path), { recursive: true });
  try {
    await writeFile(path, "", { flag: "wx" });
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EEXIST") return false;
    throw error;
  }
}

function backupOf(path: string): Backup | undefined {
  try {
    return { base64: readFileSync(path, "base64"), mode: statSync(path).mode & 0o777 };
  } catch {
    return undefined; // Reject then brings back the text in the call's diff
  }
}
