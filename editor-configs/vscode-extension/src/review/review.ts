/** The files under review: follows every change to them, and carries out Keep and Reject. */

import { mkdir, writeFile } from "node:fs/promises";
import { dirname, sep } from "node:path";
import * as vscode from "vscode";

import { showError } from "../errors";
import type { Hunk } from "./baseline";
import { type Backup, ChangedFile, type ReviewStore } from "./changed-file";
import * as documents from "./documents";

/** Typing changes a baseline at every key, so storing it waits this long. */
const STORE_DELAY_MS = 500;

export class Review {
  private readonly byPath = new Map<string, ChangedFile>();
  private readonly changed = new vscode.EventEmitter<string>();
  /** Fires with a file's path. */
  readonly onDidChange = this.changed.event;
  /** Files that the agent is about to change, perhaps on the disk. They are followed again once it has. */
  readonly paused = new Set<string>();
  private readonly ownEdits = new Map<string, string>(); // the text that an edit of ours is about to leave
  private readonly saving = new Set<string>();
  private renaming: string[] = []; // for a moment these are gone, but not deleted
  private readonly unstored = new Set<string>();
  private storeTimer: NodeJS.Timeout | undefined;
  private readonly subscriptions: vscode.Disposable;

  constructor(private readonly store: ReviewStore) {
    for (const file of store.load(showError)) this.byPath.set(file.path, file);
    const watcher = vscode.workspace.createFileSystemWatcher("**/*");
    const refresh = ({ fsPath }: vscode.Uri) => void this.refresh(this.under(fsPath));
    this.subscriptions = vscode.Disposable.from(
      this.changed,
      watcher,
      watcher.onDidCreate(refresh),
      watcher.onDidChange(refresh),
      watcher.onDidDelete(refresh),
      vscode.workspace.onDidChangeTextDocument((event) => {
        if (event.contentChanges.length) this.followDocument(event.document);
      }),
      vscode.workspace.onDidOpenTextDocument(({ uri }) => refresh(uri)),
      vscode.workspace.onDidCloseTextDocument(({ uri }) => refresh(uri)),
      vscode.workspace.onWillRenameFiles(({ files }) => {
        this.renaming = files.flatMap(({ oldUri }) => this.under(oldUri.fsPath).map(({ path }) => path));
      }),
      vscode.workspace.onDidRenameFiles(({ files }) => {
        this.renaming = [];
        for (const { oldUri, newUri } of files) this.followRename(oldUri.fsPath, newUri.fsPath);
      }),
      // The watcher misses excluded folders and files outside the workspace.
      vscode.window.onDidChangeWindowState(({ focused }) => focused && this.refresh()),
    );
    void this.refresh();
  }

  get files(): ChangedFile[] {
    return [...this.byPath.values()].filter((file) => file.count).sort((a, b) => a.path.localeCompare(b.path));
  }

  get(path: string): ChangedFile | undefined {
    return this.byPath.get(path);
  }

  /** Make the agent's edit in a document, and save it. False if it was refused. */
  applyEdit(document: vscode.TextDocument, text: string, isNew: boolean): Promise<boolean> {
    const file = this.track(document.uri.fsPath, documents.textOf(document), isNew);
    this.paused.delete(file.path);
    return this.editAndSave(file, document, text);
  }

  /** Take note of a change that the agent made on the disk. `before` is undefined for a new file. */
  async recordEdit(path: string, before: string | undefined, after: string, backup?: Backup): Promise<void> {
    const bytes = await documents.bytesOnDisk(path);
    const encoding = bytes && (await documents.otherEncoding(path, bytes, after));
    const file = this.track(path, before ?? "", before === undefined);
    if (bytes) file.replaceText(after);
    else file.deleted = backup ?? backupOfText(file.text);
    file.encoding = encoding ?? file.encoding;
    this.update(file, "now");
    if (encoding && !documents.openedDocument(path)?.isDirty) await this.open(file);
  }

