/** Serves the agent's reads and writes, and tells its saves from the user's. */

import { mkdir, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { RequestError } from "@agentclientprotocol/sdk/unstable";
import * as vscode from "vscode";

import type { EditorFiles } from "../chat/controller";
import { merge, splitLines } from "../diff";
import * as documents from "./documents";
import type { Review } from "./review";

/** VS Code refuses an edit that crosses with a key, so it is tried again. This ends well before the agent gives up. */
const RETRY_MS = 20_000;

export class AgentFiles implements EditorFiles {
  /** The user has typed in these since last saving them by hand, so a line may be half written. */
  private readonly typedIn = new WeakSet<vscode.TextDocument>();
  private readonly writing = new Set<string>();
  private readonly subscriptions: vscode.Disposable;

  constructor(private readonly review: Pick<Review, "deciding" | "reportSave">) {
    const saved = ({ uri }: { uri: vscode.Uri }, text?: string) => {
      if (uri.scheme === "file" && !this.writing.has(uri.fsPath)) review.reportSave(uri.fsPath, text);
    };
    this.subscriptions = vscode.Disposable.from(
      vscode.window.onDidChangeTextEditorSelection(({ kind, textEditor: { document } }) => {
        if (kind === vscode.TextEditorSelectionChangeKind.Keyboard && document.isDirty) this.typedIn.add(document);
      }),
      vscode.workspace.onWillSaveTextDocument(({ document, reason }) => {
        const isByHand = reason === vscode.TextDocumentSaveReason.Manual && !this.writing.has(document.uri.fsPath);
        if (isByHand) this.typedIn.delete(document);
      }),
      vscode.workspace.onDidSaveTextDocument((document) => saved(document, documents.textOf(document))),
      vscode.workspace.onDidSaveNotebookDocument(saved),
    );
  }

  /** A document with nothing unsaved may be behind the disk, so the disk is read for it. */
  async read(given: string): Promise<string> {
    const path = documents.normalPath(given);
    const document = documents.openedDocument(path);
    const text =
      document && documents.isUnsaved(document) ? documents.textOf(document) : await documents.textOnDisk(path);
    if (text === undefined) throw RequestError.resourceNotFound(path);
    return text;
  }

  /**
   * `base` is the text that the agent made `content` from. Gives the text as a formatter left it, if one changed it and
   * no typing came between.
   */
  async write(given: string, content: string, base?: string): Promise<string | undefined> {
    const path = documents.normalPath(given);
    const isDecision = this.review.deciding > 0; // a Reject must not format the file again
    this.writing.add(path);
    try {
      const notebook = documents.openedNotebook(path);
      return await (notebook
        ? writeNotebook(notebook, content)
        : this.writeText(path, documents.withLf(content), base, isDecision));
    } finally {
      this.writing.delete(path);
    }
  }

  dispose(): void {
    this.subscriptions.dispose();
  }

  private async writeText(path: string, intended: string, base: string | undefined, isDecision: boolean) {
    const deadline = Date.now() + RETRY_MS;
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, "", { flag: "a" }); // creates it, if it is missing
    const document = await vscode.workspace.openTextDocument(vscode.Uri.file(path));
    const { version: opened } = document;
    const onDisk = await documents.textOnDisk(path);
    if (!documents.isUnsaved(document) && document.version === opened && onDisk !== documents.textOf(document)) {
      await documents.writeToDisk(document, intended); // VS Code has yet to reload it, and would refuse to save
      return undefined;
    }
    for (;;) {
      const [{ version }, now] = [document, documents.textOf(document)];
      if (documents.isUnsaved(document)) this.typedIn.add(document);
      if (await documents.setText(document, withRecentTyping(base ?? now, now, intended))) break;
      if (document.version === version) throw new Error("VS Code refused the edit. The file may be read-only.");
      if (Date.now() > deadline) throw new Error("The user is typing in this file. Try again later.");
    }
    const mayFormat = () => !isDecision && !this.typedIn.has(document);
    const edited = documents.textOf(document);
    await (mayFormat() ? documents.save(document) : documents.saveAsItIs(document));
    const saved = documents.textOf(document);
    return mayFormat() && edited === intended && saved !== intended ? saved : undefined;
  }
}

/** The agent has read the disk, which lacks any unsaved cells. VS Code reloads a notebook that has none. */
async function writeNotebook(notebook: vscode.NotebookDocument, content: string): Promise<undefined> {
  if (notebook.isDirty) {
    const next = (await notebook.save())
      ? "They are saved now: read it again, and repeat the edit"
      : "Ask them to save";
    throw new Error(`The user had unsaved cells in this notebook. ${next}.`);
  }
  await writeFile(notebook.uri.fsPath, content);
}

/** The user may type between the agent's read and its write. */
function withRecentTyping(seen: string, now: string, intended: string): string {
  if (seen === now || intended === now) return intended;
  const merged = merge(splitLines(seen), splitLines(now), splitLines(intended));
  if (!merged) throw new Error("The user has just changed the same lines. Read the file again.");
  return merged.join("\n");
}
