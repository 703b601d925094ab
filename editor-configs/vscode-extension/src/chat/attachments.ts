/** What a message can carry: files and folders, the selection, the Problems panel and the terminal's last command. */

import { basename } from "node:path";
import * as vscode from "vscode";

import { displayName, tabs } from "../review/documents";
import { ACTIVE_FILE, attachmentOf, PROBLEMS, TERMINAL } from "./content";
import type { Attachment, Mention } from "./messages";
import { bestMatches } from "./ranking";
import type { LastCommand } from "./terminal";
import type { WorkspaceFiles } from "./workspace-files";

const MAX_SUGGESTIONS = 30;
const MAX_PROBLEMS = 500;
const LAST_COMMAND: Mention = { label: "Terminal", icon: "terminal", action: "addTerminal" };

/** What the `@` menu offers. */
export async function findMentions(query: string, files: WorkspaceFiles): Promise<Mention[]> {
  const { byLabel } = await files.listing;
  const labels = new Set([...(query ? [] : openTabs()), ...bestMatches(byLabel.keys(), query, MAX_SUGGESTIONS)]);
  const found = [...labels].flatMap((label) => {
    const path = byLabel.get(label);
    return path ? [pathAttachment(path, label.endsWith("/"))] : [];
  });
  const panels: Mention[] = [];
  if ("problems".startsWith(query.toLowerCase())) panels.push(embedded(PROBLEMS, problems()));
  if ("terminal".startsWith(query.toLowerCase())) panels.push(LAST_COMMAND);
  return query.length > 2 ? [...panels, ...found] : [...found.slice(0, 1), ...panels, ...found.slice(1)];
}

export async function terminalAttachment(command: LastCommand): Promise<Attachment> {
  return embedded(TERMINAL, await command.text());
}

export function pathAttachment(path: string, isFolder: boolean): Attachment {
  const name = displayName(path) + (isFolder ? "/" : "");
  return attachmentOf({ type: "resource_link", uri: vscode.Uri.file(path).toString(), name });
}

/** With nothing selected, the whole file. */
export function selectionAttachments({ document, selections }: vscode.TextEditor): Attachment[] {
  const chosen = selections.filter((selection) => !selection.isEmpty);
  if (!chosen.length && document.uri.scheme === "file") return [pathAttachment(document.uri.fsPath, false)];
  return (chosen.length ? chosen : [document.validateRange(new vscode.Range(0, 0, Infinity, 0))]).map((range) => {
    const { start, end } = range;
    const lines = `${start.line + 1}-${end.character === 0 && end.line > start.line ? end.line : end.line + 1}`;
    return embedded(`${document.uri.toString()}#L${lines}`, document.getText(range));
  });
}

/** With nothing selected, only the cursor's place: the whole file with every message would soon fill the context. */
export function activeAttachments(editor: vscode.TextEditor): Attachment[] {
  if (editor.selections.some((selection) => !selection.isEmpty)) return selectionAttachments(editor);
  const path = editor.document.uri.fsPath;
  return [embedded(ACTIVE_FILE + encodeURIComponent(basename(path)), `${path}:${editor.selection.active.line + 1}`)];
}

function embedded(uri: string, text: string): Attachment {
  return attachmentOf({ type: "resource", resource: { uri, text } });
}

function problems(): string {
  const all = vscode.languages
    .getDiagnostics()
    .flatMap(([uri, diagnostics]) => diagnostics.map((diagnostic) => ({ uri, diagnostic })))
    .filter(({ diagnostic }) => diagnostic.severity !== vscode.DiagnosticSeverity.Hint)
    .sort((a, b) => a.diagnostic.severity - b.diagnostic.severity);
  const lines = all.slice(0, MAX_PROBLEMS).map(({ uri, diagnostic: { range, severity, message, source } }) => {
    const place = `${uri.fsPath}:${range.start.line + 1}:${range.start.character + 1}`;
    return `${place}: ${vscode.DiagnosticSeverity[severity].toLowerCase()}: ${message}${source ? ` (${source})` : ""}`;
  });
  if (all.length > MAX_PROBLEMS) lines.push(`… and ${all.length - MAX_PROBLEMS} more`);
  return lines.join("\n") || "The Problems panel is empty.";
}

function openTabs(): string[] {
  return tabs()
    .sort((a, b) => Number(b.isActive) - Number(a.isActive))
    .flatMap(({ input }) => (input instanceof vscode.TabInputText ? [displayName(input.uri.fsPath)] : []));
}