  /** Take note of a move. What was pending at the old path is pending at the new one. */
  recordMove(from: string, to: string, before: string, backup = backupOfText(before)): void {
    const source = this.track(from, before, false);
    const file = new ChangedFile(to, source.base, source.text, source.isNew);
    const origin = source.movedFrom ?? { path: from, backup };
    if (!source.isNew && origin.path !== to) file.movedFrom = origin;
    this.keep(source);
    this.byPath.set(to, file);
  }

  /** Without a hunk, the whole file. */
  keep(file: ChangedFile, hunk?: Hunk): void {
    if (hunk) file.keep(hunk);
    if (!hunk || (file.base === file.text && !file.movedFrom)) this.byPath.delete(file.path);
    this.update(file, "now");
  }

  /** Without a hunk, the whole file. The agent notices the change, and tells the model. */
  async reject(file: ChangedFile, hunk?: Hunk): Promise<void> {
    const [name, seen] = [documents.displayName(file.path), file.text];
    if (file.movedFrom && !hunk) return this.moveBack(file, file.movedFrom);
    if (file.deleted) await this.restore(file, file.deleted);
    const document = await this.open(file);
    const bytes = await documents.bytesOnDisk(file.path);
    if (bytes && !(await documents.savesFaithfully(document, bytes))) {
      if (file.base === documents.textOf(document)) return;
      throw new Error(
        `Saving ${name} in VS Code would change its line endings or encoding. Send /undo to take back the edit.`,
      );
    }
    file.follow(documents.textOf(document));
    if (hunk && file.text !== seen) throw new Error(`${name} has just changed, so nothing was rejected. Try again.`);
    const text = hunk ? file.textWithout(hunk) : file.base;
    if (file.isNew && !text.trim()) await this.remove(file, document);
    else if (!(await this.editAndSave(file, document, text)))
      throw new Error(`VS Code refused to edit ${name}. It may be read-only.`);
  }

  /** Catch up with what the files hold: unsaved text if there is any, and otherwise the disk. */
  async refresh(files = [...this.byPath.values()]): Promise<void> {
    await Promise.all(files.map((file) => this.refreshFile(file).catch(showError)));
  }

  open(file: ChangedFile): Thenable<vscode.TextDocument> {
    const encoding = documents.openedDocument(file.path)?.isDirty ? undefined : file.encoding;
    return vscode.workspace.openTextDocument(vscode.Uri.file(file.path), { encoding });
  }

  dispose(): void {
    this.storeChanges();
    this.subscriptions.dispose();
  }

  private track(path: string, text: string, isNew: boolean): ChangedFile {
    const file = this.byPath.get(path) ?? new ChangedFile(path, text, text, isNew);
    if (!file.deleted) file.follow(text);
    file.deleted = undefined;
    this.byPath.set(path, file);
    return file;
  }

  /** False if VS Code refused the edit, as it does when a key is typed at the same moment. */
  private async editAndSave(file: ChangedFile, document: vscode.TextDocument, text: string): Promise<boolean> {
    this.ownEdits.set(file.path, text);
    try {
      if (!(await documents.setText(document, text))) return false;
    } finally {
      this.ownEdits.delete(file.path);
      this.update(file, "now");
    }
    this.saving.add(file.path);
    await documents.save(document).finally(() => this.saving.delete(file.path));
    return true;
  }

  private async moveBack(file: ChangedFile, origin: { path: string; backup: Backup }): Promise<void> {
    await this.reject(
      Object.assign(new ChangedFile(origin.path, file.base, file.base, false), { deleted: origin.backup }),
    );
    if (file.deleted) this.keep(file);
    else await this.remove(file, await this.open(file));
  }

