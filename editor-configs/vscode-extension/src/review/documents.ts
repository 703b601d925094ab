/** Reads and edits files as VS Code has them. Text is handed around with LF endings and no BOM. */

import { readFile } from "node:fs/promises";
import * as vscode from "vscode";

import { diff, splitLines } from "../diff";

/** Tried in this order when the agent reads a file differently than VS Code does. */
const LEGACY_ENCODINGS = [
  ...["windows1252", "iso88591", "iso885915", "windows1250", "iso88592", "windows1251", "koi8r", "windows1253"],
  ...["windows1254", "windows1255", "windows1256", "windows1257", "shiftjis", "eucjp", "gb18030", "cp950", "euckr"],
];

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

/** Undefined if there is no such file. */
export async function bytesOnDisk(path: string): Promise<Buffer | undefined> {
  try {
    return await readFile(path);
  } catch (error) {
    if (["ENOENT", "ENOTDIR", "EISDIR"].includes((error as NodeJS.ErrnoException).code ?? "")) return undefined;
    throw error;
  }
}

/** Decodes as the editor would. Opening a document for this would wake the language servers at every read. */
export async function decode(path: string, bytes: Uint8Array, encoding?: string): Promise<string> {
  encoding ??= openedDocument(path)?.encoding;
  const decoding = encoding
    ? vscode.workspace.decode(bytes, { encoding })
    : vscode.workspace.decode(bytes, { uri: vscode.Uri.file(path) });
  return withLf(await decoding);
}

/** The legacy encoding in which the file reads as `text`, if the editor's own choice gives something else. */
export async function otherEncoding(path: string, bytes: Uint8Array, text: string): Promise<string | undefined> {
  if (!(await decode(path, bytes)).includes("\uFFFD")) return undefined;
  for (const encoding of LEGACY_ENCODINGS) {
    if ((await decode(path, bytes, encoding)) === text) return encoding;
  }
  return undefined;
}

/** False for mixed line endings and for bytes that the encoding cannot hold: a save would change those. */
export async function savesFaithfully(document: vscode.TextDocument, bytes: Buffer): Promise<boolean> {
  const { encoding } = document;
  const ending = document.eol === vscode.EndOfLine.CRLF ? "\r\n" : "\n";
  const text = await decode(document.uri.fsPath, bytes, encoding);
  return bytes.equals(await vscode.workspace.encode(text.replaceAll("\n", ending), { encoding }));
}

export async function save(document: vscode.TextDocument): Promise<void> {
  const { version } = document;
  // It also answers false if the file was saved, but has been typed in since.
  if (document.isDirty && !(await document.save()) && document.version === version) {
    throw new Error(`${displayName(document.uri.fsPath)} was edited, but VS Code could not save it.`);
  }
}

/** Changes only the lines that differ, as one step of undo. False if the document changed meanwhile. */
export async function setText(document: vscode.TextDocument, text: string): Promise<boolean> {
  const [before, after] = [splitLines(textOf(document)), splitLines(text)];
  const lineEnd = (line: number) => document.lineAt(line).range.end;
  const edit = new vscode.WorkspaceEdit();
  for (const { oldStart, oldEnd, newStart, newEnd } of diff(before, after)) {
    const lines = after.slice(newStart, newEnd);
    if (oldEnd < before.length) {
      edit.replace(document.uri, new vscode.Range(oldStart, 0, oldEnd, 0), [...lines, ""].join("\n"));
    } else if (oldStart > 0) {
      // The last line has no line break of its own, so the one before it goes with the change.
      const range = new vscode.Range(lineEnd(oldStart - 1), lineEnd(oldEnd - 1));
      edit.replace(document.uri, range, ["", ...lines].join("\n"));
    } else {
      edit.replace(document.uri, new vscode.Range(new vscode.Position(0, 0), lineEnd(oldEnd - 1)), text);
    }
  }
  return edit.size === 0 || vscode.workspace.applyEdit(edit);
}
