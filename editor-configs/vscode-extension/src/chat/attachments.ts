/** What a message can carry: files and folders, the selection, the Problems panel and images. */

import { execFile } from "node:child_process";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import type { ContentBlock } from "@agentclientprotocol/sdk/unstable";
import * as vscode from "vscode";

import { displayName } from "../review/documents";
import type { Attachment } from "./messages";
import { bestMatches } from "./ranking";

const MAX_SUGGESTIONS = 30;
const MAX_FILES = 50_000;
const MAX_PROBLEMS = 500;
/** Long enough to type one mention, and short enough to find a file that was just made. */
const LISTING_LIFETIME_MS = 5000;
const PROBLEMS: Attachment = { type: "problems", label: "Problems", icon: "warning" };

export class MentionSearch {
  private listing: { paths: Promise<Map<string, Attachment>>; expires: number } | undefined;

  async find(query: string): Promise<Attachment[]> {
    if (!this.listing || this.listing.expires < Date.now()) {
      this.listing = { paths: listWorkspace(), expires: Date.now() + LISTING_LIFETIME_MS };
    }
    const paths = await this.listing.paths;
    const labels = new Set([...(query ? [] : openTabs()), ...bestMatches(paths.keys(), query, MAX_SUGGESTIONS)]);
    const found = [...labels].flatMap((label) => paths.get(label) ?? []);
    if (!"problems".startsWith(query.toLowerCase())) return found;
    return query.length > 2 ? [PROBLEMS, ...found] : [...found.slice(0, 1), PROBLEMS, ...found.slice(1)];
  }
}

export function pathAttachment(path: string, isFolder: boolean): Attachment {
  const label = displayName(path) + (isFolder ? "/" : "");
  return { type: "path", path, label, icon: isFolder ? "folder" : "file" };
}

/** With nothing selected, the whole file. */
export function selectionAttachments({ document, selections }: vscode.TextEditor): Attachment[] {
  const chosen = selections.filter((selection) => !selection.isEmpty);
  if (!chosen.length && document.uri.scheme === "file") return [pathAttachment(document.uri.fsPath, false)];
  return (chosen.length ? chosen : [document.validateRange(new vscode.Range(0, 0, Infinity, 0))]).map((range) => {
    const { start, end } = range;
    const lines = `${start.line + 1}-${end.character === 0 && end.line > start.line ? end.line : end.line + 1}`;
    const [uri, label] = [`${document.uri.toString()}#L${lines}`, `${basename(document.fileName)}:${lines}`];
    return { type: "selection", uri, text: document.getText(range), label, icon: "selection" };
  });
}

export function blockOf(attachment: Attachment): ContentBlock {
  switch (attachment.type) {
    case "path":
      return { type: "resource_link", uri: vscode.Uri.file(attachment.path).toString(), name: attachment.label };
    case "selection":
      return { type: "resource", resource: { uri: attachment.uri, text: attachment.text } };
    case "problems":
      return { type: "resource", resource: { uri: "vscode:///Problems", text: problems() } };
    case "image":
      return { type: "image", mimeType: attachment.mimeType, data: attachment.data };
  }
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
  const tabs = vscode.window.tabGroups.all.flatMap((group) => group.tabs);
  return tabs
    .sort((a, b) => Number(b.isActive) - Number(a.isActive))
    .flatMap(({ input }) => (input instanceof vscode.TabInputText ? [displayName(input.uri.fsPath)] : []));
}

/** Every file and folder, by its label. */
async function listWorkspace(): Promise<Map<string, Attachment>> {
  const found = new Map<string, Attachment>();
  for (const folder of vscode.workspace.workspaceFolders ?? []) {
    for (const file of (await filesIn(folder)).slice(0, MAX_FILES)) {
      for (let path = file; path.length > folder.uri.fsPath.length; path = dirname(path)) {
        const attachment = pathAttachment(path, path !== file);
        if (found.has(attachment.label)) break;
        found.set(attachment.label, attachment);
      }
    }
  }
  return found;
}

/** Git goes first, because the stable `findFiles` does not read `.gitignore`. */
async function filesIn(folder: vscode.WorkspaceFolder): Promise<string[]> {
  const root = folder.uri.fsPath;
  if (vscode.workspace.isTrusted) {
    const command = ["-C", root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    const listed = await promisify(execFile)("git", command, { maxBuffer: 1 << 28 }).catch(() => undefined);
    const names = listed?.stdout.split("\0").filter(Boolean);
    if (names?.length) return names.map((name) => join(root, name));
  }
  const excluded = "**/{.git,.venv,node_modules,__pycache__}/**";
  const files = await vscode.workspace.findFiles(new vscode.RelativePattern(folder, "**"), excluded, MAX_FILES);
  return files.map((uri) => uri.fsPath);
}
