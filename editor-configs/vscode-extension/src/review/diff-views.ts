/** Opens VS Code's own diff views: on pending changes, and on the diff in a tool card. */

import { basename } from "node:path";
import * as vscode from "vscode";

import type { ChangedFile } from "./changed-file";
import type { Review } from "./review";

const SCHEME = "acp-agent";

export class DiffViews implements vscode.TextDocumentContentProvider {
  private readonly changed = new vscode.EventEmitter<vscode.Uri>();
  readonly onDidChange = this.changed.event;
  private readonly snapshots = new Map<string, string>();
  private serial = 0;
  private readonly subscriptions: vscode.Disposable;

  constructor(private readonly review: Review) {
    this.subscriptions = vscode.Disposable.from(
      this.changed,
      vscode.workspace.registerTextDocumentContentProvider(SCHEME, this),
      review.onDidChange((path) => this.changed.fire(virtual(path, "baseline"))),
      vscode.workspace.onDidCloseTextDocument(({ uri }) => uri.scheme === SCHEME && this.snapshots.delete(uri.query)),
    );
  }

  async provideTextDocumentContent(uri: vscode.Uri): Promise<string> {
    if (uri.query !== "baseline") return this.snapshots.get(uri.query) ?? "";
    const file = this.review.get(uri.fsPath);
    if (file) return file.base;
    // Nothing is pending any more, so a view that is still open must show no difference.
    return vscode.workspace.openTextDocument(vscode.Uri.file(uri.fsPath)).then(
      (document) => document.getText(),
      () => "",
    );
  }

  async showAll(): Promise<void> {
    const rows = this.review.files.map((file) => [
      vscode.Uri.file(file.path),
      file.isNew && !file.base ? undefined : virtual(file.path, "baseline"),
      file.deleted ? undefined : vscode.Uri.file(file.path),
    ]);
    if (rows.length) await vscode.commands.executeCommand("vscode.changes", "Agent's changes", rows);
  }

  async showDeleted({ path }: ChangedFile): Promise<void> {
    const sides = [virtual(path, "baseline"), virtual(path, "deleted")];
    await vscode.commands.executeCommand("vscode.diff", ...sides, `${basename(path)} (deleted)`);
  }

  async showEdit(path: string, before: string, after: string): Promise<void> {
    const sides = [before, after].map((text) => {
      const name = String(++this.serial);
      this.snapshots.set(name, text);
      return virtual(path, name);
    });
    await vscode.commands.executeCommand("vscode.diff", ...sides, `${basename(path)} (agent's edit)`);
  }

  dispose(): void {
    this.subscriptions.dispose();
  }
}

function virtual(path: string, version: string): vscode.Uri {
  return vscode.Uri.file(path).with({ scheme: SCHEME, query: version });
}
