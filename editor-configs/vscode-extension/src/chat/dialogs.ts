/** What the chat does in VS Code's own interface, always at the user's request. */

import { existsSync, statSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";
import * as vscode from "vscode";

import { locateAgent } from "../agent/locate";
import { showError } from "../errors";
import { displayName } from "../review/documents";
import type { ChatController } from "./controller";
import { choicesOf } from "./conversation";

const SETUP_TERMINAL = "acp-agent setup";
const DATE_FORMAT = { dateStyle: "medium", timeStyle: "short" } as const;

const settings = () => vscode.workspace.getConfiguration("acpAgent");

/** The setting has the scope "machine", so VS Code ignores a workspace's value. */
export function agentPath(): string {
  return locateAgent(settings().get("path", "").trim());
}

export function workspaceFolders(): string[] {
  return (vscode.workspace.workspaceFolders ?? []).flatMap(({ uri }) => (uri.scheme === "file" ? [uri.fsPath] : []));
}

export async function chooseProgram(): Promise<void> {
  const [uri] = (await vscode.window.showOpenDialog({ title: "Choose the acp-agent program" })) ?? [];
  if (uri) await settings().update("path", uri.fsPath, vscode.ConfigurationTarget.Global);
}

/** Run `acp-agent setup` in a terminal. True if it succeeded. */
export function runSetup(): Promise<boolean> {
  if (!vscode.workspace.isTrusted) throw new Error("The agent starts only in a trusted workspace.");
  const running = vscode.window.terminals.find(({ name }) => name === SETUP_TERMINAL);
  if (running) {
    running.show();
    return Promise.resolve(false);
  }
  const options = { name: SETUP_TERMINAL, shellPath: agentPath(), shellArgs: ["setup"], isTransient: true };
  // The panel is too low for the list of providers.
  const terminal = vscode.window.createTerminal({ ...options, location: vscode.TerminalLocation.Editor });
  void terminal.processId.then(() => terminal.show()); // any sooner, and it does not take the focus
  return new Promise((done) => {
    const listener = vscode.window.onDidCloseTerminal((closed) => {
      if (closed !== terminal) return;
      listener.dispose();
      done(closed.exitStatus?.code === 0);
    });
  });
}

export async function pickOption(controller: ChatController, id: string): Promise<void> {
  const option = controller.conversation.options.find((each) => each.id === id);
  if (!option) return;
  const items = choicesOf(option).map(({ value, name, description }) => ({
    value,
    label: name,
    description: description ?? undefined,
    iconPath: new vscode.ThemeIcon(value === option.currentValue ? "check" : "blank"),
  }));
  const picker = Object.assign(vscode.window.createQuickPick<(typeof items)[number]>(), { items });
  picker.placeholder = option.name;
  picker.activeItems = items.filter(({ value }) => value === option.currentValue);
  const picked = await choice(picker);
  if (picked) await controller.choose(id, picked.value);
}

/** Lists the folder's conversations, to reopen or delete one. */
export async function pickConversation(controller: ChatController): Promise<void> {
  const remove = { iconPath: new vscode.ThemeIcon("trash"), tooltip: "Delete" };
  const items = (await controller.list()).map(({ sessionId, title, updatedAt }) => ({
    sessionId,
    label: title || "Untitled",
    description: updatedAt ? new Date(updatedAt).toLocaleString(vscode.env.language, DATE_FORMAT) : undefined,
    iconPath: new vscode.ThemeIcon(sessionId === controller.conversation.id ? "check" : "blank"),
    buttons: [remove],
  }));
  const picker = Object.assign(vscode.window.createQuickPick<(typeof items)[number]>(), { items });
  picker.placeholder = items.length ? "Reopen a conversation" : "This folder has no conversations yet";
  picker.onDidTriggerItemButton(async ({ item }) => {
    picker.hide();
    if (!(await confirm(`Delete “${item.label}”?`, "Its messages and its undo history are erased.", "Delete"))) return;
    await controller.delete(item.sessionId).catch(showError);
    await pickConversation(controller).catch(showError);
  });
  const picked = await choice(picker);
  if (picked && picked.sessionId !== controller.conversation.id) await switchConversation(controller, picked.sessionId);
}

export async function switchConversation(controller: ChatController, id?: string): Promise<void> {
  if (controller.isBusy && !(await confirm("The agent is still working.", "Leaving stops it.", "Stop It"))) return;
  await controller.open(id);
}

/** Open a path that the model wrote, which may be relative to any folder of the workspace, or only a name. */
export async function openPath(given: string, line?: number): Promise<void> {
  const path = await findPath(given);
  if (!path) return;
  const uri = vscode.Uri.file(path);
  const selection = line ? new vscode.Range(line - 1, 0, line - 1, 0) : undefined;
  if (statSync(path).isDirectory()) await vscode.commands.executeCommand("revealInExplorer", uri);
  else await vscode.commands.executeCommand("vscode.open", uri, { selection });
}

async function findPath(given: string): Promise<string | undefined> {
  // On Windows, even looking for a network path would send the user's credentials to its host.
  const candidates = workspaceFolders().map((folder) => resolve(folder, given));
  const isAllowed = (path: string) =>
    !path.startsWith("\\\\") || vscode.workspace.getWorkspaceFolder(vscode.Uri.file(path));
  let paths = [...new Set(candidates)].filter((path) => isAllowed(path) && existsSync(path));
  if (!paths.length && !isAbsolute(given)) {
    paths = (await vscode.workspace.findFiles(`**/${given}`, "**/node_modules/**", 20)).map((uri) => uri.fsPath);
  }
  if (!paths.length) throw new Error(`There is no file ${given} in this workspace.`);
  if (paths.length === 1) return paths[0];
  const items = paths.map((path) => ({ label: displayName(path), path }));
  return (await vscode.window.showQuickPick(items, { placeHolder: `Which ${given}?` }))?.path;
}

async function confirm(question: string, detail: string, yes: string): Promise<boolean> {
  return (await vscode.window.showWarningMessage(question, { modal: true, detail }, yes)) === yes;
}

function choice<Item extends vscode.QuickPickItem>(picker: vscode.QuickPick<Item>): Promise<Item | undefined> {
  picker.matchOnDescription = true;
  picker.show();
  return new Promise<Item | undefined>((done) => {
    picker.onDidAccept(() => done(picker.selectedItems[0]));
    picker.onDidHide(() => done(undefined));
  }).finally(() => picker.dispose());
}
