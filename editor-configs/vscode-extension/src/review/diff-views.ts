/**
 * Opens VS Code's own diff views, on pending changes and on the diff in a tool card, and keeps them up to date.
 *
 * The right side is the real file or cell. Where there is none, or it has no line to mark, a stand-in takes its place
 * and carries the line of actions.
 */

import { basename } from "node:path";
import * as vscode from "vscode";

import { showError } from "../errors";
import { openedNotebook, pathOf, tabs } from "./documents";
import type { Hunk, PendingFile, Review } from "./review";

const SCHEME = "acp-agent";
const ALL_CHANGES = "Agent's changes";

/** What a document of our scheme shows. Its URI holds this as the query. */
interface Side {
  shows: "base" | "removed" | "stand-in" | "snapshot";
  path: string;
  id?: string;
}

type Row = [label: vscode.Uri, left: vscode.Uri | undefined, right: vscode.Uri];

export class DiffViews implements vscode.TextDocumentContentProvider {
  private readonly changed = new vscode.EventEmitter<vscode.Uri>();
  readonly onDidChange = this.changed.event;
  private readonly snapshots = new Map<string, string>();
  private serial = 0;
  /** What the view of all changes was opened with. VS Code has no way to change its rows. */
  private shown: { rows: string; only?: string } = { rows: "" };
  private following = Promise.resolve();
  private readonly subscriptions: vscode.Disposable;

  constructor(private readonly review: Review) {
    const follow = () => (this.following = this.following.then(() => this.followDecisions()).catch(showError));
    this.subscriptions = vscode.Disposable.from(
      this.changed,
      vscode.workspace.registerTextDocumentContentProvider(SCHEME, this),
      vscode.workspace.onDidOpenTextDocument((document) => this.setLanguage(document)),
      vscode.workspace.onDidCloseTextDocument(({ uri }) => this.snapshots.delete(sideOf(uri)?.id ?? "")),
      vscode.window.tabGroups.onDidChangeTabs(({ changed }) => changed.some(isAllChanges) && follow()),
      review.onDidChange((paths) => {
        for (const { uri } of vscode.workspace.textDocuments) {
          const path = sideOf(uri)?.path;
          if (path && (paths?.includes(path) ?? true)) this.changed.fire(uri);
        }
        void follow();
      }),
    );
  }

  async provideTextDocumentContent(uri: vscode.Uri): Promise<string> {
    const { shows, path = "", id = "" } = sideOf(uri) ?? {};
    const hunk = this.review.get(path)?.hunks.find((each) => each.id === id);
    if (shows === "snapshot") return this.snapshots.get(id) ?? "";
    if (shows === "stand-in") return hunk?.note ?? "";
    if (shows === "removed") return hunk?.removed ?? "";
    // With nothing pending, a view that is still open must show no difference.
    const current = () =>
      vscode.workspace.openTextDocument(vscode.Uri.file(path)).then(
        (each) => each.getText(),
        () => "",
      );
    return (await this.review.base(path)) ?? current();
  }

  /** The pending file that a document belongs to, on either side of a diff. */
  fileOf(uri: vscode.Uri | undefined): PendingFile | undefined {
    return uri && this.review.get(pathOf(uri) ?? sideOf(uri)?.path);
  }

  /** The hunks to mark in a file, a cell or a stand-in. */
  hunksIn({ uri }: vscode.TextDocument): Hunk[] {
    const [file, side] = [this.fileOf(uri), sideOf(uri)];
    if (!file) return [];
    if (side) {
      const hunks = file.hunks.filter(({ id }) => side.shows === "stand-in" && id === side.id);
      return hunks.map((hunk) => asNote(hunk, hunk.note ? undefined : "Deleted"));
    }
    if (file.kind !== "notebook") return file.status === "deleted" ? [] : file.hunks;
    const cells = openedNotebook(file.path)?.getCells() ?? [];
    return file.hunks
      .filter(({ cell = 0 }) => cells[Math.min(cell, cells.length - 1)]?.document.uri.toString() === uri.toString())
      .map((hunk) => (hunk.cellStatus === "deleted" ? asNote(hunk, "A cell was deleted here") : hunk));
  }

  async showFile(file: PendingFile, options: vscode.TextDocumentShowOptions): Promise<void> {
    if (file.kind === "notebook") return this.showAll(file.path);
    const [[, left = virtual(file.path, { shows: "base", path: file.path }), right] = []] = await rowsOf(file);
    const title = `${basename(file.path)} (${file.status === "deleted" ? "deleted" : "review"})`;
    await vscode.commands.executeCommand("vscode.diff", left, right, title, options);
  }

  /** Every file, or the cells of one notebook. */
  async showAll(only?: string): Promise<void> {
    const earlier = tabs().filter(isAllChanges);
    const rows = await this.rows(only);
    this.shown = { rows: rows.join(), only };
    if (rows.length) await vscode.commands.executeCommand("vscode.changes", ALL_CHANGES, rows);
    await close(earlier);
  }

  async showEdit(path: string, before: string, after: string): Promise<void> {
    const sides = [before, after].map((text) => {
      const id = `snapshot ${++this.serial}`;
      this.snapshots.set(id, text);
      return virtual(path, { shows: "snapshot", path: "", id });
    });
    await vscode.commands.executeCommand("vscode.diff", ...sides, `${basename(path)} (agent's edit)`);
  }

