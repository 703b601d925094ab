/** What the user can do in a review, and the status bar item that counts what is left. */

import * as vscode from "vscode";

import { registerCommands, showError } from "../errors";
import { plural } from "../text";
import type { Hunk } from "./baseline";
import type { ChangedFile } from "./changed-file";
import type { DiffViews } from "./diff-views";
import type { Review } from "./review";

type Verdict = "keep" | "reject";

export class ReviewActions {
  private readonly status = vscode.window.createStatusBarItem("acpAgent.changes", vscode.StatusBarAlignment.Left);
  private readonly deciding = new Set<ChangedFile>();
  private readonly subscriptions: vscode.Disposable;

  constructor(
    private readonly review: Review,
    private readonly views: DiffViews,
  ) {
    this.status.name = "Agent's Changes";
    this.status.command = "acpAgent.showChanges";
    this.status.tooltip = "Review all of the agent's changes";
    this.subscriptions = vscode.Disposable.from(
      this.status,
      review.onDidChange(() => this.showCount()),
      vscode.window.onDidChangeActiveTextEditor(() => this.showCount()),
      registerCommands({
        keepHunk: (uri?: vscode.Uri, hunk?: Hunk) => this.decideHunk("keep", uri, hunk),
        rejectHunk: (uri?: vscode.Uri, hunk?: Hunk) => this.decideHunk("reject", uri, hunk),
        keepFile: (uri?: vscode.Uri) => this.decide("keep", this.fileAt(uri)),
        rejectFile: (uri?: vscode.Uri) => this.decide("reject", this.fileAt(uri)),
        keepAll: () => this.decideAll("keep"),
        rejectAll: () => this.decideAll("reject"),
        nextHunk: (uri?: vscode.Uri, hunk?: Partial<Hunk>) => this.step(1, uri, hunk?.start),
        previousHunk: (uri?: vscode.Uri) => this.step(-1, uri),
        showChanges: () => views.showAll(),
      }),
    );
    this.showCount();
  }

  /** Show a file at a hunk, by default its first. */
  async reveal(file: ChangedFile, hunk = file.marks[0], options: vscode.TextDocumentShowOptions = {}): Promise<void> {
    if (file.deleted) return this.views.showDeleted(file);
    const selection = new vscode.Range(hunk?.start ?? 0, 0, hunk?.start ?? 0, 0);
    await vscode.window.showTextDocument(await this.review.open(file), { ...options, selection });
  }

  dispose(): void {
    this.subscriptions.dispose();
  }

  private fileAt(uri = vscode.window.activeTextEditor?.document.uri): ChangedFile | undefined {
    return uri && this.review.get(uri.fsPath);
  }

  async decide(verdict: Verdict, file: ChangedFile | undefined, hunk?: Hunk): Promise<void> {
    // A second key press would act on hunks that the first is still changing.
    if (!file || this.deciding.has(file)) return;
    this.deciding.add(file);
    try {
      await this.review[verdict](file, hunk);
    } finally {
      this.deciding.delete(file);
    }
  }

  private async decideAll(verdict: Verdict): Promise<void> {
    const { files } = this.review;
    if (verdict === "reject" && files.length > 1) {
      const question = `Reject the agent's changes to ${plural(files.length, "file")}?`;
      if (!(await vscode.window.showWarningMessage(question, { modal: true }, "Reject All"))) return;
    }
    for (const file of files) await this.decide(verdict, file).catch(showError);
  }

  private async decideHunk(verdict: Verdict, uri?: vscode.Uri, clicked?: Hunk): Promise<void> {
    const file = this.fileAt(uri);
    if (!file) return;
    if (clicked) {
      // A lens is redrawn a moment after the text changes, and must not act on another hunk meanwhile.
      const isSame = (hunk: Hunk) => hunk.start === clicked.start && hunk.end === clicked.end;
      const hunk = file.hunks.find(isSame);
      if (hunk) await this.decide(verdict, file, hunk);
      return;
    }
    if (!file.marks.length) return this.decide(verdict, file);
    const editor = vscode.window.activeTextEditor;
    const line = editor?.selection.active.line ?? 0;
    const last = (editor?.document.lineCount ?? 1) - 1;
    const hunk = file.hunks.find(({ start, end }) => line === Math.min(start, last) || (start <= line && line < end));
    // With the cursor in no hunk, the key goes to one, so that nothing is decided unseen.
    if (hunk) await this.decide(verdict, file, hunk);
    const next = file.marks.find(({ start }) => start >= (hunk?.start ?? line)) ?? file.marks[0];
    if (next && this.review.get(file.path)) await this.reveal(file, next);
  }

  /** Go to the next or the previous hunk, on into other files and round to the start. */
  private async step(direction: 1 | -1, uri?: vscode.Uri, from?: number): Promise<void> {
    const current = this.fileAt(uri);
    const editor = vscode.window.activeTextEditor;
    const line = from ?? editor?.selection.active.line ?? 0;
    const last = (editor?.document.lineCount ?? Infinity) - 1;
    const hunk =
      direction > 0
        ? current?.marks.find(({ start }) => Math.min(start, last) > line)
        : current?.marks.findLast(({ start }) => start < line);
    if (current && hunk) return this.reveal(current, hunk);
    const { files } = this.review;
    const file = current ? files.at((files.indexOf(current) + direction) % files.length) : files[0];
    if (file) await this.reveal(file, file.marks.at(direction > 0 ? 0 : -1));
  }

  private showCount(): void {
    const { files } = this.review;
    const count = files.reduce((sum, file) => sum + file.count, 0);
    this.status.text = `$(diff) ${plural(count, "change")} in ${plural(files.length, "file")}`;
    if (count) this.status.show();
    else this.status.hide();
    const context = {
      hasChanges: count > 0,
      fileHasChanges: this.fileAt() !== undefined,
      // `resourcePath` has the one spelling for local files and the other for remote ones.
      changedPaths: files.flatMap(({ path }) => [path, vscode.Uri.file(path).path]),
    };
    for (const [key, value] of Object.entries(context)) {
      void vscode.commands.executeCommand("setContext", `acpAgent.${key}`, value);
    }
  }
}
