/** The agent's latest answer to what is pending, asked for again whenever it may have changed. */

import { setImmediate } from "node:timers/promises";
import * as vscode from "vscode";

import { showError } from "../errors";
import { normalPath, openedNotebook, pathOf, unsavedTexts } from "./documents";

/** These two are the protocol's. docs/protocol.md describes their members. */
export interface Hunk {
  id: string;
  line: number;
  added: string;
  removed: string;
  prompt?: string;
  note?: string;
  cell?: number;
  cellStatus?: "modified" | "created" | "deleted";
}

export interface PendingFile {
  path: string;
  oldPath?: string;
  status: "modified" | "created" | "deleted" | "moved";
  kind: "text" | "notebook" | "binary";
  base?: string;
  hunks: Hunk[];
}

export type Place = readonly [file: PendingFile, hunk: Hunk];

export interface Decision {
  decision: "keep" | "reject" | "change";
  hunks?: string[];
  paths?: string[];
  comment?: string;
  force?: boolean;
}

/** What a decision did not do, and why. */
export interface Left {
  hunk?: string;
  reason: string;
  mixed?: boolean;
}

/** The agent, by way of a conversation. */
export interface ReviewAgent {
  readonly isOpen: boolean;
  request<Result>(method: string, params: object): Promise<Result>;
  notify(method: string, params: object): void;
}

/** A build or a checkout changes many files, which are asked about together. */
const DISK_DELAY_MS = 150;

export class Review {
  /** Sorted by path. */
  files: PendingFile[] = [];
  /** Resolves once every question so far has its answer. */
  settled = Promise.resolve();
  /** How many decisions the agent is carrying out. */
  deciding = 0;
  private readonly changed = new vscode.EventEmitter<string[] | undefined>();
  /** Fires with the paths that were asked about, or with none after a question about all. */
  readonly onDidChange = this.changed.event;
  private readonly added = new vscode.EventEmitter<Place>();
  /** Fires with the first of the hunks that have just appeared. */
  readonly onDidAdd = this.added.event;
  private readonly outdated = new Set<string | undefined>(); // paths, and undefined for all of them
  private byPath = new Map<string | undefined, PendingFile>();
  private hasListed = false;
  private diskTimer: NodeJS.Timeout | undefined;
  private readonly subscriptions: vscode.Disposable;

  constructor(private readonly agent: () => ReviewAgent | undefined) {
    const { workspace } = vscode;
    const watcher = workspace.createFileSystemWatcher("**/*");
    let written: string[] | undefined = [];
    // Without a path, everything: what has come or gone may be a folder, or one end of a move.
    const onDisk = (path?: string) => {
      if (path) written?.push(path);
      else written = undefined;
      this.diskTimer ??= setTimeout(() => {
        if (this.deciding) return void this.diskTimer?.refresh(); // a list now would only slow a large Reject down
        this.refresh(written);
        [this.diskTimer, written] = [undefined, []];
      }, DISK_DELAY_MS);
    };
    const inEditor = ({ uri }: { uri: vscode.Uri }) => {
      const path = pathOf(uri);
      if (path) this.refresh([path]);
    };
    this.subscriptions = vscode.Disposable.from(
      ...[
        this.changed,
        this.added,
        watcher,
        watcher.onDidCreate(() => onDisk()),
        watcher.onDidChange(({ fsPath }) => onDisk(fsPath)),
        watcher.onDidDelete(() => onDisk()),
      ],
      workspace.onDidOpenTextDocument(inEditor),
      workspace.onDidCloseTextDocument(inEditor),
      workspace.onDidChangeTextDocument(({ document }) => inEditor(document)),
      workspace.onDidChangeNotebookDocument(({ notebook, contentChanges }) => contentChanges[0] && inEditor(notebook)),
      // The watcher misses excluded folders and files outside the workspace.
      vscode.window.onDidChangeWindowState(({ focused }) => focused && this.refresh()),
    );
  }