  dispose(): void {
    this.subscriptions.dispose();
  }

  /** By its name, a note would be taken for code, and a cell for a notebook's JSON. */
  private setLanguage(document: vscode.TextDocument): void {
    const { shows, path = "", id } = sideOf(document.uri) ?? {};
    const index = this.review.get(path)?.hunks.find((hunk) => hunk.id === id)?.cell;
    if (shows !== "stand-in" && index === undefined) return;
    const cell = shows === "removed" ? openedNotebook(path)?.getCells()[index ?? 0] : undefined;
    const language = cell?.document.languageId ?? "plaintext";
    if (document.languageId !== language) void vscode.languages.setTextDocumentLanguage(document, language);
  }

  private async rows(only: string | undefined): Promise<Row[]> {
    return (await Promise.all(this.review.files.filter(({ path }) => path === (only ?? path)).map(rowsOf))).flat();
  }

  /** A view that is in the background follows once it is in front, since opening it again takes the focus. */
  private async followDecisions(): Promise<void> {
    const { activeTab } = vscode.window.tabGroups.activeTabGroup;
    if (activeTab && isAllChanges(activeTab) && (await this.rows(this.shown.only)).join() !== this.shown.rows) {
      await this.showAll(this.shown.only);
    }
  }
}

/** The API gives the sides of a diff no column, or that of the diff's tab. */
export function isInDiffView({ viewColumn, document }: vscode.TextEditor): boolean {
  const shows = (tab: vscode.Tab | undefined) =>
    (tab?.input instanceof vscode.TabInputText || tab?.input instanceof vscode.TabInputNotebook) &&
    tab.input.uri.fsPath === document.uri.fsPath;
  const groups = vscode.window.tabGroups.all.filter((group) => group.viewColumn === (viewColumn ?? group.viewColumn));
  return (!viewColumn && document.uri.scheme === "file") || !groups.some(({ activeTab }) => shows(activeTab));
}

export function isAllChanges(tab: vscode.Tab): boolean {
  return tab.label.startsWith(ALL_CHANGES);
}

/** Put away the diffs of files that have nothing left to decide, and the tabs of those that Reject has deleted. */
export async function closeDecided(files: PendingFile[], areGone: (path: string) => boolean): Promise<void> {
  const paths = new Set(files.map(({ path }) => path));
  const isDone = ({ input }: vscode.Tab) =>
    input instanceof vscode.TabInputTextDiff
      ? paths.has(sideOf(input.original)?.path ?? "")
      : input instanceof vscode.TabInputText && paths.has(input.uri.fsPath) && areGone(input.uri.fsPath);
  const [{ activeTab }, editor] = [vscode.window.tabGroups.activeTabGroup, vscode.window.activeTextEditor];
  // The file takes the diff's place, with the cursor and the history of undo.
  if (activeTab && isDone(activeTab) && editor?.document.uri.scheme === "file" && !areGone(editor.document.fileName)) {
    await vscode.window.showTextDocument(editor.document, { selection: editor.selection });
  }
  // Closing a diff asks nothing while its file has a tab of its own.
  const hasOwnTab = ({ input }: vscode.Tab) =>
    input instanceof vscode.TabInputTextDiff &&
    input.modified.fsPath === vscode.window.activeTextEditor?.document.fileName;
  await close(tabs().filter((tab) => isDone(tab) && (!tab.isDirty || hasOwnTab(tab))));
}

async function rowsOf(file: PendingFile): Promise<Row[]> {
  const { path, oldPath = path, status, kind, hunks } = file;
  const uri = vscode.Uri.file(path);
  const side = (shows: Side["shows"], hunk?: Hunk, name = path) => virtual(name, { shows, path, id: hunk?.id });
  const standIn = (hunk: Hunk, name = path): Row => [uri, side("removed", hunk, name), side("stand-in", hunk)];
  if (hunks[0] && (status === "deleted" || hunks.every(({ note }) => note))) return [standIn(hunks[0], oldPath)];
  if (kind !== "notebook") return [[uri, status === "created" ? undefined : side("base", undefined, oldPath), uri]];
  const cells = (await vscode.workspace.openNotebookDocument(uri)).getCells();
  return hunks.map((hunk) => {
    const cell = hunk.note || hunk.cellStatus === "deleted" ? undefined : cells[hunk.cell ?? 0];
    return cell ? [uri, side("removed", hunk), cell.document.uri] : standIn(hunk, oldPath);
  });
}

function asNote(hunk: Hunk, note: string | undefined): Hunk {
  return { ...hunk, line: 1, added: "", removed: "", note };
}

/** The name gives the language, and is what the view shows. */
function virtual(name: string, side: Side): vscode.Uri {
  return vscode.Uri.file(name).with({ scheme: SCHEME, query: JSON.stringify(side) });
}

function sideOf(uri: vscode.Uri): Side | undefined {
  return uri.scheme === SCHEME && uri.query.startsWith("{") ? (JSON.parse(uri.query) as Side) : undefined;
}

/** A preview tab may have been replaced meanwhile, and closing it then is an error. */
async function close(closing: vscode.Tab[]): Promise<void> {
  await vscode.window.tabGroups.close(
    tabs().filter((tab) => closing.includes(tab)),
    true,
  );
}
