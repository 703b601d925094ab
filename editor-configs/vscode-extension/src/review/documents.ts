/** Reads and edits files as VS Code has them. Text is handed around with LF endings and no BOM. */

import { readFile, writeFile } from "node:fs/promises";
import * as vscode from "vscode";

import { diff, splitLines } from "../diff";

/** One spelling for each path, since VS Code changes the case of a drive letter. */
export function normalPath(path: string): string {
  return vscode.Uri.file(path).fsPath;
}

export function displayName(path: string): string {
  return vscode.workspace.asRelativePath(path);
}

export function withLf(text: string): string {
  return text.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n");
}

export function textOf(document: vscode.TextDocument): string {
  return withLf(document.getText());
}

export function openedDocument(path: string): vscode.TextDocument | undefined {
  return vscode.workspace.textDocuments.find(({ uri }) => uri.scheme === "file" && uri.fsPath === path);
}

export function openedNotebook(path: string): vscode.NotebookDocument | undefined {
  return vscode.workspace.notebookDocuments.find(({ uri }) => uri.scheme === "file" && uri.fsPath === path);
}

export function tabs(): vscode.Tab[] {
  return vscode.window.tabGroups.all.flatMap((group) => group.tabs);
}

/** After a save, `isDirty` is false even if a key came while the file was written. Its tab knows better. */
export function isUnsaved({ isDirty, uri }: vscode.TextDocument): boolean {
  const shows = ({ input }: vscode.Tab) =>
    (input instanceof vscode.TabInputText && input.uri.fsPath === uri.fsPath) ||
    (input instanceof vscode.TabInputTextDiff && input.modified.fsPath === uri.fsPath);
  return isDirty || tabs().some((tab) => tab.isDirty && shows(tab));
}

/** The file that a document, a notebook or a cell belongs to. */
export function pathOf(uri: vscode.Uri): string | undefined {
  return ["file", "vscode-notebook-cell"].includes(uri.scheme) ? uri.fsPath : undefined;
}

/** By path, of these files or of all. A notebook is given as JSON, with no more than its cells' sources. */
export function unsavedTexts(paths?: string[]): Record<string, string> {
  const isWanted = ({ uri }: { uri: vscode.Uri }) => uri.scheme === "file" && (paths?.includes(uri.fsPath) ?? true);
  const texts: Record<string, string> = {};
  for (const document of vscode.workspace.textDocuments.filter(isWanted).filter(isUnsaved)) {
    texts[document.uri.fsPath] = textOf(document);
  }
  for (const notebook of vscode.workspace.notebookDocuments.filter((each) => each.isDirty && isWanted(each))) {
    const cells = notebook.getCells().map(({ kind, document }) => ({
      cell_type: kind === vscode.NotebookCellKind.Markup ? "markdown" : document.languageId === "raw" ? "raw" : "code",
      source: textOf(document),
    }));
    texts[notebook.uri.fsPath] = JSON.stringify({ nbformat: 4, cells });
  }
  return texts;
}

/**
 * Decoded as the editor would, and undefined if there is no such file. Opening a document for this would wake the
 * language servers at every read.
 */
export async function textOnDisk(path: string): Promise<string | undefined> {
  try {
    const [bytes, encoding] = [await readFile(path), openedDocument(path)?.encoding];
    const uri = vscode.Uri.file(path);
    return withLf(
      await (encoding ? vscode.workspace.decode(bytes, { encoding }) : vscode.workspace.decode(bytes, { uri })),
    );
  } catch (error) {
    if (["ENOENT", "ENOTDIR", "EISDIR"].includes((error as NodeJS.ErrnoException).code ?? "")) return undefined;
    throw error;
  }
}

/** Writes past a document, in its encoding and with its line endings. */
export async function writeToDisk(document: vscode.TextDocument, text: string): Promise<void> {
  const ending = document.eol === vscode.EndOfLine.CRLF ? "\r\n" : "\n";
  const bytes = await vscode.workspace.encode(text.replaceAll("\n", ending), { encoding: document.encoding });
  await writeFile(document.uri.fsPath, bytes);
}

export async function save(document: vscode.TextDocument): Promise<void> {
  const { version } = document;
  // It also answers false if the file was saved, but has been typed in since.
  if (isUnsaved(document) && !(await document.save()) && document.version === version) {
    throw new Error(`${displayName(document.uri.fsPath)} was edited, but VS Code could not save it.`);
  }
}

/**
 * Saves without formatting or trimming. VS Code has a command for that, but only for the file in front. In any other
 * file nobody is typing, so there we can let the formatters run, and put the text back as the last of them.
 */
export async function saveAsItIs(document: vscode.TextDocument): Promise<void> {
  const [{ version }, text] = [document, textOf(document)];
  const input = vscode.window.tabGroups.activeTabGroup.activeTab?.input;
  const isOneFile = input instanceof vscode.TabInputText || input instanceof vscode.TabInputTextDiff;
  if (isOneFile && vscode.window.activeTextEditor?.document === document) {
    await vscode.commands.executeCommand("workbench.action.files.saveWithoutFormatting");
    if (document.version !== version) return;
  }
  const listening = vscode.workspace.onWillSaveTextDocument((event) => {
    if (event.document === document) event.waitUntil(Promise.resolve(editsTo(document, text)));
  });
  await save(document).finally(() => void listening.dispose());
}

/** Changes only the lines that differ, as one step of undo. False if the document changed meanwhile. */
export async function setText(document: vscode.TextDocument, text: string): Promise<boolean> {
  const edit = new vscode.WorkspaceEdit();
  edit.set(document.uri, editsTo(document, text));
  return edit.size === 0 || vscode.workspace.applyEdit(edit);
}

function editsTo(document: vscode.TextDocument, text: string): vscode.TextEdit[] {
  const [before, after] = [splitLines(textOf(document)), splitLines(text)];
  const lineEnd = (line: number) => document.lineAt(line).range.end;
  return diff(before, after).map(({ oldStart, oldEnd, newStart, newEnd }) => {
    const lines = after.slice(newStart, newEnd);
    if (oldEnd < before.length) {
      return new vscode.TextEdit(new vscode.Range(oldStart, 0, oldEnd, 0), [...lines, ""].join("\n"));
    }
    // The last line has no line break of its own, so the one before it goes with the change.
    const start = oldStart > 0 ? lineEnd(oldStart - 1) : new vscode.Position(0, 0);
    return new vscode.TextEdit(
      new vscode.Range(start, lineEnd(oldEnd - 1)),
      oldStart > 0 ? ["", ...lines].join("\n") : text,
    );
  });
}