  private async restore(file: ChangedFile, backup: Backup): Promise<void> {
    if (await documents.bytesOnDisk(file.path)) {
      throw new Error(`${documents.displayName(file.path)} cannot be brought back: another file has that name now.`);
    }
    await mkdir(dirname(file.path), { recursive: true });
    await writeFile(file.path, backup.base64, { encoding: "base64", flag: "wx", mode: backup.mode });
    const bytes = Buffer.from(backup.base64, "base64");
    file.encoding = (await documents.otherEncoding(file.path, bytes, file.text)) ?? file.encoding;
    // The text may differ from these bytes by what was unsaved. The rest of the rejection brings that back.
    file.replaceText(await documents.decode(file.path, bytes, file.encoding));
    file.deleted = undefined;
    this.byPath.set(file.path, file);
    this.update(file, "now");
  }

  private async remove(file: ChangedFile, document: vscode.TextDocument): Promise<void> {
    if (document.isDirty) await document.save(); // so that Undo in the explorer brings back all of it
    const edit = new vscode.WorkspaceEdit();
    edit.deleteFile(document.uri, { ignoreIfNotExists: true });
    if (!(await vscode.workspace.applyEdit(edit))) {
      throw new Error(`${documents.displayName(file.path)} could not be deleted.`);
    }
    this.keep(file);
  }

  private followDocument(document: vscode.TextDocument): void {
    const file = document.uri.scheme === "file" ? this.byPath.get(document.uri.fsPath) : undefined;
    if (!file || file.deleted || this.paused.has(file.path)) return;
    if (file.encoding && file.encoding !== document.encoding && !document.isDirty) return;
    const text = documents.textOf(document);
    if (text === this.ownEdits.get(file.path)) file.replaceText(text);
    else file.follow(text, this.saving.has(file.path) ? "formatter" : "user");
    this.update(file, "soon");
  }

  private async refreshFile(file: ChangedFile): Promise<void> {
    const { path, text: seen, deleted } = file;
    const wasDirty = documents.openedDocument(path)?.isDirty; // a save may overtake the read below
    const bytes = await documents.bytesOnDisk(path);
    const saved = bytes && (await documents.decode(path, bytes, file.encoding));
    const isOutdated = file.path !== path || file.text !== seen || file.deleted !== deleted;
    if (isOutdated || this.paused.has(path) || this.ownEdits.has(path) || this.saving.has(path)) return;
    if (saved === undefined) {
      if (!deleted && !this.renaming.includes(path)) this.keep(file);
      return;
    }
    const document = documents.openedDocument(path);
    file.deleted = undefined;
    file.follow(document && (wasDirty || document.isDirty) ? documents.textOf(document) : saved);
    if (deleted || file.text !== seen) this.update(file, "soon");
    if (document && file.encoding && document.encoding !== file.encoding) await this.open(file);
  }

  private followRename(from: string, to: string): void {
    for (const file of this.under(from)) {
      this.keep(file);
      file.path = to + file.path.slice(from.length);
      this.byPath.set(file.path, file);
      this.update(file, "now");
    }
  }

  private under(path: string): ChangedFile[] {
    return [...this.byPath.values()].filter((file) => file.path === path || file.path.startsWith(path + sep));
  }

  private update(file: ChangedFile, store: "now" | "soon"): void {
    if (!file.count) this.byPath.delete(file.path);
    this.unstored.add(file.path);
    if (store === "now") this.storeChanges();
    else this.storeTimer ??= setTimeout(() => this.storeChanges(), STORE_DELAY_MS);
    this.changed.fire(file.path);
  }

  private storeChanges(): void {
    clearTimeout(this.storeTimer);
    this.storeTimer = undefined;
    try {
      for (const path of this.unstored) {
        const file = this.byPath.get(path);
        if (file) this.store.save(file);
        else this.store.remove(path);
      }
      this.unstored.clear();
    } catch (error) {
      showError(`Pending hunks could not be stored, and a reload would forget them: ${String(error)}`);
    }
  }
}

function backupOfText(text: string): Backup {
  return { base64: Buffer.from(text).toString("base64") };
}