  get places(): Place[] {
    return this.files.flatMap((file) => file.hunks.map((hunk): Place => [file, hunk]));
  }

  get(path: string | undefined): PendingFile | undefined {
    return this.byPath.get(path);
  }

  /** False while what is known of a file may not fit its text. */
  isCurrent(path: string): boolean {
    return !this.outdated.has(path);
  }

  /** Without paths, everything. One question is in flight, and those that come up meanwhile share the next. */
  refresh(paths?: string[]): void {
    for (const path of paths?.map(normalPath) ?? [undefined]) {
      if (!this.outdated.size) this.settled = this.settled.then(() => this.catchUp());
      this.outdated.add(path);
    }
  }

  /** A file's text without its pending hunks. Undefined if it has none. */
  async base(path: string): Promise<string | undefined> {
    return this.agent()?.isOpen ? (await this.list([path], true))[0]?.base : undefined;
  }

  async decide(decision: Decision): Promise<Left[]> {
    this.deciding++;
    try {
      // The agent changes a notebook on the disk, where the unsaved cells have to be by then.
      for (const { path, hunks } of decision.decision === "reject" ? this.files : []) {
        const isMeant = () => decision.paths?.includes(path) ?? hunks.some(({ id }) => decision.hunks?.includes(id));
        if (openedNotebook(path)?.isDirty && isMeant()) await openedNotebook(path)?.save();
      }
      return (await this.request<{ left: Left[] }>("decide", decision)).left;
    } finally {
      await setImmediate(); // ahead of its answer, the agent has said which files to list again
      this.deciding--;
      await this.settled;
    }
  }

  /** So that the agent does not take the user's save for the work of a command that is running. */
  reportSave(path: string, text?: string): void {
    this.agent()?.notify("_acp-agent/editor/saved", { path, text });
  }

  dispose(): void {
    clearTimeout(this.diskTimer);
    this.subscriptions.dispose();
  }

  private async catchUp(): Promise<void> {
    const paths = this.outdated.has(undefined) ? undefined : [...this.outdated].filter((path) => path !== undefined);
    this.outdated.clear();
    if (!this.agent()?.isOpen) return;
    try {
      const listed = await this.list(paths);
      const answered = new Set([...(paths ?? []), ...listed.map(({ path }) => path)]);
      const others = paths ? this.files.filter(({ path }) => !answered.has(path)) : [];
      if (paths && !listed.length && others.length === this.files.length) return; // typing in some other file
      const known = new Set(this.places.map(([, { id }]) => id));
      this.files = [...others, ...listed].sort((a, b) => a.path.localeCompare(b.path));
      this.byPath = new Map(this.files.map((file) => [file.path, file]));
      this.changed.fire(paths);
      const added = this.places.find(([, { id }]) => !known.has(id));
      if (added && this.hasListed && !this.deciding) this.added.fire(added);
      this.hasListed ||= !paths;
    } catch (error) {
      if (this.agent()?.isOpen) showError(error); // otherwise the chat says that the agent has gone
    }
  }

  private request<Result>(name: string, params: object): Promise<Result> {
    return (
      this.agent()?.request(`_acp-agent/review/${name}`, params) ?? Promise.reject(new Error("There is no agent."))
    );
  }

  private async list(paths?: string[], base = false): Promise<PendingFile[]> {
    // Most typing is in files that the agent never changed. Given no texts, it reads a buffer only if it needs to.
    const isUntouched = paths?.every((path) => !this.get(path) && !openedNotebook(path));
    const params = { paths, texts: isUntouched ? undefined : unsavedTexts(paths), base };
    const { files } = await this.request<{ files: PendingFile[] }>("list", params);
    return files.map((file) => ({ ...file, path: normalPath(file.path) }));
  }
}

export function lineCount(text: string): number {
  return text ? text.replace(/\n$/, "").split("\n").length : 0;
}
