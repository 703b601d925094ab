/** Answers the agent's `_acp-agent/editor/*` requests: which files are unsaved, and which errors VS Code shows. */

import * as vscode from "vscode";

import type { EditorState, FileErrors } from "./chat/controller";
import { isUnsaved, normalPath, tabs } from "./review/documents";

const MAX_TABS = 10;
const MAX_ERRORS = 100; // for each file
/** Syntax errors come first, and those about types a moment later. */
const SETTLE_MS = 300;
/** Extensions serve these, but seldom with errors, so a change would wait for nothing. */
const UNCHECKED = ["plaintext", "markdown", "html"];

interface Manifest {
  main?: string;
  activationEvents?: string[];
  contributes?: { languages?: { id: string }[] };
}

export class WindowState implements EditorState {
  /** The tabs that were opened for a check, the oldest first. One that the user has looked at is theirs. */
  private readonly opened = new Set<string>();
  private readonly subscription = vscode.window.onDidChangeActiveTextEditor((editor) => {
    this.opened.delete(editor?.document.uri.fsPath ?? "");
  });

  dispose(): void {
    this.subscription.dispose();
  }

  unsaved(): { path: string }[] {
    return openFiles()
      .filter(isUnsaved)
      .map(({ uri }) => ({ path: uri.fsPath }));
  }

  async diagnostics(changed: string[], waitMs: number): Promise<FileErrors[]> {
    const awaited = new Set(changed.slice(-MAX_TABS).map(normalPath));
    let mustWait = false;
    let [timer, finish]: [NodeJS.Timeout | undefined, () => void] = [undefined, () => undefined];
    const settled = new Promise<void>((resolve) => (finish = resolve));
    const limit = setTimeout(finish, waitMs);
    const listening = vscode.languages.onDidChangeDiagnostics(({ uris }) => {
      for (const { fsPath } of uris) awaited.delete(fsPath);
      clearTimeout(timer);
      if (!awaited.size) timer = setTimeout(finish, SETTLE_MS);
    });
    for (const path of [...awaited]) {
      if (await this.haveChecked(path).catch(() => false)) mustWait = true;
      else awaited.delete(path); // also if it is deleted or binary
    }
    if (mustWait) await settled;
    listening.dispose();
    clearTimeout(limit);
    return filesWithErrors();
  }

  /** Many extensions, TypeScript's among them, check only the files that have a tab. */
  private async haveChecked(path: string): Promise<boolean> {
    const uri = vscode.Uri.file(path);
    await vscode.workspace.fs.stat(uri);
    if (!hasLanguageSupport((await vscode.workspace.openTextDocument(uri)).languageId)) return false;
    if (tabsOf(path).length) return true;
    await vscode.commands.executeCommand("vscode.open", uri, { background: true, preview: false, preserveFocus: true });
    this.opened.add(path);
    for (const oldest of [...this.opened].slice(0, -MAX_TABS)) {
      this.opened.delete(oldest);
      const unused = tabsOf(oldest).filter(({ isDirty, isActive }) => !isDirty && !isActive);
      await vscode.window.tabGroups.close(unused, true);
    }
    return true;
  }
}

function openFiles(): vscode.TextDocument[] {
  return vscode.workspace.textDocuments.filter(({ uri }) => uri.scheme === "file");
}

function tabsOf(path: string): vscode.Tab[] {
  return tabs().filter(({ input }) => input instanceof vscode.TabInputText && input.uri.fsPath === path);
}

/** VS Code does not say who checks a language. An extension that has code and starts for that language probably does. */
function hasLanguageSupport(language: string): boolean {
  const serves = ({ main, activationEvents, contributes }: Manifest) =>
    main &&
    (activationEvents?.includes(`onLanguage:${language}`) || contributes?.languages?.some(({ id }) => id === language));
  return !UNCHECKED.includes(language) && vscode.extensions.all.some((each) => serves(each.packageJSON as Manifest));
}

function filesWithErrors(): FileErrors[] {
  const files = new Map<string, FileErrors>();
  for (const { uri, version, languageId } of openFiles()) {
    files.set(uri.fsPath, { path: uri.fsPath, version, checked: hasLanguageSupport(languageId), diagnostics: [] });
  }
  for (const [{ scheme, fsPath: path }, all] of vscode.languages.getDiagnostics()) {
    const errors = all.filter(({ severity }) => severity === vscode.DiagnosticSeverity.Error).slice(0, MAX_ERRORS);
    const diagnostics = errors.map(({ range: { start }, message, code }) => ({
      range: { start: { line: start.line, character: start.character } },
      message,
      code: typeof code === "object" ? code.value : code,
    }));
    if (scheme === "file" && errors.length) files.set(path, { ...files.get(path), path, diagnostics });
  }
  return [...files.values()];
}
